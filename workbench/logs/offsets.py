"""Constant offsets in a log. On an input, an offset is a load: the plant gets less than the log says."""

from dataclasses import dataclass

import numpy as np

from workbench.logs.polynomial import SIGNIFICANT, PolynomialModel

_USUAL_OFFSET = 0.1  # of a state's domain: a far larger offset is a poor explanation
_STATE_PENALTY = 4  # in squared standard errors, so that of two equal explanations the input's is taken
_CURVATURE = 1e-4  # of the constant term: its error from taking the offsets' effect as linear
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class OffsetSearch:
    """Explains the rates at the origin by offsets of the states and inputs, which are numbered in that order.

    The log shows only their joint effect. `effects` and `target` are in standard errors, for offsets of `usual` size.
    """

    effects: np.ndarray
    target: np.ndarray
    usual: np.ndarray

    @classmethod
    def of(cls, model: PolynomialModel, input_spread: np.ndarray) -> "OffsetSearch":
        """For the offsets that bring this model to rest at the origin."""
        slopes = np.hstack([model.a, model.b])
        usual = np.append(np.full(len(slopes), _USUAL_OFFSET), input_spread)
        constant = model.weights[0]
        doubt = np.linalg.norm(model.roots[0], axis=0) + _CURVATURE * abs(constant) + _ROUNDING * abs(slopes) @ usual
        doubt += 1e-300
        return cls(-slopes * usual / doubt[:, None], constant / doubt, usual)

    def fewest(self) -> np.ndarray:
        """What the log adds to each column, by the explanation with the fewest offsets."""
        chosen: set[int] = set()
        while True:
            best = min([chosen, *(chosen ^ {k} for k in range(len(self.usual)))], key=self._cost)
            if best is chosen:
                return self._fit(chosen)[1]
            chosen = best

    def lookalikes(self, offsets: np.ndarray) -> list[int]:
        """The states whose offset would explain the log as well as that of an input does."""
        states = range(len(self.target))
        chosen = set(np.flatnonzero(offsets).tolist())
        bound = self._fit(chosen)[0] + SIGNIFICANT**2
        swaps = ((k, chosen - {j} | {k}) for k in states for j in chosen if j not in states and k not in chosen)
        return sorted({k for k, other in swaps if self._fit(other)[0] <= bound})

    def _fit(self, chosen: set[int]) -> tuple[float, np.ndarray]:
        """The squared standard errors that these offsets leave, and their values."""
        columns = sorted(chosen)
        found = np.linalg.lstsq(
            np.vstack([self.effects[:, columns], np.eye(len(columns))]), np.append(self.target, np.zeros(len(columns)))
        )[0]
        offsets = np.zeros(len(self.usual))
        offsets[columns] = found * self.usual[columns]
        return float(np.sum((self.target - self.effects[:, columns] @ found) ** 2)), offsets

    def _cost(self, chosen: set[int]) -> float:
        left, offsets = self._fit(chosen)
        count = sum(SIGNIFICANT**2 + _STATE_PENALTY * (k < len(self.target)) for k in chosen)
        return left + float(np.sum((offsets / self.usual) ** 2)) + count
