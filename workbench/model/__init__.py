"""What the user declares, checked once."""

from workbench.model.expressions import t
from workbench.model.loop import ClosedLoop
from workbench.model.plant import Plant
from workbench.model.problem import Problem

__all__ = ["ClosedLoop", "Plant", "Problem", "t"]
