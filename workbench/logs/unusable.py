"""The finding that a log cannot support a controller."""

from collections.abc import Mapping
from typing import Any

from workbench.claims import Claim

MOST_UNEXPLAINED = 0.5  # of a state's motion: if a fit leaves more, feedback of it can bias the gain without limit


class UnusableLog(Exception):
    """`blame` is the kind of cause, such as `excitation`. `sign` names what showed it, in these `figures`."""

    def __init__(self, blame: str, sign: str, figures: Mapping[str, Any] | None = None) -> None:
        super().__init__(blame, sign, figures)
        self.blame = blame
        self.claim = Claim("log.usable", "undecided", {"blame": blame, "sign": sign, **(figures or {})}, True)

    def __str__(self) -> str:
        return f"The log cannot support a controller, and the {self.blame} is to blame."
