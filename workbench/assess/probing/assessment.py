"""All that is found about one signal in one experiment."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from workbench.assess.probing.containment import Containment, doubt_claim
from workbench.assess.probing.equivalent import for_ideal_loop
from workbench.assess.probing.experiment import Experiment
from workbench.assess.probing.noise import FitEffect, NoiseEffect, predict, predict_fit, simulated
from workbench.assess.probing.richness import Recording, record, richness_claims
from workbench.claims import Claim
from workbench.experiment import Signal
from workbench.explore.excitation import Excitation, excitation
from workbench.stages import Stages

_ROUNDING = 1e-6  # of a limit on the rate or the bandwidth, by which a signal written to a file may pass it


@dataclass(frozen=True)
class Assessment:
    """A signal and what was found about it.

    `recording` is None where the state runs away, `noise` where no gain can be learned, and `fit` unless the
    experiment is for one.
    """

    experiment: Experiment
    signal: Signal
    containment: Containment
    excitation: Excitation
    recording: Recording | None
    noise: NoiseEffect | None = None
    fit: FitEffect | None = None

    def claims(self) -> list[Claim]:
        """Its safety, what it determines, and the limits that were set on it."""
        claims = [self.containment.claim(self.experiment, self.signal)]
        if self.experiment.doubts:
            claims.append(doubt_claim(self.experiment, self.signal))
        return [*claims, *self._learning_claims(), *self._limit_claims()]

    def _learning_claims(self) -> list[Claim]:
        experiment = self.experiment
        sensors = experiment.sensors
        if experiment.fitted:
            return [self.fit.claim(sensors.is_declared) if self.fit else Claim("fit.determined", "undecided", {}, True)]
        if not sensors.measured.all():
            unmeasured = [x.name for x, seen in zip(experiment.problem.plant.x, sensors.measured) if not seen]
            return [Claim("signal.measured", "undecided", {"unmeasured": unmeasured}, True)]
        claims = richness_claims(experiment, self.excitation, self.recording)
        if self.noise:
            return claims + self.noise.claims(sensors.is_declared)
        return claims + [Claim("noise.unknown", "undecided")] * sensors.is_declared

    def _limit_claims(self) -> list[Claim]:
        claims = []
        for name in ("rate", "bandwidth"):
            if limit := getattr(self.experiment.options, name):
                measured = getattr(self.excitation, name)
                holds = measured <= limit * (1 + _ROUNDING)
                figures = {"limit": limit, "measured": measured}
                claims.append(Claim(f"signal.{name}", "tested" if holds else "refuted", figures, True))
        return claims

    def findings(self) -> dict[str, Any]:
        """Its keys of result.json."""
        plant = self.experiment.problem.plant
        states = [x.name for x in plant.x]
        found = self.excitation
        return {
            "signal": {"peak": self.containment.peak, "rate": found.rate, "bandwidth": found.bandwidth},
            "tube": self.containment.record(),
            "excitation": {
                **{name: {"low": c.low, "high": c.high, "holds": c.holds} for name, c in found.conditions.items()},
                "undetermined_inputs": [u.name for u, lost in zip(plant.u, found.conditions["3b"].missing) if lost],
                **(self.recording.findings(states) if self.recording else {}),
            },
            "noise": self.noise and self.noise.record(states),
            "fit": self.fit and asdict(self.fit),
        }


def assess(experiment: Experiment, signal: Signal, containment: Containment, stage: Stages) -> Assessment:
    """Noisy logs are simulated only for `noise` that the user gave."""
    noise = fit = None
    with stage("checking what the signal determines"), np.errstate(all="ignore"):
        conditions = excitation(signal, experiment.duration, experiment.window, experiment.deployed.period)
        ideal = for_ideal_loop(experiment, signal)
        recording = record(experiment, ideal)
        if recording and experiment.fitted:
            fit = predict_fit(experiment, ideal)
        elif recording and not recording.rank.undetermined:
            noise = predict(experiment, ideal)
    if noise and experiment.options.noise is not None:
        with stage("learning from noisy logs"):
            noise = simulated(experiment, ideal, noise)
    return Assessment(experiment, signal, containment, conditions, recording, noise, fit)
