"""Declare a plant in sympy, learn its optimal controller on compiled code, and prove where it works.

Each public name is imported on first use, so that the command line starts without the numerical libraries.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_PUBLIC = {
    "certify": [
        *("Region", "Suboptimality", "Amplitude", "Containment"),
        *("certify_region", "certify_suboptimality", "certify_amplitude", "certify_starts"),
    ],
    "errors": ["InputError"],
    "model": ["Plant", "Problem", "t"],
    "experiment": ["Run", "Signal", "simulate"],
    "experiment.optimise": ["Trajectory", "optimise_trajectories"],
    "symbolic.converse": ["converse_cost", "converse_entry", "converse_plant", "random_problem"],
    "symbolic.hjb": ["SolutionCheck", "check_solution", "hjb_residual", "improved_policy"],
    "symbolic.series": ["Series", "series_solution"],
    "model.linear": ["linear_plant", "quadratic_cost"],
    "model.unmodelled": ["UnmodelledProblem"],
    "studies.controller": ["Controller"],
    "studies.log_study": ["LogStudy"],
    "model.sampled": ["sample", "step_model"],
    "model.requirements": ["Requirements"],
    "studies.compare": ["Comparison", "compare"],
    "studies.derive": ["Derivation", "derive"],
    "studies.sweep": ["Replay", "Sweep", "sweep"],
    "studies.explore.result": ["Exploration"],
    "studies.explore": ["check_signal", "design_signal"],
    "studies.track": ["Tracking", "track"],
    "studies.verification": ["Verification"],
    "studies.verify": ["certify_controller", "verify"],
    "learn": [
        *("OffPolicy", "IAPI", "IntegralPI", "ExplorizedPI", "IntegralQ1", "IntegralQ2", "IntegralLQR"),
        *("ValueIteration", "Learner", "LearningError", "Trial", "Update"),
        *("LSPI", "ADHDP", "TimeBasedADP", "DiscreteValueIteration", "Transitions"),
    ],
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    return getattr(import_module(f"workbench.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
