"""How well online learning follows a change of the plant, beside LQR for the plant as it is at each moment."""

from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from workbench.assess.probing.amplitude import supervision_claims
from workbench.claims import Claim
from workbench.codegen import Law
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.experiment.laws import policy_law
from workbench.learn import Function
from workbench.learn.discrete.learner import DiscreteLearner
from workbench.learn.discrete.online import Online
from workbench.learn.loop import Attempt
from workbench.learn.recorders import Decision, Stretch
from workbench.model import Plant, Problem
from workbench.model.vary import varied
from workbench.stages import Stages
from workbench.symbolic.lqr import lqr

_CLOSE = 0.02  # of LQR's cost: a policy this near has caught up
_STARTS = 64  # from which each policy's cost is measured


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TrackingRun:
    """One run, with a row for each update of the policy.

    Attributes:
        times: when each update was made.
        gains: u - u_rest = -K (x - x_rest) near rest, of shape (updates, inputs, states).
        riccati: the same for LQR of the plant as it then was, which the learner never sees.
        excess: the share by which the policy costs more than that LQR, from states that the run had visited.
        frozen: that share after the change, for the last policy from before it.
        decisions: what the supervisor did with each policy. `unsupervised` says why it could not work, if it could not.
    """

    learner: DiscreteLearner
    change: dict[sp.Symbol, sp.Expr]
    changed_at: float
    times: np.ndarray
    gains: np.ndarray
    riccati: np.ndarray
    excess: np.ndarray
    frozen: float
    trace: tuple[Stretch, ...]
    decisions: tuple[Decision, ...]
    unsupervised: str
    last: Function
    failure: str | None

    @property
    def recovery(self) -> float | None:
        """The seconds from the change until the policy stayed within 2% of LQR's cost, or None if it did not."""
        stays_close = np.logical_and.accumulate((self.excess <= _CLOSE)[::-1])[::-1]
        settled = stays_close & (self.times > self.changed_at)
        return float(self.times[settled][0] - self.changed_at) if settled.any() and not self.failure else None

    def tracking_claims(self) -> list[Claim]:
        """That the learner followed the change, and that the run was kept in the domain."""
        figures = {
            "change": {p.name: float(value) for p, value in self.change.items()},
            "recovery": self.recovery,
            "within": _CLOSE,
            "excess": float(self.excess[-1]),
            "frozen": self.frozen,
            "failure": self.failure,
        }
        claims = [Claim("tracking", "undecided" if self.recovery is None else "tested", figures, True)]
        if self.unsupervised:
            return [*claims, Claim("supervision.absent", "undecided", {"reason": self.unsupervised})]
        return claims + [claim.with_figures(knows_range=True) for claim in supervision_claims(self)]


def follow_change(
    problem: Problem, learner: DiscreteLearner, seed: int, change: dict[sp.Symbol, sp.Expr], updates: int, stage: Stages
) -> TrackingRun:
    """A third of the updates on the declared plant and, unless one of those fails, the rest on the changed one."""
    plant = problem.plant
    changed = _changed(problem, change)
    with stage("learning online"):
        run = Online(problem, learner, seed, _covering(problem, change) if learner.supervised else None)
        rigs = run.task.rig, run.task.rig.varied({p: float(value) for p, value in change.items()})
        before, after = _before_and_after(run, rigs, updates)
    with stage("testing the policies"):
        starts = before.last.points[:: 1 + len(before.last.points) // _STARTS]
        phases = [_Phase(*each, starts, run.task.scales.horizon) for each in zip((problem, changed), rigs)]
        rows = [(phase, each) for phase, attempt in zip(phases, (before, after)) for each in attempt.policies[1:]]
        excess = np.array([phase.excess(each.law) for phase, each in rows])
        frozen = phases[1].excess(before.last.policy.law)
    times = np.cumsum([step.plant_seconds for step in before.iterations + after.iterations])
    slopes = np.array([each.law.jacobian()(np.zeros(len(plant.x))) for _, each in rows])
    return TrackingRun(
        learner=run.learner,
        change=change,
        changed_at=float(times[len(before.iterations) - 1]),
        times=times,
        gains=-slopes.reshape(len(rows), len(plant.u), len(plant.x)) / plant.unit.scale,
        riccati=np.array([phase.regulator.k for phase, _ in rows]) / plant.unit.scale,
        excess=excess,
        frozen=frozen,
        trace=run.trace,
        decisions=run.decisions,
        unsupervised=run.unsupervised,
        last=rows[-1][1],
        failure=after.failure,
    )


def _changed(problem: Problem, change: dict[sp.Symbol, sp.Expr]) -> Problem:
    changed = varied(problem, change)
    old, new = (np.array(each.plant.x_rest + each.plant.u_rest, float) for each in (problem, changed))
    if not np.allclose(old, new, rtol=1e-9, atol=1e-12):
        raise InputError("That change moves the equilibrium, which the learner takes as known. Change something else.")
    return changed


def _covering(problem: Problem, change: dict[sp.Symbol, sp.Expr]) -> Plant:
    """The plant with its ranges widened to hold the new values, so that a set proved on it survives the change."""
    plant = problem.plant
    ranges = dict(plant.parameter_ranges)
    for p, value in change.items():
        ends = [value, *ranges.get(p, [plant.parameters[p]])]
        if min(ends) < max(ends):
            ranges[p] = min(ends), max(ends)
    return varied(problem, {}, ranges=ranges).plant


def _before_and_after(run: Online, rigs: tuple[Rig, Rig], updates: int) -> tuple[Attempt, Attempt]:
    before = run.go_on(rigs[0], updates // 3)
    if not before.iterations:
        raise InputError(f"Online learning could not begin. {before.failure}")
    if before.failure:
        return before, replace(before, iterations=())
    return before, run.go_on(rigs[1], updates - updates // 3)


class _Phase:
    """The plant before or after the change, with its LQR as the yardstick."""

    def __init__(self, problem: Problem, rig: Rig, starts: np.ndarray, horizon: float) -> None:
        self.regulator = lqr(problem)
        costs = rig.settle(policy_law(problem.plant, self.regulator.policy), starts, horizon).costs
        kept = np.isfinite(costs) & (costs > 0)
        self._rig = rig
        self._starts = starts[kept]
        self._horizon = horizon
        self._total = costs[kept].sum()

    def excess(self, policy: Law) -> float:
        if not self._total:
            return np.inf
        return float(self._rig.settle(policy, self._starts, self._horizon).costs.sum() / self._total - 1)
