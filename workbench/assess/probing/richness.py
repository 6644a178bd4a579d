"""Whether a signal teaches the learner enough: run the experiment as the learner would, and look at its regressor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.assess.probing.experiment import Experiment
from workbench.claims import Claim, Status
from workbench.experiment import Signal
from workbench.explore.excitation import Excitation
from workbench.explore.regressor import Spectrum
from workbench.learn import LearningError
from workbench.learn.equations import Equations
from workbench.learn.recorders import Continuing, Stretch
from workbench.learn.regression import MAX_CONDITION, undetermined
from workbench.numerics.boxes import spread

_DOUBTFUL = MAX_CONDITION / 100  # the simulation's own error could give a singular regressor this condition number
_NARROW = 0.05  # of a state's range: data that span less say little about the nonlinear terms
_FADED = 0.02  # of an input's mean effect over the domain
_LATE = 0.75  # of the run, from when that effect is measured
_SAMPLES = 300  # of the domain, for a mean that needs one digit
_ROUNDING = 1e-13  # of an input: once its column is scaled up, such a push would look rich
_PART_TIME_CONSTANTS = 2000  # either makes about 25,000 pieces of trajectory
_PART_SWITCHES = 20_000


@dataclass(frozen=True)
class Rank:
    """Assumption 4 for one regressor: its singular values, smallest first, and the weights that it leaves open."""

    values: np.ndarray
    condition: float
    undetermined: tuple[str, ...]

    @classmethod
    def of(cls, rows: np.ndarray, labels: Sequence[str]) -> "Rank":
        spectrum = Spectrum(rows)
        hidden = undetermined(spectrum.scaled) | ~rows.any(0)
        return cls(spectrum.values, spectrum.condition, tuple(dict.fromkeys(np.array(labels)[hidden].tolist())))

    @property
    def constants(self) -> tuple[float, float]:
        """The least and greatest eigenvalue of the sum of the rows' outer products."""
        return 0.0 if self.undetermined else float(self.values[0] ** 2), float(self.values[-1] ** 2)

    def claim(self, claim_id: str, **figures: Any) -> Claim:
        """It rests on one simulated recording, so it is at best tested."""
        low, high = self.constants
        status: Status = "refuted" if self.undetermined else "undecided" if self.condition > _DOUBTFUL else "tested"
        figures |= {"undetermined": self.undetermined, "low": low, "high": high, "condition": self.condition}
        return Claim(claim_id, status, figures, True)


@dataclass(frozen=True)
class Recording:
    """What one run of the signal gave. `critic` is the rank of the unprobed windows that follow, where they are used.

    `strength[j]` is the length of column j of g along the run, as a share of its mean over the domain.
    """

    trace: Stretch
    rank: Rank
    critic: Rank | None
    coverage: np.ndarray
    strength: np.ndarray
    vanishing: np.ndarray

    def findings(self, names: Sequence[str]) -> dict[str, Any]:
        """Keys of `excitation` in result.json."""
        rank = self.rank
        low, high = rank.constants
        return {
            "4": {"low": low, "high": high, "holds": not rank.undetermined},
            "smallest_singular_value": np.sqrt(low),
            "scaled_condition": None if rank.undetermined else rank.condition,
            "undetermined_weights": rank.undetermined + (self.critic.undetermined if self.critic else ()),
            "coverage": dict(zip(names, self.coverage)),
        }


def record(experiment: Experiment, signal: Signal) -> Recording | None:
    """None if the state runs away."""
    task = experiment.task
    try:
        rows, trace = (_steps if task.rig.dt else _windows)(experiment, signal)
        # Such a learner takes its value from the motion after the probing ends.
        critic = _critic_rank(experiment, signal, trace) if experiment.learner.signal_condition == "3b" else None
    except LearningError:
        return None
    loop = experiment.loop

    def effect(points: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(loop(points, loop.cases[0])[1], axis=1).mean(0))

    usual = effect(spread(task.low, task.high, _SAMPLES)[_SAMPLES // 3 :])  # the first third lie on the faces
    ending = effect(trace.states[trace.times >= _LATE * experiment.duration])
    return Recording(
        trace=trace,
        rank=Rank.of(rows, experiment.regressor.labels()),
        critic=critic,
        coverage=np.ptp(trace.states.clip(task.low, task.high), axis=0) / (task.high - task.low),
        strength=ending / (usual + 1e-300),
        vanishing=effect(np.zeros((1, loop.states))) < _FADED * usual,
    )


def _critic_rank(experiment: Experiment, signal: Signal, trace: Stretch) -> Rank:
    task = experiment.task
    features = experiment.features
    after = Continuing(task, trace.states[-1], signal, experiment.window, experiment.learner.windows)
    quiet = Equations(task, features, after.record(task.start, features.phi.size, probing=False))
    return Rank.of(quiet.value_columns, features.value_labels())


def _steps(experiment: Experiment, signal: Signal) -> tuple[np.ndarray, Stretch]:
    """The regressor and the trajectory of a discrete plant."""
    regressor = experiment.regressor
    policy = experiment.task.start
    recorder = Continuing(experiment.task, experiment.start, signal, experiment.window, None)
    states, inputs, following = recorder.steps(policy, experiment.windows)
    driven = regressor.driven(np.hstack([states, inputs - policy(states)]))
    return regressor.stored(following) - regressor.stored(states) + driven, recorder.trace[0]


def _windows(experiment: Experiment, signal: Signal) -> tuple[np.ndarray, Stretch]:
    """The same in continuous time, recorded a part at a time to bound the memory."""
    regressor = experiment.regressor
    policy = experiment.task.start
    recorder = Continuing(experiment.task, experiment.start, signal, experiment.window, None)
    time_constants = experiment.duration * experiment.task.scales.rate
    switches = len(signal.breaks(0, experiment.duration))
    parts = 1 + int(time_constants / _PART_TIME_CONSTANTS + switches / _PART_SWITCHES)
    rows = []
    for part in np.array_split(np.arange(experiment.windows), min(parts, experiment.windows)):
        recorder.windows = len(part)
        windows = recorder.record(policy, regressor.size)
        pushes = windows.inputs - policy(windows.states)
        pushes[:, abs(pushes).max(0) <= _ROUNDING * abs(windows.inputs).max(0)] = 0
        probed = np.hstack([windows.states, pushes])
        rows.append(windows.change @ regressor.stored(windows.states) + windows.integral @ regressor.driven(probed))
    return np.vstack(rows), Stretch.joined(recorder.trace)


def richness_claims(experiment: Experiment, excitation: Excitation, recording: Recording | None) -> list[Claim]:
    """The signal's own conditions, then the regressor's. Only those that the learner needs are required."""
    learner = experiment.learner
    inputs = np.array([u.name for u in experiment.problem.plant.u])
    claims = []
    if excitation.silent.any():
        claims.append(Claim("signal.every_input", "refuted", {"silent": inputs[excitation.silent].tolist()}))
    if needed := learner.signal_condition:
        bounds = excitation.conditions[needed]
        found = {
            "assumption": needed,
            "low": bounds.low,
            "high": bounds.high,
            "missing": inputs[bounds.missing].tolist(),
        }
        claims.append(Claim("signal.condition", "tested" if bounds.holds else "refuted", found, True))
    figures = {"weights": experiment.regressor.size, "learner": learner.label, "discrete": bool(learner.discrete)}
    if recording is None:
        return [*claims, Claim("signal.rank", "undecided", figures, True)]
    cause = _likely_cause(experiment, excitation, recording)
    claims.append(recording.rank.claim("signal.rank", likely_cause=cause, **figures))
    if recording.critic:
        claims.append(recording.critic.claim("signal.critic_rank"))
    if 0 < (widest := float(recording.coverage.max())) < _NARROW:
        claims.append(Claim("signal.coverage", "undecided", {"widest": widest}))
    if (weak := recording.vanishing | (recording.strength < _FADED)).any():
        strength = float(recording.strength[weak].min())
        fading = {"inputs": inputs[weak].tolist(), "strength": strength}
        claims.append(Claim("signal.effect", "refuted" if strength < _FADED else "undecided", fading))
    return claims


def _likely_cause(experiment: Experiment, excitation: Excitation, recording: Recording) -> str:
    """Of a lack of rank, should there be one: the `start`, the inputs' `reach`, or the `signal` itself."""
    if recording.vanishing.all() and not experiment.start.any():
        return "start"
    return "reach" if excitation.conditions["3a"].holds and excitation.conditions["3b"].holds else "signal"
