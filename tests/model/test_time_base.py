"""The time base's formulas, against a flow and its samples, which must tell the same story."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.model.time_base import Continuous, Discrete

A = np.array([[0.0, 1.0], [-4.0, -1.0]])
DT = 0.1
BOTH = [(Continuous(), A), (Discrete(DT), scipy.linalg.expm(DT * A))]


@pytest.mark.parametrize(("time", "a"), BOTH)
def test_a_flow_and_its_samples_have_the_same_modes_and_transitions(time, a):
    assert np.sort_complex(time.exponents(np.linalg.eigvals(a))) == pytest.approx(np.sort_complex(np.roots([1, 1, 4])))
    assert time.transition(a, 0.3) == pytest.approx(scipy.linalg.expm(0.3 * A))
    later = time.transition(time.shifted(a, 2), np.array([0, 0.5]))
    assert later == pytest.approx(np.array([np.eye(2), np.e * scipy.linalg.expm(0.5 * A)]))


@pytest.mark.parametrize(("time", "a"), [(Continuous(), -3.0), (Discrete(DT), np.exp(-3 * DT))])
def test_a_square_falls_by_its_decay_share(time, a):
    x = np.array([[2.0]])
    assert time.change_at(np.square, lambda x: 2 * x, x, a * x) == pytest.approx(-4 * time.decay_share(-6))


@settings(derandomize=True, max_examples=30)
@given(st.integers(1, 1000))
def test_steps_are_counted_whatever_the_rounding(steps):
    time = Discrete(DT)
    seconds = sum([DT] * steps)
    assert time.whole_steps(seconds, up=True) == time.whole_steps(seconds - DT / 2, up=True) == steps * DT
    assert time.is_step(seconds) and not time.is_step(seconds + DT / 100)
    assert time.total(1, 1 + steps, seconds) == pytest.approx(sum(range(1, 1 + steps)))
