"""Faults of the recording that the log itself shows: constant offsets, and inputs that moved between rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.learn.logged.pieces import Piece
from workbench.learn.logged.sketch import SIGNIFICANT, Balance, Sketch, monomials

_LEAST_LEAD = 0.1
_LEAST_GAIN = 0.1  # in the logarithm of the squared misfit


def find_lead(pieces: Sequence[Piece], sketch: Sketch) -> float:
    """The `lead` under which the sketch's terms fit best, or 0 unless they fit clearly better than with held inputs."""
    from_terms = partial(monomials, sketch.terms)
    held, late = (Balance.of([replace(piece, lead=lead) for piece in pieces], from_terms) for lead in (0, 1))
    columns = np.linalg.qr(np.hstack([held.integrals, late.integrals - held.integrals, held.change]), "r")
    start, shift, change = np.split(columns, [len(sketch.terms), 2 * len(sketch.terms)], axis=1)

    def misfit(lead: float) -> float:
        frame = np.linalg.qr(start + lead * shift)[0]
        left = change - frame @ (frame.T @ change)
        return float(np.log(np.sum(left**2 + 1e-12 * change**2, axis=0) + 1e-300).sum())

    lead = min(np.linspace(0, 1, 21), key=misfit)
    lead = min(np.clip(lead + np.linspace(-0.04, 0.04, 17), 0, 1), key=misfit)
    clear = misfit(0) - misfit(lead) > max(_LEAST_GAIN, SIGNIFICANT**2 / len(held.change))
    return float(lead) if clear and lead >= _LEAST_LEAD else 0.0


def find_offsets(sketch: Sketch, input_spread: np.ndarray) -> np.ndarray:
    """What the log adds to each state and then each input, so that the plant is at rest at the origin without it.

    The log shows only their joint effect on the rates. This is the explanation with the fewest offsets, inputs first.
    """
    slopes, n = np.hstack([sketch.a, sketch.b]), len(sketch.noise)
    usual = np.append(np.full(n, 0.1), input_spread)  # a far larger offset is a poor explanation
    doubt = (
        np.linalg.norm(sketch.roots[0], axis=0) + 1e-4 * abs(sketch.weights[0]) + 1e-6 * abs(slopes) @ usual + 1e-300
    )
    effects, target = -slopes * usual / doubt[:, None], sketch.weights[0] / doubt

    def explained(chosen: list[int]) -> tuple[float, np.ndarray]:
        system, goal = np.vstack([effects[:, chosen], np.eye(len(chosen))]), np.append(target, np.zeros(len(chosen)))
        found = np.linalg.lstsq(system, goal)[0]
        return float(np.sum((goal - system @ found) ** 2) + sum(SIGNIFICANT**2 + 4 * (k < n) for k in chosen)), found

    chosen: list[int] = []
    while True:
        options = [
            chosen,
            *([other for other in chosen if other != k] if k in chosen else [*chosen, k] for k in range(len(usual))),
        ]
        best = min(options, key=lambda option: explained(option)[0])
        if best is chosen:
            offsets = np.zeros(len(usual))
            offsets[chosen] = explained(chosen)[1] * usual[chosen]
            return offsets
        chosen = best
