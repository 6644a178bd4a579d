"""All that is found about one signal in one experiment."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from workbench.assess.probing.excursion import Excursion, farthest_run, safety_claim
from workbench.assess.probing.experiment import Experiment
from workbench.assess.probing.noise import NoiseEffect, predict, simulated
from workbench.assess.probing.richness import Recording, record, richness_claims
from workbench.claims import Claim
from workbench.experiment import Signal
from workbench.experiment.arrays import finite
from workbench.explore.excitation import Excitation, excitation
from workbench.explore.peak import peak_bound
from workbench.explore.safety import SafeSet
from workbench.stages import Stages

_ROUNDING = 1e-6  # of a limit on the rate or the bandwidth, by which a signal written to a file may pass it


@dataclass(frozen=True)
class Assessment:
    """A signal and what was found about it. `peak` is a proved bound on its norm.

    `excursion` is None where the signal is proved safe, `recording` where the state runs away, and `noise` where
    no gain can be learned.
    """

    signal: Signal
    peak: float
    excitation: Excitation
    excursion: Excursion | None
    recording: Recording | None
    noise: NoiseEffect | None

    def claims(self, experiment: Experiment, safe: SafeSet, asked: bool) -> list[Claim]:
        """With noise levels that the user `asked` about, the verdict follows the error that they leave."""
        claims = [safety_claim(safe, self.peak, experiment.start, self.excursion)]
        claims += richness_claims(experiment, self.excitation, self.recording)
        if self.noise:
            return claims + self.noise.claims(asked)
        return claims + [Claim("noise.unknown", "undecided")] * asked

    def limit_claims(self, rate: float | None, bandwidth: float | None) -> list[Claim]:
        """For the limits that are set."""
        claims = []
        for name, limit in (("rate", rate), ("bandwidth", bandwidth)):
            if limit:
                measured = getattr(self.excitation, name)
                figures = {"limit": limit, "measured": measured}
                holds = measured <= limit * (1 + _ROUNDING)
                claims.append(Claim(f"signal.{name}", "tested" if holds else "refuted", figures, True))
        return claims

    def findings(self, experiment: Experiment) -> dict[str, Any]:
        """The keys `signal`, `excitation` and `noise` of result.json."""
        plant = experiment.problem.plant
        states = [x.name for x in plant.x]
        conditions = self.excitation.conditions
        return {
            "signal": {"peak": self.peak, "rate": self.excitation.rate, "bandwidth": self.excitation.bandwidth},
            "excitation": {
                **{name: {"low": c.low, "high": c.high, "holds": c.holds} for name, c in conditions.items()},
                "undetermined_inputs": [u.name for u, lost in zip(plant.u, conditions["3b"].missing) if lost],
                **(self.recording.findings(states) if self.recording else {}),
            },
            "noise": self.noise and asdict(self.noise) | {"levels": dict(zip(states, self.noise.levels))},
        }


def assess(experiment: Experiment, safe: SafeSet, signal: Signal, asked: bool, seed: int, stage: Stages) -> Assessment:
    """Noisy logs are simulated only for noise that the user `asked` about."""
    run = None
    with stage("checking the signal"), np.errstate(all="ignore"):
        signal = _at_steps(experiment, signal)
        conditions = excitation(signal, experiment.duration, experiment.window)
        peak = peak_bound(signal, experiment.played)
        recording = record(experiment, signal)
        if not (peak <= safe.amplitude and safe.holds(experiment.start)):
            policy = experiment.task.start.law
            times = _grid(experiment, signal)
            run = farthest_run(experiment.problem, experiment.loop, policy, experiment.start, signal, times)
        noise = predict(experiment, signal) if recording and not recording.rank.undetermined else None
    if noise and asked:
        with stage("learning from noisy logs"):
            noise = simulated(experiment, signal, noise, seed)
    return Assessment(signal, peak, conditions, run, recording, noise)


def _at_steps(experiment: Experiment, signal: Signal) -> Signal:
    """What a discrete plant receives: the value at the start of each step. Aliased to rounding noise, it is zero."""
    if not experiment.task.rig.dt:
        return signal
    times = _grid(experiment, signal)[:-1]
    levels = finite(signal.at_steps(times, experiment.window), "The signal")
    between = np.nan_to_num(signal.law(times[:, None] + 0.382 * experiment.window))
    return Signal.held(times, levels * (abs(levels).max(0) > 1e-9 * abs(between).max(0)))


def _grid(experiment: Experiment, signal: Signal) -> np.ndarray:
    end = experiment.played
    if experiment.task.rig.dt:
        return experiment.window * np.arange(np.ceil(end / experiment.window - 1e-6) + 1)
    count = int(np.clip(20 * end * experiment.task.scales.rate, 2000, 500_000))
    return np.union1d(np.linspace(0, end, count), signal.breaks(0, end))
