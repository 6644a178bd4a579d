"""Whether one signal keeps the state in the domain: by the proved amplitude, or else by simulation."""

from dataclasses import dataclass

import numpy as np
import sympy as sp

from workbench.assess.paths import by_name
from workbench.claims import Claim
from workbench.codegen import Law
from workbench.experiment import Rig, Signal
from workbench.explore.loop import ProbedLoop
from workbench.explore.safety import SafeSet
from workbench.model import Problem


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


def safety_claim(safe: SafeSet, peak: float, start: np.ndarray, run: Excursion | None) -> Claim:
    """A run can refute the claim, and never establish it."""
    plant = safe.loop.plant
    figures = {"peak": peak, "amplitude": safe.amplitude, "start_in_set": bool(safe.holds(start))}
    if run is None:
        return Claim("signal.safe", "proved", figures, True)
    figures |= {"reach": run.reach, "runs": run.runs, "finished": run.finished, "time": float(run.times[-1])}
    if run.reach <= 1 + 1e-7:
        return Claim("signal.safe", "undecided", figures, True)
    unit = plant.unit
    first = int(np.argmax(unit.reach(run.states) > 1))
    state = plant.x[np.maximum(run.states[first] / unit.high, run.states[first] / unit.low).argmax()]
    parameters = by_name(run.parameters, run.parameters.values())
    figures |= {"state": state.name, "time": float(run.times[first]), "parameters": parameters}
    return Claim("signal.safe", "refuted", figures, True)
