"""Limits on a signal's peak, rate and bandwidth, and how to keep a table of levels within them."""

from dataclasses import dataclass

import numpy as np

IN_BAND = 0.99  # the share of a signal's energy that lies below its bandwidth
_ROWS_A_CYCLE, _ROWS_A_RAMP = 30, 10


@dataclass(frozen=True)
class Limits:
    """`peak` bounds the Euclidean norm, `rate` its change per second from row to row, and `bandwidth` is in Hz.

    A design varies a drive in the unit ball. Its running mean, over the time of a full swing, keeps to the rate.
    """

    peak: float
    rate: float | None = None
    bandwidth: float | None = None

    def finest_step(self) -> float:
        """The longest step at which held levels still look smooth enough for these limits."""
        ramp = 2 * self.peak / self.rate / _ROWS_A_RAMP if self.rate else np.inf
        return min(ramp, 1 / (_ROWS_A_CYCLE * self.bandwidth) if self.bandwidth else np.inf)

    def project(self, drive: np.ndarray, step: float, rounds: int = 6) -> np.ndarray:
        """A nearby drive in the unit ball. With a bandwidth it is in band, and nearer the ball after more rounds."""
        for _ in range(rounds if self.bandwidth else 1):
            drive = self._in_band(drive / np.maximum(np.linalg.norm(drive, axis=-1, keepdims=True), 1), step)
        return drive

    def levels(self, drive: np.ndarray, step: float) -> np.ndarray:
        """The signal of a projected drive, of shape (steps, inputs). Under a rate it starts and ends at zero."""
        size, kernel = self._ramp(len(drive), step)
        drive = drive * (size * (1 - 1e-12) / max(np.linalg.norm(drive, axis=-1).max(), 1e-300))
        return np.apply_along_axis(np.convolve, 0, drive[: len(drive) - len(kernel) + 1], kernel)

    def pulled_back(self, gradient: np.ndarray, step: float) -> np.ndarray:
        """A gradient by the levels, as a direction for the drive."""
        _, kernel = self._ramp(len(gradient), step)
        smooth = np.apply_along_axis(np.convolve, 0, gradient, kernel, "valid")
        return self._in_band(np.pad(smooth, ((0, len(kernel) - 1), (0, 0))), step)

    def _ramp(self, steps: int, step: float) -> tuple[float, np.ndarray]:
        """The peak, lowered if a swing would take over a tenth of the time, and the weights of the running mean."""
        if not self.rate:
            return self.peak, np.ones(1)
        count = int(min(np.ceil(2 * self.peak / (self.rate * step)), max(steps // 10, 1)))
        return min(self.peak, count * self.rate * step / 2), np.full(count, 1 / count)

    def _in_band(self, drive: np.ndarray, step: float) -> np.ndarray:
        if not self.bandwidth:
            return drive
        from scipy import fft

        spectrum = fft.dct(drive, axis=0, norm="ortho")
        spectrum[max(1, int(0.97 * self.bandwidth * 2 * step * len(drive))) :] = 0
        return np.asarray(fft.idct(spectrum, axis=0, norm="ortho"))


def bandwidth_of(samples: np.ndarray, step: float) -> float:
    """The frequency in Hz below which `IN_BAND` of the energy lies, for samples of shape (times, inputs)."""
    from scipy import fft

    energy = np.cumsum((fft.dct(samples, axis=0, norm="ortho") ** 2).sum(1))
    return float(np.searchsorted(energy, IN_BAND * energy[-1]) / (2 * step * len(samples)))
