"""The starts on which a network is trained and checked."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from workbench.codegen import Law
from workbench.experiment.optimal.collocation import Path
from workbench.experiment.optimal.starts import UnitBox, box_samples
from workbench.learn.runs import pulled_inward
from workbench.learn.sites import draw
from workbench.learn.trajectories.rollout import Simulation
from workbench.symbolic.lqr import lqr

ROOM = 0.97  # runs aim to keep within this share of the way to the domain's edge, which leaves a proof some margin

ROAM = 3  # in domains; a quadrotor under LQR comes back from about so far, and the network must too
_CONFINED_ROAM = 1.5  # runs that break a constraint by more would teach the opposite of keeping it
_CORNER_EVERY = 8  # starts, as uniform ones in many states never come near a corner
_OUTSIDE_WEIGHT = 0.2  # of a run that leaves the domain, where the model is not trusted
_PADDING = 0.02  # around the required starts, as a share of their distance from rest
_WIDENING = 0.1  # and as a share of their half-widths


@dataclass(frozen=True)
class Starts:
    """A row for each run.

    Attributes:
        weights: the run's share of the objective.
        usual_costs: what it is measured against: the starting policy's cost, or an estimate for a required start.
        variants: the plant's variant in `Simulation`.
        confined: whether it is to keep within `ROOM`.
        required: whether it is a required start, or one of those that pad their box.
    """

    points: np.ndarray
    weights: np.ndarray
    usual_costs: np.ndarray
    variants: np.ndarray
    confined: np.ndarray
    required: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Starts":
        return Starts(*(column[rows] for column in astuple(self)))

    def __add__(self, other: "Starts") -> "Starts":
        return Starts(*map(np.concatenate, zip(astuple(self), astuple(other))))

    def weighing(self, total: float) -> "Starts":
        """The same starts, with weights that add up to `total`."""
        return replace(self, weights=self.weights * total / (self.weights.sum() or 1))


def domain_starts(simulation: Simulation, policy: Law, count: int, confine: bool, rng: np.random.Generator) -> Starts:
    """Random starts, each pulled inward until the starting policy brings it to rest.

    With `confine`, those that it keeps within `ROOM` are to stay so.
    """
    unit = simulation.problem.plant.unit
    points = draw(unit.low, unit.high, count, rng)
    points[1::_CORNER_EVERY] = np.where(points[1::_CORNER_EVERY] > 0, unit.high, unit.low)
    costs = np.zeros(count)
    reach = np.zeros(count)

    def fails(rows: np.ndarray, tried: np.ndarray) -> np.ndarray:
        runs = simulation.run(policy, tried)
        home = np.isfinite(runs.costs) & (runs.reach <= (_CONFINED_ROAM if confine else ROAM))
        costs[rows[home]] = runs.costs[home]
        reach[rows[home]] = runs.reach[home]
        return np.asarray(~home)

    points = pulled_inward(points, fails, rng)
    weights = np.where(reach <= 1, 1, _OUTSIDE_WEIGHT)
    starts = Starts(points, weights, costs, np.zeros(count, int), confine & (reach <= ROOM), np.zeros(count, bool))
    return starts[costs > 0]


def required_starts(
    simulation: Simulation, box: UnitBox, anchors: list[Path], count: int, rng: np.random.Generator
) -> Starts:
    """Corners and random points of a box, shared among the plant's variants. `anchors` are best paths from it."""
    points = box_samples(box, count, rng)
    count = len(points)
    p = lqr(simulation.problem).p
    dearness = max(path.cost / (path.states[0] @ p @ path.states[0]) for path in anchors)
    usual_costs = dearness * np.einsum("ri,ij,rj->r", points, p, points)
    variants = rng.integers(len(simulation.rigs), size=count)
    starts = Starts(points, np.ones(count), usual_costs, variants, np.ones(count, bool), np.ones(count, bool))
    return starts[usual_costs > 0]


def padded(simulation: Simulation, box: UnitBox) -> UnitBox:
    """A little more than the box, also in states that it holds at rest, so that errors get corrected."""
    unit = simulation.problem.plant.unit
    low, high = box
    margin = _PADDING * abs(np.array(box)).max() + _WIDENING * (high - low) / 2
    wider_low = np.minimum(low, np.maximum(low - margin, ROOM * unit.low))
    wider_high = np.maximum(high, np.minimum(high + margin, ROOM * unit.high))
    return wider_low, wider_high
