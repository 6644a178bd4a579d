"""TRANSITION: import from `assess.log`."""

from workbench.assess.log import LogFindings as LogStudy

__all__ = ["LogStudy"]
