"""The learner that uses the whole model: optimal trajectories first, and then the closed loop's own gradient."""

from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from workbench.errors import whole
from workbench.experiment.laws import policy_law
from workbench.learn.formulas import MAX_UNITS
from workbench.learn.handover import safeguard
from workbench.learn.learner import Method
from workbench.learn.regression import LearningError
from workbench.learn.result import Learning
from workbench.learn.task import Task, instability
from workbench.learn.trajectories.network import Network
from workbench.learn.trajectories.training import Round, Training, best_round
from workbench.model import Problem
from workbench.symbolic.lqr import lqr

_SPARE_UNITS = 4  # beyond one for each state, which is enough for most plants at the first try
_WIDENINGS = (1, 1.5, 2, 3)
_MOST_WEIGHTS = 1000  # a step's work grows with their square


@dataclass(frozen=True)
class NetworkRecord:
    """The network that was kept, every round of training, and how many trajectories it learned from."""

    network: Network
    rounds: tuple[Round, ...]
    trajectories: int

    def record(self) -> dict[str, Any]:
        """For result.json. The layers are in the user's units."""
        rounds = [
            {
                "units": each.network.units,
                "fitted": each.fitted,
                "excess": each.excess,
                "missed": each.missed,
                "lost": each.lost,
                "chosen": each.network is self.network,
            }
            for each in self.rounds
        ]
        return {"layers": self.network.layers()._asdict(), "trajectories": self.trajectories, "rounds": rounds}


@dataclass(frozen=True, kw_only=True, eq=False)
class FromTrajectories(Method):
    """Fit a small network to optimal trajectories, and improve it in closed loop. It learns no value function.

    Args:
        units: the width of the hidden layer. Default: the narrowest that comes close to the best trajectories.
    """

    name = "trajectories"
    needs = ("f", "g")
    discrete = None
    needs_stable_start = False
    needs_affine_input = False

    units: int | None = None

    def __post_init__(self) -> None:
        if self.units is not None:
            whole(self.units, "units", 1, MAX_UNITS)

    def learn(self, problem: Problem, task: Task, rng: np.random.Generator) -> Learning:
        began = perf_counter()
        clock = task.rig.seconds
        start = policy_law(problem.plant, lqr(problem).policy) if instability(problem) else task.start.law
        required = task.required if task.required is not None and np.any(task.required) else None
        try:
            with np.errstate(all="ignore"):
                training = Training(problem, task.rig, start, required, rng)
                rounds = training.rounds(self._widths(problem))
        except LearningError as error:
            return Learning(learner=self, task=task, policy=task.start, failure=str(error), basis="no network")
        network = best_round(rounds).network
        visited = training.visited(network)
        trained = task.rig.seconds
        policy, comparison = safeguard(task, network.policy(), rng, visited)
        return Learning(
            learner=self,
            task=task,
            policy=policy,
            basis=f"a network of {network.units} gated units",
            details=NetworkRecord(network, tuple(rounds), training.trajectories),
            comparison=comparison,
            plant_seconds=trained - clock + sum(rig.seconds for rig in training.simulation.rigs[1:]),
            judging_seconds=task.rig.seconds - trained,
            seconds=perf_counter() - began,
        )

    def _widths(self, problem: Problem) -> list[int]:
        if self.units:
            return [self.units] * len(_WIDENINGS)
        states = len(problem.plant.x)
        affordable = _MOST_WEIGHTS // (2 * states + 1 + len(problem.plant.u))
        return [min(int(factor * (states + _SPARE_UNITS)), affordable) for factor in _WIDENINGS]
