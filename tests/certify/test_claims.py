"""Suboptimality, probing amplitude, starting boxes and parameter ranges, against answers known in closed form."""

import numpy as np
import pytest
import scipy.linalg
import sympy as sp

import workbench as wb
from workbench.certify.budget import Work

x, y, u, w, p, q = sp.symbols("x y u w p q")
BOX = {x: (-1, 1), y: (-1, 1)}


def scalar(rate, size=1, **settings):
    return wb.Plant({x: rate}, [u], domain={x: (-size, size)}, **settings)


def cosine_gain():
    gain = sp.cos(2 * x) + 2
    plant = wb.Plant({x: -x + y, y: -(x + y) / 2 + y * gain**2 / 2 + gain * u}, [u], domain=BOX)
    return wb.Problem(plant, x**2 + y**2 + u**2), x**2 / 2 + y**2, {u: -gain * y}


def test_the_optimal_policy_gets_a_tiny_bound_on_the_whole_set():
    claim = wb.certify_suboptimality(*cosine_gain())
    assert claim.bound < 1e-3
    assert 0.49 < claim.level < 0.5


@pytest.mark.parametrize("gain", [0.7, 1.1, 1.6])
def test_the_bound_covers_the_true_excess(gain):
    """For x' = u, the gain k costs (1 + k^2) / (2 k) times the optimum."""
    claim = wb.certify_suboptimality(wb.Problem(scalar(u), x**2 + u**2), x**2, {u: -gain * x})
    excess = (1 + gain**2) / (2 * gain) - 1
    assert excess <= claim.bound <= 1.3 * excess


def test_a_value_that_is_too_high_does_not_flatter_the_policy():
    claim = wb.certify_suboptimality(wb.Problem(scalar(u), x**2 + u**2), 1.25 * x**2, {u: -2 * x})
    assert 0.25 <= claim.bound < 0.35


def test_input_limits_count_against_every_control():
    """With |u| <= 1/2 the optimal value of x' = u has the slope 2 x^2 + 1/2 beyond x = 1/2."""
    problem = wb.Problem(scalar(u, input_limits={u: (-0.5, 0.5)}), x**2 + u**2)
    value = x**2 + 2 * sp.Max(abs(x) - 0.5, 0) ** 3 / 3
    claim = wb.certify_suboptimality(problem, value, {u: -x})
    assert claim.bound < 1e-3
    assert claim.level > 1.07


def test_a_state_cost_that_is_not_a_polynomial():
    problem = wb.Problem(scalar(u), sp.sin(x) ** 2 + u**2)
    claim = wb.certify_suboptimality(problem, 2 - 2 * sp.cos(x), {u: -sp.sin(x)})
    assert claim.bound < 1e-3
    assert claim.level > 0.9


def test_the_set_follows_the_starts_or_the_bound_asked_for():
    problem = wb.Problem(scalar(u - x**3), x**2 + u**2)
    around = wb.certify_suboptimality(problem, x**2, {u: -x}, starts={x: (-0.1, 0.3)})
    assert 0.09 <= around.level < 0.0901
    within = wb.certify_suboptimality(problem, x**2, {u: -x}, bound=0.02)
    assert 0 < within.level < around.level
    assert within.bound <= 0.02 < around.bound
    assert "domain" in wb.certify_suboptimality(problem, x**2, {u: -x}, starts={x: (0, 2)}).reason


@pytest.mark.parametrize("starts", [None, {x: (-0.1, 0.1), y: (0, 0.2)}])
@pytest.mark.parametrize("gain", [1.4142, 1.7])
def test_a_cost_that_sees_only_the_position(gain, starts):
    problem = wb.Problem(wb.Plant({x: y, y: u}, [u], domain=BOX), x**2 + u**2)
    best = np.array([[np.sqrt(2), 1], [1, np.sqrt(2)]])
    value = 1.4142 * (x**2 + y**2) + 2 * x * y
    claim = wb.certify_suboptimality(problem, value, {u: -x - gain * y}, starts=starts)
    paid = scipy.linalg.solve_continuous_lyapunov([[0, -1], [1, -gain]], -np.array([[2, gain], [gain, gain**2]]))
    assert scipy.linalg.eigvalsh(paid, best)[-1] - 1 <= claim.bound < (0.01 if gain < 1.5 else 2)
    assert (0.1107 if starts else 0.2) < claim.level < np.sqrt(0.5)
    assert not claim.reason


def test_a_hopeless_bound_is_not_claimed():
    claim = wb.certify_suboptimality(wb.Problem(scalar(x + u), x**2 + u**2), x**2, {u: -x / 2})
    assert (claim.bound, claim.level) == (np.inf, 0)
    assert "HJB" in claim.reason


@pytest.mark.parametrize("cubic", [0, 0.05])
def test_a_discrete_bound_covers_the_true_excess(cubic):
    best, gain = scipy.linalg.solve_discrete_are([[1.0]], [[1.0]], [[1.0]], [[1.0]])[0, 0], 0.8
    problem = wb.Problem(scalar(x + cubic * x**3 + u, dt=1), x**2 + u**2)
    claim = wb.certify_suboptimality(problem, best * x**2, {u: -gain * x})
    excess = (1 + gain**2) / (1 - (1 - gain) ** 2) / best - 1
    assert excess <= claim.bound <= (2 if cubic else 1.4) * excess
    assert claim.level > (0.3 if cubic else 1.6)


@pytest.mark.parametrize(
    ("plant", "best"),
    [
        (scalar(x + u, 2), 0.1),
        (scalar(x + u, 2, input_limits={u: (-1.15, 3)}), 0.05),
        (scalar(x + x**2 / 20 + u * (2 - sp.cos(x - 1)), 2), 0.05),
        (scalar(p * x + u, 2, parameters={p: 1}, parameter_ranges={p: (0.5, 1.06)}), 0.04),
        (scalar(1.5 * x + u, 2, dt=1), 0.6),
    ],
)
@pytest.mark.parametrize(("lyapunov", "level"), [(x**2, 1), (x**2 + x**4, 2)])
def test_the_amplitude_is_true_and_tight(plant, best, lyapunov, level):
    claim = wb.certify_amplitude(plant, lyapunov, level, {u: -1.1 * x})
    if plant.dt and level == 2:
        assert (claim.amplitude, "quadratic" in claim.reason) == (0, True)
    else:
        assert 0.98 * best <= claim.amplitude <= best
        assert claim.level == level


def test_two_inputs_share_the_amplitude_and_the_set_stays_in_the_domain():
    plant = wb.Plant({x: u + w, y: sp.sin(x) * w / 100 - 5 * y}, [u, w], domain=BOX)
    claim = wb.certify_amplitude(plant, x**2 + y**2, 4, {u: -x, w: 0})
    assert 0.99 < claim.level <= 1
    assert 0.69 < claim.amplitude <= np.sqrt(0.5)


def test_a_set_that_is_not_invariant_bears_no_probing():
    claim = wb.certify_amplitude(scalar(x**3 + u, 3), x**2, 1.01, {u: -x})
    assert claim.amplitude == 0
    assert "no probing" in claim.reason


def test_a_box_of_starts_is_in_the_region_only_if_its_corners_are():
    plant = wb.Plant({x: -x, y: -y}, domain=BOX)
    region = wb.certify_region(plant, x**2 + y**2)
    assert wb.certify_starts(plant, region, {x: (-0.7, 0.7), y: (0.1, 0.7)}).proved
    assert wb.certify_starts(plant, region, {x: 0.99}).proved
    outside = wb.certify_starts(plant, region, {x: (-0.72, 0.7), y: (0.1, 0.7)})
    assert not outside.proved
    assert outside.farthest == pytest.approx({x: -0.72, y: 0.7})


def test_starts_in_another_piece_of_the_level_set_are_not_in_the_region():
    plant = wb.Plant({x: -sp.sin(x)}, domain={x: (-9, 9)})
    region = wb.certify_region(plant, 1 - sp.cos(x))
    assert region.level > 1.99
    assert not wb.certify_starts(plant, region, {x: (6, 6.5)}).proved


def test_a_region_holds_for_the_worst_parameters():
    ranges = {p: (0.5, 2), q: (1, 4)}
    plant = wb.Plant(
        {x: -sp.sin(x) / p + q * x**2 * sp.sin(x)},
        domain={x: (-2, 2)},
        parameters={p: 1, q: 1},
        parameter_ranges=ranges,
    )
    region = wb.certify_region(plant, x**2)
    assert 0.124 < region.level < 0.125 <= region.upper
    assert (region.counterexample[p], region.counterexample[q]) == pytest.approx((2, 4), rel=1e-2)


def test_many_ranges_beside_a_policy_of_high_degree():
    gains = sp.symbols("k:4")
    ranges = {"parameters": dict.fromkeys(gains, 0.2), "parameter_ranges": dict.fromkeys(gains, (0.1, 0.21))}
    plant = wb.Plant({x: sum(gains) * x + u, y: -y}, [u], domain=BOX, **ranges)
    region = wb.certify_region(plant, x**2 + y**2, {u: -x + x**23}, method="intervals", tolerance=0.01)
    assert 0.97 < region.level / 0.16 ** (1 / 11) < 1


def test_a_range_that_reaches_instability_by_a_hair_gets_no_region():
    plant = wb.Plant({x: -p * sp.sin(x)}, domain={x: (-1, 1)}, parameters={p: 1}, parameter_ranges={p: (-1e-9, 2)})
    assert wb.certify_region(plant, x**2).level == 0


def test_a_parameter_that_moves_the_equilibrium_is_named():
    plant = wb.Plant(
        {x: p - 1 - q * x}, domain={x: (-1, 1)}, parameters={p: 1, q: 1}, parameter_ranges={p: (0.9, 1.1), q: (1, 2)}
    )
    region = wb.certify_region(plant, x**2)
    assert region.level == 0
    assert region.reason.startswith("Changing p moves the equilibrium")


@pytest.mark.parametrize(("lyapunov", "best"), [(x**2, 1), (x**2 + x**6, 2), (sp.log(sp.cosh(x)), np.log(np.cosh(1)))])
def test_a_discrete_region_under_a_tanh_policy(lyapunov, best):
    region = wb.certify_region(scalar(2 * x + u, 3, dt=0.1), lyapunov, {u: -sp.tanh(2 * x) / sp.tanh(2)})
    assert 0.998 * best < region.level < best


def test_a_discrete_step_that_overshoots_is_not_a_decrease():
    region = wb.certify_region(wb.Plant({x: -x / 2 - x**3}, domain={x: (-3, 3)}, dt=1), x**2)
    assert 0.499 < region.level < 0.5


def test_a_narrow_jump_in_the_cost_is_not_overlooked():
    """The policy pays about 67 to cross the strip, and a control that rushes through it pays far less."""
    toll = sp.Piecewise((1e7, abs(x - 0.3) < 1e-6), (0, True))
    claim = wb.certify_suboptimality(wb.Problem(scalar(u), x**2 + u**2 + toll), x**2, {u: -x})
    assert 0.08 < claim.level < 0.09


def test_no_bound_is_claimed_when_leaving_the_domain_earns_a_reward():
    claim = wb.certify_suboptimality(wb.Problem(scalar(u), x**2 - x**4 / 10 + u**2), x**2, {u: -x})
    assert claim.level == 0
    assert "negative" in claim.reason


def test_the_slope_of_a_function_counts_however_small_it_is():
    assert wb.certify_region(scalar(u), 1e-30 * (1 - sp.cos(x) + x / 10), {u: -x}).level == 0
    region = wb.certify_region(scalar(u), 1 - sp.sinc(x) + 1e-25 * x, {u: -x})
    assert region.level > 0.158
    assert region.lyapunov == 1 - sp.sinc(x)


def test_an_exact_value_in_four_states_gets_a_tiny_bound():
    """By the converse method, so the policy is optimal."""
    states = sp.Matrix([x, y, p, q])
    value = x**2 + x * y + y**2 + p**2 / 2 + q**2
    slope, gain = sp.Matrix([value]).jacobian(states).T, sp.Matrix([0, 2 + sp.cos(x), 0, y])
    turn = sp.Matrix([[0, 1, p, 0], [-1, 0, 0, sp.sin(x)], [-p, 0, 0, 1], [0, -sp.sin(x), -1, 0]])
    rates = (turn - sp.eye(4) / 3) @ slope + gain * (gain.dot(slope) / 4 + u)
    plant = wb.Plant(dict(zip(states, rates)), [u], domain=dict.fromkeys(states, (-1, 1)))
    problem = wb.Problem(plant, slope.dot(slope) / 3 + u**2)
    claim = wb.certify_suboptimality(problem, value, {u: -gain.dot(slope) / 2}, time_budget=Work(4))
    assert claim.bound < 1e-3
    assert 0.49 < claim.level < 0.5
