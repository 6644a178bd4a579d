"""TRANSITION: import from `assess.exact`."""

from workbench.assess.exact import ExactSolution as Truth

__all__ = ["Truth"]
