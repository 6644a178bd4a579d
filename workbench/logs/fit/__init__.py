"""Fit a declared model's parameters, the delay and constant loads to a log, by the error of its predictions."""

from workbench.logs.fit.call import fit_log, information
from workbench.logs.fit.result import Estimate, ParameterFit

__all__ = ["Estimate", "ParameterFit", "fit_log", "information"]
