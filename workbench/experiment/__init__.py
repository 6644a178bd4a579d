"""Signals, trajectories and the simulated rig."""

from workbench.experiment.rig import Rig
from workbench.experiment.signal import Signal
from workbench.experiment.simulation import Run

__all__ = ["Rig", "Run", "Signal"]
