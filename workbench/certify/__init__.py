"""Proofs about a closed loop: its region of attraction, its cost, and what probing it can bear."""

from workbench.certify.region import certify_region
from workbench.certify.results import Region

__all__ = ["Region", "certify_region"]
