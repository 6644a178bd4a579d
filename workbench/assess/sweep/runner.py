"""One run of a sweep: draw its conditions, learn if asked to, and test the controller from a few starts."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import nan

import numpy as np

from workbench.assess.sweep.criterion import FINAL_SHARE, Criterion
from workbench.assess.sweep.design import Draw, SweepDesign
from workbench.assess.sweep.relearn import relearned
from workbench.codegen import Flow, Law, Status
from workbench.errors import InputError
from workbench.experiment import Rig
from workbench.learn import LearningError
from workbench.model import Plant
from workbench.model.expressions import decimal
from workbench.model.vary import varied

_TOLERANCE = 1e-8  # of the integrator: far finer than any band
_ESCAPE = 10  # domains from rest, where a run that has long failed is stopped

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
    """A run's record and, if it got as far as its test, the states (starts, times, states) in the user's units."""

    record: Record
    states: np.ndarray | None = None


@dataclass(frozen=True)
class _Motion:
    """What a run's starts did, in unit coordinates.

    Attributes:
        states: of shape (starts, times, states). They are NaN once a simulation has stopped.
        final, status: where and why each simulation ended.
        targets: where each start should come to rest.
        costs: of each start, and `reference_costs` of the same start under the reference. None without a cost.
    """

    states: np.ndarray
    final: np.ndarray
    status: np.ndarray
    targets: np.ndarray | float = 0.0
    costs: np.ndarray | None = None
    reference_costs: np.ndarray | None = None


class Runner:
    """Runs any of a design's runs, and keeps the compiled code between them."""

    def __init__(self, design: SweepDesign) -> None:
        self._design = design

    @cached_property
    def _rig(self) -> Rig:
        return Rig(self._design.model)

    def __call__(self, number: int) -> Trace:
        """Whatever goes wrong is recorded, and not raised."""
        draw = self._design.draw(number)
        record = Record(number, OK, draw.noise, tuple(draw.parameters.values()))
        try:
            plant, motion = self._relearned(draw) if self._design.learner else self._fixed(draw)
            return Trace(_judged(record, plant, motion, self._design.criterion), plant.unit.states(motion.states))
        except (InputError, LearningError) as error:
            return Trace(replace(record, outcome=NOT_LEARNED, message=str(error)))
        except (Exception, SystemExit) as error:
            return Trace(replace(record, outcome=ERROR, message=f"{type(error).__name__}: {error}"))

    def _fixed(self, draw: Draw) -> tuple[Plant, _Motion]:
        """The reference is the same controller on the declared plant."""
        plant, law = self._design.plant, self._design.law
        assert law
        return plant, self._simulated(plant, draw, (self._rig.varied(draw.parameters), law), (self._rig, law))

    def _relearned(self, draw: Draw) -> tuple[Plant, _Motion]:
        """The reference is the starting policy on this run's plant."""
        design = self._design
        assert design.problem and design.learner
        values = {p: decimal(value) for p, value in draw.parameters.items()}
        problem = varied(design.problem, values) if values else design.problem
        task, learning = relearned(problem, design.learner, draw.noise, draw.rng.spawn(1)[0])
        tested = task.rig, learning.policy.law
        return problem.plant, self._simulated(problem.plant, draw, tested, (task.rig, task.start.law))

    def _simulated(self, plant: Plant, draw: Draw, tested: tuple[Rig, Law], reference: tuple[Rig, Law]) -> _Motion:
        criterion, unit = self._design.criterion, plant.unit
        n = len(plant.x)
        starts = draw.rng.uniform(criterion.low, criterion.high, (criterion.starts, n)) / unit.scale
        noise = None
        if draw.noise:
            deviations = draw.noise * (unit.high - unit.low) / 2
            noise = deviations * draw.rng.standard_normal((len(starts), len(criterion.times), n))
        flow = _follow(*tested, starts, criterion.times, noise)
        motion = _Motion(flow.states[..., :n], flow.final[:, :n], flow.status)
        if self._design.problem is None or flow.status.any():
            return motion
        usual = _follow(*reference, starts, criterion.times[[0, -1]])
        return replace(motion, costs=flow.final[:, -1], reference_costs=np.where(usual.status, nan, usual.final[:, -1]))


def _follow(rig: Rig, law: Law, starts: np.ndarray, times: np.ndarray, noise: np.ndarray | None = None) -> Flow:
    return rig.run(law, starts, times, noise=noise, tolerance=_TOLERANCE, escape=_ESCAPE * np.sqrt(rig.states))


def _judged(record: Record, plant: Plant, motion: _Motion, criterion: Criterion) -> Record:
    """The record with the run's outcome and measurements."""
    unit = plant.unit
    reach = np.fmax(np.nanmax(unit.reach(motion.states), axis=1), unit.reach(motion.final))
    near_the_end = motion.states[:, criterion.times >= (1 - FINAL_SHARE) * criterion.duration]
    miss = np.nan_to_num(unit.reach(near_the_end - motion.targets).max(1), nan=np.inf)
    left = reach > 1
    broken = motion.status != Status.OK
    unsettled = ~left & ~broken & (miss > criterion.band)
    worst = np.argmax(reach if left.any() else miss)
    record = replace(
        record,
        lost=int((left | unsettled).sum()),
        reach=float(reach.max()),
        miss=float(miss.max()),
        start=tuple(unit.states(motion.states[worst, 0]).tolist()),
    )
    if record.lost:
        return replace(record, outcome=LEFT if left.any() else UNSETTLED)
    if broken.any():
        cause = "stalled, as on a sliding mode" if motion.status[worst] == Status.STALLED else "met NaN"
        return replace(record, outcome=ERROR, message=f"The simulation {cause}.")
    if motion.costs is None or motion.reference_costs is None:
        return record
    cost = float(motion.costs.mean())
    reference = float(motion.reference_costs.mean())
    return replace(record, cost=cost, ratio=cost / reference if reference > 0 else nan)
