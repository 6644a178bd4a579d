"""Closed-loop runs on the rig, to find where a policy works and what it costs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from workbench.codegen import Status
from workbench.learn.functions import Function
from workbench.learn.task import Task

NEAR_DOMAIN = 1.5  # runs that give data stay this near, where 1 is the domain's edge
ESCAPE = 4.0  # times the unit box's diagonal: a run that goes beyond this has usually failed
ROUGH_TOLERANCE = 1e-6  # for runs that only place data or weigh them
_RESOLUTION = 1e-3  # the integrator's tolerance is absolute near rest, and must let the nearest start be seen to arrive
_PATH_SAMPLES = 48
_FIRST_SAMPLE = 0.2  # in units of the quickest time constant
_PULLS = 25  # enough to bring a start a thousand times nearer to rest
_PULL = (0.55, 0.9)  # the range of each random factor, so that starts end at all distances from a basin's edge
_STALLS = 2  # a run that stalls in the domain is by far the dearest to repeat


@dataclass(frozen=True)
class Paths:
    """States of shape (runs, times, size), NaN once a run has ended, and costs, infinite unless it came to rest."""

    states: np.ndarray
    costs: np.ndarray
    stalled: np.ndarray


def costs_to_rest(task: Task, policy: Function, starts: np.ndarray, tolerance: float, room: float = 1.0) -> np.ndarray:
    """The total cost from each start, infinite unless it comes to rest. With more `room`, a run may stray farther."""
    escape = ESCAPE * room * task.scales.room * np.sqrt(task.rig.states)
    nearest = np.linalg.norm(starts, axis=1).min(initial=1)
    tolerance = min(tolerance, _RESOLUTION * nearest) or tolerance
    flow = task.rig.run_to_rest(policy.law, starts, np.array([0, task.scales.horizon]), tolerance, escape)
    return np.where(flow.status == Status.SETTLED, flow.final[:, -1], np.inf)


def follow(task: Task, policy: Function, starts: np.ndarray, within: float = NEAR_DOMAIN) -> Paths:
    """Run each start to rest. One that is seen beyond `within` times the domain does not count as having come."""
    scales = task.scales
    times = np.append(0, np.geomspace(_FIRST_SAMPLE / scales.rate, scales.horizon, _PATH_SAMPLES))
    corner = float(np.linalg.norm(np.maximum(task.high, -task.low)))
    flow = task.rig.run_to_rest(policy.law, starts, task.rig.on_grid(times), ROUGH_TOLERANCE, within * corner)
    states = flow.states[..., : task.rig.states]
    home = (flow.status == Status.SETTLED) & ~(task.reach(states) > within).any(1)
    # Beyond the domain a run may stall on a pole of the model, and then it has simply run away.
    stalled = (flow.status == Status.STALLED) & (task.reach(flow.final[:, : task.rig.states]) <= 1)
    return Paths(states, np.where(home, flow.final[:, -1], np.inf), stalled)


def pulled_inward(
    starts: np.ndarray,
    fails: Callable[[np.ndarray, np.ndarray], np.ndarray],
    rng: np.random.Generator,
    pull: tuple[float, float] = _PULL,
) -> np.ndarray:
    """The starts, each shrunk by random factors for as long as `fails(rows, their points)` says so, within reason."""
    starts = starts.copy()
    waiting = np.arange(len(starts))
    for _ in range(_PULLS):
        waiting = waiting[fails(waiting, starts[waiting])]
        if not len(waiting):
            break
        starts[waiting] *= rng.uniform(*pull, (len(waiting), 1))
    return starts


def homeward_paths(
    task: Task,
    policy: Function,
    starts: np.ndarray,
    rng: np.random.Generator,
    within: float = NEAR_DOMAIN,
    pull: tuple[float, float] = _PULL,
) -> np.ndarray:
    """Paths that come to rest without straying, each from a start pulled inward until it does. Others are left out."""
    stalls = np.zeros(len(starts), int)
    found = []

    def fails(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        paths = follow(task, policy, points, within)
        home = np.isfinite(paths.costs)
        found.append((rows[home], paths.states[home]))
        stalls[rows] += paths.stalled
        return np.asarray(~home & (stalls[rows] < _STALLS))

    pulled_inward(starts, fails, rng, pull)
    rows, states = map(np.concatenate, zip(*found))
    return np.asarray(states[np.argsort(rows)])


def along(paths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One random point of each path, evenly by length. A path that ended before its second sample gives its start."""
    lengths = np.cumsum(np.nan_to_num(np.linalg.norm(np.diff(paths, axis=1), axis=2)), axis=1)
    runs = np.arange(len(paths))
    share = rng.random((len(paths), 1))
    legs = (lengths < rng.random((len(paths), 1)) * lengths[:, -1:]).sum(1)
    points = (1 - share) * paths[runs, legs] + share * paths[runs, legs + 1]
    return np.where(np.isfinite(points), points, paths[:, 0])
