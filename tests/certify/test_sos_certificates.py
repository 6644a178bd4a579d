"""The certificates themselves: true ones are found, and false ones fail whatever a solver says."""

import math

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

from workbench.certify.budget import Budget
from workbench.certify.sos import positive
from workbench.certify.sos.check import holds
from workbench.certify.sos.level import decrease_of, proved_level
from workbench.certify.sos.polynomials import compose, is_positive_definite, quadratic_part, stretch
from workbench.certify.sos.solve import find_factors
from workbench.certify.sos.template import Block, Template, smallest_template

RING, x, y = sp.ring("x y", sp.QQ)
Q = sp.QQ
VAN_DER_POL = [-y, x + (x**2 - 1) * y]
QUADRATIC = Q(3, 2) * x**2 - x * y + y**2


def level_of(lyapunov, loop, upper, reach=3, discrete=False, seconds=60):
    box = [(Q(-reach), Q(reach))] * 2
    decreases = [decrease_of(lyapunov, loop, discrete)]
    return proved_level(lyapunov, decreases, box, upper, tolerance=1e-3, budget=Budget(seconds))


def certified(target, constraints=()):
    program = smallest_template(target, constraints)
    factors = program and find_factors(program, Budget(60))
    return bool(factors) and holds(program, factors)


def squares(target, monomials):
    return Template(target, (Block(RING.one, np.array(monomials)),), ())


polynomials = st.dictionaries(st.tuples(*[st.integers(0, 3)] * 2), st.integers(-9, 9), max_size=6).map(RING.from_dict)


@given(polynomials, polynomials, polynomials)
def test_composition_agrees_with_substitution(p, first, second):
    assert compose(p, [first, second]) == p.compose([(x, first), (y, second)])
    assert stretch(p, [Q(2, 3), Q(5)]) == p.compose([(x, Q(2, 3) * x), (y, 5 * y)])


def test_definiteness_is_decided_exactly():
    assert is_positive_definite(quadratic_part((x + y) ** 2 + Q(1, 10**40) * y**2))
    assert not is_positive_definite(quadratic_part((x + y) ** 2))
    assert not is_positive_definite(quadratic_part(x * y))


def test_a_right_factor_passes():
    assert holds(squares((x + y) ** 2 + Q(1, 10**30) * (x**2 + y**2), [(1, 0), (0, 1)]), [np.ones((2, 1))])


@pytest.mark.parametrize(
    "target",
    [
        (x + y) ** 2,
        (x + y) ** 2 + x**2 - Q(1, 10**30) * y**2,
        (x + y) ** 2 + Q(1, 10**30) * (x**2 + 3 * x * y + y**2),
        (x + y) ** 2 + x**2 + y**2 + Q(1, 10**30) * x**3,
        (x + y) ** 2 + x**2 + y**2 + Q(1, 10**30) * x,
    ],
    ids=["only semidefinite", "negative remainder", "cross term", "term above the basis", "term below the basis"],
)
def test_a_remainder_that_is_not_covered_fails(target):
    assert not holds(squares(target, [(1, 0), (0, 1)]), [np.ones((2, 1))])


def test_monomials_that_vanish_on_an_axis_fail():
    assert not holds(squares(x**2 + x**2 * y**2, [(1, 0), (1, 1)]), [np.zeros((2, 2))])


@pytest.mark.parametrize("entry", [math.nan, math.inf])
def test_a_factor_that_is_not_finite_fails(entry):
    assert not holds(squares(x**2 + y**2, [(1, 0), (0, 1)]), [np.full((2, 2), entry)])


def test_a_certificate_for_a_true_level_fails_for_a_false_one():
    decrease = decrease_of(QUADRATIC, VAN_DER_POL, False)
    true, false = (smallest_template(decrease, [Q(level, 100000) - QUADRATIC]) for level in (230440, 230448))
    factors = find_factors(true, Budget(60))
    assert holds(true, factors)
    assert not holds(false, factors)


def test_a_solver_that_always_claims_success_proves_nothing_false(monkeypatch):
    monkeypatch.setattr(positive, "find_factors", lambda program, _: [0.1 * np.eye(n) for n in program.sizes])
    assert level_of(QUADRATIC, VAN_DER_POL, 5.0) < 2.3044776


@given(st.integers(-90, 90), st.integers(1, 30), st.integers(3, 30))
def test_a_planted_dip_is_never_proved_away(across, along, digits):
    bowl = (x - Q(across, 100)) ** 2 + (y - Q(along, 100)) ** 2
    assert not certified((x**2 + y**2) * (bowl - Q(1, 10**digits)), [1 - x**2 - y**2])
    assert certified((x**2 + y**2) * (bowl + Q(1, 100)), [1 - x**2 - y**2])


@pytest.mark.parametrize(
    ("lyapunov", "loop", "truth"),
    [
        (QUADRATIC, VAN_DER_POL, 2.3044776),
        (Q(1, 10**8) * (x**2 + y**2), [x**3 - x, -y], 1e-8),
        (x**2 + y**2, [-(x**3), -y], 9),
        (x**2 + y**2, [x**5 - x**3, -y], 1),
        (x**2 + y**2, [y - x**3, -x - y**3], 9),
        ((x + y) ** 2 + y**2, [y - (x + y) ** 3, -y], 4.5),
        (x**4 + y**2, [x**3 - x, -y], 1),
        (x**4 + y**4, [-x, -y], 81),
    ],
    ids=["van der pol", "tiny", "marginal", "marginal, bounded", "centre", "marginal, skewed", "quartic", "walls"],
)
def test_the_true_level_is_approached_from_far_above(lyapunov, loop, truth):
    assert 0.995 * truth < level_of(lyapunov, loop, 1.7 * truth) <= truth


def test_a_discrete_loop():
    assert 0.249 < level_of(x**2 + y**2, [x / 2 + x**2, y / 2], 1.0, discrete=True) <= 0.25


@pytest.mark.parametrize(
    ("lyapunov", "loop"),
    [
        (x**2 + y**2, [Q(1, 10**30) * x - x**3, -y]),
        (x**2 + y**2, [-x, RING.zero]),
        (x**2 + y**2, [y, -x - y]),
        (x**2 - y**2, [-x, y]),
        (x**2 - y**4, [-x, y]),
        (x**2 + y**2 + 1, [-x, -y]),
    ],
    ids=["barely unstable", "never settles", "only semidefinite", "saddle", "quartic saddle", "not zero at rest"],
)
def test_nothing_is_proved_where_nothing_is_true(lyapunov, loop):
    assert level_of(lyapunov, loop, 1.0) == 0


def test_a_set_that_runs_out_of_the_box_is_cut_back():
    assert 0.24 < level_of(x**2 - x**4 / 2 + y**2 / 4, [-x, -y], 0.4, reach=1) <= 0.25


def test_no_time_proves_nothing():
    assert level_of(QUADRATIC, VAN_DER_POL, 2.0, seconds=1e-6) == 0


def test_sign_symmetry_splits_the_gram_matrix():
    assert sorted(smallest_template(x**2 + y**2 + x**4 + y**4, []).sizes) == [1, 1, 1, 2]


def test_a_program_past_the_size_limit_is_refused():
    _, *z = sp.ring("z:12", sp.QQ)
    assert smallest_template(sum(v**2 + v**8 for v in z), []) is None
