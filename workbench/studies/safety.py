"""TRANSITION: this has moved to assess.probing.amplitude."""

from workbench.assess.probing import amplitude
from workbench.assess.probing.amplitude import Safety, supervision_claims  # noqa: F401
from workbench.model import ClosedLoop


def verified_safety(problem, policy, time_budget):
    return amplitude.verified_safety(problem, ClosedLoop(problem.plant, policy), time_budget)


def supervision_record(attempt, plant):
    return amplitude.supervision_record(attempt)
