"""Prove what can be proved of a closed loop, and hold it to the requirements."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from workbench.assess.held import about_step_model, tested_region
from workbench.assess.runs import ClosedLoop
from workbench.assess.witness import Witness, box_points, costly_start, failing_start, is_costly_near_rest
from workbench.certify import Region, Suboptimality, certify_region, certify_starts, certify_suboptimality
from workbench.certify.budget import Work
from workbench.model import Plant, Problem
from workbench.model.modes import growth, pole_text
from workbench.model.requirements import Box, Requirements
from workbench.model.sampled import step_model
from workbench.model.text import assignment, text
from workbench.report.page import percent_at_most, rounded
from workbench.studies.study import Claim, Stages

_QUICK, _REQUIRED = 2.0, 20.0  # default seconds for a proof, and for one on which a requirement rests
_MORE_TIME = "Allow more time with --time-budget"


@dataclass(frozen=True)
class Guarantees:
    """The proofs, the claims that they settle, and the runs that refute any."""

    region: Region
    suboptimality: Suboptimality | None
    box: Box | None
    claims: tuple[Claim, ...]
    witnesses: tuple[Witness, ...]

    def findings(self, plant: Plant) -> dict[str, Any]:
        """The keys of result.json. What was not established is None."""
        region, gap = self.region, self.suboptimality
        function = text(plant.adopt(region.lyapunov, "The Lyapunov function"))
        proved = {"lyapunov": function, "level": region.level, "upper": region.upper, "method": region.method}
        about = {"about": "step model"} if plant.approximate else {}
        return {
            "region": proved | about if region.level else None,
            "suboptimality": {"bound": gap.bound, "level": gap.level} | about if gap else None,
            "witnesses": [
                {"start": dict(zip(plant.x, w.start)), "parameters": w.parameters, "reason": w.reason}
                for w in self.witnesses
            ],
        }


def establish(
    loop: ClosedLoop,
    problem: Problem | None,
    value: sp.Expr | None,
    requirements: Requirements,
    time_budget: float | None,
    stage: Stages,
    lyapunov: sp.Expr | None = None,
) -> Guarantees:
    """`value` approximates the optimal value. It and `lyapunov`, both inner, are offered to the search for a region."""
    plant, case = loop.plant, _Case(loop, requirements, time_budget)
    if plant.approximate:
        model = replace(loop, plant=step_model(plant))
        found = establish(model, problem and problem.on(model.plant), value, requirements, time_budget, stage, lyapunov)
        with stage("testing the sampled plant"):
            return case.carried_over(found, problem)
    with stage("proving the region"):
        region = certify_region(
            plant,
            policy=case.policy,
            candidates=[function for function in (lyapunov, value) if function is not None],
            starts=requirements.starts,
            time_budget=case.budget(bool(case.box), _usual_seconds(loop)),
        )
        claims = [case.region_claim(region), *([case.starts_claim(region, case.box)] if case.box else [])]
    proved = None
    if problem:
        with stage("bounding the suboptimality"):
            gap = case.bound(problem, value)
            claims.append(case.cost_claim(problem, gap))
        proved = gap if gap.level else None
    return Guarantees(region, proved, case.box, tuple(claims), tuple(case.witnesses))


def _usual_seconds(loop: ClosedLoop) -> float:
    """The default budget for a region. Each box costs more with more states, with ranges, and under a network."""
    size = max((len(loop.plant.x) / 2 - 1) * (1 + len(loop.plant.parameter_ranges)), 1)
    return _QUICK * min(size, 10) * (3 if any(law.has(sp.tanh) for law in loop.policy) else 1)


class _Case:
    """Settles each claim: by a proof if there is one, else by a witness if there is one, and else not at all."""

    def __init__(self, loop: ClosedLoop, requirements: Requirements, time_budget: float | None) -> None:
        self.loop, self.requirements, self._time_budget = loop, requirements, time_budget
        self.policy, self.box = dict(zip(loop.plant.u, loop.policy)), requirements.box(loop.plant)
        self.witnesses: list[Witness] = []

    def budget(self, required: bool, usual: float) -> float:
        return self._time_budget or Work(_REQUIRED if required else usual)

    def _unproved(self, statement: str, witness: Witness | None, obstacle: str, remedies: tuple[str, str]) -> Claim:
        if witness is None:
            return Claim(statement, "undecided", obstacle, True, remedies[0])
        self.witnesses.append(witness)
        return Claim(statement, "refuted", witness.reason, True, remedies[1])

    def _near_rest(self, share: float) -> Box:
        plant = self.loop.plant
        return tuple(
            (x + share * (low - x), x + share * (high - x)) for x, (low, high) in zip(plant.x_rest, plant.domain)
        )

    def region_claim(self, region: Region) -> Claim:
        statement = "Every start in a region around the equilibrium comes to rest without leaving the domain"
        if region.level:
            evidence = (
                f"By {region.method.replace('-', ' ')}: a Lyapunov function decreases up to level "
                f"{rounded(region.level, up=False)}, and no level above {rounded(region.upper, up=True)} can hold."
            )
            return Claim(statement, "proved", f"{evidence} {region.reason}".strip(), True)
        poles = self.loop.poles
        rates = growth(poles, self.loop.plant.dt)
        unstable = rates.max() > 1e-9 * abs(rates).max()  # without this, a witness could not refute every region
        witness = failing_start(self.loop, self._near_rest(1e-3)) if unstable else None
        remedy = (
            f"Change the controller: the closed loop has the unstable eigenvalue {pole_text(poles[rates.argmax()])}."
        )
        return self._unproved(
            statement,
            witness,
            region.reason,
            (remedy if unstable else f"{_MORE_TIME}, or offer a Lyapunov function of your own to certify.", remedy),
        )

    def starts_claim(self, region: Region, box: Box) -> Claim:
        plant, statement = self.loop.plant, "Every required start comes to rest without leaving the domain"
        obstacle = "No region is proved."
        if region.level:
            inside = certify_starts(plant, region, self.requirements.starts or {})
            if inside.proved:
                evidence = f"The box lies within level {rounded(inside.level, up=True)} of the proved region."
                return Claim(statement, "proved", evidence, True)
            obstacle = f"The proved region is not shown to hold {assignment(plant.x, inside.farthest.values(), 4)}."
        remedies = (
            f"{_MORE_TIME}, widen the domain, or require a smaller box.",
            "Widen the domain, require a smaller box, or change the cost so that the controller acts sooner.",
        )
        return self._unproved(
            statement, failing_start(self.loop, box), f"{obstacle} No failing start was found.", remedies
        )

    def bound(self, problem: Problem, value: sp.Expr | None) -> Suboptimality:
        if value is None:
            return Suboptimality(sp.S.Zero, reason="There is no value function to bound the cost with.")
        limit = self.requirements.suboptimality
        starts = self.requirements.starts if limit else None
        seconds = self.budget(bool(limit), _QUICK * max(2, len(problem.plant.x) / 2 - 1))
        return certify_suboptimality(problem, value, self.policy, starts=starts, bound=limit, time_budget=seconds)

    def cost_claim(self, problem: Problem, gap: Suboptimality) -> Claim:
        limit, box = self.requirements.suboptimality, self.box
        where = "From every required start" if limit and box else "From a set around the equilibrium"
        evidence = (
            f"It holds on the piece of V ≤ {rounded(gap.level, up=False)}, against any control that reaches rest."
        )
        if gap.level and gap.bound <= (limit or np.inf) and (not (limit and box) or self._covers(gap)):
            bound = min(percent_at_most(gap.bound), _share(limit or np.inf), key=lambda shown: float(shown[:-1]))
            return Claim(
                f"{where}, the controller costs at most {bound} more than the best possible",
                "proved",
                evidence,
                bool(limit),
            )
        if limit is None:
            return Claim("The controller's cost is within a bound of the best possible", "undecided", gap.reason)
        best = f"The best bound proved is {percent_at_most(gap.bound)}. " if gap.level else ""
        witness = self._costly(problem, limit)
        statement = f"{where}, the controller costs at most {_share(limit)} more than the best possible"
        remedies = (
            f"{_MORE_TIME}, learn at a higher degree, or require less.",
            "Use a better controller, or require less.",
        )
        return self._unproved(
            statement, witness, f"{best}{gap.reason} No cheaper trajectory refutes it.".strip(), remedies
        )

    def _costly(self, problem: Problem, limit: float) -> Witness | None:
        if not (self.box or is_costly_near_rest(self.loop, problem, limit)):
            return None
        starts = box_points(self.loop, self.box or self._near_rest(0.01), 4)
        return costly_start(self.loop, problem, starts[starts.any(1)][:16], limit)

    def carried_over(self, found: Guarantees, problem: Problem | None) -> Guarantees:
        """From a step model to its sampled plant, on which the region and each requirement are then tested."""
        region, claims, limit = found.region, list(map(about_step_model, found.claims)), self.requirements.suboptimality
        if region.level:
            region, claim = tested_region(self.loop, region)
            claims.insert(1, claim)
        if (self.box or limit) and all(claim.holds for claim in claims if claim.required):
            witness = failing_start(self.loop, self.box) if self.box else None
            witness = witness or (self._costly(problem, limit) if problem and limit else None)
            statement, remedy = "On the sampled plant itself, the requirements hold", "Sample faster, or require less."
            tested = Claim(statement, "tested", "A search for a run that refutes them found none.", True)
            claims.append(self._unproved(statement, witness, "", (remedy, remedy)) if witness else tested)
        return replace(found, region=region, claims=tuple(claims), witnesses=(*found.witnesses, *self.witnesses))

    def _covers(self, gap: Suboptimality) -> bool:
        proved_set = Region(gap.value, gap.level, np.inf)
        return certify_starts(self.loop.plant, proved_set, self.requirements.starts or {}).proved


def _share(limit: float) -> str:
    return f"{100 * limit:.12g}%"
