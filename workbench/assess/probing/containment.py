"""Whether one signal keeps the state in the domain and the inputs within their limits.

It is proved by the amplitude that is safe for every signal, or else by a tube that follows the starts along this one.
Simulation can refute it, and replays every proof.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench import progress
from workbench.assess.paths import by_name
from workbench.assess.probing.experiment import DOUBT, Doubts, Experiment
from workbench.assess.probing.runs import Excursion, simulate
from workbench.certify.budget import Work
from workbench.certify.flow import Tube, prove_tube
from workbench.claims import Claim
from workbench.experiment import Signal
from workbench.explore.limits import allowed_share
from workbench.explore.peak import peak_bound, staircase
from workbench.explore.safety import SafeSet

_TUBE_BUDGET = Work(60.0)  # the verdict rests on this proof
_DRAWING_BUDGET = Work(3.0)  # for a tube that is only drawn, as the amplitude has proved the claim already
_FEW_ROWS = 2000  # a table with no more is followed as it is
_MOST_ROWS = 32_000  # of a staircase that stands for a formula
_SLACK_SHARE = 0.3  # of the room that simulation leaves, which the distance from a staircase may take up
_WITHOUT_AMPLITUDE = 0.1  # of the peak: stands in for the safe amplitude, where none is proved
_FITTING_ROUNDS = 6  # a nearly linear loop needs one
_MOST_SHRINKING = 0.5  # in one round, as a run that has left the domain says little of how much too far it went
_ROOM_IN_DOUBT = 0.98  # with parameters that are far off, the margin has been spent
_UNDERSHOOT = 0.99  # so that a loop that is nearly linear fits after one round
_RETREATS = (0.8, 0.5)  # multiples that are tried in turn, of a design that is not proved


@dataclass(frozen=True)
class Containment:
    """What is known of one signal's safety.

    Attributes:
        peak: a proved bound on its norm.
        amplitude: up to which any signal is safe from the experiment's starts, or 0.0.
        tube: proved bounds over time, or None. `reason` then says why, if one was tried.
    """

    peak: float
    amplitude: float
    excursion: Excursion
    tube: Tube | None = None
    reason: str = ""

    @property
    def is_proved(self) -> bool:
        """Whether there is a proof, and no replay contradicts it."""
        return self._has_proof and not self.excursion.witness

    @property
    def _has_proof(self) -> bool:
        return self.peak <= self.amplitude or self.tube is not None

    def claim(self, experiment: Experiment, signal: Signal) -> Claim:
        """The verdict follows it."""
        plant = experiment.problem.plant
        run = self.excursion
        figures = {
            "peak": self.peak,
            "amplitude": self.amplitude,
            "limited": bool(np.isfinite([plant.unit.input_low, plant.unit.input_high]).any()),
            "ranged": bool(plant.parameter_ranges),
            "hardware": bool(experiment.deployed.hardware),
            "setpoints": by_name(experiment.setpoints, experiment.setpoints.values()),
            "reach": run.reach,
            "input_reach": run.input_reach,
        }
        if self._has_proof:
            claim = Claim("signal.safe", "proved", figures | self._tube_reach(), True)
            return claim.withheld(run.witness.record()) if run.witness else claim
        figures["fails_unprobed"] = self._fails_unprobed(experiment, signal)
        if run.witness:
            return Claim("signal.safe", "refuted", figures | {"witness": run.witness.record()}, True)
        stopped = None if run.finished else float(run.times[-1])
        unproved = {"reason": self.reason, "stopped": stopped, "formula": not signal.is_held}
        return Claim("signal.safe", "undecided", figures | unproved, True)

    def _fails_unprobed(self, experiment: Experiment, signal: Signal) -> bool:
        """Whether a run with no signal also leaves the domain, or also clips an input, whichever this one did."""
        run = self.excursion
        if not (run.witness or (run.finished and run.input_reach >= 1)):
            return False
        unprobed = simulate(experiment, signal.scaled(0))
        return bool(unprobed.witness) if run.witness else unprobed.input_reach >= 1

    def _tube_reach(self) -> dict[str, float]:
        if not self.tube:
            return {}
        unit = self.tube.loop.plant.unit
        inputs = np.vstack([self.tube.input_low, self.tube.input_high]) - unit.u_rest
        with np.errstate(invalid="ignore", divide="ignore"):
            input_reach = np.nan_to_num(np.maximum(inputs / unit.input_low, inputs / unit.input_high)).max()
        reach = unit.reach(unit.points(np.vstack([self.tube.low, self.tube.high]))).max()
        return {"tube_reach": float(reach), "tube_input_reach": float(input_reach)}

    def record(self) -> dict[str, Any] | None:
        """The key `tube` of result.json: the starts, and the ranges that the whole run is proved to keep to."""
        tube = self.tube
        if not (tube and self.is_proved):
            return None
        plant = tube.loop.plant
        return {
            "starts": by_name(plant.x, tube.starts.values()),
            "until": float(tube.times[-1]),
            "states": by_name(plant.x, zip(tube.low.min(0), tube.high.max(0))),
            "inputs": by_name(plant.u, zip(tube.input_low.min(0), tube.input_high.max(0))),
        }


def contain(experiment: Experiment, safe: SafeSet, signal: Signal) -> Containment:
    """`safe` is the ideal loop's set."""
    run = simulate(experiment, signal)
    peak = peak_bound(signal, experiment.played)
    applies = not experiment.deployed.hardware and safe.holds_box(*experiment.start_box)
    amplitude = safe.amplitude if applies else 0.0
    is_covered = peak <= amplitude
    if run.witness or run.use >= 1 or (is_covered and not signal.is_held):
        return Containment(peak, amplitude, run)
    progress.report("following the starts along the signal")
    wanted = _SLACK_SHARE * (1 - run.use) * (safe.amplitude or _WITHOUT_AMPLITUDE * peak)
    held, slack = _followed(experiment, signal, wanted)
    if not np.isfinite(slack).all():
        return Containment(peak, amplitude, run, reason="Its formula could not be bounded.")
    budget = experiment.options.time_budget or _TUBE_BUDGET
    budget = min(budget, _DRAWING_BUDGET) if is_covered else budget
    tube = prove_tube(experiment.deployed, experiment.starts, experiment.played, held, budget, slack)
    return Containment(peak, amplitude, run, tube if tube.proved else None, tube.reason)


def _followed(experiment: Experiment, signal: Signal, wanted: float) -> tuple[Signal, np.ndarray]:
    """The signal, or a staircase with fewer rows that is on average within `wanted` of it, and the distance between."""
    end = experiment.played
    own_rows = len(signal.breaks(0, end)) if signal.is_held else np.inf
    rows = _FEW_ROWS
    while rows < own_rows and not experiment.deployed.period:
        held, slack = staircase(signal, end, rows)
        if np.linalg.norm(slack, axis=1).mean() <= wanted or (rows >= _MOST_ROWS and not signal.is_held):
            return held, slack
        rows *= 2
    return signal, np.zeros(len(signal.formulas))


def factor_for_room(experiment: Experiment, signal: Signal, room: float) -> float:
    """The multiple of a design, at most one, that keeps to the room in every simulated case."""
    factor = _within(experiment, signal, room, {})
    if experiment.doubts:
        factor *= _within(experiment, signal.scaled(factor), _ROOM_IN_DOUBT, experiment.doubts)
    return factor


def proved_multiple(experiment: Experiment, safe: SafeSet, signal: Signal, factor: float) -> tuple[float, Containment]:
    """This multiple of a design or, if only a smaller one can be proved safe, that one."""
    first = contain(experiment, safe, signal.scaled(factor))
    if first.is_proved or first.excursion.use >= 1:
        return factor, first
    smallest = _UNDERSHOOT * first.amplitude / first.peak
    for share in [*(share for share in _RETREATS if share > smallest), *[smallest] * bool(smallest)]:
        if (found := contain(experiment, safe, signal.scaled(share * factor))).is_proved:
            return share * factor, found
    return factor, first


def _within(experiment: Experiment, signal: Signal, room: float, doubts: Doubts) -> float:
    """The multiple, at most one, whose runs keep to the room. It is one if no multiple would do."""
    factor = 1.0
    run = simulate(experiment, signal, doubts)
    if run.use > room and (unprobed := simulate(experiment, signal.scaled(0), doubts).use) < 1:
        allowed = float(allowed_share(room, unprobed))
        for _ in range(_FITTING_ROUNDS):
            if run.use <= allowed:
                break
            # The unprobed run's part of the use lies between none and all of it, by when their peaks come.
            in_proportion = _UNDERSHOOT * (allowed - unprobed / 2) / (run.use - unprobed / 2)
            factor *= max(in_proportion, _MOST_SHRINKING) if np.isfinite(run.use) else _MOST_SHRINKING
            run = simulate(experiment, signal.scaled(factor), doubts)
    return factor


def doubt_claim(experiment: Experiment, signal: Signal) -> Claim:
    """The proof takes the parameters that are about to be fitted as exact, so it is also tried with them off."""
    run = simulate(experiment, signal, experiment.doubts)
    figures = {
        "parameters": [p.name for p in experiment.doubts],
        "doubt": float(DOUBT),
        "reach": run.reach,
        "witness": run.witness and run.witness.record(),
    }
    return Claim("signal.tolerant", "refuted" if run.witness else "tested" if run.finished else "undecided", figures)
