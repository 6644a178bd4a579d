"""The one search over degree: run the loop on bases of rising degree, and keep what the source of data favours."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench import deadline
from workbench.learn.loop import Attempt, Stepper, iterate
from workbench.learn.source import Source
from workbench.learn.trial import Trial

if TYPE_CHECKING:
    from workbench.learn.learner import Iterative


class Search:
    """`attempts` holds every run of the loop so far, and `best` is one of them."""

    def __init__(self, learner: Iterative, source: Source) -> None:
        self.learner = learner
        self.source = source
        self.attempts: list[Attempt] = []
        self.best: Attempt | None = None

    def climb(self) -> None:
        """Raise the degree for as long as the source has data for it, and finds it worth going on."""
        source = self.source
        for degree in source.degrees(self.learner.degrees(source.task)):
            trial = source.trial(degree, self.best)
            if trial is None:
                return
            self.attempt(trial)
            if deadline.passed() or not source.goes_on(self.attempts, self.best):
                return

    def attempt(self, trial: Trial, stepper: Stepper | None = None) -> Attempt:
        """Run the loop once, with the learner or what stands in for it, and have the source judge the outcome."""
        attempt = iterate(stepper or self.learner, trial, trial.start or trial.task.start)
        attempt = self.source.judged(attempt, trial)
        self.attempts.append(attempt)
        if self.source.improves(attempt, self.best):
            self.best = attempt
        return attempt
