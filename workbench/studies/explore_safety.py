"""How hard a policy may be probed: what is proved, what Theorem 2 gives, and what happens to a signal beyond that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.experiment import Rig, Signal
from workbench.explore.loop import ProbedLoop
from workbench.explore.safety import SafeSet, safe_set
from workbench.explore.theorem import TheoremBound, theorem_bound
from workbench.learn.loop import Attempt
from workbench.model import Plant, Problem
from workbench.model.text import assignment, text
from workbench.report.page import number
from workbench.studies.held import about_step_model
from workbench.studies.study import Claim, Status
from workbench.symbolic.lqr import starting_policy

_STAYS = "The signal keeps the state inside the domain"


@dataclass(frozen=True)
class Safety:
    """Of one policy, which reports call `whose`."""

    plant: Plant
    whose: str
    safe: SafeSet
    theorem: TheoremBound

    @classmethod
    def of(
        cls, problem: Problem, loop: ProbedLoop, whose: str, time_budget: float, start: np.ndarray | None = None
    ) -> "Safety":
        """The set holds `start`, in unit coordinates, where one that does can be proved."""
        return cls(problem.plant, whose, safe_set(loop, time_budget, start), theorem_bound(problem, loop))

    def claim(self) -> Claim:
        """The proved amplitude. The verdict does not follow it."""
        safe, bound = self.safe, self.theorem.value
        if not safe.amplitude:
            remedy = "Narrow the parameter ranges, widen the input limits, or use a better initial_policy."
            return Claim(f"Some probing is safe under {self.whose}", "undecided", safe.reason, remedy=remedy)
        ranged = ", for every parameter value in range" if self.plant.parameter_ranges else ""
        evidence = f"No signal of that norm drives the state out of an ellipsoid in the domain{ranged}. "
        evidence += "Theorem 2 does not apply." if bound is None else f"Theorem 2 allows {number(bound, 3)}."
        if safe.amplitude < 0.9 * safe.sampled:
            evidence += f" Samples allow {number(safe.sampled, 3)}. {safe.reason}"
        claim = Claim(f"Probing up to {rounded_down(safe.amplitude)} is safe under {self.whose}", "proved", evidence)
        return about_step_model(claim) if self.plant.approximate else claim

    def record(self) -> dict[str, Any] | None:
        """The key `exploration` of result.json."""
        safe = self.safe
        if not safe.amplitude:
            return None
        bounds = {"theorem_bound": self.theorem.value, "sampled_amplitude": safe.sampled}
        return _set_record(self.plant, safe) | bounds | ({"about": "step model"} if self.plant.approximate else {})


def verified_safety(problem: Problem, learned: tuple[sp.Expr, ...], time_budget: float | None) -> Safety:
    """For a verification, on a short budget. It is about the initial policy, unless that does not stabilise."""
    loop, whose = ProbedLoop(problem.plant, starting_policy(problem)), "the initial policy"
    if loop.decay <= 0:
        loop, whose = ProbedLoop(problem.plant, learned), "the learned policy"
    return Safety.of(problem, loop, whose, min(time_budget or np.inf, 2.0))


def supervision_claims(attempt: Attempt) -> list[Claim]:
    """What the supervisor of an online run guaranteed."""
    if not (decisions := attempt.decisions):
        return []
    applied, statement = sum(decision.applied for decision in decisions), "The online run stays inside the domain"
    evidence = f"The supervisor applied {applied} of {len(decisions)} policies, each within its own invariant set."
    if all(decision.inside for decision in decisions):
        return [Claim(statement, "proved", evidence)]
    evidence = f"The state was outside the proved set at first, and was left to come in. {evidence}"
    return [Claim(statement, "undecided", evidence, remedy="Start the run nearer to rest.")]


def supervision_record(attempt: Attempt, plant: Plant) -> list[dict[str, Any]] | None:
    """For result.json: the set and the amplitude in force for each policy that the learner asked for."""
    return [
        {"applied": d.applied, "held_seconds": d.held, **_set_record(plant, d.safe)} for d in attempt.decisions
    ] or None


def _set_record(plant: Plant, safe: SafeSet) -> dict[str, Any]:
    policy = {u.name: text(law) for u, law in zip(plant.u, safe.policy)}
    return {"policy": policy, "amplitude": safe.amplitude, "lyapunov": text(safe.lyapunov), "level": safe.level}


def rounded_down(amplitude: float) -> str:
    """To four digits, and never above what is proved."""
    unit = 10.0 ** (np.floor(np.log10(amplitude)) - 3)
    return number(np.floor(amplitude / unit) * unit)


@dataclass(frozen=True)
class Excursion:
    """The run that went farthest, over the declared parameter values and the corners of their ranges."""

    times: np.ndarray
    states: np.ndarray
    parameters: dict[sp.Symbol, sp.Expr]
    runs: int
    reach: float
    finished: bool


def farthest_run(
    problem: Problem, loop: ProbedLoop, policy: Law, start: np.ndarray, signal: Signal, times: np.ndarray
) -> Excursion:
    """Each run is cut off where it is well outside the domain."""
    unit, runs = problem.plant.unit, []
    for parameters in map(loop.parameters, loop.cases):
        flow = Rig(problem, parameters).run(policy, start[None], times, signal, escape=3 * np.sqrt(loop.states))
        seen = np.isfinite(flow.states[0]).all(1) & (times < flow.stop[0])
        states = np.vstack([flow.states[0, seen], flow.final])[:, : loop.states]
        reach, finished = float(np.nanmax(unit.reach(states))), not flow.status[0]
        runs.append(Excursion(np.append(times[seen], flow.stop), states, parameters, len(loop.cases), reach, finished))
    return max(runs, key=lambda run: (run.reach > 1, not run.finished, run.reach))


def proved_claims(safety: Safety, peak: float, run: Excursion | None) -> list[Claim]:
    """For a signal within the proved amplitude, from a start inside the set. A sampled plant comes with its `run`."""
    evidence = f"Its norm is at most {number(peak, 5)}, within the proved {number(safety.safe.amplitude, 5)}."
    claim = Claim(_STAYS, "proved", evidence, True)
    if run is None:
        return [claim]
    status: Status = "refuted" if run.reach > 1 else "tested" if run.finished else "undecided"
    evidence = f"In simulation it goes {run.reach:.0%} of the way to the domain's edge."
    itself = Claim(
        "On the sampled plant itself, the state stays inside", status, evidence, True, "Use a smaller signal."
    )
    return [about_step_model(claim), itself]


def simulated_claim(safety: Safety, peak: float, run: Excursion) -> Claim:
    """For any other signal. A run can refute the claim, and never establish it."""
    plant, unit, amplitude = safety.plant, safety.plant.unit, safety.safe.amplitude
    if not amplitude:
        gap, remedy = "No amplitude is proved.", "Use a smaller signal."
    elif peak <= amplitude:
        gap, remedy = "The start lies outside the proved set.", "Start nearer to rest, or let the plant settle first."
    elif np.isinf(peak):
        gap, remedy = "Its formula could not be bounded.", "Sample it with Signal.csv, and check that file."
    else:
        gap = f"Its norm reaches {number(peak)}, above the proved {number(amplitude)}."
        remedy = f"Scale the signal by {rounded_down(amplitude / peak)} or less, and it is proved safe."
    if run.reach > 1 + 1e-7:
        first = int(np.argmax(unit.reach(run.states) > 1))
        state = plant.x[np.maximum(run.states[first] / unit.high, run.states[first] / unit.low).argmax()]
        case = f", with {assignment(run.parameters, run.parameters.values(), 4)}" if run.parameters else ""
        evidence = f"{gap} In simulation, {state} leaves the domain by t = {number(run.times[first], 3)} s{case}."
        return Claim(_STAYS, "refuted", evidence, True, remedy)
    if not run.finished:
        evidence = f"{gap} The simulation could not go past t = {number(run.times[-1], 3)} s."
        return Claim(_STAYS, "undecided", evidence, True, remedy)
    where = f"{run.runs} simulations over the parameter ranges" if run.runs > 1 else "simulation"
    evidence = f"{gap} It is tested only: in {where} the state goes {run.reach:.0%} of the way to the domain's edge."
    return Claim(_STAYS, "undecided", evidence, True, remedy)
