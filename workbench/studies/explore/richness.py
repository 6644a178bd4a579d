"""Whether a signal teaches the learner enough: run the experiment as the learner would, and look at its regressor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.experiment import Signal
from workbench.explore.excitation import Excitation
from workbench.explore.regressor import Spectrum
from workbench.learn import IntegralQ2, LearningError
from workbench.learn.equations import Equations
from workbench.learn.recorders import Continuing, Stretch
from workbench.learn.regression import MAX_CONDITION, undetermined
from workbench.model.names import listing
from workbench.numerics.boxes import spread
from workbench.report.page import number, percentage
from workbench.studies.explore.plan import Plan
from workbench.studies.study import Claim

_DOUBTFUL = MAX_CONDITION / 100
_NARROW = 0.05
_FADED = 0.02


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

    def claim(self, statement: str, remedy: str) -> Claim:
        """It rests on one simulated recording, so it is at best tested."""
        if names := self.undetermined:
            return Claim(statement, "refuted", f"Undetermined: {listing(names, 12)}.", True, remedy)
        low, high = (number(constant, 3) for constant in self.constants)
        evidence = f"κ5 = {low} and κ6 = {high}, and the scaled condition number is {number(self.condition, 3)}."
        if self.condition > _DOUBTFUL:
            return Claim(statement, "undecided", f"{evidence} Rounding could account for that rank.", True, remedy)
        return Claim(statement, "tested", evidence, True)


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
        rank, (low, high) = self.rank, self.rank.constants
        return {
            "4": {"low": low, "high": high, "holds": not rank.undetermined},
            "smallest_singular_value": np.sqrt(low),
            "scaled_condition": None if rank.undetermined else rank.condition,
            "undetermined_weights": rank.undetermined + (self.critic.undetermined if self.critic else ()),
            "coverage": dict(zip(names, self.coverage)),
        }


def record(plan: Plan, signal: Signal) -> Recording | None:
    """None if the state runs away."""
    task, policy, critic = plan.task, plan.task.start, None
    try:
        rows, trace = _rows(plan, signal)
        if isinstance(plan.learner, IntegralQ2):
            after = Continuing(task, trace.states[-1], signal, plan.window, plan.learner.windows)
            quiet = Equations(task, plan.features, after.record(policy, plan.features.phi.size, probing=False))
            critic = Rank.of(quiet.value_columns, plan.features.value_labels())
    except LearningError:
        return None
    loop = plan.loop
    covered = np.ptp(trace.states.clip(task.low, task.high), axis=0) / (task.high - task.low)
    late = trace.states[trace.times >= 0.75 * plan.duration]
    usual, ending, resting = (
        np.linalg.norm(loop(points, loop.cases[0])[1], axis=1).mean(0)
        for points in (spread(task.low, task.high, 300)[100:], late, np.zeros((1, loop.states)))
    )
    rank = Rank.of(rows, plan.regressor.labels())
    return Recording(trace, rank, critic, covered, ending / (usual + 1e-300), resting < _FADED * usual)


def _rows(plan: Plan, signal: Signal) -> tuple[np.ndarray, Stretch]:
    """The regressor and the trajectory, recorded a part at a time to bound the memory."""
    regressor, policy, rows = plan.regressor, plan.task.start, []
    recorder = Continuing(plan.task, plan.start, signal, plan.window, None)
    if plan.task.rig.dt:
        states, inputs, following = recorder.steps(policy, plan.windows)
        driven = regressor.driven(np.hstack([states, inputs - policy(states)]))
        return regressor.stored(following) - regressor.stored(states) + driven, recorder.trace[0]
    parts = 1 + int(plan.duration * plan.task.scales.rate + len(signal.breaks(0, plan.duration)) / 10) // 2000
    for part in np.array_split(np.arange(plan.windows), min(parts, plan.windows)):
        recorder.windows = len(part)
        windows = recorder.record(policy, regressor.size)
        pushes = windows.inputs - policy(windows.states)
        pushes[:, abs(pushes).max(0) <= 1e-13 * abs(windows.inputs).max(0)] = 0  # scaled up, rounding would look rich
        probed = np.hstack([windows.states, pushes])
        rows.append(windows.change @ regressor.stored(windows.states) + windows.integral @ regressor.driven(probed))
    return np.vstack(rows), Stretch.joined(recorder.trace)


def richness_claims(plan: Plan, excitation: Excitation, recording: Recording | None) -> list[Claim]:
    """The signal's own conditions, then the regressor's. Only those that the learner needs are required."""
    inputs, claims = np.array([u.name for u in plan.loop.plant.u]), []
    if excitation.silent.any():
        silent = listing(inputs[excitation.silent])
        evidence, remedy = f"The signal is zero in {silent}.", f"Give {silent} a signal too."
        claims.append(Claim("Every input is probed", "refuted", evidence, remedy=remedy))
    if needed := plan.learner.signal_condition:
        claims.append(_condition_claim(needed, excitation, inputs))
    statement = f"The data determine all {plan.regressor.size} weights of {plan.learner.label}"
    statement += "" if plan.learner.discrete else " (Assumption 4)"
    if recording is None:
        evidence = "The state runs away or the signal has no value, so there are no data."
        return [*claims, Claim(statement, "undecided", evidence, True)]
    remedy = "Leave out the signal to have one designed."
    if recording.vanishing.all() and not plan.start.any():
        remedy = "No input acts at rest, so start elsewhere, as with --start."
    elif excitation.conditions["3a"].holds and excitation.conditions["3b"].holds:
        remedy = "Probe for longer or at more frequencies. A state that no input reaches needs a start away from rest."
    claims.append(recording.rank.claim(statement, remedy))
    if recording.critic:
        statement = "The unprobed motion that follows determines the value's weights (Assumption 4)"
        claims.append(recording.critic.claim(statement, "Use integral-q1, which probes for the value's weights too."))
    if 0 < (widest := recording.coverage.max()) < _NARROW:
        evidence = f"No state covers more than {percentage(widest, 2)} of its range, so the rest is extrapolated."
        remedy = "Probe harder, or at lower frequencies."
        claims.append(Claim("The data speak for the whole domain", "undecided", evidence, remedy=remedy))
    return claims + _fading(recording, inputs)


def _condition_claim(name: str, excitation: Excitation, inputs: np.ndarray) -> Claim:
    bounds, verb = excitation.conditions[name], "changes" if name == "3a" else "pushes"
    statement = f"The signal {verb} in every direction of the inputs (Assumption {name})"
    if bounds.holds:
        return Claim(statement, "tested", f"Its constants are {number(bounds.low)} and {number(bounds.high)}.", True)
    evidence = f"It never {verb} in some direction of {listing(inputs[bounds.missing])}."
    return Claim(statement, "refuted", evidence, True, "Vary each input, and each in its own way.")


def _fading(recording: Recording, inputs: np.ndarray) -> list[Claim]:
    """A warning, where there is cause for one."""
    if not (weak := recording.vanishing | (recording.strength < _FADED)).any():
        return []
    strength = recording.strength[weak].min()
    evidence = (
        f"The effect of {listing(inputs[weak])} fades with the state, as g is nearly zero there. Over the last quarter "
        f"of the run it is {percentage(strength, 2)} of its mean over the domain."
    )
    remedy = "Restart the plant away from rest for each recording."
    return [
        Claim("The probing keeps its effect", "refuted" if strength < _FADED else "undecided", evidence, False, remedy)
    ]
