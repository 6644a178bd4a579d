"""Learn again for one run of a sweep: on the rig, or with sensor noise from a log that is recorded on it."""

import numpy as np

from workbench.learn import Learning, LearningError, Method, learn
from workbench.learn.logged import learn_from_data
from workbench.learn.task import Task, make_task
from workbench.model import Problem
from workbench.model.requirements import Requirements

_RECORDINGS = 10  # each from rest, so that one that leaves the domain loses little of the log
_ROWS = 2000  # of each
_STEP = 0.1  # between rows, in units of the quickest time constant
_HOLD_ROWS = 15  # the mean length of a probing level: a little over that time constant
_FIRST_AMPLITUDE = 0.1  # of the task's typical push
_REACH = 0.6  # the probing is scaled until 99% of the rows lie within about this share of the domain
_REACH_TOLERANCE = 0.3
_RESCALINGS = 4
_RESCALING_LIMITS = (0.3, 5)  # on each factor, since a nonlinear plant does not respond in proportion
_ESCAPE = 100  # domains from rest, where a recording is stopped
_MOST_OUTSIDE = 0.1  # share of the rows


def relearned(
    problem: Problem, learner: Method, requirements: Requirements, noise: float, rng: np.random.Generator
) -> tuple[Task, Learning]:
    """The problem's task, and what was learned for it. It raises LearningError unless learning converges."""
    task = make_task(problem)
    seed = int(rng.integers(2**31))
    if not noise:
        learning = learn(problem, learner, seed, requirements=requirements)
        if learning.failure:
            raise LearningError(learning.failure)
        return task, learning
    return task, learn_from_data(problem, _record(problem, task, noise, rng), learner, seed).learning


def _record(problem: Problem, task: Task, noise: float, rng: np.random.Generator) -> list[dict[str, np.ndarray]]:
    """Logs of the starting policy under probing. Each ends where it first leaves the domain."""
    plant, rig = problem.plant, task.rig
    unit = plant.unit
    times = np.arange(_ROWS + 1) * (plant.dt or _STEP / task.scales.rate)
    pushes, states, reach = _probed(task, times, rng)
    asked = task.start(states)
    applied = rig.clip(asked[:, :-1] + pushes[:, 1:])
    if not plant.dt:  # a row holds the mean over its step
        applied = (applied + rig.clip(asked[:, 1:] + pushes[:, 1:])) / 2
    measured = states[:, :-1] + noise * (unit.high - unit.low) / 2 * rng.standard_normal(states[:, :-1].shape)
    tables = np.concatenate([unit.states(measured), unit.u_rest + applied], axis=2)
    ends = np.cumprod(reach[:, :-1] <= 1, axis=1).sum(1)
    names = [symbol.name for symbol in plant.x + plant.u]
    return [{"t": times[:end], **dict(zip(names, table[:end].T))} for table, end in zip(tables, ends) if end > 2]


def _probed(task: Task, times: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random held levels that fill most of the domain, the states that they cause from rest, and their reach."""
    rig = task.rig
    levels = rng.uniform(-1, 1, (_RECORDINGS, len(times), rig.inputs))
    level_of_row = np.cumsum(rng.random(len(times)) < 1 / _HOLD_ROWS) - 1
    pushes = _FIRST_AMPLITUDE * task.scales.push * levels[:, level_of_row]
    factor = 1.0
    for _ in range(_RESCALINGS):
        pushes = factor * pushes
        flow = rig.run(task.start.law, np.zeros((_RECORDINGS, rig.states)), times, pushes=pushes, escape=_ESCAPE)
        states = flow.states[..., : rig.states]
        reach = np.nan_to_num(task.reach(states), nan=_ESCAPE)
        factor = np.clip(_REACH / (np.quantile(reach, 0.99) + np.finfo(float).eps), *_RESCALING_LIMITS)
        if abs(factor - 1) < _REACH_TOLERANCE:
            break
    if np.mean(reach > 1) > _MOST_OUTSIDE:
        raise LearningError("The starting policy does not keep the plant in its domain while the log is recorded.")
    return pushes, states, reach
