"""The polynomial model that is fitted to a log, as a problem to test and to learn on."""

from dataclasses import replace

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.learn import Learner, Learning, learn
from workbench.learn.logged.sketch import Sketch
from workbench.learn.survey import Judge
from workbench.model import Plant, Problem
from workbench.model.expressions import decimal

_WORTH = 0.005  # the share of the cost that learning again must save


def fitted_problem(problem: Problem, sketch: Sketch) -> Problem:
    """The same declaration with the sketch as its dynamics, at rest at the declared equilibrium."""
    plant, unit = problem.plant, problem.plant.unit
    terms = [unit.from_unit(sp.Mul(*((unit.z + unit.v)[k] for k in term))) for term in sketch.terms[1:]]
    rates = [
        sp.Add(x if plant.dt else 0, *(decimal(float(f"{w:.9g}")) * term for w, term in zip(weights, terms)))
        for x, weights in zip(plant.x, (sketch.weights[1:] * unit.scale).T)
    ]
    fitted = Plant(
        dict(zip(plant.states, rates)),
        plant.inputs,
        domain=dict(zip(plant.x, plant.domain)),
        dt=plant.dt,
        equilibrium=dict(zip(plant.x + plant.u, plant.x_rest + plant.u_rest)),
        input_limits=dict(zip(plant.u, plant.input_limits)),
    )
    return Problem(fitted, problem.cost, value_basis=problem.value_basis, policy_basis=problem.policy_basis)


def relearned(problem: Problem, sketch: Sketch, direct: Learning, learner: Learner, seed: int) -> Learning | None:
    """Learning on simulated runs of a nonlinear sketch, if it clearly beats the `direct` policy there.

    A log visits a thin part of the domain, and a rich value basis strays beyond it far sooner than the dynamics do.
    """
    if sketch.is_linear or learner.degree or problem.value_basis:
        return None
    try:
        again = learn(fitted_problem(problem, sketch), type(learner)(), seed)
    except InputError:  # the sketch is not a problem that can be solved
        return None
    if again.failure or again.kept_start:
        return None
    judge = Judge(again.task, again.policy, np.random.default_rng([seed, 2]))
    if not judge.usable or judge.score(direct.policy).ratio < 1 + _WORTH:
        return None
    return replace(again, task=direct.task, judged_by_start=False, seconds=direct.seconds + again.seconds)
