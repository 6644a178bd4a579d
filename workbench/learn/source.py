"""A source of data, as the search over degree sees it. A rig, an online run and a log are the three kinds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from workbench.learn.loop import Attempt
from workbench.learn.task import Task
from workbench.learn.trial import Trial

# Odd and even parts of a value can each need a higher degree before they show, so one idle degree proves little.
PATIENCE = 2


class Source(ABC):
    """It provides the data for each basis, and says which of two outcomes its evidence favours."""

    task: Task

    def degrees(self, wanted: list[int | None]) -> list[int | None]:
        """Those of a learner's degrees that suit these data."""
        return wanted

    @abstractmethod
    def trial(self, degree: int | None, best: Attempt | None) -> Trial | None:
        """Data for one basis, to go on from the best attempt so far. None if there can be none for so large a basis."""

    @abstractmethod
    def judged(self, attempt: Attempt, trial: Trial) -> Attempt:
        """The attempt with what this source can tell of it: a `score`, some `evidence` or a `failure`."""

    @abstractmethod
    def improves(self, attempt: Attempt, best: Attempt | None) -> bool:
        """Whether a judged attempt should replace the best."""

    def goes_on(self, attempts: Sequence[Attempt], best: Attempt | None) -> bool:
        """Whether a higher degree is worth trying after these attempts."""
        if best is None:
            return len(attempts) <= PATIENCE
        return any(attempt is best for attempt in attempts[-PATIENCE:])
