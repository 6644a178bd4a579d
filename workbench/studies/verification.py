"""The result of verifying a controller."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.deployment import Deployment
from workbench.assess.exact import ExactSolution
from workbench.assess.iterates import Iterates
from workbench.assess.learning import learning_record
from workbench.assess.log import LogFindings
from workbench.assess.performance import Performance
from workbench.assess.probing.amplitude import Safety, supervision_record
from workbench.assess.sample_period import Sampling
from workbench.assess.simulator import Simulator
from workbench.certify import Region, Suboptimality
from workbench.certify.flow import Settling
from workbench.certify.flow.results import Ranges
from workbench.certify.inner_box import inner_box
from workbench.learn import Learning
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.decimals import with_decimals
from workbench.model.evaluate import Precise
from workbench.model.requirements import Requirements
from workbench.model.text import text
from workbench.studies.guarantees import Guarantees
from workbench.studies.records import model_record, policy_record
from workbench.studies.result import Result


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Verification(Result):
    """A controller and what is known about it. What a study did not have or could not give is None.

    Attributes:
        loop: the closed loop that the proofs are about, with any hardware and firmware.
        simulator: the policy under ideal state feedback. There is none if a log gave no controller.
        problem: there is none for a controller that came with no cost.
    """

    description: str
    plant: Plant
    problem: Problem | None
    requirements: Requirements
    loop: ClosedLoop
    guarantees: Guarantees
    settings: dict[str, Any]
    seconds: dict[str, float]
    simulator: Simulator | None = None
    inner_value: sp.Expr | None = None
    performance: Performance | None = None
    sampling: Sampling = field(default_factory=Sampling)
    deployment: Deployment | None = None
    safety: Safety | None = None
    log: LogFindings | None = None
    learning: Learning | None = None
    iterates: Iterates | None = None
    exact: ExactSolution | None = None

    @property
    def has_model(self) -> bool:
        """Whether `plant` has equations. With none declared, a log gives them only along with a controller."""
        return not self.log or self.log.modelled or self.simulator is not None

    @cached_property
    def policy(self) -> dict[Any, sp.Expr] | None:
        """Input -> expression, with the limits and the resting input included."""
        laws = self.plant.present_policy(self.loop.policy)
        return {u: with_decimals(law) for u, law in laws.items()} if self.simulator else None

    @cached_property
    def value(self) -> sp.Expr | None:
        """The learned value function or, for the user's own controller, the one that bounds its cost."""
        return None if self.inner_value is None else with_decimals(self.plant.present(self.inner_value))

    @property
    def settling(self) -> Settling | None:
        """The box of starts that is proved to settle, with its accuracy and its tube, if there is one."""
        return self.guarantees.settling

    @property
    def region(self) -> Region:
        """The proved region of attraction. Its level is 0.0 if nothing is proved."""
        return self.guarantees.region

    @property
    def suboptimality(self) -> Suboptimality | None:
        """The proved bound on the excess cost, if there is one."""
        return self.guarantees.suboptimality

    @cached_property
    def proved_starts(self) -> Ranges | None:
        """A box of starts that is proved to lie in the region. The region reaches further in most directions."""
        return inner_box(self.plant, self.region.lyapunov, self.region.level)

    @cached_property
    def bounded_starts(self) -> Ranges | None:
        """A box of starts that is proved to lie in the set on which `suboptimality` holds."""
        gap = self.suboptimality
        return inner_box(self.plant, gap.value, gap.level) if gap else None

    @cached_property
    def K(self) -> np.ndarray | None:
        """u - u_rest = -K (x - x_rest) near the equilibrium, and everywhere for a linear controller."""
        return self.loop.gain / self.plant.unit.scale + 0.0 if self.simulator else None

    @cached_property
    def P(self) -> np.ndarray | None:
        """V = (x - x_rest)' P (x - x_rest) near the equilibrium, and everywhere for a quadratic value."""
        plant = self.plant
        return None if self.inner_value is None else Precise(plant.x, [self.inner_value]).hessian(plant.x_rest) / 2

    def findings(self) -> dict[str, Any]:
        plant = self.plant
        return {
            "policy": self.simulator and policy_record(plant, self.loop.policy),
            "value": None if self.inner_value is None else text(self.inner_value),
            **self._proofs(),
            "proved_starts": self.proved_starts,
            "bounded_starts": self.bounded_starts,
            "exploration": self.safety.record() if self.safety else None,
            "supervision": supervision_record(self.learning.shown) if self.learning and self.learning.shown else None,
            "P": self.P,
            "K": self.K,
            "model": model_record(plant, self.problem, self.loop) if self.has_model else None,
            "learning": learning_record(self.learning, self.exact) if self.learning else None,
            "iterates": asdict(self.iterates) if self.iterates else None,
            "log": self.log.record() if self.log else None,
            "sample_period": self.sampling.period,
            "performance": self.performance and self.performance.record(plant),
            "hardware": self.deployment and self.deployment.findings(),
            "settings": self.settings,
            "seconds": self.seconds,
        }

    def _proofs(self) -> dict[str, Any]:
        """What was not established is None."""
        region, gap = self.region, self.suboptimality
        function = text(self.plant.adopt(region.lyapunov, "The Lyapunov function"))
        proved = {"lyapunov": function, "level": region.level, "upper": region.upper, "method": region.method}
        return {
            "settling": self.settling and self.settling.record(),
            "region": proved if region.level else None,
            "suboptimality": gap and {"bound": gap.bound, "level": gap.level, "ranged": gap.ranged},
        }
