"""What comes before the loop: whether a learner can start on a problem, and where an online run begins."""

from collections.abc import Callable

import numpy as np

from workbench.errors import InputError
from workbench.experiment import Signal
from workbench.experiment.arrays import read_states
from workbench.learn.learner import Learner
from workbench.learn.recorders import Continuing, usual_signal
from workbench.learn.supervisor import Supervised, certifier
from workbench.learn.task import Task
from workbench.model import Problem
from workbench.model.modes import unstable_pole
from workbench.symbolic.lqr import closed_loop_matrix, is_linear_quadratic, starting_policy


def check_suits(problem: Problem, learner: Learner) -> None:
    """Refuse a learner that cannot work on this problem."""
    if learner.needs_linear_plant and not is_linear_quadratic(problem):
        raise InputError(f"{learner.label} needs a linear plant and a quadratic cost. Use integral-q1 on this one.")
    if learner.needs_stable_start and (fault := instability(problem)):
        raise InputError(
            f"The starting policy does not stabilise the plant, so it is not admissible: {fault}. "
            "Leave out initial_policy to start from LQR, or use the learner value-iteration."
        )


def instability(problem: Problem) -> str | None:
    """Why the starting policy does not stabilise the plant near rest, or None if it does."""
    loop, dt = closed_loop_matrix(problem.plant, starting_policy(problem)), problem.plant.dt
    if np.isnan(loop).any():
        return "it jumps at the equilibrium"
    pole = unstable_pole(loop, dt)
    return f"the closed loop has the eigenvalue {pole}" if pole else None


def trajectories(problem: Problem, task: Task, learner: Learner, rng: np.random.Generator) -> Callable[[], Continuing]:
    """Makes recorders of one trajectory each, from the learner's `initial_state` and under its `signal`."""
    plant, state = problem.plant, learner.initial_state
    start = plant.unit.points(read_states(plant, plant.x_rest if state is None else state, "initial_state")[0])
    given = None if learner.signal is None else Signal.read(plant, learner.signal, "signal")
    window, certify = learner.window or task.rig.dt or 0.5 / task.scales.rate, certifier(plant, start)

    def recorder() -> Continuing:
        signal = given or usual_signal(task, window, rng)
        if learner.supervised and not task.rig.dt:
            return Supervised(task, start, signal, window, learner.windows, certify)
        return Continuing(task, start, signal, window, learner.windows)

    return recorder
