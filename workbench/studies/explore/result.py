"""The result of checking or designing a probing signal."""

from dataclasses import asdict, dataclass
from typing import Any

from workbench.experiment import Signal
from workbench.explore.design import Design
from workbench.explore.excitation import Excitation
from workbench.report.page import Page, number
from workbench.studies.explore.excursion import Excursion
from workbench.studies.explore.noise import NoiseEffect
from workbench.studies.explore.plan import Plan
from workbench.studies.explore.richness import Recording
from workbench.studies.records import model_record
from workbench.studies.safety import Safety
from workbench.studies.study import Claim, Study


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


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Exploration(Study):
    """A probing signal, and whether it is safe and rich enough under the model's initial policy.

    `design` is None for a signal that the user brought. `assessment` is None if no signal could be designed.
    """

    name: str
    description: str
    claims: tuple[Claim, ...]
    plan: Plan
    safety: Safety
    assessment: Assessment | None
    design: Design | None
    settings: dict[str, Any]
    seconds: dict[str, float]

    @property
    def amplitude(self) -> float:
        """The Euclidean norm up to which any signal is proved safe from inside the set, or 0.0 when nothing is.

        For a sampled nonlinear plant, that proof is about its step model.
        """
        return self.safety.safe.amplitude

    @property
    def theorem_bound(self) -> float | None:
        """Bound (18) of Lee, Park and Choi, where their Theorem 2 covers the policy."""
        return self.safety.theorem.value

    @property
    def signal(self) -> Signal | None:
        """The signal that was designed or checked."""
        return self.assessment.signal if self.assessment else None

    def highlights(self) -> list[str]:
        if self.verdict != "verified" or not self.amplitude:
            return []
        return [f"Add the signal to exploration.policy of result.json, for {number(self.plan.duration)} s."]

    def page(self) -> Page:
        from workbench.report.exploration import exploration_page

        return exploration_page(self)

    def attachments(self) -> dict[str, str | None]:
        """A check leaves any signal.csv alone, since that may be the file that it checked."""
        if self.design:
            return {"signal.csv": self.design.signal.csv(self.plan.loop.plant.u, self.plan.duration)}
        return {} if self.assessment else {"signal.csv": None}

    def findings(self) -> dict[str, Any]:
        plant = self.plan.loop.plant
        return {
            **dict.fromkeys(("policy", "value", "region", "suboptimality")),
            "exploration": self.safety.record(),
            **self._signal_findings(),
            "design": self._design_findings(),
            "model": model_record(plant, self.plan.problem),
            "settings": self.settings,
            "seconds": self.seconds,
        }

    def _signal_findings(self) -> dict[str, Any]:
        if self.assessment is None:
            return dict.fromkeys(("signal", "excitation", "noise"))
        plant, found = self.plan.loop.plant, self.assessment
        excitation, states = found.excitation, [x.name for x in plant.x]
        conditions = {
            name: {"low": bounds.low, "high": bounds.high, "holds": bounds.holds}
            for name, bounds in excitation.conditions.items()
        }
        missing = excitation.conditions["3b"].missing
        return {
            "signal": {"peak": found.peak, "rate": excitation.rate, "bandwidth": excitation.bandwidth},
            "excitation": {
                **conditions,
                "undetermined_inputs": [u.name for u, lost in zip(plant.u, missing) if lost],
                **(found.recording.findings(states) if found.recording else {}),
            },
            "noise": asdict(found.noise) | {"levels": dict(zip(states, found.noise.levels))} if found.noise else None,
        }

    def _design_findings(self) -> dict[str, Any] | None:
        if self.design is None:
            return None
        rows = [
            {"name": row.name, "smallest_singular_value": row.smallest, "predicted_gain_error": row.gain_error}
            for row in (self.design.standing, *self.design.usual)
        ]
        return {"richness": self.design.richness, "noise_ratio": self.design.noise_ratio, "signals": rows}
