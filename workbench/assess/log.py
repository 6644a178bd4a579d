"""What a log showed about the rig, the sensors and the declared model."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from workbench.claims import Claim
from workbench.learn import Learning
from workbench.learn.logged import LogLearning, Weight
from workbench.logs.agreement import Misfit
from workbench.logs.declarations import declarations
from workbench.logs.delay import Delay
from workbench.logs.fit import ParameterFit
from workbench.logs.log import Log
from workbench.logs.prepared import PreparedLog
from workbench.model import Plant, Problem
from workbench.model.hardware import Hardware


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LogFindings:
    """What a log showed. It is `result.log`, and in it None stands for what was not sought or could not be found.

    Attributes:
        declared: the plant as the user gave it, and `modelled` is whether that has equations.
        problem: the one to design and prove on. That is the declared one with any load, the fitted one, or with no
            model the log's own polynomial model.
        hardware: with `fit`, that which the log shows, unless some was declared.
        unusable: why there is no controller, if there is none.
        offsets: by column, what the log reads too high. On an input that is a load, which the controller cancels.
        misfit: the declared model's, and `refitted` is that with the `fit`'s parameters.
        fit: the fit that was asked for if `is_fitted`, and otherwise one that is only reported.
        K, K_error: u - u_rest = -K (x - x_rest) near rest, and the half-width of each entry's 95% error bar.
    """

    declared: Plant
    modelled: bool
    problem: Problem
    recording: Log
    hardware: Hardware | None = None
    is_fitted: bool = False
    unusable: Claim | None = None
    prepared: PreparedLog | None = None
    offsets: dict[str, float] = field(default_factory=dict)
    misfit: Misfit | None = None
    refitted: Misfit | None = None
    fit: ParameterFit | None = None
    learned: LogLearning | None = None
    K: np.ndarray | None = None
    K_error: np.ndarray | None = None

    @property
    def blame(self) -> str | None:
        """The kind of reason why there is no controller, such as `excitation` or `delay`, or None if there is one."""
        return self.unusable.figures["blame"] if self.unusable else None

    @property
    def learning(self) -> Learning | None:
        """What was learned straight from the log."""
        return self.learned.learning if self.learned else None

    @property
    def weights(self) -> tuple[Weight, ...]:
        """Of the value and the actor, each with its error bar."""
        return self.learned.weights if self.learned else ()

    @property
    def relearned(self) -> bool:
        """Whether the policy was learned again on the log's polynomial model, as that did clearly better."""
        return bool(self.learned and self.learned.relearned)

    @property
    def timing(self) -> Delay | None:
        """The delay in the log's own time, which is negative where inputs moved between rows."""
        source = self.fit if self.is_fitted else self.prepared
        return source.delay if source else None

    @property
    def delay(self) -> float | None:
        """Seconds from an input's row until it acts."""
        return self._seconds(max(self.timing.value, 0)) if self.timing else None

    @property
    def delay_error(self) -> float | None:
        """The half-width of its 95% error bar."""
        return self._seconds(self.timing.error) if self.timing else None

    @property
    def period(self) -> float:
        """The usual seconds from row to row."""
        return self._seconds(self.recording.period)

    def _seconds(self, length: float) -> float:
        return float(f"{length * self.declared.time.tick:.9g}")

    @property
    def loads(self) -> dict[str, float]:
        """The constants that the plant adds to an input, or to a state's rate, by that name. `problem` has them."""
        if self.is_fitted:
            return {load.name: load.fitted for load in self.fit.loads} if self.fit else {}
        return {u.name: -self.offsets[u.name] for u in self.declared.u if u.name in self.offsets}

    @property
    def noise(self) -> dict[str, float]:
        """By state, the standard deviation of its sensor's noise."""
        if self.prepared:
            return dict(
                zip(self.prepared.names, (self.prepared.model.noise.sensors * self.declared.unit.scale).tolist())
            )
        return self.fit.noise if self.fit else {}

    @property
    def fitted_parameters(self) -> dict[str, float]:
        """The values that fit the log best. Without `fit=`, they are sought only if the declared ones fail."""
        return {each.name: each.fitted for each in self.fit.parameters} if self.fit else {}

    @property
    def declarations(self) -> str:
        """What was fitted, as lines to paste into the model file."""
        if not (self.is_fitted and self.fit) or self.unusable:
            return ""
        return declarations(self.declared, self.problem.plant, list(self.loads), self.hardware)

    @property
    def notes(self) -> tuple[str, ...]:
        """On gaps, glitches, units and inputs that were not held."""
        source = self.fit if self.is_fitted else self.prepared
        return (source.log if source else self.recording).notes

    def record(self) -> dict[str, Any]:
        """The key `log` of result.json."""
        return {
            "sources": self.recording.sources,
            "steps": self.recording.steps,
            "notes": self.notes,
            "relearned": self.relearned,
            "blame": self.blame,
            "delay": self.delay,
            "delay_error": self.delay_error,
            "noise": self.noise,
            "offsets": self.offsets,
            "loads": self.loads,
            "weights": [asdict(weight) for weight in self.weights],
            "K_error": self.K_error,
            "model": self.misfit and self._model_record(self.misfit),
            "fit": self._fit_record(self.fit) if self.is_fitted and self.fit else None,
        }

    def _model_record(self, misfit: Misfit) -> dict[str, Any]:
        return {
            "declared": asdict(misfit),
            "parameters": [asdict(each) for each in self.fit.parameters] if self.fit else [],
            "refitted": self.refitted and asdict(self.refitted),
            "slip": None,
            "explains": misfit.explains,
            "contradicted": misfit.contradicts,
        }

    def _fit_record(self, fit: ParameterFit) -> dict[str, Any]:
        return {
            "parameters": [asdict(each) for each in fit.parameters],
            "loads": [asdict(each) for each in fit.loads],
            "undetermined": fit.undetermined,
            "sensor_errors": fit.sensor_errors,
            "horizon": fit.horizon * self.period,
            "unexplained": dict(zip(fit.noise, fit.seen.unexplained)),
            "unexplained_unseen": dict(zip(fit.noise, fit.unseen.unexplained)),
            "declarations": self.declarations,
        }

    def __repr__(self) -> str:
        return f"LogFindings({self.recording!r}, blame={self.blame!r}, delay={self.delay}, loads={self.loads})"
