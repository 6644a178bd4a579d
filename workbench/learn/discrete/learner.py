"""What the discrete learners share: where their transitions come from."""

from abc import abstractmethod
from dataclasses import dataclass

from workbench.errors import InputError, whole
from workbench.learn.discrete.transitions import Transitions
from workbench.learn.functions import Features, Function
from workbench.learn.learner import Learner, Trial
from workbench.learn.recorders import Continuing

MAX_TRANSITIONS = 200_000


@dataclass(frozen=True, kw_only=True, eq=False)
class DiscreteLearner(Learner):
    """A learner that reuses one batch of transitions at every step.

    Args:
        transitions: how many to gather. Default: by the size of the basis.
        batch: transitions recorded elsewhere, from `wb.Transitions.of`. The rig then only judges policies.
        renew: learn online. Before each step this many new transitions of one continuing trajectory replace the oldest.
            If they show that the plant has changed, all are replaced.
    """

    discrete = True

    transitions: int | None = None
    batch: Transitions | None = None
    renew: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None or self.windows is not None:
            raise InputError(f"{self.label} learns from single steps and has no windows. Set `transitions` instead.")
        if self.transitions is not None:
            whole(self.transitions, "transitions", 10, MAX_TRANSITIONS)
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

    @abstractmethod
    def gather(self, trial: Trial, policy: Function) -> Transitions:
        """Run this learner's experiment at the trial's sites."""

    def data(self, trial: Trial, policy: Function) -> Transitions:
        """The transitions for this step: the same object every time, unless `renew` is set."""
        recorder, kept = trial.recorder, trial.memory.get("transitions")
        if self.batch is not None:
            kept = self._checked(trial, self.batch)
        elif not isinstance(recorder, Continuing):
            kept = kept or self.gather(trial, policy)
        elif kept is None:
            count = max(self.site_count(trial.features), self.renew or 0)
            kept = Transitions.relative(*recorder.steps(policy, count))
        elif self.renew:
            newer = Transitions.relative(*recorder.steps(policy, self.renew))
            if not kept.foretell(newer):  # no Q fits a mixture of two plants, and the nearest one destabilises both
                newer = Transitions.relative(*recorder.steps(policy, len(kept)))
            kept = kept.renewed(newer, len(kept))
        trial.memory["transitions"] = kept
        return kept

    def _checked(self, trial: Trial, batch: Transitions) -> Transitions:
        sizes, rig = (batch.states.shape[1], batch.inputs.shape[1]), trial.task.rig
        if sizes != (rig.states, rig.inputs):
            raise InputError(
                f"The batch has {sizes[0]} states and {sizes[1]} inputs, and the plant has {rig.states} and "
                f"{rig.inputs}. Make it with wb.Transitions.of on this plant."
            )
        return batch
