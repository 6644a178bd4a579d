"""The name under which a sweep's runs are saved. It is the same for two designs only if they give the same runs.

The text that is hashed is a file format: a change to it orphans every saved run.
"""

import hashlib
import marshal
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp

from workbench import __version__
from workbench.assess.sweep.design import SweepDesign
from workbench.codegen.firmware import runtime_of
from workbench.learn import Method
from workbench.model import Plant, Problem
from workbench.model.text import text

_SAME_RUNS_SINCE = "0.1.0"  # raise it when a fixed controller's runs change by more than the integrator's tolerance


def design_key(design: SweepDesign) -> str:
    """32 hexadecimal digits."""
    criterion = ", ".join(f"{name}={value!r}" for name, value in design.criterion.figures().items())
    conditions = [_declaration(design.plant, design.problem), design.ranges, design.noise]
    controller: list[Any] = [design.law.form, design.law.weights] if design.law else []
    if (problem := design.problem) and (learner := design.learner):
        controller += [__version__, problem.initial_policy, problem.value_basis, problem.policy_basis]
        controller += [type(learner).__name__, vars(learner), _code(learner)]
    if loop := design.deployed:
        controller += [__version__, loop.hardware, runtime_of(loop).step.form, runtime_of(loop).step.weights]
    if design.learner:
        controller.append(design.requirements)
    with np.printoptions(floatmode="unique", threshold=2**62):
        parts = [repr(_SAME_RUNS_SINCE), *map(repr, conditions), f"Exam({criterion})", repr(design.seed)]
        parts += map(repr, controller)
    return hashlib.sha256(f"[{', '.join(parts)}]".encode()).hexdigest()[:32]


def _declaration(plant: Plant, problem: Problem | None) -> dict[str, Any]:
    def numbers(symbols: Iterable[sp.Symbol], values: Iterable[Any]) -> dict[str, np.ndarray]:
        return {symbol.name: np.array(value, float) for symbol, value in zip(symbols, values)}

    def equations(of: Plant) -> dict[str, str]:
        return {x.name: text(rate) for x, rate in zip(plant.x, of.rates)}

    return {
        "dynamics": equations(plant),
        "dt": plant.dt,
        "sampled_from": equations(plant.source) if plant.source else None,
        "cost": text(problem.cost) if problem else None,
        "domain": numbers(plant.x, plant.domain),
        "input_limits": numbers(plant.u, plant.input_limits),
        "parameters": numbers(plant.parameters, plant.parameters.values()),
        "parameter_ranges": numbers(plant.parameter_ranges, plant.parameter_ranges.values()),
        "equilibrium": numbers(plant.x + plant.u, plant.x_rest + plant.u_rest),
        "equilibrium_residual": numbers(plant.x, plant.residual),
    }


def _code(learner: Method) -> list[bytes]:
    """The code of a learner, which the user may have edited since the last sweep."""
    methods = [getattr(type(learner), name).__code__ for name in ("learn", "step") if hasattr(learner, name)]
    return [
        Path(code.co_filename).read_bytes() if Path(code.co_filename).is_file() else marshal.dumps(code, 2)
        for code in methods
    ]
