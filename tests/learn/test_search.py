"""The loop, the search over degree and the required starts. Each heuristic has a case here that fails without it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.integrate
import sympy as sp
from examples import model, scalar, u, x

import workbench as wb
from workbench.learn import learn


def costs(learning, problem, starts):
    task = learning.task
    return task.rig.settle(learning.policy.law, problem.plant.unit.points(np.array(starts)), task.scales.horizon).costs


def degrees(learning):
    return [attempt.features.bases.degree for attempt in learning.attempts]


@cache
def oscillator():
    problem = model("oscillator").problem
    return problem, learn(problem, wb.OffPolicy())


def test_damping_settles_fits_that_swing_back_and_forth():
    _, learning = oscillator()
    assert [attempt.failure for attempt in learning.attempts[:4]] == [None] * 4


def test_the_loop_goes_on_while_the_value_falls_though_the_change_does_not():
    learning = learn(scalar(u, initial_policy={u: -1e7 * x}), wb.IAPI(degree=2))
    assert len(learning.attempts[0].iterations) > 23 and learning.attempts[0].exact  # Kleinman halves the gain


def test_the_loop_gives_up_on_steps_that_lead_nowhere():
    class Aimless(wb.OffPolicy):
        def step(self, trial, policy):
            return super().step(trial, trial.features.policy(trial.rng.uniform(-9, -2, 1)))

    assert len(learn(scalar(x + u), Aimless(degree=2)).attempts[0].iterations) < 40


def test_the_search_waits_out_degrees_that_fit_poorly_and_save_nothing():
    problem, learning = oscillator()
    ratios = [attempt.score.ratio for attempt in learning.attempts]
    assert min(ratios[1:3]) > ratios[0]
    assert costs(learning, problem, [[0, 1], [1, -1], [0.5, 0.5]]) == pytest.approx(
        [3.34510, 2.60102, 2.78906], rel=0.01
    )


def test_the_search_ends_at_once_when_a_fair_fit_saves_nothing():
    assert degrees(learn(scalar(x * sp.Abs(x) / 50 + u), wb.OffPolicy())) == [2, 4, 6]


def test_the_search_ends_when_a_degree_fails_after_a_good_fit():
    class Limited(wb.OffPolicy):
        def step(self, trial, policy):
            update = super().step(trial, policy)
            return replace(update, final=trial.features.bases.degree < 8)

    assert degrees(learn(scalar(sp.sin(x) + u), Limited())) == [2, 4, 6, 8]


def test_a_fit_that_only_confirms_lqr_is_not_run_again():
    learning = learn(scalar(sp.sin(x) + u), wb.OffPolicy(degree=2))
    assert learning.chosen.policy is learning.task.start and learning.chosen.score.ratio == 1


def test_the_search_follows_a_sharpening_fit_to_the_exact_solution():
    problem = wb.converse_cost(x**2 + x**6 / 1000, wb.Plant({x: u - x}, [u], domain={x: (-1, 1)}))
    learning = learn(problem, wb.OffPolicy())
    assert degrees(learning) == [2, 4, 6] and learning.value.weights == pytest.approx([1, 0, 1e-3], abs=1e-9)


def test_a_basis_that_would_take_minutes_is_not_tried_unasked():
    states = sp.symbols("x:12")
    inputs = sp.symbols("u:12")
    rates = {each: each**2 / 3 - each + v * (2 + each) for each, v in zip(states, inputs)}
    plant = wb.Plant(rates, inputs, domain=dict.fromkeys(states, (-1, 1)))
    learning = learn(wb.Problem(plant, sum(each**2 for each in states + inputs)), wb.IAPI())
    assert learning.task.degrees == [2, 3] and set(degrees(learning)) == {2}


def test_required_starts_take_the_f8_beyond_the_basin_of_lqr():
    problem = model("f8_stall").problem
    plant = wb.Plant(**problem.plant.arguments(domain=dict(zip(problem.plant.x, [(-0.8, 0.8), (-1.5, 1.5), (-4, 4)]))))
    problem = wb.Problem(plant, problem.cost)
    learning = learn(problem, wb.OffPolicy(degree=8), requirements=wb.Requirements(starts={plant.x[0]: (0, 0.611)}))
    starts = [[0.4363323130, 0, 0], [0.5235987756, 0, 0], [0.6108652382, 0, 0]]
    assert costs(learning, problem, starts) == pytest.approx([0.038988, 0.102889, 0.296590], rel=0.01)
    assert learning.comparison.par.missed and not learning.comparison.score.missed and learning.comparison.no_worse


def test_a_model_free_learner_grows_its_region_to_turn_a_satellite_round():
    problem = model("satellite").problem
    learning = learn(problem, wb.OffPolicy(), requirements=model("satellite").get("requirements"))
    assert costs(learning, problem, [[-2, 1.57e-5, 0, 0, 0, 0, 0]]) < 1.15 * 32.58825
    assert learning.converged and "grown" in learning.shown_basis and not learning.comparison.losses


@pytest.mark.parametrize("learner", [wb.OffPolicy(), wb.IAPI(), wb.IntegralQ1()])
def test_a_cross_term_is_learned_exactly(learner):
    # With w = u + x/2, this is x' = x/2 + w at the cost 3 x^2 / 4 + w^2, whose value is 3 x^2 / 2.
    learning = learn(scalar(x + u, x**2 + x * u + u**2, initial_policy={u: -5 * x}), learner)
    assert (learning.value(np.ones(1)), learning.policy(np.ones(1))) == pytest.approx((1.5, -2))


def test_a_cross_term_gives_the_discrete_riccati_gain():
    learning = learn(scalar(x + u, x**2 + x * u + u**2, {"dt": 1}, initial_policy={u: -x / 2}), wb.LSPI())
    p = 3**0.5 / 2  # p = 1 + p - (p + 1/2)^2 / (1 + p)
    assert learning.policy(np.ones(1)) == pytest.approx(-(p + 0.5) / (1 + p))


def test_a_barrier_cost_is_learned_to_its_known_optimum():
    # For x' = u the Hamiltonian is x^2 - 2 log cosh(V' / 2), so V' = 2 acosh(exp(x^2 / 2)).
    problem = scalar(u, x**2 + 2 * u * sp.atanh(u) + sp.log(1 - u**2), {"input_limits": {u: (-1, 1)}})
    best = scipy.integrate.quad(lambda state: 2 * np.arccosh(np.exp(state**2 / 2)), 0, 1)[0]
    assert costs(learn(problem, wb.OffPolicy()), problem, [[1.0]]) == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize(
    ("problem", "learner", "words"),
    [
        (lambda: scalar(u + u**3), wb.IntegralQ1(), "integral-q1 needs dynamics that are affine"),
        (lambda: scalar(x + u + u**3, plant={"dt": 1}), wb.LSPI(), "lspi needs dynamics that are affine"),
        (lambda: scalar(x + u, x**2 + u**2 + u**4, {"dt": 1}), wb.TimeBasedADP(), "quadratic in the inputs"),
    ],
)
def test_a_learner_says_what_it_needs(problem, learner, words):
    with pytest.raises(wb.InputError, match=words):
        learn(problem(), learner)


@pytest.mark.parametrize(("learner", "setting"), [(wb.LSPI, "windows"), (wb.ADHDP, "degree"), (wb.IAPI, "degre")])
def test_a_learner_has_only_the_settings_that_it_uses(learner, setting):
    with pytest.raises(wb.InputError, match=f"has no setting {setting}. Its settings are .*tolerance"):
        learner(**{setting: 2})


def test_a_comparison_names_its_winners():
    problem = scalar(sp.sin(2 * x) + u)
    learners = {"plain": wb.IAPI(degree=2), "rich": wb.IAPI(degree=8), "model-free": wb.OffPolicy(degree=8)}
    result = wb.compare(problem, learners)
    assert result.to_dict()["winners"] == ["rich", "model-free"] and "tie for first place" in result.page().html()
    del learners["rich"]
    assert "model-free wins" in repr(wb.compare(problem, learners))


def test_the_controller_has_no_terms_that_only_cancel_each_other():
    problem = scalar(3 * sp.sin(x) + 4 * x**3 + (1 + sp.cos(x)) * u, plant={"domain": {x: (-0.6, 0.6)}})
    learning = learn(problem, wb.OffPolicy(degree=4))
    (state,) = problem.plant.x

    def cancellation(policy):
        law = policy.express()[0].replace(sp.Max, lambda *parts: max(parts, key=lambda part: part.subs(state, 0)))
        terms = np.array([float(term.subs(state, 0.5)) for term in sp.Add.make_args(sp.expand(law))])
        return abs(terms).sum() / abs(terms.sum())

    assert cancellation(learning.policy) < 3 < 30 < cancellation(learning.chosen.last.policy)
    assert learning.comparison.score.ratio == pytest.approx(learning.chosen.score.ratio, abs=1e-4)


def test_starts_whose_runs_end_on_a_pole_beyond_the_domain_are_pulled_in():
    problem = scalar(x + x**3 / (1.5 - x**2) + u, plant={"input_limits": {u: (-0.05, 0.05)}})
    starts = learn(problem, wb.IAPI(degree=2)).starts
    assert len(starts) == 256 and 0.04 < abs(starts).max() < 0.05
