"""The example models, and small problems that several test files share."""

from functools import cache
from pathlib import Path

import numpy as np
import sympy as sp

import workbench as wb
from workbench.model.file import load

ROOT = Path(__file__).parent.parent
x, y, u = sp.symbols("x y u")


@cache
def model(name):
    return load(ROOT / "models" / f"{name}.py")


def scalar(rate, cost=x**2 + u**2, plant=None, **problem):
    """A problem in x and u on (-1, 1)."""
    return wb.Problem(wb.Plant({x: rate}, [u], **{"domain": {x: (-1, 1)}, **(plant or {})}), cost, **problem)


def largest(expression, symbols, low=-1.0, high=1.0):
    """The largest size of an expression at random points of a box."""
    points = np.random.default_rng(0).uniform(low, high, (300, len(symbols)))
    return np.max(abs(sp.lambdify(symbols, expression)(*points.T)))
