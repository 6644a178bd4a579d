"""Repeat a test of a controller, or its learning, over parameters, noise and seeds."""

from workbench.studies.sweep.call import sweep
from workbench.studies.sweep.result import Replay, Sweep

__all__ = ["Replay", "Sweep", "sweep"]
