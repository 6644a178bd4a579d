"""The main job: learn a controller or take the user's own, prove what holds, and test the rest."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.iterates import follow_iterates
from workbench.assess.performance import measure
from workbench.assess.runs import ClosedLoop
from workbench.assess.sample_period import sample_and_hold
from workbench.assess.truth import Truth
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.learn import Learner, learn
from workbench.learn.learner import choose
from workbench.model import Plant, Problem
from workbench.model.requirements import Requirements
from workbench.model.unmodelled import UnmodelledProblem
from workbench.studies.arguments import checked_requirements, require_problem
from workbench.studies.guarantees import establish
from workbench.studies.learning import learner_settings, learning_claims
from workbench.studies.log_study import LogStudy
from workbench.studies.logs import study_log
from workbench.studies.safety import supervision_claims, verified_safety
from workbench.studies.study import Stages
from workbench.studies.verification import Verification
from workbench.symbolic.lqr import lqr, starting_policy
from workbench.symbolic.series import series_solution


def verify(
    problem: Problem | UnmodelledProblem,
    learner: Learner | type[Learner] | str | None = None,
    *,
    data: Any = None,
    columns: Mapping[Any, str] | None = None,
    requirements: Requirements | None = None,
    seed: int = 0,
    time_budget: float | None = None,
    name: str = "problem",
    description: str = "",
) -> Verification | LogStudy:
    """Learn a controller on the compiled plant or from logs, prove a region of attraction for it, and test its cost.

    The verdict is `verified` only if learning converged, a region is proved, and so is every requirement.
    Nothing is written until `result.write(folder)`. The result is a LogStudy, with nothing proved, if there is no model
    or if the logs cannot support a controller.

    Args:
        learner: a name, a class or an instance. Default: `off-policy`, or `lspi` for a discrete plant.
        data: a recorded run to learn from, or a list of them: CSV files, data frames, dicts of arrays or arrays.
        columns: name -> the heading of its column in the data, where they differ.
        requirements: further claims that the verdict must follow.
        seed: the same seed gives the same result.
        time_budget: the seconds that each proof may take. Default: by the size of the problem.
        name, description: the report's title, and a text to show with the model.
    """
    unmodelled = problem if isinstance(problem, UnmodelledProblem) and data is not None else None
    problem = require_problem(unmodelled.frame if unmodelled else problem, "verify")
    plant, stage, log = problem.plant, Stages(), None
    requirements = checked_requirements(plant, requirements, seed, time_budget)
    method = choose(learner, bool(plant.dt))
    problem = method.posed(problem)
    if data is not None:
        log = study_log(unmodelled or problem, data, columns, method, seed, name, stage)
        if unmodelled or log.unusable:
            return log
    elif columns:
        raise InputError("Columns are named, and there is no log. Give one with --data, or data=...")
    with stage("learning"):
        learning = log.learning if log and log.learning else learn(problem, method, seed)
        loop = ClosedLoop(plant, learning.task.rig, learning.policy.express(), learning.policy.law)
        value = learning.value.express()[0] if learning.value else None
    guarantees = establish(loop, problem, value, requirements, time_budget, stage)
    with stage("testing the controller"):
        performance = measure(loop, problem, np.random.default_rng([seed, 1]))
        truth = None if problem.exact_value is None else Truth(problem)
        sampling = sample_and_hold(loop, guarantees.region)
        iterates = None if log else follow_iterates(learning, np.random.default_rng([seed, 2]))
    with stage("proving a safe amplitude"):
        safety = verified_safety(problem, loop.policy, time_budget)
    modelled = [*guarantees.claims, *performance.claims(), *sampling.claims()]
    modelled += [*(part.claim() for part in (truth, safety) if part), *supervision_claims(learning.shown)]
    claims = [*learning_claims(learning), *(log.beside(modelled) if log else modelled)]
    claims += iterates.claims() if iterates else []
    return Verification(
        name=name,
        description=description,
        claims=tuple(claims),
        problem=problem,
        loop=loop,
        inner_value=value,
        guarantees=guarantees,
        performance=performance,
        sampling=sampling,
        safety=safety,
        log=log,
        learning=learning,
        iterates=iterates,
        truth=truth if truth and truth.check else None,
        settings={"seed": seed, "time_budget": time_budget, **learner_settings(method)},
        seconds=stage.seconds,
    )


def certify_controller(
    model: Plant | Problem,
    policy: Any = None,
    *,
    lyapunov: Any = None,
    requirements: Requirements | None = None,
    seed: int = 0,
    time_budget: float | None = None,
    name: str = "controller",
    description: str = "",
) -> Verification:
    """Prove and test a controller of the user's own, with no learning. The other arguments are as for `verify`.

    Args:
        model: a Plant, or a Problem if the cost is to be judged too.
        policy: input -> expression. Default: the problem's initial policy, or else LQR.
        lyapunov: a function to offer to the search for the largest region.
    """
    if not isinstance(model, Plant | Problem):
        raise InputError(f"certify_controller needs a Plant or a Problem, and got a {type(model).__name__}.")
    plant, problem = (model.plant, model) if isinstance(model, Problem) else (model, None)
    requirements, stage = checked_requirements(plant, requirements, seed, time_budget), Stages()
    if requirements.suboptimality and not problem:
        raise InputError("A bound on suboptimality needs a cost. Pass a Problem, or drop that requirement.")
    laws = starting_policy(problem) if problem and policy is None else plant.adopt_policy(policy, "policy")
    function = None if lyapunov is None else plant.adopt(lyapunov, "lyapunov")
    loop = ClosedLoop.of(plant, Rig(model), laws)
    value = _reference_value(problem) if problem else None
    guarantees = establish(loop, problem, value, requirements, time_budget, stage, function)
    with stage("testing the controller"):
        performance = measure(loop, problem, np.random.default_rng([seed, 1]))
        sampling = sample_and_hold(loop, guarantees.region)
    return Verification(
        name=name,
        description=description,
        claims=(*guarantees.claims, *performance.claims(), *sampling.claims()),
        problem=problem,
        loop=loop,
        inner_value=value if guarantees.suboptimality else None,
        guarantees=guarantees,
        performance=performance,
        sampling=sampling,
        settings={"seed": seed, "time_budget": time_budget},
        seconds=stage.seconds,
    )


def _reference_value(problem: Problem) -> sp.Expr:
    """The best guess at the optimal value that needs no learning."""
    if problem.exact_value is not None:
        return problem.exact_value
    if len(problem.plant.x) <= 4:
        with suppress(InputError):  # a plant with a kink at rest has no series
            return problem.plant.adopt(series_solution(problem, 4).value, "The series")
    return lqr(problem).value
