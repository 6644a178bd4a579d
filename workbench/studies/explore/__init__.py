"""Check a probing signal before it touches the plant, or design one."""

from workbench.studies.explore.call import check_signal, design_signal
from workbench.studies.explore.result import Exploration

__all__ = ["Exploration", "check_signal", "design_signal"]
