"""Online learning: go on learning from a moving window of transitions while a parameter of the plant changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from workbench.assess.learning import learner_settings
from workbench.assess.probing.amplitude import supervision_record
from workbench.assess.tracking import TrackingRun, follow_change
from workbench.errors import InputError, check_seed, whole
from workbench.learn import Method
from workbench.learn.discrete.learner import DiscreteLearner
from workbench.learn.learner import choose
from workbench.model import Plant, Problem
from workbench.model.expressions import exact_number
from workbench.stages import Stages
from workbench.studies.arguments import require_problem
from workbench.studies.records import model_record, policy_record
from workbench.studies.result import Result

_SERIES = ("times", "gains", "riccati", "excess", "frozen", "recovery", "changed_at")


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Tracking(Result, TrackingRun):
    """A run, and what it was asked of."""

    description: str
    problem: Problem
    seed: int
    seconds: dict[str, float]

    @property
    def policy(self) -> dict[Any, sp.Expr]:
        """The last policy, as input -> expression."""
        return self.problem.plant.present_policy(self.last.express())

    def findings(self) -> dict[str, Any]:
        plant = self.problem.plant
        return {
            "policy": policy_record(plant, self.last.express()),
            "tracking": {key: getattr(self, key) for key in _SERIES},
            "change": {p.name: float(value) for p, value in self.change.items()},
            "supervision": supervision_record(self),
            "model": model_record(plant, self.problem),
            "settings": {"seed": self.seed, **learner_settings(self.learner)},
            "seconds": self.seconds,
        }


def track(
    problem: Problem,
    change: Mapping[Any, Any],
    learner: Method | type[Method] | str | None = None,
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
    plant = require_problem(problem, "track").plant
    check_seed(seed)
    method = choose(learner, plant.time) if plant.dt else None
    updates = whole(updates, "updates", 6, 1000)
    if not isinstance(method, DiscreteLearner):
        raise InputError("track needs a discrete plant and learner. For a continuous plant, use wb.sample(plant, dt).")
    values = _read_change(plant, change)
    if method.needs and plant.input_jacobian.has(*values):
        raise InputError(f"{method.label} is handed g, which that change would make wrong. Use lspi or adhdp.")
    stage = Stages()
    run = follow_change(problem, method, seed, values, updates, stage)
    return Tracking(
        name=name,
        description=description,
        claims=tuple(run.tracking_claims()),
        problem=problem,
        seed=seed,
        seconds=stage.seconds,
        **vars(run),
    )


def _read_change(plant: Plant, change: Any) -> dict[sp.Symbol, sp.Expr]:
    if not (plant.parameters and change):
        raise InputError("track changes a parameter. Declare one in the plant, and give its new value: --change m=2.")
    table = plant.names.table(change, "change", list(plant.parameters))
    return {p: exact_number(value, f"The new value of {p}") for p, value in table.items()}
