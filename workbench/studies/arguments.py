"""Checks of the arguments that studies share."""

from typing import Any

from workbench.errors import InputError, check_seed, positive
from workbench.model import Plant, Problem
from workbench.model.requirements import Requirements
from workbench.model.unmodelled import NEEDS_LOG, UnmodelledProblem


def require_problem(problem: Any, call: str) -> Problem:
    """Refuse anything but a Problem."""
    if isinstance(problem, UnmodelledProblem):
        raise InputError(NEEDS_LOG)
    if not isinstance(problem, Problem):
        raise InputError(
            f"{call} needs a Problem, and got a {type(problem).__name__}. Use wb.Problem(plant, cost=...)."
        )
    return problem


def checked_requirements(plant: Plant, requirements: Any, seed: int, time_budget: float | None) -> Requirements:
    """Refuse bad settings before any long work."""
    check_seed(seed)
    if time_budget is not None:
        positive(time_budget, "time_budget")
    if not isinstance(requirements, Requirements | None):
        raise InputError(f"requirements must be a wb.Requirements(...), and it is a {type(requirements).__name__}.")
    requirements = requirements or Requirements()
    requirements.box(plant)
    requirements.distances(plant)
    return requirements
