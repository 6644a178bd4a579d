import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import sympy as sp

import workbench as wb
from workbench.certify.budget import Work

x, y, u, p = sp.symbols("x y u p")


def free(rates, size=1, **settings):
    return wb.Plant(rates, domain=dict.fromkeys(rates, (-size, size)), **settings)


BUMP = 3 * x * sp.exp(-1e6 * ((x - 0.6) ** 2 + (y - 0.3) ** 2))
KNOWN = {
    "van der pol": ({x: -y, y: x + (x**2 - 1) * y}, 3, 3 * x**2 / 2 - x * y + y**2, 2.3044776),
    "tiny function": ({x: -x + x**3}, 3, 1e-8 * x**2, 1e-8),
    "sine": ({x: -sp.sin(x)}, 8, x**2, np.pi**2),
    "sinc": ({x: -x * sp.sinc(x)}, 8, x**2, np.pi**2),
    "narrow bump": ({x: -x + BUMP, y: -y}, 1, x**2 + y**2, 0.44874628),
    "domain": ({x: -x, y: -y}, 2, x**2 + x * y + y**2, 3),
    "drag": ({x: -x + x * abs(x)}, 3, x**2, 1),
    "drag by sign": ({x: -x + x**2 * sp.sign(x)}, 3, x**2, 1),
    "speed": ({x: x * (sp.sqrt(x**2 + y**2) - 1), y: -y}, 3, x**2 + y**2, 1),
    "kink at rest": ({x: sp.Max(-x, -3 * x) + x**3}, 3, x**2, 1),
    "one-sided spring": ({x: y, y: -x - y - sp.Max(x, 0)}, 1, 3 * x**2 / 2 + x * y + y**2, 5 / 6),
    "one-sided pieces": (
        {x: y, y: sp.Piecewise((-2 * x, x > 0), (-x, True)) - y},
        1,
        3 * x**2 / 2 + x * y + y**2,
        5 / 6,
    ),
    "stiff": ({x: -sp.sin(x) / 1000, y: -1e5 * y}, 4, x**2 + y**2, np.pi**2),
    "pieces": ({x: sp.Piecewise((-x, x < 0.5), (x - 1, True))}, 3, x**2, 1),
    "jump": ({x: sp.Piecewise((1, (x > 0.7) & (x < 0.7001)), (-x, True))}, 3, x**2, 0.49),
    "other wells": ({x: -x}, 9, 1 - sp.cos(x), 2),
    "falls beyond a ridge": ({x: -x, y: -y}, 4, x**2 + y**2 - x**4 / 4, 1),
    "kinked function": ({x: -x + x**3}, 3, x**2 + x**2 * abs(x), 2),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_level_is_true_and_tight(name):
    rates, size, lyapunov, best = KNOWN[name]
    region = wb.certify_region(free(rates, size), lyapunov)
    assert 0.998 * best <= region.level <= best * (1 + 1e-7)
    assert best * (1 - 1e-7) <= region.upper <= 1.01 * best
    assert not region.reason


@pytest.mark.parametrize(
    ("rates", "lyapunov", "word"),
    [
        ({x: 1e-6 * x - x**3}, x**2, "stable"),
        ({x: -x, y: 0}, x**2 + y**2, "stable"),
        ({x: -x, y: y}, x**2 - y**2, "positive"),
        ({x: -x}, x**2 + 1, "zero"),
        ({x: -x}, x**2 + x / 1000, "zero"),
        ({x: -x + 10 * y, y: -y}, x**2 + y**2, "decrease"),
        ({x: -x + 1e-9 * sp.sign(x)}, x**2, ""),
        ({x: -x + 2 * sp.Max(x, 0)}, x**2, ""),
        ({x: -x + 1.001 * sp.Max(x, 0) - abs(y), y: -y + sp.Min(x, y) * sp.sign(x)}, x**2 + y**2, ""),
    ],
)
def test_what_is_false_gets_no_level_and_a_reason(rates, lyapunov, word):
    region = wb.certify_region(free(rates), lyapunov)
    assert region.level == 0
    assert region.reason
    assert word in region.reason


def test_a_loose_tolerance_does_not_hide_the_reason():
    assert "stable" in wb.certify_region(free({x: x}), x**2, tolerance=0.5).reason


def test_a_piece_that_is_not_star_shaped():
    region = wb.certify_region(free({x: -x, y: -y - 4 * x**2}, 9), x**2 + (y - 4 * x**2) ** 2)
    assert 2.23 < region.level <= 143 / 64 <= region.upper


def test_a_function_that_is_undefined_beyond_a_barrier():
    assert wb.certify_region(free({x: -x}, 2), -sp.log(1 - x**2), time_budget=Work(0.5)).level > 2


def pendulum_ring(count):
    """Its energy-like function fails where one pendulum stands upright, if not before."""
    angles, speeds = sp.symbols(f"q:{count}"), sp.symbols(f"v:{count}")
    rates = dict(zip(angles, speeds))
    for k, (q, v) in enumerate(zip(angles, speeds)):
        rates[v] = -sp.sin(q) - v * sp.cos(q) + sp.sin(angles[k - 1] - q) / 10
    return free(rates, 4), sum(3 * q**2 + 2 * q * v + 2 * v**2 for q, v in zip(angles, speeds))


def test_twelve_states_get_a_region_at_once():
    region = wb.certify_region(*pendulum_ring(6), time_budget=Work(0.01))
    assert 0.05 * region.upper < region.level < region.upper
    assert "time_budget" in region.reason


def test_more_time_gives_many_states_a_larger_region():
    quick, slow = (wb.certify_region(*pendulum_ring(4), time_budget=Work(seconds)) for seconds in (0.01, 6))
    assert 1.2 * quick.level < slow.level < slow.upper


def test_rays_near_the_lowest_hits_find_a_nearer_counterexample():
    assert wb.certify_region(*pendulum_ring(3), time_budget=Work(0.01)).upper < 8.5


def test_cutting_a_parameter_range_grows_the_ball_in_many_states():
    plant, lyapunov = pendulum_ring(3)
    rates = {state: p * rate for state, rate in zip(plant.states, map(plant.present, plant.rates))}
    ranged = free(rates, 4, parameters={p: 1}, parameter_ranges={p: (0.5, 2)})
    assert wb.certify_region(ranged, lyapunov, time_budget=Work(0.5)).level > 0.6


def test_a_clipped_policy_holds_only_while_it_outweighs_the_drift():
    plant = free({x: x + u}, 3, inputs=[u], input_limits={u: (-1, 2)})
    region = wb.certify_region(plant, x**2, {u: -5 * x})
    assert 0.999 < region.level < 1
    assert region.counterexample[x] == pytest.approx(1, abs=1e-3)


def test_an_equilibrium_away_from_the_origin():
    plant = wb.Plant({x: y, y: sp.sin(x) - y}, domain={x: (2, 4), y: (-2, 2)}, equilibrium={x: sp.pi})
    region = wb.certify_region(plant, 3 * (x - sp.pi) ** 2 + 2 * (x - sp.pi) * y + 2 * y**2)
    assert region.level == pytest.approx(2.5 * (4 - np.pi) ** 2, rel=1e-3)


def test_rounding_in_an_expanded_function_is_removed():
    plant = wb.Plant({x: 0.3 - x}, domain={x: (0, 1)}, equilibrium={x: 0.3})
    region = wb.certify_region(plant, sp.expand((x - 0.3) ** 2 / 0.7))
    assert region.level == pytest.approx(0.09 / 0.7, rel=1e-3)
    assert region.lyapunov.subs(x, sp.Rational(3, 10)) == 0


def test_the_same_call_gives_the_same_region():
    rates, size, lyapunov, _ = KNOWN["van der pol"]
    assert wb.certify_region(free(rates, size), lyapunov) == wb.certify_region(free(rates, size), lyapunov)


@pytest.mark.parametrize("settings", [{"time_budget": 0}, {"tolerance": 1}, {"lyapunov": p**2}, {"policy": {u: x}}])
def test_bad_input_is_refused(settings):
    with pytest.raises(wb.InputError):
        wb.certify_region(free({x: -x}), **settings)


def test_a_default_budget_ignores_the_clock(monkeypatch):
    rates, size, lyapunov, _ = KNOWN["van der pol"]
    calm = wb.certify_region(free(rates, size), lyapunov)
    hours = itertools.count(step=3600.0)
    monkeypatch.setattr("workbench.certify.budget.time", SimpleNamespace(perf_counter=lambda: next(hours)))
    assert wb.certify_region(free(rates, size), lyapunov) == calm
    assert wb.certify_region(free(rates, size), lyapunov, time_budget=20).budget_ended
