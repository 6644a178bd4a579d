"""What the discrete learners share: where their transitions come from."""

from abc import abstractmethod
from dataclasses import dataclass

from workbench.errors import InputError, whole
from workbench.explore.regressor import Regressor
from workbench.learn.discrete.transitions import Transitions
from workbench.learn.functions import Features, Function
from workbench.learn.learner import Iterative
from workbench.learn.probing import Columns
from workbench.learn.trial import Trial

MIN_TRANSITIONS = 10
MAX_TRANSITIONS = 200_000


@dataclass(frozen=True, kw_only=True, eq=False)
class DiscreteLearner(Iterative):
    """A learner that reuses one batch of transitions at every step.

    Args:
        transitions: how many to gather. Default: by the size of the basis.
        batch: transitions recorded elsewhere, from `wb.Transitions.of`. The rig then only judges policies.
        renew: learn online. Before each step this many new transitions of one continuing trajectory replace the oldest.
            If they show that the plant has changed, all are replaced.
        supervised: whether a supervisor keeps an online run inside proved sets. It rescales the signal to each set's
            proved amplitude.
    """

    discrete = True

    transitions: int | None = None
    batch: Transitions | None = None
    renew: int | None = None
    supervised: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.transitions is not None:
            whole(self.transitions, "transitions", MIN_TRANSITIONS, MAX_TRANSITIONS)
        if self.renew is not None:
            whole(self.renew, "renew", 1, self.transitions or MAX_TRANSITIONS)
        if not isinstance(self.batch, Transitions | None):
            raise InputError("batch must come from wb.Transitions.of(plant, states, inputs, following).")
        if self.batch is not None and (self.is_online or self.transitions):
            raise InputError("A batch is all the data. Leave out transitions, renew, signal and initial_state.")

    @property
    def is_online(self) -> bool:
        return super().is_online or self.renew is not None

    def site_count(self, features: Features) -> int:
        return self.transitions or super().site_count(features)

    def regressor(self, columns: Columns) -> Regressor:
        """That of the Bellman equation. It also stands in for a network, which has no rank condition."""
        return columns.with_curvature()

    @abstractmethod
    def gather(self, trial: Trial, policy: Function) -> Transitions:
        """Run this learner's experiment at the trial's sites."""

    def data(self, trial: Trial, policy: Function) -> Transitions:
        """The transitions for this step: the same object every time, unless `renew` is set."""
        if self.batch is not None:
            return self._checked(trial, self.batch)
        if not self.is_online:
            return trial.once("transitions", lambda: self.gather(trial, policy))
        trial.memory["transitions"] = latest = self._latest(trial, policy, trial.memory.get("transitions"))
        return latest

    def _latest(self, trial: Trial, policy: Function, kept: Transitions | None) -> Transitions:
        def record(count: int) -> Transitions:
            return Transitions.relative(*trial.recorder.steps(policy, count))

        if kept is None:
            return record(max(self.site_count(trial.features), self.renew or 0))
        if not self.renew:
            return kept
        newer = record(self.renew)
        if not kept.foretell(newer):  # no Q fits a mixture of two plants, and the nearest one destabilises both
            newer = record(len(kept))
        return kept.renewed(newer, len(kept))

    def _checked(self, trial: Trial, batch: Transitions) -> Transitions:
        rig = trial.task.rig
        sizes = batch.states.shape[1], batch.inputs.shape[1]
        if sizes != (rig.states, rig.inputs):
            raise InputError(
                f"The batch has {sizes[0]} states and {sizes[1]} inputs, and the plant has {rig.states} and "
                f"{rig.inputs}. Make it with wb.Transitions.of on this plant."
            )
        return batch
