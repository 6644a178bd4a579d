"""One iteration loop, and a small class for each learner."""

from workbench.learn.discrete.adhdp import ADHDP
from workbench.learn.discrete.lspi import LSPI, DiscreteValueIteration
from workbench.learn.discrete.time_based import TimeBasedADP
from workbench.learn.discrete.transitions import Transitions
from workbench.learn.functions import Function
from workbench.learn.integral import ExplorizedPI, IntegralLQR, IntegralPI, IntegralQ1, IntegralQ2
from workbench.learn.learner import Iterative, Learner, Method, learn
from workbench.learn.model_based import IAPI
from workbench.learn.off_policy import OffPolicy, ValueIteration
from workbench.learn.regression import LearningError, solve
from workbench.learn.result import Learning
from workbench.learn.trajectories.learner import FromTrajectories
from workbench.learn.trial import Trial, Update

__all__ = [
    "ADHDP",
    "IAPI",
    "LSPI",
    "DiscreteValueIteration",
    "ExplorizedPI",
    "FromTrajectories",
    "Function",
    "IntegralLQR",
    "IntegralPI",
    "IntegralQ1",
    "IntegralQ2",
    "Iterative",
    "Learner",
    "Learning",
    "LearningError",
    "Method",
    "OffPolicy",
    "TimeBasedADP",
    "Transitions",
    "Trial",
    "Update",
    "ValueIteration",
    "learn",
    "solve",
]
