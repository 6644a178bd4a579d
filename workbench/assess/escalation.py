"""With no learner named: the model-free default first, and the model's trajectories only if that falls short."""

from dataclasses import dataclass, replace

import numpy as np

from workbench import deadline
from workbench.assess.performance import Performance, measure
from workbench.assess.simulator import Simulator
from workbench.claims import Claim
from workbench.learn import Learning, Method, learn
from workbench.learn.learner import choose
from workbench.learn.trajectories.learner import FromTrajectories
from workbench.model import ClosedLoop, Problem
from workbench.model.requirements import Requirements
from workbench.stages import Stages

_CLOSE = 0.005  # half the goal of 1% above the optimum, since a few starts stand for all of them
_WORTH_A_NETWORK = 1e-3  # a smaller saving does not make up for having no value function


@dataclass(frozen=True)
class Candidate:
    """A learned controller, and how it does under ideal feedback."""

    learning: Learning
    simulator: Simulator
    performance: Performance


@dataclass(frozen=True)
class Choice:
    """The controller that is kept. Unless a learner was named, a claim says which one won and what it knew."""

    winner: Candidate
    runner_up: Candidate | None = None
    claims: tuple[Claim, ...] = ()


def learn_and_measure(
    problem: Problem, learner: Method | None, seed: int, requirements: Requirements, stage: Stages, is_ideal: bool
) -> Choice:
    """Run the named learner alone, or else as many of the default ones as the problem needs.

    `is_ideal` is False where the controller goes on hardware, on which the ideal loop's cost is not what is paid.
    """

    def tried(method: Method) -> Candidate:
        with stage("learning"):
            learning = learn(problem, method, seed, requirements=requirements)
            loop = ClosedLoop(problem.plant, learning.policy.express())
        simulator = Simulator(loop, learning.task.rig, learning.policy.law)
        with stage("testing the controller"):
            performance = measure(simulator, problem, np.random.default_rng([seed, 1]), learning.task.required)
        return Candidate(learning, simulator, performance)

    if learner:
        return Choice(tried(learner))
    default = choose(None, problem.plant.time)
    if not problem.plant.is_affine or (default.needs_quadratic_input_cost and not problem.input_cost.is_quadratic):
        return _announced(Choice(tried(FromTrajectories())), default, "unsuited")
    first = tried(default)
    # A declared basis is the user's choice of the controller's form, and a required bound is proved from a value.
    may_chase_cost = is_ideal and not requirements.suboptimality
    reason = None if problem.value_basis or problem.policy_basis else _shortfall(first, may_chase_cost)
    if reason is None or deadline.passed():
        return _announced(Choice(first), default, None)
    second = tried(FromTrajectories())
    winner, runner_up = (second, first) if _beats(second, first) else (first, second)
    winner = replace(winner, performance=winner.performance.knowing(runner_up.performance))
    return _announced(Choice(winner, runner_up), default, reason)


def _shortfall(candidate: Candidate, may_chase_cost: bool) -> str | None:
    """Why another learner is worth its time, if it is."""
    performance = candidate.performance
    if performance.missed:
        return "missed" if any(np.isfinite(path.cost) for path in performance.best) else None
    if not candidate.learning.converged:
        return "unconverged"
    return "cost" if may_chase_cost and (performance.excess or 0) > _CLOSE else None


def _beats(second: Candidate, first: Candidate) -> bool:
    """By the required starts, then by keeping the starting policy's, and then by cost from the same starts."""
    performance = first.performance
    if not second.learning.converged:
        return False
    if second.performance.missed != performance.missed:
        return second.performance.missed < performance.missed
    comparison = second.learning.comparison
    if comparison and (comparison.losses or not (comparison.no_worse or performance.required)):
        return False
    starts = performance.examples if performance.required else performance.starts
    costs = np.array([candidate.simulator.run(starts).costs for candidate in (second, first)])
    ours, theirs = costs[:, ((costs > 0) & np.isfinite(costs)).all(0)]
    saving = 1 - np.exp(np.log(ours / theirs).mean()) if len(ours) else 0.0
    return bool(saving > (_WORTH_A_NETWORK if first.learning.converged else -_WORTH_A_NETWORK))


def _announced(choice: Choice, default: Method, reason: str | None) -> Choice:
    winner = choice.winner.learning.learner
    candidates = [candidate for candidate in (choice.winner, choice.runner_up) if candidate]
    figures = {
        "learner": winner.label,
        "knew_model": bool(winner.needs),
        "kept_start": choice.winner.learning.kept_start,
        "first": default.label,
        "went_on_because": reason,
        "tried": {
            candidate.learning.learner.label: {
                "excess": excess if (excess := candidate.performance.excess) != np.inf else None,
                "missed": candidate.performance.missed,
            }
            for candidate in candidates
        },
    }
    return replace(choice, claims=(Claim("learning.winner", "tested", figures),))
