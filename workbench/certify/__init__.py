"""Proofs about a closed loop: its region of attraction, its cost, and what probing it can bear."""

from workbench.certify.amplitude import certify_amplitude
from workbench.certify.region import certify_region
from workbench.certify.results import Amplitude, Containment, Region, Suboptimality
from workbench.certify.starts import certify_starts
from workbench.certify.suboptimality import certify_suboptimality

__all__ = [
    "Amplitude",
    "Containment",
    "Region",
    "Suboptimality",
    "certify_amplitude",
    "certify_region",
    "certify_starts",
    "certify_suboptimality",
]
