"""How hard a policy may be probed by any signal: what is proved, Theorem 2, and what a supervisor kept to."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from workbench.assess.paths import Witness
from workbench.assess.replay import replay_amplitude
from workbench.certify.budget import Work
from workbench.claims import Claim
from workbench.explore.loop import ProbedLoop
from workbench.explore.safety import SafeSet, safe_set
from workbench.explore.theorem import TheoremBound, theorem_bound
from workbench.learn.recorders import Decision
from workbench.model import ClosedLoop, Problem
from workbench.model.text import text
from workbench.symbolic.lqr import starting_policy

Whose = Literal["initial", "learned"]

_BUDGET_IN_VERIFY = Work(2.0)  # the verdict does not follow this claim, so it gets a small share of the time


class SupervisedRun(Protocol):
    """An online run, with what its supervisor did if it had one."""

    @property
    def decisions(self) -> tuple[Decision, ...]: ...


@dataclass(frozen=True)
class Safety:
    """The amplitude up to which every signal is safe under one policy.

    Attributes:
        found: what the prover returned.
        failed_replay: a run that contradicts it, in which case nothing counts as proved.
    """

    whose: Whose
    found: SafeSet
    theorem: TheoremBound
    failed_replay: Witness | None

    @classmethod
    def of(
        cls, problem: Problem, loop: ProbedLoop, whose: Whose, time_budget: float, start: np.ndarray | None = None
    ) -> "Safety":
        """The set holds `start`, in unit coordinates, where one that does can be proved."""
        found = safe_set(loop, time_budget, start)
        return cls(whose, found, theorem_bound(problem, loop), _replayed(found))

    @property
    def safe(self) -> SafeSet:
        """The set and the amplitude that may be relied on."""
        if self.failed_replay:
            return SafeSet(self.found.loop, reason="A replay contradicts the proof, so it is withheld.")
        return self.found

    def claim(self) -> Claim:
        """The verdict does not follow it, unless its replay failed."""
        found = self.found
        figures = {
            "policy": self.whose,
            "amplitude": found.amplitude,
            "sampled": found.sampled,
            "ranged": bool(found.loop.plant.parameter_ranges),
            "reason": found.reason,
        }
        claim = Claim("amplitude", "proved" if found.amplitude else "undecided", figures)
        return claim.withheld(self.failed_replay.record()) if self.failed_replay else claim

    def record(self) -> dict[str, Any] | None:
        """The key `exploration` of result.json."""
        safe = self.safe
        if not safe.amplitude:
            return None
        return _set_record(safe) | {"theorem_bound": self.theorem.value, "sampled_amplitude": safe.sampled}


def verified_safety(problem: Problem, learned: ClosedLoop, time_budget: float | None) -> Safety:
    """For a verification. It is about the initial policy, unless that does not stabilise."""
    budget = min(time_budget or np.inf, _BUDGET_IN_VERIFY)
    initial = ProbedLoop(ClosedLoop(problem.plant, starting_policy(problem)))
    if initial.decay:
        return Safety.of(problem, initial, "initial", budget)
    return Safety.of(problem, ProbedLoop(learned), "learned", budget)


def supervision_claims(run: SupervisedRun | None) -> list[Claim]:
    """What the supervisor of an online run guaranteed. The first and the last set in force are replayed."""
    if not (run and run.decisions):
        return []
    decisions = run.decisions
    began_inside = all(decision.inside for decision in decisions)
    figures = {
        "policies": len(decisions),
        "applied": sum(decision.applied for decision in decisions),
        "began_inside": began_inside,
    }
    claim = Claim("supervision", "proved" if began_inside else "undecided", figures)
    for safe in dict.fromkeys([decisions[0].safe, decisions[-1].safe]):
        if witness := _replayed(safe):
            return [claim.withheld(witness.record())]
    return [claim]


def supervision_record(run: SupervisedRun | None) -> list[dict[str, Any]] | None:
    """For result.json: the set and the amplitude in force for each policy that the learner asked for."""
    decisions = run.decisions if run else ()
    return [{"applied": d.applied, "held_seconds": d.held, **_set_record(d.safe)} for d in decisions] or None


def _replayed(safe: SafeSet) -> Witness | None:
    if not safe.amplitude:
        return None
    return replay_amplitude(safe.loop, safe.loop.plant.present(safe.lyapunov), safe.level, safe.amplitude)


def _set_record(safe: SafeSet) -> dict[str, Any]:
    plant = safe.loop.plant
    return {
        "policy": {u.name: text(law) for u, law in zip(plant.u, safe.loop.policy)},
        "amplitude": safe.amplitude,
        "lyapunov": text(safe.lyapunov),
        "level": safe.level,
    }
