"""Whether one signal keeps the state in the domain: by the proved amplitude, or else by simulation."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.codegen import Law
from workbench.experiment import Rig, Signal
from workbench.explore.loop import ProbedLoop
from workbench.model import Problem
from workbench.model.text import assignment
from workbench.report.page import number, rounded
from workbench.studies.safety import Safety
from workbench.studies.study import Claim, Status

_STAYS = "The signal keeps the state inside the domain"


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
    evidence = f"Its norm is at most the proved amplitude. The bound on it is about {number(peak)}."
    claim = Claim(_STAYS, "proved", evidence, True)
    if run is None:
        return [claim]
    status: Status = "refuted" if run.reach > 1 else "tested" if run.finished else "undecided"
    evidence = f"In simulation it goes {run.reach:.0%} of the way to the domain's edge."
    itself = Claim(
        "On the sampled plant itself, the state stays inside", status, evidence, True, "Use a smaller signal."
    )
    return [claim, itself]


def simulated_claim(safety: Safety, peak: float, start: np.ndarray, run: Excursion) -> Claim:
    """For any other signal. A run can refute the claim, and never establish it."""
    plant, unit, amplitude = safety.plant, safety.plant.unit, safety.safe.amplitude
    if not amplitude:
        gap, remedy = "No amplitude is proved.", "Use a smaller signal."
    elif not safety.safe.holds(start):
        gap, remedy = "The start lies outside the proved set.", "Start nearer to rest, or let the plant settle first."
    elif np.isinf(peak):
        gap, remedy = "Its formula could not be bounded.", "Sample it with Signal.csv, and check that file."
    else:
        gap = f"Its norm reaches {number(peak)}, above the proved {number(amplitude)}."
        factor, scope = rounded(amplitude / peak, up=False, digits=4), " on the step model" * plant.approximate
        remedy = f"Scale the signal by {factor} or less, and it is proved safe{scope}."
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
