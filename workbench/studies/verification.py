"""The result of verifying a controller."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.iterates import Iterates
from workbench.assess.performance import Performance
from workbench.assess.runs import ClosedLoop
from workbench.assess.sample_period import Sampling
from workbench.assess.truth import Truth
from workbench.certify import Region, Suboptimality
from workbench.certify.extent import Extent, extent
from workbench.learn import Learning
from workbench.model import Plant, Problem
from workbench.model.evaluate import Precise
from workbench.model.text import text
from workbench.studies.guarantees import Guarantees
from workbench.studies.learning import learning_record
from workbench.studies.log_study import LogStudy
from workbench.studies.records import model_record, policy_record
from workbench.studies.result import Result
from workbench.studies.safety import Safety, supervision_record
from workbench.symbolic.lqr import local_gain


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Verification(Result):
    """A controller and what is known about it. `policy`, `value` and `region` are in the user's symbols and units.

    `learning` is None for a controller that the user brought, and `problem` is None if no cost came with it.
    """

    description: str
    problem: Problem | None
    loop: ClosedLoop
    inner_value: sp.Expr | None
    guarantees: Guarantees
    performance: Performance
    sampling: Sampling
    safety: Safety | None = None
    log: LogStudy | None = None
    learning: Learning | None = None
    iterates: Iterates | None = None
    truth: Truth | None = None
    settings: dict[str, Any]
    seconds: dict[str, float]

    @property
    def plant(self) -> Plant:
        """The plant that the claims are about."""
        return self.loop.plant

    @cached_property
    def policy(self) -> dict[Any, sp.Expr]:
        """Input -> expression, with the limits and the resting input included."""
        return self.plant.present_policy(self.loop.policy)

    @cached_property
    def value(self) -> sp.Expr | None:
        """The learned value function or, for the user's own controller, the one that bounds its cost."""
        return None if self.inner_value is None else self.plant.present(self.inner_value)

    @property
    def region(self) -> Region:
        """The proved region of attraction. Its level is 0.0 if nothing is proved."""
        return self.guarantees.region

    @property
    def suboptimality(self) -> Suboptimality | None:
        """The proved bound on the excess cost, if there is one."""
        return self.guarantees.suboptimality

    @cached_property
    def proved_starts(self) -> Extent | None:
        """A box of starts that is proved to lie in the region. The region reaches further in most directions."""
        return extent(self.plant, self.region.lyapunov, self.region.level)

    @cached_property
    def bounded_starts(self) -> Extent | None:
        """A box of starts that is proved to lie in the set on which `suboptimality` holds."""
        gap = self.suboptimality
        return extent(self.plant, gap.value, gap.level) if gap else None

    @cached_property
    def K(self) -> np.ndarray:
        """u - u_rest = -K (x - x_rest) near the equilibrium, and everywhere for a linear controller."""
        return local_gain(self.plant, self.loop.policy) / self.plant.unit.scale + 0.0

    @cached_property
    def P(self) -> np.ndarray | None:
        """V = (x - x_rest)' P (x - x_rest) near the equilibrium, and everywhere for a quadratic value."""
        plant = self.plant
        return None if self.inner_value is None else Precise(plant.x, [self.inner_value]).hessian(plant.x_rest) / 2

    def findings(self) -> dict[str, Any]:
        plant, performance = self.plant, self.performance
        return {
            "policy": policy_record(plant, self.loop.policy),
            "value": None if self.inner_value is None else text(self.inner_value),
            **self.guarantees.findings(plant),
            "proved_starts": self.proved_starts and self.proved_starts.ranges,
            "bounded_starts": self.bounded_starts and self.bounded_starts.ranges,
            "exploration": self.safety.record() if self.safety else None,
            "supervision": supervision_record(self.learning.shown, plant) if self.learning else None,
            "P": self.P,
            "K": self.K,
            "model": model_record(plant, self.problem),
            "learning": learning_record(self.learning, self.truth) if self.learning else None,
            "iterates": asdict(self.iterates) if self.iterates else None,
            "log": self.log.summary() if self.log else None,
            "sample_period": self.sampling.period,
            "performance": {
                "starts": len(performance.starts),
                "policies": [asdict(standing) for standing in performance.standings],
                "best_trajectories": [
                    {"start": start, "policy_cost": path.policy_cost, "cost": path.cost, "converged": path.converged}
                    for start, path in zip(plant.unit.states(performance.examples), performance.best)
                ],
            },
            "settings": self.settings,
            "seconds": self.seconds,
        }
