"""Proofs that follow sets of starts through time."""

from workbench.certify.flow.calls import certify_settling, certify_tube
from workbench.certify.flow.results import Settling, Tube
from workbench.certify.flow.settling import prove_settling
from workbench.certify.flow.tube import prove_tube

__all__ = ["Settling", "Tube", "certify_settling", "certify_tube", "prove_settling", "prove_tube"]
