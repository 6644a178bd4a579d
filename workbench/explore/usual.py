"""The signals that people try first, on the time scales of the window and of the loop."""

import numpy as np

from workbench.experiment import Signal
from workbench.explore.grid import GridModel

DRAWS = 4  # of each binary noise, since one draw can be twice as rich as another
_HOLDS = (0.5, 1, 2.5, 5, 10, 25)  # in windows
_FEWEST_SWITCHES = 8  # with fewer, a noise is no noise
_SINES_AN_INPUT = 5  # as in the examples of Lee, Park and Choi
_SQUARE_CYCLES = 6  # slow enough for the loop to settle in each half


def usual_signals(
    grid: GridModel, steps: int, bandwidth: float | None, rng: np.random.Generator
) -> dict[str, list[np.ndarray]]:
    """Name -> one table of levels for each draw. Each input has a peak of about one."""
    ones = np.ones(grid.loop.inputs)
    times = grid.step * (np.arange(steps) + 0.5)
    duration = grid.step * steps
    # From half the slowest mode's rate, but two cycles at least, to a quarter of a cycle in each window. In Hz.
    slow = max(grid.loop.decay / 2, 4 * np.pi / duration) / (2 * np.pi)
    fast = max(min(0.25 / grid.window, bandwidth or np.inf), 2 * slow)
    longest = max(duration / _FEWEST_SWITCHES, grid.window)
    signals = {
        f"binary noise, {hold:.3g} s": [
            Signal.binary_noise(ones, hold, duration, seed) for seed in rng.integers(2**31, size=DRAWS)
        ]
        for hold in grid.window * np.array(_HOLDS)
        if grid.step <= hold <= longest
    }
    tables = {name: [signal(times) for signal in draws] for name, draws in signals.items()}
    count = _SINES_AN_INPUT * len(ones)
    tables[f"{count} sines, even"] = [_sines(times, np.linspace(fast / 15, fast, count), len(ones))]
    tables[f"{2 * count} sines, logarithmic"] = [_sines(times, np.geomspace(slow, fast, 2 * count), len(ones))]
    tables["chirp"] = [Signal.chirp(ones, slow, fast, duration)(times)]
    tables["square wave"] = [Signal.square(ones, duration / _SQUARE_CYCLES)(times)]
    return tables


def _sines(times: np.ndarray, frequencies: np.ndarray, inputs: int) -> np.ndarray:
    """The inputs take the frequencies in turn."""
    table = np.sin(2 * np.pi * np.outer(times, frequencies)).reshape(len(times), -1, inputs).sum(1)
    return np.asarray(table / abs(table).max(0))
