"""Proofs about a closed loop: its region of attraction, its cost, and what probing it can bear.

Each `certify_` call takes what a user writes, and its `prove_` twin a `ClosedLoop` and inner expressions. The names are
in `__init__.pyi`, and each is imported on first use, since a small proof takes less time than loading all the provers.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
