import numpy as np
import pytest
import sympy as sp
from examples import scalar, u, x
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench import Signal

TIMES = np.linspace(0.013, 7, 300)


def test_each_kind_has_its_textbook_values():
    square = np.where(TIMES % 3 < 1.5, 2.5, -2.5)
    sines = np.column_stack([np.sin(2 * np.pi * TIMES) + np.sin(6 * np.pi * TIMES), np.sin(4 * np.pi * TIMES)])
    chirp = 2 * np.sin(2 * np.pi * (0.5 * TIMES + 0.25 * TIMES**2))
    assert (Signal.constant([1, -2])(TIMES) == [1, -2]).all()
    assert (Signal.square(2.5, 3)(TIMES)[:, 0] == square).all()
    assert np.allclose(Signal.sines([1, 3], [1, 2, 3])(TIMES), sines * [0.5, 3])
    assert np.allclose(Signal.chirp(2, 0.5, 5.5, 10)(TIMES)[:, 0], chirp)
    assert np.allclose(Signal.chirp(2, 0.5, 5.5, 10).scaled(0.25)(TIMES)[:, 0], chirp / 4)


def test_binary_noise_is_seeded_and_independent_between_inputs():
    values = Signal.binary_noise([1, 2], 0.01, 10, seed=3)(np.arange(0.005, 10, 0.01))
    assert set(values[:, 1]) == {-2, 2}
    assert abs(np.corrcoef(values.T)[0, 1]) < 0.1
    assert (values == Signal.binary_noise([1, 2], 0.01, 10, seed=3).levels).all()


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=20), st.sampled_from([0.001, 0.1, 1 / 3]))
def test_a_held_signal_survives_its_file(tmp_path_factory, levels, step):
    signal, path = Signal.held(step * np.arange(len(levels)), levels), tmp_path_factory.mktemp("csv") / "signal.csv"
    path.write_text(signal.csv(["a,b"], step * len(levels)))
    middles = step * (np.arange(len(levels) + 1) + 0.5)
    assert np.allclose(Signal.from_csv(path, ["a,b"])(middles)[:, 0], [*levels, 0], rtol=1e-14, atol=1e-15)


def test_the_jumps_of_a_formula_are_bracketed():
    signal = Signal.read(scalar(u).plant, {u: sp.sign(sp.sin(wb.t)) + sp.Piecewise((1, wb.t < 2), (0, True))})
    before, after = signal.jumps(1, 7).reshape(-1, 2).T
    assert (before < [2, np.pi, 2 * np.pi]).all() and (after > [2, np.pi, 2 * np.pi]).all()
    assert (after - before < 1e-9).all()


def test_a_file_drives_a_simulation(tmp_path):
    (tmp_path / "steps.csv").write_text("t,u\n5,1\n6,-3\n")
    plant = wb.Plant({x: u}, [u], domain={x: (-9, 9)})
    run = wb.simulate(plant, initial_states=[0], times=[0, 1, 2], exploration=tmp_path / "steps.csv")
    assert np.allclose(run.states.ravel(), [0, 1, -2])


@pytest.mark.parametrize(
    ("make", "word"),
    [
        (lambda: Signal.held([0, 0], [1, 2]), "rise"),
        (lambda: Signal.held([0, 1], [1, 2, 3]), "a row for each"),
        (lambda: Signal.held([0, 1], [1, np.nan]), "finite"),
        (lambda: Signal.held([0, 2], [1, 2], period=1), "period"),
        (lambda: Signal.sines([1, 1], [3]), "frequencies"),
        (lambda: Signal.binary_noise(1, 1e-9, 10), "limit"),
        (lambda: Signal.sines(1, [3]).csv([u], 1), "step"),
        (lambda: Signal.from_csv({"t": [0, 1], "u": [1, np.nan]}, [u]), "empty"),
    ],
)
def test_a_bad_signal_is_refused(make, word):
    with pytest.raises(wb.InputError, match=word):
        make()
