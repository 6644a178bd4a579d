"""Several learners on one problem, side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.assess.exact import ExactSolution
from workbench.assess.learning import learner_settings, learning_claims, learning_record
from workbench.errors import InputError
from workbench.experiment.arrays import read_states
from workbench.learn import Learning, Method, learn
from workbench.learn.learner import choose, learners_for
from workbench.learn.runs import costs_to_rest
from workbench.learn.sites import draw
from workbench.learn.task import make_task
from workbench.model import Problem
from workbench.model.requirements import Requirements
from workbench.model.text import text
from workbench.model.time_base import TimeBase
from workbench.stages import Stages
from workbench.studies.arguments import checked_requirements, require_problem
from workbench.studies.records import model_record, policy_record
from workbench.studies.result import Result

TIE = 1e-4  # costs this near each other differ by less than another seed would change them
_COMMON_STARTS = 200
_TOLERANCE = 1e-9  # so that learners whose costs differ in the sixth digit are told apart


@dataclass(frozen=True)
class Entry:
    """One learner's showing on the common starts: those it brought to rest, and its mean cost over the cheapest."""

    learning: Learning
    settled: int
    excess: float

    @classmethod
    def of(cls, learning: Learning, costs: np.ndarray, cheapest: np.ndarray) -> "Entry":
        """From its cost at each start, and the least of any learner's there."""
        counted = np.isfinite(costs) & (cheapest > 0)
        excess = float((costs[counted] / cheapest[counted]).mean() - 1) if counted.any() else np.nan
        return cls(learning, int(np.isfinite(costs).sum()), excess)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(Result):
    """`entries` by label. The verdict is `verified` when every learner converged. No policy is proved here."""

    description: str
    problem: Problem
    entries: dict[str, Entry]
    starts: np.ndarray
    shown_state: np.ndarray
    exact: ExactSolution | None
    seed: int
    seconds: dict[str, float]

    @property
    def winners(self) -> list[str]:
        """The labels of those that bring the most starts to rest and, among them, are as cheap as any."""
        most = max(entry.settled for entry in self.entries.values())
        excesses = {label: entry.excess for label, entry in self.entries.items() if entry.settled == most > 0}
        least = min(excesses.values(), default=0.0)
        return [label for label, excess in excesses.items() if not excess > least + TIE]

    def findings(self) -> dict[str, Any]:
        plant = self.problem.plant
        learners = {}
        for label, entry in self.entries.items():
            learning = entry.learning
            learners[label] = learning_record(learning, self.exact) | {
                "policy": policy_record(plant, learning.policy.express()),
                "value": text(learning.value.express()[0]) if learning.value else None,
                "settled": entry.settled,
                "excess": entry.excess,
                "settings": learner_settings(learning.learner),
            }
        settings = {"seed": self.seed, "starts": len(self.starts)}
        return {
            "learners": learners,
            "winners": self.winners,
            "model": model_record(plant, self.problem),
            "settings": settings,
            "seconds": self.seconds,
        }


def compare(
    problem: Problem,
    learners: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    shown_state: Any = None,
    requirements: Requirements | None = None,
    seed: int = 0,
    name: str = "problem",
    description: str = "",
) -> Comparison:
    """Run several learners with one seed, and judge them from the same fresh starts.

    Args:
        learners: names, classes or instances, or label -> any of these. Default: all that suit the plant.
        shown_state: for a discrete plant, the state at which the report follows them. Default: a far one.
        requirements: their starts steer each learner, as in `verify`. Nothing else in them is used.
    """
    require_problem(problem, "compare")
    requirements = checked_requirements(problem.plant, requirements, seed, None)
    stage = Stages()
    rig = make_task(problem).rig
    unit = problem.plant.unit
    shown = None if shown_state is None else unit.points(read_states(problem.plant, shown_state, "shown_state")[0])
    results: dict[str, Learning] = {}
    claims = []
    for label, learner in _labelled(learners, problem.plant.time).items():
        with stage(label):
            try:
                results[label] = learn(problem, learner, seed, rig, requirements=requirements)
            except InputError:
                if learners is not None:
                    raise
                continue  # nobody asked for this learner, and it does not suit the problem
        claims.append(learning_claims(results[label])[0].with_figures(label=label))
    if not results:
        raise InputError("No learner suits this problem. Run verify on it to see why.")
    starts = draw(unit.low, unit.high, _COMMON_STARTS, np.random.default_rng([seed, 1]))
    costs = np.array([costs_to_rest(each.task, each.policy, starts, _TOLERANCE) for each in results.values()])
    entries = {label: Entry.of(results[label], own, costs.min(0)) for label, own in zip(results, costs)}
    exact = None if problem.exact_value is None else ExactSolution(problem)
    return Comparison(
        name=name,
        description=description,
        claims=(*claims, *([exact.claim()] if exact else [])),
        problem=problem,
        entries=entries,
        starts=starts,
        shown_state=starts[(np.isfinite(costs).sum(0) + unit.reach(starts)).argmax()] if shown is None else shown,
        exact=exact if exact and exact.check else None,
        seed=seed,
        seconds=stage.seconds,
    )


def _labelled(learners: Any, time: TimeBase) -> dict[str, Method]:
    if learners is None:
        learners = list(learners_for(time))
    if not isinstance(learners, Mapping | list | tuple) or not learners:
        raise InputError(
            'learners must be a list such as ["off-policy", "integral-q1"], or a dict from labels to learners.'
        )
    if isinstance(learners, Mapping):
        return {str(label): choose(learner, time) for label, learner in learners.items()}
    labelled: dict[str, Method] = {}
    for k, learner in enumerate((choose(each, time) for each in learners), 1):
        labelled[f"{learner.label} ({k})" if learner.label in labelled else learner.label] = learner
    return labelled
