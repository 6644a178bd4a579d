"""Optimal trajectories for a network to imitate: a few anchors, and a tube of neighbours of the same kind."""

from dataclasses import replace

import numpy as np
from scipy.spatial.distance import directed_hausdorff

from workbench import deadline, progress
from workbench.experiment.optimal.collocation import Path
from workbench.experiment.optimal.planner import Planner
from workbench.experiment.optimal.starts import UnitBox, representatives
from workbench.learn.trajectories.starts import ROOM
from workbench.model import Problem

_ANCHORS = 6
_SEARCHED = 3  # anchors that get a search from several first guesses; the others follow a neighbour
_WORTH_A_RIDGE = 0.02  # another kind of path must save this share, as the policy gets steep between two kinds
_NEIGHBOURS = 36
_NUDGE = 0.04  # off a path, as a share of the farthest that it gets from rest
_SAME_KIND = 6  # a neighbour that strays this many times further than it began has found another local optimum
_IMPULSE = 2  # times the anchors' strongest input
_ARC = 0.8  # neighbours begin on this first share of a path's length; LQR is right on the rest


class Demonstrator:
    """With `confined`, paths keep within `ROOM`."""

    def __init__(self, problem: Problem, confined: bool) -> None:
        self._problem = problem
        self._unit = problem.plant.unit
        self.planner = Planner(problem, ROOM if confined else np.inf)

    def required_anchors(self, box: UnitBox) -> list[Path]:
        """The best paths from starts that stand for the box. A start from which none is found is left out."""
        progress.report("optimising trajectories from the required starts")
        searcher = Planner(self._problem, 1.0)  # as for the report's best trajectories, so that the search is shared
        anchors: list[Path] = []
        for count, start in enumerate(representatives(box, _ANCHORS)):
            path = self._near(start, _nearest(anchors, start)) if anchors else None
            if count < _SEARCHED and (plan := searcher.search(start, None).best):
                found = self._near(start, searcher.path(plan)) or searcher.path(plan)
                if path is None or found.cost < (1 - _WORTH_A_RIDGE) * path.cost:
                    path = found
            anchors += [path] if path else []
        return anchors

    def free_anchors(self, runs: list[Path]) -> list[Path]:
        """The best paths from the starts of these runs."""
        progress.report("optimising trajectories")
        anchors = []
        for count, run in enumerate(runs[:_ANCHORS]):
            plan = self.planner.search(run.states[0], run).best if count < _SEARCHED else None
            anchors.append(self._near(run.states[0], self.planner.path(plan) if plan else run))
        return [path for path in anchors if path]

    def tube(self, anchors: list[Path], starts: np.ndarray, rng: np.random.Generator) -> list[Path]:
        """The anchors, and paths from these starts and from points beside the way, which show how to correct errors.

        Each is solved from its neighbour, and dropped if it ends in another local optimum: the mean of two good inputs
        can be a bad one.
        """
        progress.report("optimising neighbouring trajectories")
        paths = list(anchors)
        for start in starts:
            paths += self.alike(start, _nearest(paths, start))
        trunks = list(paths)
        for _ in range(_NEIGHBOURS - len(starts)):
            if deadline.passed():
                break
            guess = _remainder(trunks[rng.integers(len(trunks))], rng.uniform(0, _ARC))
            start = guess.states[0] + _NUDGE * abs(guess.states).max() * rng.normal(size=len(self._unit.z))
            paths += self.alike(np.clip(start, ROOM * self._unit.low, ROOM * self._unit.high), guess)
        # A start at a state's limit and heading out of it is saved by an impulse, which no smooth policy should copy.
        weight = self._problem.input_cost.r
        efforts = [np.einsum("ti,ij,tj->t", path.inputs, weight, path.inputs).max() for path in paths]
        allowed = _IMPULSE**2 * max(efforts[: len(anchors)])
        return [path for path, effort in zip(paths, efforts) if effort <= allowed]

    def alike(self, start: np.ndarray, guess: Path) -> list[Path]:
        """The best path from a start near a guess's, unless it goes another way."""
        path = self._near(start, guess)
        allowed = _SAME_KIND * max(np.linalg.norm(start - guess.states[0]), _NUDGE * abs(guess.states).max())
        return [path] if path and directed_hausdorff(path.states, guess.states)[0] <= allowed else []

    def _near(self, start: np.ndarray, guess: Path) -> Path | None:
        plan = self.planner.improve(start, guess)
        return self.planner.path(plan) if self.planner.arrives(plan) and plan.cost > 0 else None


def _nearest(paths: list[Path], start: np.ndarray) -> Path:
    return min(paths, key=lambda path: float(np.linalg.norm(path.states[0] - start)))


def _remainder(path: Path, share: float) -> Path:
    """What is left of a path after this share of its length."""
    lengths = np.cumsum(np.linalg.norm(np.diff(path.states, axis=0), axis=1))
    first = np.searchsorted(lengths, share * lengths[-1])
    times = path.times[first:] - path.times[first]
    return replace(path, times=times, states=path.states[first:], inputs=path.inputs[first:])
