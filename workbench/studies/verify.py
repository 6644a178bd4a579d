"""The main job: learn a controller or take the user's own, prove what holds, and test the rest."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.deployment import assess_deployment
from workbench.assess.escalation import learn_and_measure
from workbench.assess.exact import ExactSolution
from workbench.assess.iterates import follow_iterates
from workbench.assess.learning import learner_settings, learning_claims
from workbench.assess.performance import Performance, measure
from workbench.assess.sample_period import sample_and_hold
from workbench.assess.simulator import Simulator
from workbench.certify.core import FEW_STATES
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.export.deploy import check_deployable, deploy
from workbench.learn import Method
from workbench.learn.learner import choose
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.hardware import Hardware
from workbench.model.requirements import Requirements
from workbench.model.unmodelled import UnmodelledProblem
from workbench.stages import Stages
from workbench.studies.arguments import checked_requirements, require_problem
from workbench.studies.guarantees import establish
from workbench.studies.log_study import LogStudy
from workbench.studies.logs import study_log
from workbench.studies.safety import supervision_claims, verified_safety
from workbench.studies.verification import Verification
from workbench.symbolic.lqr import lqr, starting_policy
from workbench.symbolic.series import series_solution


def verify(
    problem: Problem | UnmodelledProblem,
    learner: Method | type[Method] | str | None = None,
    *,
    data: Any = None,
    columns: Mapping[Any, str] | None = None,
    hardware: Hardware | None = None,
    requirements: Requirements | None = None,
    seed: int = 0,
    time_budget: float | None = None,
    name: str = "problem",
    description: str = "",
) -> Verification | LogStudy:
    """Learn a controller on the compiled plant or from logs, prove the starts from which it settles, and test its cost.

    The verdict is `verified` only if learning converged, a useful box of starts is proved, and so is every requirement.
    Nothing is written until `result.write(folder)`.

    Args:
        learner: a name, a class or an instance. Default: `off-policy`, or `lspi` for a discrete plant, and then
            `trajectories` if that is measurably above the best trajectories or misses required starts.
        data: a recorded run to learn from, or a list of them: files, data frames, dicts of arrays or arrays.
        columns: name -> the heading of its column in the data, where they differ.
        hardware: the rig's period, delay, sensors, disturbances and set points. The proof is then about the firmware.
        requirements: further claims that the verdict must follow.
        seed: the same seed gives the same result.
        time_budget: the seconds that each proof may take. Default: by the size of the problem.
        name, description: the report's title, and a text to show with the model.
    """
    unmodelled = problem if isinstance(problem, UnmodelledProblem) and data is not None else None
    problem = require_problem(unmodelled.frame if unmodelled else problem, "verify")
    study = _Study(problem.plant, hardware, requirements, seed, time_budget, name, description)
    plant, stage, log = problem.plant, study.stage, None
    method = choose(learner, bool(plant.dt))
    problem = method.posed(problem)
    if data is not None:
        log = study_log(unmodelled or problem, data, columns, method, seed, name, stage)
        if unmodelled or log.unusable:
            return log
    elif columns:
        raise InputError("Columns are named, and there is no log. Give one with --data, or data=...")
    choice = None
    if log and log.learning:
        learning = log.learning
        simulator = Simulator(ClosedLoop(plant, learning.policy.express()), learning.task.rig, learning.policy.law)
    else:
        named = None if learner is None else method
        choice = learn_and_measure(problem, named, seed, study.requirements, stage, is_ideal=not study.hardware)
        learning, simulator = choice.winner.learning, choice.winner.simulator
    value = learning.value.express()[0] if learning.value else None
    guide = _reference_value(problem) if learning.details else value  # a network comes with no value function
    result = study.examine(simulator, problem, guide, is_learned=True, performance=choice and choice.winner.performance)
    with stage("testing the controller"):
        exact = None if problem.exact_value is None else ExactSolution(problem)
        iterates = None if log else follow_iterates(learning, np.random.default_rng([seed, 2]))
    safety = None
    if not study.hardware:
        with stage("proving a safe amplitude"):
            safety = verified_safety(problem, simulator.loop.policy, time_budget)
    modelled = [*result.claims, *(part.claim() for part in (exact, safety) if part)]
    modelled += supervision_claims(learning.shown) if learning.shown else []
    claims = [*(_beside(log, modelled) if log else modelled), *learning_claims(learning, None if log else problem)]
    claims += choice.claims if choice else ()
    return replace(
        result,
        claims=(*claims, *(iterates.claims() if iterates else ())),
        inner_value=result.inner_value if value is None else value,
        safety=safety,
        log=log,
        learning=learning,
        iterates=iterates,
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
    study = _Study(plant, hardware, requirements, seed, time_budget, name, description)
    if study.requirements.suboptimality and not problem:
        raise InputError("A bound on suboptimality needs a cost. Pass a Problem, or drop that requirement.")
    if problem and policy is None:
        loop = ClosedLoop(plant, starting_policy(problem))
    else:
        loop = ClosedLoop.declared(plant, policy, "policy")
    function = None if lyapunov is None else plant.adopt(lyapunov, "lyapunov")
    value = _reference_value(problem) if problem and not hardware else None
    return study.examine(Simulator.of(loop, Rig(model)), problem, value, is_learned=False, lyapunov=function)


class _Study:
    """What both calls share. The settings are checked before any long work."""

    def __init__(
        self,
        plant: Plant,
        hardware: Hardware | None,
        requirements: Requirements | None,
        seed: int,
        time_budget: float | None,
        name: str,
        description: str,
    ) -> None:
        self.requirements = checked_requirements(plant, requirements, seed, time_budget)
        self.hardware = None if hardware is None else check_deployable(plant, hardware)
        if self.hardware and self.requirements.suboptimality:
            raise InputError(
                "A bound on suboptimality is about the ideal loop, since sensor errors keep a rig's cost growing. "
                "Drop that requirement, or prove it in a run without the hardware."
            )
        self.seed = seed
        self.time_budget = time_budget
        self.name = name
        self.description = description
        self.stage = Stages()

    def examine(
        self,
        ideal: Simulator,
        problem: Problem | None,
        value: sp.Expr | None,
        is_learned: bool,
        lyapunov: sp.Expr | None = None,
        performance: Performance | None = None,
    ) -> Verification:
        """Deploy the policy on any hardware, prove what holds, and test the rest. Only a learned policy is retuned."""
        stage, requirements = self.stage, self.requirements
        proved = ideal
        if self.hardware:
            with stage("designing the firmware"):
                proved = Simulator.of(deploy(ideal.loop, problem if is_learned else None, self.hardware, requirements))
        guarantees = establish(proved, problem, value, requirements, self.time_budget, stage, lyapunov)
        with stage("testing the controller"):
            box = requirements.box(ideal.plant)
            required = box and tuple(ideal.plant.unit.points(np.array(box, float).T))
            performance = performance or measure(ideal, problem, np.random.default_rng([self.seed, 1]), required)
            sampling = sample_and_hold(ideal.loop, guarantees.region)
            deployment = assess_deployment(proved.loop, guarantees.settling, requirements) if self.hardware else None
        tested = [*performance.claims(), *sampling.claims(), *(deployment.claims() if deployment else ())]
        return Verification(
            name=self.name,
            description=self.description,
            claims=(*guarantees.claims, *tested),
            plant=ideal.plant,
            problem=problem,
            requirements=requirements,
            loop=proved.loop,
            simulator=ideal,
            inner_value=value if guarantees.suboptimality else None,
            guarantees=guarantees,
            performance=performance,
            sampling=sampling,
            deployment=deployment,
            settings={"seed": self.seed, "time_budget": self.time_budget},
            seconds=stage.seconds,
        )


def _reference_value(problem: Problem) -> sp.Expr:
    """The best guess at the optimal value that needs no learning."""
    if problem.exact_value is not None:
        return problem.exact_value
    if len(problem.plant.x) <= FEW_STATES:  # with more, the prover cannot make use of a quartic
        with suppress(InputError):  # a plant with a kink at rest has no series
            return problem.plant.adopt(series_solution(problem, 4).value, "The series")
    return lqr(problem).value


def _beside(log, modelled):  # TRANSITION
    doubted = log.agreement and not log.agreement.declared.explains
    marked = [c.on_declared_model_only() if doubted and hasattr(c, "id") else c for c in modelled]
    return [*log.claims, *marked]
