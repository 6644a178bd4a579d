import json
from functools import cache

import numpy as np
import pytest
import scipy.linalg
import sympy as sp
from examples import model, scalar, u, x, y
from scipy.integrate import solve_ivp

import workbench as wb

BOX = {x: (-1, 1), y: (-1, 1)}


@cache
def pendulum():
    return wb.verify(model("pendulum").problem, name="pendulum")


def claim(result, words):
    (found,) = [each for each in result.claims if words in each.statement or words == each.id]
    return found


def test_the_record_holds_exactly_what_was_proved():
    record = json.loads(json.dumps(pendulum().to_dict()))
    theta, omega = sp.symbols("theta omega")
    torque, lyapunov = sp.sympify(record["policy"]["torque"], rational=True), sp.sympify(record["region"]["lyapunov"])
    assert (record["format"], record["verdict"]) == (1, "verified")
    assert torque == pendulum().controller.to_sympy()[sp.Symbol("torque")]
    change = lyapunov.diff(theta) * omega + lyapunov.diff(omega) * (19.62 * sp.sin(theta) + 4 * torque)
    points = np.random.default_rng(0).uniform(-1, 1, (2, 20_000)) * [[1], [4]]
    heights, changes = sp.lambdify([theta, omega], [lyapunov, change])(*points)
    inside = heights <= record["region"]["level"]
    assert inside.mean() > 0.15 and (changes[inside] < 0).all()
    assert record["suboptimality"]["bound"] < 0.03
    assert record["learning"]["compiled"] and record["settings"]["seed"] == 0


def test_the_controller_is_near_optimal_by_an_independent_integrator():
    law = sp.lambdify(sp.symbols("theta omega"), *pendulum().policy.values())

    def rates(_, s):
        torque = law(*s[:2])
        return [s[1], 19.62 * np.sin(s[0]) + 4 * torque, s[0] ** 2 + s[1] ** 2 + torque**2]

    assert solve_ivp(rates, (0, 20), [0.9, -2, 0], rtol=1e-9, atol=1e-12).y[2, -1] == pytest.approx(3.015420, rel=1e-4)


def test_the_same_seed_gives_the_same_result():
    first, again = pendulum().to_dict(), wb.verify(model("pendulum").problem, name="pendulum").to_dict()
    assert {**first, "seconds": 0} == {**again, "seconds": 0}


def test_a_linear_plant_reports_p_and_k_in_its_own_units():
    a, b = np.array([[0, 1], [2, -1]]), np.array([[0], [3]])
    plant = wb.Plant({x: y, y: 2 * (x - 5) - y + 3 * u}, [u], domain={x: (4.9, 5.2), y: (-30, 30)}, equilibrium={x: 5})
    result = wb.verify(wb.Problem(plant, (x - 5) ** 2 + u**2, initial_policy={u: 20 - 4 * x - y}), "integral-lqr")
    p = scipy.linalg.solve_continuous_are(a, b, np.diag([1, 0]), 1)
    np.testing.assert_allclose(result.P, p, rtol=1e-6)
    np.testing.assert_allclose(result.K, b.T @ p, rtol=1e-6)
    assert result.verdict == "verified" and result.suboptimality.bound < 0.01


def test_without_convergence_the_verdict_is_undecided_even_with_a_region():
    result = wb.verify(scalar(x + u, initial_policy={u: -30 * x}), wb.OffPolicy(iterations=2, degree=2))
    assert result.verdict == "undecided" and result.region.level > 0
    assert "did not converge" in result.page().html()


def test_a_wrong_exact_solution_is_refuted():
    result = wb.verify(scalar(u, exact_value=2 * x**2))
    assert result.verdict == claim(result, "exact solution").status == "refuted"
    assert result.to_dict()["learning"]["error"] is None


def test_requirements_that_hold_are_proved():
    theta, omega = sp.symbols("theta omega")
    wanted = wb.Requirements(starts={theta: (-0.15, 0.15), omega: (-0.5, 0.5)}, suboptimality=0.01)
    result = wb.verify(model("pendulum").problem, requirements=wanted, time_budget=2)
    assert result.verdict == "verified"
    assert claim(result, "settling").status == claim(result, "suboptimality").status == "proved"
    assert result.settling.starts == wanted.starts


def test_a_start_that_leaves_the_domain_refutes_with_a_witness_that_replays():
    plant = wb.Plant({x: y, y: u}, [u], domain=BOX)
    wanted = wb.Requirements(starts={x: (-0.9, 0.9), y: (-0.9, 0.9)})
    result = wb.certify_controller(plant, {u: -x - y}, requirements=wanted, time_budget=0.5)
    (witness,) = result.guarantees.witnesses
    replay = solve_ivp(lambda _, s: [s[1], -s[0] - s[1]], (0, 5), witness.start, max_step=0.01)
    assert result.verdict == "refuted" and abs(witness.start).max() <= 0.9 and abs(replay.y).max() > 1
    assert "along the witness" in result.page().html()


def test_a_start_that_sticks_elsewhere_refutes_too_at_the_worst_parameter():
    k = sp.Symbol("k")
    plant = wb.Plant(
        {x: -x * (x - k) * (x - 0.9)}, domain={x: (-1, 1)}, parameters={k: 0.6}, parameter_ranges={k: (0.4, 0.7)}
    )
    result = wb.certify_controller(plant, requirements=wb.Requirements(starts={x: (0, 0.5)}), time_budget=0.5)
    (witness,) = result.guarantees.witnesses
    assert list(witness.parameters.values()) == [0.4] and 0.4 <= witness.start[0] <= 0.5
    assert witness.kind == "rest point" and witness.figures["point"]["x"] == pytest.approx(0.9)


def test_a_controller_that_is_optimal_only_very_near_rest_is_not_refuted():
    policy = {u: -x - 2 * x * sp.tanh(1e5 * x**2)}
    result = wb.certify_controller(scalar(u), policy, requirements=wb.Requirements(suboptimality=0.1), time_budget=1)
    assert result.verdict != "refuted"


def test_a_start_that_creeps_to_rest_refutes_nothing():
    plant = wb.Plant({x: -x * sp.exp(-14 * x**2)}, domain={x: (-1, 1)})
    result = wb.certify_controller(plant, requirements=wb.Requirements(starts={x: (-1, 1)}), time_budget=0.5)
    assert result.verdict == "undecided"


@pytest.mark.parametrize(("limit", "verdict"), [(0.5, "refuted"), (0.67, "verified"), (0.95, "verified")])
def test_a_cost_requirement_on_a_controller_of_ones_own(limit, verdict):
    """Under u = -3 x the cost is 5/3 of the optimum."""
    problem = scalar(u, exact_value=x**2)
    result = wb.certify_controller(
        problem, {u: -3 * x}, requirements=wb.Requirements(suboptimality=limit), time_budget=1
    )
    assert result.verdict == verdict
    assert verdict == "refuted" or 2 / 3 <= result.suboptimality.bound <= limit
    assert result.learning is None and "</html>" in result.page().html()


def test_an_unstable_controller_is_refuted_but_a_poor_function_is_only_passed_over():
    plant = wb.Plant({x: y, y: x + u}, [u], domain=BOX)
    assert wb.certify_controller(plant, {u: -y}, time_budget=0.5).verdict == "refuted"
    assert wb.certify_controller(plant, {u: -2 * x - y}, lyapunov=x**2 - y**2, time_budget=0.5).verdict == "verified"
    assert wb.certify_controller(plant, {u: -2 * x}, time_budget=0.5).verdict == "undecided"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: wb.verify(scalar(u).plant), "needs a Problem"),
        (lambda: wb.verify(scalar(u), seed=-1), "seed must be"),
        (lambda: wb.verify(scalar(u), time_budget=0), "above zero"),
        (lambda: wb.verify(scalar(u), requirements={"suboptimality": 1}), "wb.Requirements"),
        (lambda: wb.verify(scalar(u), requirements=wb.Requirements(starts={x: (0, 2)})), "outside its domain"),
        (lambda: wb.certify_controller(scalar(u).plant), "gives nothing for u"),
        (lambda: wb.verify(scalar(u + u**3), data=np.zeros((99, 3))), "affine"),
        (lambda: wb.compare(scalar(u), []), "must be a list"),
    ],
)
def test_bad_arguments_are_refused(call, words):
    with pytest.raises(wb.InputError, match=words):
        call()


def test_learners_are_compared_on_common_starts():
    result = wb.compare(scalar(x + u, initial_policy={u: -5 * x}, exact_value=(1 + sp.sqrt(2)) * x**2))
    rows = result.to_dict()["learners"]
    network = rows.pop("trajectories")  # which has no value function
    assert result.verdict == "verified" and len(rows) >= 8 and network["excess"] < 1e-4
    assert all(row["error"]["value"] < 1e-8 and row["excess"] < 1e-7 and row["settled"] == 200 for row in rows.values())
    assert (
        rows["ia-pi"]["plant_seconds"] == 0 < rows["off-policy"]["plant_seconds"] < rows["integral-q1"]["plant_seconds"]
    )
    assert "All plant time" in result._repr_html_()
