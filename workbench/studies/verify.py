"""The main job: learn a controller or take the user's own, prove what holds, and test the rest."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.escalation import learn_and_measure
from workbench.assess.exact import ExactSolution
from workbench.assess.iterates import follow_iterates
from workbench.assess.learning import learner_settings, learning_claims
from workbench.assess.log_claims import is_borne_out, log_claims
from workbench.assess.performance import Performance
from workbench.assess.probing.amplitude import supervision_claims, verified_safety
from workbench.assess.simulator import Simulator
from workbench.certify.core import FEW_STATES
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.learn import Learning, Method
from workbench.learn.learner import choose
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.adjustments import ALLOWANCE
from workbench.model.hardware import Hardware
from workbench.model.requirements import Requirements
from workbench.model.text import assignment
from workbench.model.unmodelled import UnmodelledProblem
from workbench.studies.arguments import require_problem
from workbench.studies.examination import Examination
from workbench.studies.logs import examine_log
from workbench.studies.verification import Verification
from workbench.symbolic.lqr import lqr, starting_policy
from workbench.symbolic.series import series_solution


def verify(
    problem: Problem | UnmodelledProblem,
    learner: Method | type[Method] | str | None = None,
    *,
    data: Any = None,
    columns: Mapping[Any, Any] | None = None,
    fit: Any = False,
    hardware: Hardware | None = None,
    requirements: Requirements | None = None,
    seed: int = 0,
    time_budget: float | None = None,
    name: str = "problem",
    description: str = "",
) -> Verification:
    """Learn a controller on the compiled plant or from logs, prove the starts from which it settles, and test its cost.

    The verdict is `verified` only if learning converged, a useful box of starts is proved, and so is every requirement.
    Nothing is written until `result.write(folder)`.

    Args:
        learner: a name, a class or an instance. Default: `off-policy`, or `lspi` for a discrete plant, and then
            `trajectories` if that is measurably above the best trajectories or misses required starts.
        data: a recorded run to learn from, or a list of them: files, data frames, dicts of arrays or arrays.
        columns: name -> the heading of its column in the data, where they differ, with any `[unit]` or `*factor`.
        fit: True, or a list of parameters: fit them to the data, and design and prove on the fitted plant.
        hardware: the rig's period, delay, sensors, disturbances and set points. The proof is then about the firmware.
        requirements: further claims that the verdict must follow.
        seed: the same seed gives the same result.
        time_budget: the seconds that each proof may take. Default: by the size of the problem.
        name, description: the report's title, and a text to show with the model.
    """
    is_modelled = data is None or not isinstance(problem, UnmodelledProblem)
    declared = require_problem(problem if is_modelled else getattr(problem, "frame", None), "verify")
    study = Examination.checked(declared.plant, hardware, requirements, seed, time_budget, name, description)
    if study.requirements.suboptimality:
        declared.require_fixed_cost()
    method = choose(learner, declared.plant.time)
    posed = method.posed(declared)
    named = None if learner is None else method
    if data is None:
        if columns or fit is not False:
            raise InputError("Columns or a fit are asked for, and there is no log. Give one with --data, or data=...")
        return _learned_on_model(study, posed, named)

    options = {"columns": columns, "fit": fit, "hardware": study.hardware, "seed": seed, "stage": study.stage}
    regulated = list(study.requirements.distances(posed.plant))
    log = examine_log(posed, data, method, modelled=is_modelled, regulated=regulated, **options)
    about_log = log_claims(log, study.hardware)
    if log.unusable or not is_modelled:
        return study.without_proofs(log, about_log)
    study = study.on_hardware(log.problem.plant, log.hardware or study.hardware)
    _check_rest_is_kept(study, declared.plant, log.problem.plant)
    if log.learning:
        loop = ClosedLoop(log.problem.plant, log.learning.policy.express())
        simulator = Simulator(loop, Rig(log.problem), log.learning.policy.law)
        result = _examined(study, log.problem, log.learning, simulator)
        about_log += study.about_policy(learning_claims(log.learning))
    else:
        result = _learned_on_model(study, log.problem, named)
    about_model = result.claims
    if not is_borne_out(about_log):
        about_model = tuple(claim.on_model_only("fitted" if log.is_fitted else "declared") for claim in about_model)
    return replace(result, claims=(*about_log, *about_model), log=log)


def _check_rest_is_kept(study: Examination, declared: Plant, fitted: Plant) -> None:
    """Refuse to prove a required accuracy around another value than the one that was asked for."""
    tracked = study.hardware.setpoints if study.hardware else ()
    required = study.requirements.distances(declared)
    for x, old, new in zip(declared.x, declared.unit.x_rest, fitted.unit.x_rest):
        if x in required and x not in tracked and abs(new - old) > ALLOWANCE * required[x]:
            raise InputError(
                f"An accuracy is required around {x} = {old:.6g}, and by the log the plant "
                f"rests at {assignment(fitted.x, fitted.x_rest, 6)}. Declare that equilibrium, or give {x} a set point."
            )


def _learned_on_model(study: Examination, problem: Problem, learner: Method | None) -> Verification:
    is_ideal = not study.hardware
    choice = learn_and_measure(problem, learner, study.seed, study.requirements, study.stage, is_ideal)
    learning = choice.winner.learning
    result = _examined(study, problem, learning, choice.winner.simulator, choice.winner.performance)
    with study.stage("testing the controller"):
        iterates = follow_iterates(learning, np.random.default_rng([study.seed, 2]))
    claims = [*result.claims, *study.about_policy(learning_claims(learning, problem)), *choice.claims]
    claims += supervision_claims(learning.shown) if learning.shown else []
    claims += iterates.claims() if iterates else []
    return replace(result, claims=tuple(claims), iterates=iterates)


def _examined(
    study: Examination, problem: Problem, learning: Learning, ideal: Simulator, performance: Performance | None = None
) -> Verification:
    """What is proved and tested of a learned policy, wherever its data came from."""
    value = learning.value.express()[0] if learning.value else None
    guide = _reference_value(problem) if learning.details else value  # a network comes with no value function
    result = study.examine(ideal, problem, guide, is_learned=True, performance=performance)
    exact = None if problem.exact_value is None else ExactSolution(problem)
    safety = None
    if not study.hardware:
        with study.stage("proving a safe amplitude"):
            safety = verified_safety(problem, ideal.loop, study.time_budget)
    return replace(
        result,
        claims=(*result.claims, *(part.claim() for part in (exact, safety) if part)),
        inner_value=result.inner_value if value is None else value,
        safety=safety,
        learning=learning,
        exact=exact if exact and exact.check else None,
        settings=result.settings | learner_settings(learning.learner),
    )


def certify_controller(
    model: Plant | Problem,
    policy: Any = None,
    *,
    lyapunov: Any = None,
    hardware: Hardware | None = None,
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
    study = Examination.checked(plant, hardware, requirements, seed, time_budget, name, description)
    if study.requirements.suboptimality and not problem:
        raise InputError("A bound on suboptimality needs a cost. Pass a Problem, or drop that requirement.")
    if problem and policy is None:
        loop = ClosedLoop(plant, starting_policy(problem))
    else:
        loop = ClosedLoop.declared(plant, policy, "policy")
    function = None if lyapunov is None else plant.adopt(lyapunov, "lyapunov")
    value = _reference_value(problem) if problem and not hardware else None
    return study.examine(Simulator.of(loop, Rig(model)), problem, value, is_learned=False, lyapunov=function)


def _reference_value(problem: Problem) -> sp.Expr:
    """The best guess at the optimal value that needs no learning."""
    if problem.exact_value is not None:
        return problem.exact_value
    if len(problem.plant.x) <= FEW_STATES:  # with more, the prover cannot make use of a quartic
        with suppress(InputError):  # a plant with a kink at rest has no series
            return problem.plant.adopt(series_solution(problem, 4).value, "The series")
    return lqr(problem).value
