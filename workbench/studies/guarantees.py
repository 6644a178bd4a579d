"""Prove what can be proved of a closed loop, and hold it to the requirements."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from workbench.certify import Region, certify_region
from workbench.model import Plant, Problem
from workbench.model.requirements import Box, Requirements
from workbench.model.text import text
from workbench.report.page import number
from workbench.studies.loop import ClosedLoop
from workbench.studies.study import Claim, Stages
from workbench.studies.witness import Witness


@dataclass(frozen=True)
class Guarantees:
    """The proofs, the claims that they settle, and the runs that refute any."""

    region: Region
    box: Box | None
    claims: tuple[Claim, ...]
    witnesses: tuple[Witness, ...]

    def findings(self, plant: Plant) -> dict[str, Any]:
        """The keys of result.json. What was not established is None."""
        region = self.region
        proved = {"lyapunov": _text(plant, region.lyapunov), "level": region.level, "upper": region.upper}
        return {
            "region": proved | {"method": region.method} if region.level else None,
            "suboptimality": None,
            "witnesses": [
                {"start": dict(zip(plant.x, w.start)), "parameters": w.parameters, "reason": w.reason}
                for w in self.witnesses
            ],
        }


def _text(plant: Plant, function: sp.Expr) -> str:
    return text(plant.adopt(function, "The function"))


def establish(
    loop: ClosedLoop,
    problem: Problem | None,
    value: sp.Expr | None,
    requirements: Requirements,
    time_budget: float | None,
    stage: Stages,
) -> Guarantees:
    """`value` is an inner expression, offered as a Lyapunov function."""
    plant = loop.plant
    with stage("proving the region"):
        region = certify_region(plant, value, dict(zip(plant.u, loop.policy)), time_budget=time_budget or 10)
    return Guarantees(region, requirements.box(plant), (_region_claim(region),), ())


def _region_claim(region: Region) -> Claim:
    statement = "Every start in a region around the equilibrium comes to rest without leaving the domain"
    if not region.level:
        remedy = "Allow more time with --time-budget, or offer a Lyapunov function of your own."
        return Claim(statement, "undecided", region.reason, True, remedy)
    evidence = (
        f"By {region.method}: the Lyapunov function decreases up to level {number(region.level, 5)}, "
        f"and no level above {number(region.upper, 5)} can hold. {region.reason}"
    )
    return Claim(statement, "proved", evidence.strip(), True)
