"""One run of a sweep: draw its conditions, learn if asked to, and test the controller from a few starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import nan

import numpy as np

from workbench.assess.sweep.criterion import FINAL_SHARE, Criterion
from workbench.assess.sweep.design import Draw, SweepDesign
from workbench.assess.sweep.motion import Motion, deployed_motion, drawn_conditions, ideal_motion
from workbench.assess.sweep.relearn import relearned
from workbench.codegen import Law, Status
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.experiment.deployed_conditions import Conditions, hardware_of
from workbench.export.deploy import deploy
from workbench.learn import LearningError
from workbench.model import ClosedLoop, Plant
from workbench.model.expressions import decimal
from workbench.model.vary import varied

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
    def blank(cls, design: SweepDesign, number: int, outcome: str, message: str = "") -> "Record":
        """With the run's conditions, and no measurements."""
        draw = design.draw(number)
        return cls(number, outcome, draw.noise, tuple(draw.parameters.values()), message)


@dataclass(frozen=True)
class Trace:
    """A run's record and, if it got as far as its test, its plant and how that moved."""

    record: Record
    plant: Plant | None = None
    motion: Motion | None = None


class Runner:
    """Runs any of a design's runs, and keeps the compiled code between them."""

    def __init__(self, design: SweepDesign) -> None:
        self._design = design

    @cached_property
    def _rig(self) -> Rig:
        return Rig(self._design.model)

    def __call__(self, number: int) -> Trace:
        """Whatever goes wrong is recorded, and not raised."""
        design = self._design
        draw = design.draw(number)
        record = Record(number, OK, draw.noise, tuple(draw.parameters.values()))
        try:
            plant, motion, reference = self._relearned(draw) if design.learner else self._fixed(draw)
        except (Exception, SystemExit) as error:
            if design.learner and isinstance(error, InputError | LearningError):
                return Trace(replace(record, outcome=NOT_LEARNED, message=str(error)))
            message = f"{type(error).__name__}: {error}"
            return Trace(replace(record, outcome=ERROR, message=message))
        record = _judged(record, plant, motion, design.criterion)
        if record.outcome == OK and motion.costs is not None:
            cost = float(motion.costs.mean())
            usual = reference().costs
            ratio = cost / float(usual.mean()) if usual is not None and usual.mean() > 0 else nan
            record = replace(record, cost=cost, ratio=ratio)
        return Trace(record, plant, motion)

    def _fixed(self, draw: Draw) -> tuple[Plant, Motion, Callable[[], Motion]]:
        """The plant, its motion, and that of the reference: the same controller on the declared plant, undisturbed."""
        design = self._design
        plant, law, criterion = design.plant, design.law, design.criterion
        starts = self._starts(plant, draw)
        if loop := design.deployed:
            conditions = drawn_conditions(loop, len(starts), criterion.duration, draw.rng, draw.parameters, draw.noise)
            under = partial(deployed_motion, loop, design.problem, starts, criterion.duration)
            return plant, under(conditions), partial(under, Conditions())
        assert law
        motion = self._ideal(plant, self._rig.varied(draw.parameters), law, starts, draw)
        return plant, motion, partial(ideal_motion, plant, self._rig, law, starts, criterion.times[[0, -1]])

    def _relearned(self, draw: Draw) -> tuple[Plant, Motion, Callable[[], Motion]]:
        """The same for a new controller. Its reference is the starting policy, in an ideal loop on this run's plant."""
        design, criterion = self._design, self._design.criterion
        assert design.problem and design.learner
        values = {p: decimal(value) for p, value in draw.parameters.items()}
        problem = varied(design.problem, values) if values else design.problem
        plant = problem.plant
        task, learning = relearned(problem, design.learner, design.requirements, draw.noise, draw.rng.spawn(1)[0])
        starts = self._starts(plant, draw)
        if design.deployed:
            loop = ClosedLoop(plant, learning.policy.express())
            loop = deploy(loop, problem, hardware_of(design.deployed), design.requirements)
            conditions = drawn_conditions(loop, len(starts), criterion.duration, draw.rng, noise=draw.noise)
            motion = deployed_motion(loop, problem, starts, criterion.duration, conditions)
        else:
            motion = self._ideal(plant, task.rig, learning.policy.law, starts, draw)
        return plant, motion, partial(ideal_motion, plant, task.rig, task.start.law, starts, criterion.times[[0, -1]])

    def _starts(self, plant: Plant, draw: Draw) -> np.ndarray:
        criterion = self._design.criterion
        return draw.rng.uniform(criterion.low, criterion.high, (criterion.starts, len(plant.x))) / plant.unit.scale

    def _ideal(self, plant: Plant, rig: Rig, law: Law, starts: np.ndarray, draw: Draw) -> Motion:
        times = self._design.criterion.times
        noise = None
        if draw.noise:
            deviations = draw.noise * (plant.unit.high - plant.unit.low) / 2
            noise = deviations * draw.rng.standard_normal((len(starts), len(times), len(plant.x)))
        return ideal_motion(plant, rig, law, starts, times, noise)


def _judged(record: Record, plant: Plant, motion: Motion, criterion: Criterion) -> Record:
    """The record with the run's outcome, and how far it went."""
    errors = motion.errors(since=(1 - FINAL_SHARE) * criterion.duration)
    judged_states = np.isfinite(criterion.accuracy or 0)
    miss = plant.unit.reach(errors * judged_states).max()
    left = motion.reach > 1
    broken = motion.status != Status.OK
    excess = criterion.excess(plant, errors).max(1)
    excess[np.isnan(excess)] = np.inf
    unsettled = ~left & ~broken & (excess > 1)
    worst = np.argmax(motion.reach if left.any() else excess)
    record = replace(
        record,
        lost=int((left | unsettled).sum()),
        reach=float(motion.reach.max()),
        miss=np.inf if np.isnan(miss) else float(miss),
        start=tuple(plant.unit.states(motion.states[worst, 0]).tolist()),
    )
    if record.lost:
        return replace(record, outcome=LEFT if left.any() else UNSETTLED)
    if broken.any():
        cause = "stalled, as on a sliding mode" if motion.status[worst] == Status.STALLED else "met NaN"
        return replace(record, outcome=ERROR, message=f"The simulation {cause}.")
    return record
