"""What the user declares, checked once."""

from workbench.model.expressions import t
from workbench.model.plant import Plant
from workbench.model.problem import Problem

__all__ = ["Plant", "Problem", "t"]
