"""Online learning: go on learning from a moving window of transitions while a parameter of the plant changes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.learning import learner_settings
from workbench.codegen import Law
from workbench.errors import InputError, check_seed, whole
from workbench.experiment import Rig
from workbench.experiment.laws import policy_law
from workbench.learn import Function, Learner
from workbench.learn.discrete.learner import DiscreteLearner
from workbench.learn.discrete.online import Online
from workbench.learn.learner import choose
from workbench.learn.loop import Attempt
from workbench.learn.recorders import Stretch
from workbench.model import Problem
from workbench.model.expressions import exact_number
from workbench.model.text import assignment
from workbench.model.vary import varied
from workbench.report.page import Page, number
from workbench.studies.arguments import require_problem
from workbench.studies.records import model_record, policy_record
from workbench.studies.study import Claim, Stages, Study
from workbench.symbolic.lqr import lqr

_CLOSE = 0.02
_STARTS = 64


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Tracking(Study):
    """One run, with a row for each update of the policy. Everything here is tested, and nothing is proved.

    Attributes:
        times: when each update was made.
        gains: u - u_rest = -K (x - x_rest) near rest, of shape (updates, inputs, states).
        riccati: the same for LQR of the plant as it then was, which the learner never sees.
        excess: the share by which the policy costs more than that LQR, from states that the run had visited.
        frozen: that share after the change, for the last policy from before it.
    """

    name: str
    description: str
    problem: Problem
    learner: DiscreteLearner
    change: dict[sp.Symbol, sp.Expr]
    changed_at: float
    times: np.ndarray
    gains: np.ndarray
    riccati: np.ndarray
    excess: np.ndarray
    frozen: float
    trace: Stretch
    last: Function
    failure: str | None
    seed: int
    seconds: dict[str, float]

    @property
    def policy(self) -> dict[Any, sp.Expr]:
        """The last policy, as input -> expression."""
        return self.problem.plant.present_policy(self.last.express())

    @property
    def recovery(self) -> float | None:
        """The seconds from the change until the policy stayed within 2% of LQR's cost, or None if it did not."""
        settled = np.logical_and.accumulate((self.excess <= _CLOSE)[::-1])[::-1] & (self.times > self.changed_at)
        return float(self.times[settled][0] - self.changed_at) if settled.any() and not self.failure else None

    @property
    def claims(self) -> tuple[Claim, ...]:  # type: ignore[override]
        """That the learner followed the change."""
        statement = f"The policy follows the change to {assignment(self.change, self.change.values())}"
        if self.recovery is None:
            evidence = self.failure or f"The last policy {_beside_lqr(self.excess[-1])}."
            remedy = "Change less, run for more --updates, or use value-iteration, which needs no stable policy."
            return (Claim(statement, "undecided", evidence, True, remedy),)
        evidence = (
            f"From {number(self.recovery, 3)} s after it, the cost stays within {_CLOSE:.0%} of that of LQR for the "
            f"changed plant. The last policy {_beside_lqr(self.excess[-1])}. Without learning, the policy "
            f"{_beside_lqr(self.frozen)}."
        )
        return (Claim(statement, "tested", evidence, True),)

    def page(self) -> Page:
        from workbench.report.discrete import tracking_page

        return tracking_page(self)

    def findings(self) -> dict[str, Any]:
        plant, series = self.problem.plant, ("times", "gains", "riccati", "excess", "frozen", "recovery", "changed_at")
        return {
            "policy": policy_record(plant, self.last.express()),
            "tracking": {key: getattr(self, key) for key in series},
            "change": {p.name: float(value) for p, value in self.change.items()},
            "model": model_record(plant, self.problem),
            "settings": {"seed": self.seed, **learner_settings(self.learner)},
            "seconds": self.seconds,
        }


def _beside_lqr(excess: float) -> str:
    if not np.isfinite(excess):
        return "fails to bring it to rest"
    return f"costs {abs(excess):.2%} {'less' if excess < 0 else 'more'} than LQR"


def track(
    problem: Problem,
    change: Mapping[Any, Any],
    learner: Learner | type[Learner] | str | None = None,
    *,
    updates: int = 30,
    seed: int = 0,
    name: str = "problem",
    description: str = "",
) -> Tracking:
    """Learn online on one probed trajectory of a discrete plant, and change its parameters a third of the way through.

    Args:
        change: parameter -> its new value. The learner is not told.
        learner: any discrete learner. Its `transitions` are the window, and `renew` of them come between updates.
        updates: how often the policy is updated in all.
    """
    plant, stage = require_problem(problem, "track").plant, Stages()
    check_seed(seed)
    method, updates = choose(learner, True), whole(updates, "updates", 6, 1000)
    if not (plant.dt and isinstance(method, DiscreteLearner)):
        raise InputError("track needs a discrete plant and learner. For a continuous plant, use wb.sample(plant, dt).")
    values = _read_change(problem, change)
    if method.needs and plant.g.has(*values):
        raise InputError(f"{method.label} is handed g, which that change would make wrong. Use lspi or adhdp.")
    changed = _changed(problem, values)
    with stage("learning online"):
        run = Online(problem, method, seed)
        rigs = run.task.rig, run.task.rig.varied({p: float(value) for p, value in values.items()})
        before, after = _before_and_after(run, rigs, updates)
    with stage("testing the policies"):
        starts = before.last.points[:: 1 + len(before.last.points) // _STARTS]
        phases = [_Phase(*each, starts, run.task.scales.horizon) for each in zip((problem, changed), rigs)]
        rows = [(phase, each) for phase, attempt in zip(phases, (before, after)) for each in attempt.policies[1:]]
        excess, frozen = [phase.excess(each.law) for phase, each in rows], phases[1].excess(before.last.policy.law)
    times = np.cumsum([step.plant_seconds for step in before.iterations + after.iterations])
    rest, shape = np.zeros(len(plant.x)), (len(plant.u), len(plant.x))
    return Tracking(
        name=name,
        description=description,
        problem=problem,
        learner=run.learner,
        change=values,
        changed_at=float(times[len(before.iterations) - 1]),
        times=times,
        gains=np.array([-each.law.jacobian()(rest).reshape(shape) for _, each in rows]) / plant.unit.scale,
        riccati=np.array([phase.regulator.k for phase, _ in rows]) / plant.unit.scale,
        excess=np.array(excess),
        frozen=frozen,
        trace=Stretch.joined(run.trace),
        last=rows[-1][1],
        failure=after.failure,
        seed=seed,
        seconds=stage.seconds,
    )


def _read_change(problem: Problem, change: Any) -> dict[sp.Symbol, sp.Expr]:
    plant = problem.plant
    if not (plant.parameters and change):
        raise InputError("track changes a parameter. Declare one in the plant, and give its new value: --change m=2.")
    table = plant.names.table(change, "change", list(plant.parameters))
    return {p: exact_number(value, f"The new value of {p}") for p, value in table.items()}


def _changed(problem: Problem, values: dict[sp.Symbol, sp.Expr]) -> Problem:
    changed = varied(problem, values)
    old, new = (np.array(each.plant.x_rest + each.plant.u_rest, float) for each in (problem, changed))
    if not np.allclose(old, new, rtol=1e-9, atol=1e-12):
        raise InputError("That change moves the equilibrium, which the learner takes as known. Change something else.")
    return changed


def _before_and_after(run: Online, rigs: tuple[Rig, Rig], updates: int) -> tuple[Attempt, Attempt]:
    """A third of the updates on the first rig and, unless one of those fails, the rest on the second."""
    before = run.go_on(rigs[0], updates // 3)
    if not before.iterations:
        raise InputError(f"Online learning could not begin. {before.failure}")
    return before, replace(before, iterations=()) if before.failure else run.go_on(rigs[1], updates - updates // 3)


class _Phase:
    """The plant before or after the change, with its LQR as the yardstick."""

    def __init__(self, problem: Problem, rig: Rig, starts: np.ndarray, horizon: float) -> None:
        self.regulator = lqr(problem)
        costs = rig.settle(policy_law(problem.plant, self.regulator.policy), starts, horizon).costs
        kept = np.isfinite(costs) & (costs > 0)
        self._rig, self._starts, self._horizon, self._total = rig, starts[kept], horizon, costs[kept].sum()

    def excess(self, policy: Law) -> float:
        if not self._total:
            return np.inf
        return float(self._rig.settle(policy, self._starts, self._horizon).costs.sum() / self._total - 1)
