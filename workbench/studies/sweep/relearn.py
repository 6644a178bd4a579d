"""Learn again for one run of a sweep: on the rig, or with sensor noise from a log that is recorded on it."""

import numpy as np

from workbench.learn import Learner, Learning, LearningError, learn
from workbench.learn.task import Task, make_task
from workbench.model import Problem
from workbench.studies.logs import study_log
from workbench.studies.study import Stages

_RECORDINGS, _ROWS = 10, 2000
_STEP = 0.1  # between rows, in units of the quickest time constant
_REACH = 0.6  # the probing is scaled until 99% of the rows lie within about this share of the domain


def relearned(problem: Problem, learner: Learner, noise: float, rng: np.random.Generator) -> tuple[Task, Learning]:
    """The problem's task, and what was learned for it. It raises LearningError unless learning converges."""
    task, seed = make_task(problem), int(rng.integers(2**31))
    if not noise:
        learning = learn(problem, learner, seed)
        if learning.failure:
            raise LearningError(learning.failure)
        return task, learning
    study = study_log(problem, _record(problem, task, noise, rng), None, learner, seed, "log", Stages())
    if study.learning is None:
        raise LearningError(str(study.unusable))
    return task, study.learning


def _record(problem: Problem, task: Task, noise: float, rng: np.random.Generator) -> list[dict[str, np.ndarray]]:
    """Runs from rest under the starting policy and random levels, each held for about 15 rows."""
    plant, unit, rig = problem.plant, problem.plant.unit, task.rig
    times = np.arange(_ROWS + 1) * (plant.dt or _STEP / task.scales.rate)
    levels = rng.uniform(-1, 1, (_RECORDINGS, len(times), rig.inputs))
    pushes = 0.1 * task.scales.push * levels[:, np.cumsum(rng.random(len(times)) < 1 / 15) - 1]
    gain = 1.0
    for _ in range(4):
        pushes = gain * pushes
        flow = rig.run(task.start.law, np.zeros((_RECORDINGS, rig.states)), times, pushes=pushes, escape=100)
        states = flow.states[..., : rig.states]
        reach = np.nan_to_num(task.reach(states), nan=100)
        gain = np.clip(_REACH / (np.quantile(reach, 0.99) + 1e-9), 0.3, 5)
        if 0.7 < gain < 1.3:
            break
    if np.mean(reach > 1) > 0.1:
        raise LearningError("The starting policy does not keep the plant in its domain while the log is recorded.")
    asked = task.start(states)
    applied = rig.clip(asked[:, :-1] + pushes[:, 1:])
    if not plant.dt:  # a row holds the mean over its step
        applied = (applied + rig.clip(asked[:, 1:] + pushes[:, 1:])) / 2
    measured = states[:, :-1] + noise * (unit.high - unit.low) / 2 * rng.standard_normal(states[:, :-1].shape)
    tables = np.concatenate([unit.states(measured), unit.u_rest + applied], axis=2)
    ends = np.cumprod(reach[:, :-1] <= 1, axis=1).sum(1)
    names = [symbol.name for symbol in plant.x + plant.u]
    return [{"t": times[:end], **dict(zip(names, table[:end].T))} for table, end in zip(tables, ends) if end > 2]
