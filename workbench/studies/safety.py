"""How hard a policy may be probed: what is proved, what Theorem 2 gives, and what a supervisor guaranteed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from workbench.certify.budget import Work
from workbench.explore.loop import ProbedLoop
from workbench.explore.safety import SafeSet, safe_set
from workbench.explore.theorem import TheoremBound, theorem_bound
from workbench.learn.loop import Attempt
from workbench.model import Plant, Problem
from workbench.model.text import text
from workbench.report.page import number, rounded
from workbench.studies.records import policy_record
from workbench.studies.study import Claim
from workbench.symbolic.lqr import starting_policy


@dataclass(frozen=True)
class Safety:
    """Of one policy, which reports call `whose`."""

    plant: Plant
    whose: str
    safe: SafeSet
    theorem: TheoremBound

    @classmethod
    def of(
        cls, problem: Problem, loop: ProbedLoop, whose: str, time_budget: float, start: np.ndarray | None = None
    ) -> "Safety":
        """The set holds `start`, in unit coordinates, where one that does can be proved."""
        return cls(problem.plant, whose, safe_set(loop, time_budget, start), theorem_bound(problem, loop))

    @property
    def shown_amplitude(self) -> str:
        """For people, and never above what is proved."""
        return rounded(self.safe.amplitude, up=False, digits=4)

    def claim(self) -> Claim:
        """The proved amplitude. The verdict does not follow it."""
        safe = self.safe
        if not safe.amplitude:
            remedy = "Narrow the parameter ranges, widen the input limits, or use a better initial_policy."
            return Claim(f"Some probing is safe under {self.whose}", "undecided", safe.reason, remedy=remedy)
        ranged = ", for every parameter value in range" if self.plant.parameter_ranges else ""
        evidence = f"No signal of that norm drives the state out of an ellipsoid in the domain{ranged}."
        if safe.amplitude < 0.9 * safe.sampled:
            evidence += f" Samples allow {number(safe.sampled, 3)}. {safe.reason}"
        return Claim(f"Probing up to {self.shown_amplitude} is safe under {self.whose}", "proved", evidence)

    def record(self) -> dict[str, Any] | None:
        """The key `exploration` of result.json."""
        safe = self.safe
        if not safe.amplitude:
            return None
        bounds = {"theorem_bound": self.theorem.value, "sampled_amplitude": safe.sampled}
        return _set_record(self.plant, safe) | bounds


def verified_safety(problem: Problem, learned: tuple[sp.Expr, ...], time_budget: float | None) -> Safety:
    """For a verification, on a short budget. It is about the initial policy, unless that does not stabilise."""
    loop, whose = ProbedLoop(problem.plant, starting_policy(problem)), "the initial policy"
    if loop.decay <= 0:
        loop, whose = ProbedLoop(problem.plant, learned), "the learned policy"
    return Safety.of(problem, loop, whose, min(time_budget or np.inf, Work(2.0)))


def supervision_claims(attempt: Attempt) -> list[Claim]:
    """What the supervisor of an online run guaranteed."""
    if not (decisions := attempt.decisions):
        return []
    applied, statement = sum(decision.applied for decision in decisions), "The online run stays inside the domain"
    evidence = f"The supervisor applied {applied} of {len(decisions)} policies, each within its own invariant set."
    if all(decision.inside for decision in decisions):
        return [Claim(statement, "proved", evidence)]
    evidence = f"The state was outside the proved set at first, and was left to come in. {evidence}"
    return [Claim(statement, "undecided", evidence, remedy="Start the run nearer to rest.")]


def supervision_record(attempt: Attempt, plant: Plant) -> list[dict[str, Any]] | None:
    """For result.json: the set and the amplitude in force for each policy that the learner asked for."""
    return [
        {"applied": d.applied, "held_seconds": d.held, **_set_record(plant, d.safe)} for d in attempt.decisions
    ] or None


def _set_record(plant: Plant, safe: SafeSet) -> dict[str, Any]:
    policy = policy_record(plant, safe.policy)
    return {"policy": policy, "amplitude": safe.amplitude, "lyapunov": text(safe.lyapunov), "level": safe.level}
