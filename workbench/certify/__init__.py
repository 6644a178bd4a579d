"""Proofs about a closed loop: its region of attraction, its cost, and what probing it can bear.

Each `certify_` call takes what a user writes, and its `prove_` twin a `ClosedLoop` and inner expressions.
"""

from workbench.certify.amplitude import certify_amplitude, prove_amplitude
from workbench.certify.region import certify_region, prove_region
from workbench.certify.results import Amplitude, Containment, Region, Suboptimality
from workbench.certify.starts import certify_starts, prove_starts
from workbench.certify.suboptimality import certify_suboptimality, prove_suboptimality

__all__ = [
    "Amplitude",
    "Containment",
    "Region",
    "Suboptimality",
    "certify_amplitude",
    "certify_region",
    "certify_starts",
    "certify_suboptimality",
    "prove_amplitude",
    "prove_region",
    "prove_starts",
    "prove_suboptimality",
]
