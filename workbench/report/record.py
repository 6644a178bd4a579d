"""The form of result.json."""

import math
import platform
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from workbench import __version__
from workbench.report.wording import WordedClaim

FORMAT = 1
_CLAIM_KEYS = ("id", "statement", "status", "evidence", "required", "figures")


def result_record(name: str, verdict: str, claims: Sequence[WordedClaim], findings: dict[str, Any]) -> dict[str, Any]:
    """The keys that all studies share, around one study's findings."""
    listed = [{key: getattr(claim, key) for key in _CLAIM_KEYS} for claim in claims]
    head = {"format": FORMAT, "verdict": verdict, "name": name, "claims": listed}
    record: dict[str, Any] = _plain(head | findings | {"versions": versions()})
    return record


def versions() -> dict[str, str]:
    """Of what computed the result."""
    libraries = {name: import_module(name).__version__ for name in ("sympy", "casadi", "numpy", "scipy")}
    return {"workbench": __version__, "python": platform.python_version(), **libraries}


def _plain(item: Any) -> Any:
    """As JSON's own types, with null for a number that is not finite."""
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, Mapping):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
