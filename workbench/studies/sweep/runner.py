"""One run of a sweep: draw its conditions, learn if asked to, and test the controller from a few starts."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import nan

import numpy as np

from workbench.codegen import Flow, Law, Status
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.learn import LearningError
from workbench.model import Plant
from workbench.model.expressions import decimal
from workbench.model.vary import varied
from workbench.studies.sweep.plan import FINAL_SHARE, Draw, Plan
from workbench.studies.sweep.relearn import relearned

# From the best to the worst. An error says nothing about the controller.
OK, ERROR, UNSETTLED, NOT_LEARNED, LEFT = OUTCOMES = ("ok", "error", "did not settle", "not learned", "left the domain")


@dataclass(frozen=True)
class Record:
    """How a run went. Numbers that it did not get as far as are NaN.

    Attributes:
        lost: how many starts failed.
        reach, miss: the farthest that any start went at any time, and in the last fifth, where 1 is the domain's edge.
        cost: the mean over the starts, if all of them passed.
        ratio: that over the reference's mean from the same starts.
        start: the worst start, in the user's units.
    """

    number: int
    outcome: str
    noise: float
    parameters: tuple[float, ...]
    message: str = ""
    lost: int = 0
    reach: float = nan
    miss: float = nan
    cost: float = nan
    ratio: float = nan
    start: tuple[float, ...] = ()

    @classmethod
    def blank(cls, plan: Plan, number: int, outcome: str, message: str = "") -> "Record":
        """With the run's conditions, and no measurements."""
        draw = plan.draw(number)
        return cls(number, outcome, draw.noise, tuple(draw.parameters.values()), message)


@dataclass(frozen=True)
class Trace:
    """A run's record and, if it got as far as its test, the states (starts, times, states) in the user's units."""

    record: Record
    states: np.ndarray | None = None


@dataclass(frozen=True)
class _Subject:
    """A controller on its rig, and the reference for its cost on that one's rig."""

    plant: Plant
    rig: Rig
    law: Law
    reference_rig: Rig
    reference: Law


class Runner:
    """Runs any of a plan's runs, and keeps the compiled code between them."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @cached_property
    def _rig(self) -> Rig:
        return Rig(self._plan.model)

    def __call__(self, number: int) -> Trace:
        """Whatever goes wrong is recorded, and not raised."""
        plan = self._plan
        draw = plan.draw(number)
        record = Record(number, OK, draw.noise, tuple(draw.parameters.values()))
        try:
            return self._examine(self._subject(draw), draw, record)
        except (InputError, LearningError) as error:
            return Trace(replace(record, outcome=NOT_LEARNED, message=str(error)))
        except (Exception, SystemExit) as error:
            return Trace(replace(record, outcome=ERROR, message=f"{type(error).__name__}: {error}"))

    def _subject(self, draw: Draw) -> _Subject:
        """A fixed controller is compared with itself as designed, and a relearned one with its starting policy."""
        plan = self._plan
        if plan.law:
            return _Subject(plan.plant, self._rig.varied(draw.parameters), plan.law, self._rig, plan.law)
        assert plan.problem and plan.learner
        values = {p: decimal(value) for p, value in draw.parameters.items()}
        problem = varied(plan.problem, values) if values else plan.problem
        task, learning = relearned(problem, plan.learner, draw.noise, draw.rng.spawn(1)[0])
        return _Subject(problem.plant, task.rig, learning.policy.law, task.rig, task.start.law)

    def _examine(self, subject: _Subject, draw: Draw, record: Record) -> Trace:
        exam, unit, n = self._plan.exam, subject.plant.unit, subject.rig.states
        starts = draw.rng.uniform(exam.low, exam.high, (exam.starts, n)) / unit.scale
        noise = None
        if draw.noise:
            deviations = draw.noise * (unit.high - unit.low) / 2
            noise = deviations * draw.rng.standard_normal((len(starts), len(exam.times), n))
        flow = _follow(subject.rig, subject.law, starts, exam.times, noise)
        distance = unit.reach(flow.states[..., :n])
        reach = np.fmax(np.nanmax(distance, axis=1), unit.reach(flow.final[:, :n]))
        miss = np.nan_to_num(distance[:, exam.times >= (1 - FINAL_SHARE) * exam.duration].max(1), nan=np.inf)
        left, broken = reach > 1, flow.status != Status.OK
        unsettled = ~left & ~broken & (miss > exam.band)
        worst = np.argmax(reach if left.any() else miss)
        record = replace(record, lost=int((left | unsettled).sum()), reach=float(reach.max()), miss=float(miss.max()))
        record = replace(record, start=tuple(unit.states(starts[worst]).tolist()))
        if record.lost:
            record = replace(record, outcome=LEFT if left.any() else UNSETTLED)
        elif broken.any():
            cause = "stalled, as on a sliding mode" if flow.status[worst] == Status.STALLED else "met NaN"
            record = replace(record, outcome=ERROR, message=f"The simulation {cause}.")
        elif self._plan.problem:
            usual = _follow(subject.reference_rig, subject.reference, starts, exam.times[[0, -1]])
            cost, base = float(flow.final[:, -1].mean()), float(usual.final[:, -1].mean())
            record = replace(record, cost=cost, ratio=cost / base if base > 0 and not usual.status.any() else nan)
        return Trace(record, unit.states(flow.states[..., :n]))


def _follow(rig: Rig, law: Law, starts: np.ndarray, times: np.ndarray, noise: np.ndarray | None = None) -> Flow:
    return rig.run(law, starts, times, noise=noise, tolerance=1e-8, escape=10 * np.sqrt(rig.states))
