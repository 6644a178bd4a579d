"""TRANSITION: import from `sites` and `judge`."""

from workbench.learn.judge import Judge, Score
from workbench.learn.sites import Sites, draw

__all__ = ["Judge", "Score", "Sites", "draw"]
