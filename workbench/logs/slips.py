"""When a log contradicts the model, look for a slip in how it was written: units, signs, origins or swapped columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from workbench import progress
from workbench.experiment.motion import motion_law
from workbench.learn.logged.evidence import Unusable, gather
from workbench.logs.agreement import compare_model
from workbench.logs.log import Log
from workbench.model import Plant, Problem
from workbench.model.evaluate import vectorised
from workbench.model.names import listing
from workbench.symbolic.lqr import starting_policy

_SHARED = {  # slips that often touch several states at once
    "multiplied by pi/180 (degrees to radians)": np.pi / 180,
    "divided by 1000": 1e-3,
    "divided by 100": 1e-2,
    "negated": -1.0,
}
_FACTORS = _SHARED | {
    "multiplied by 180/pi (radians to degrees)": 180 / np.pi,
    "multiplied by pi/30 (rpm to rad/s)": np.pi / 30,
    "multiplied by 1000": 1e3,
    "multiplied by 100": 1e2,
    "divided by a million": 1e-6,
}
_CLOCKS = {
    "divided by 1000": 1e-3,
    "divided by a million": 1e-6,
    "divided by a billion": 1e-9,
    "multiplied by 60": 60.0,
    "divided by 60": 1 / 60,
}
_MOST_SLIPS, _WINDOWS, _LONGEST, _FEW_STATES = 3, 24, 200, 6


@dataclass(frozen=True)
class _Repair:
    """A change to rows of the states, the inputs and the step's length, all in the user's units."""

    words: str
    apply: Callable[[np.ndarray], np.ndarray]


def find_slip(problem: Problem, log: Log, width: int) -> str | None:
    """Words such as `i is divided by 1000`, if the model explains the log once that is done.

    Repairs are chosen greedily on a few windows of `width` steps, and then put to the same test as any log.
    """
    progress.report("looking for a slip in the log's units")
    plant, n = problem.plant, len(problem.plant.x)
    rows = np.column_stack([plant.unit.states(log.states), log.inputs + plant.unit.u_rest, log.lengths])
    with np.errstate(all="ignore"):
        repairs = _best_repairs(problem, _windows(rows, min(width, _LONGEST)))
    if not repairs:
        return None
    for repair in repairs:
        rows = repair.apply(rows)
    states, inputs = plant.unit.points(rows[:, :n]), rows[:, n:-1] - plant.unit.u_rest
    try:
        evidence = gather(plant, replace(log, states=states, inputs=inputs, lengths=rows[:, -1]), width)
    except Unusable:
        return None
    explained = compare_model(plant, evidence).declared.explains
    return ", and then ".join(repair.words for repair in repairs) if explained else None


def _windows(rows: np.ndarray, width: int) -> np.ndarray:
    """Stretches without a gap, from all over the log, in shape (windows, width + 1, columns)."""
    gaps = np.append(0, np.cumsum(rows[:-1, -1] == 0))
    starts = np.flatnonzero(gaps[width:] == gaps[:-width])
    return np.asarray(rows[starts[:: 1 + len(starts) // _WINDOWS, None] + np.arange(width + 1)])


def _best_repairs(problem: Problem, windows: np.ndarray) -> list[_Repair]:
    if not len(windows):
        return []
    misfit, candidates = _misfit(problem.plant), list(_repairs(problem))
    chosen: list[_Repair] = []
    for _ in range(_MOST_SLIPS):
        misfits = np.array([misfit(repair.apply(windows)) for repair in candidates])
        if not misfits.min() < misfit(windows) - np.log(2):
            break
        chosen.append(candidates[np.argmax(misfits < misfits.min() + 0.01)])  # of equals, the first is the simplest
        windows = chosen[-1].apply(windows)
    return chosen


def _misfit(plant: Plant) -> Callable[[np.ndarray], float]:
    """The sum over states of the logarithm of the share of their motion that the model leaves unexplained.

    A share counts as at most 1, or stopping the clock would pass for a repair.
    """
    law, unit, n = motion_law(plant), plant.unit, len(plant.x)

    def misfit(windows: np.ndarray) -> float:
        z, v = unit.points(windows[..., :n]), windows[:, :-1, n:-1] - unit.u_rest
        at = z[:, :-1] if plant.dt else (z[:, :-1] + z[:, 1:]) / 2
        moved = law(np.concatenate([at, v], -1).reshape(-1, n + len(plant.u))).reshape(at.shape)
        steps = moved - at if plant.dt else moved * windows[:, :-1, -1:]
        change = z[:, -1] - z[:, 0]
        share = np.linalg.norm(change - steps.sum(1), axis=0) / np.linalg.norm(change, axis=0)
        return float(np.log(np.fmin(share, 1) + 0.01).sum())

    return misfit


def _repairs(problem: Problem) -> Iterator[_Repair]:
    plant, n = problem.plant, len(problem.plant.x)
    names, rest = [*plant.x, *plant.u, "t"], np.concatenate([plant.unit.x_rest, plant.unit.u_rest, [0]])
    states, inputs = list(range(n)), list(range(n, len(names) - 1))

    def changed(columns: Sequence[int], words: str, factor: float = 1, shift: np.ndarray | float = 0) -> _Repair:
        chosen = np.isin(np.arange(len(names)), columns)
        subject = f"{listing(names[k] for k in columns)} {'is' if len(columns) == 1 else 'are'}"
        return _Repair(f"{subject} {words}", lambda rows: np.where(chosen, rows * factor + shift, rows))

    if not plant.dt:
        yield from (changed([len(names) - 1], words, factor) for words, factor in _CLOCKS.items())
    for a, b in (*combinations(states, 2), *combinations(inputs, 2)):
        order = [{a: b, b: a}.get(k, k) for k in range(len(names))]
        yield _Repair(f"{names[a]} and {names[b]} are swapped", partial(np.take, indices=order, axis=-1))
    for columns in [*([k] for k in states + inputs), inputs, states, states + inputs]:
        yield from (changed(columns, words, factor) for words, factor in _FACTORS.items())
        yield changed(columns, "raised by 273.15 (Celsius to kelvin)", shift=273.15)
        yield changed([k for k in columns if rest[k]], "read as the distance from rest", shift=rest)
    for size in range(2, n if n <= _FEW_STATES else 3):
        for group in combinations(states, size):
            yield from (changed(group, words, factor) for words, factor in _SHARED.items())
    policy = vectorised(plant.x, starting_policy(problem))

    def with_feedback(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows[..., :n], rows[..., n:-1] + policy(rows[..., :n]), rows[..., -1:]], -1)

    yield _Repair("the initial policy is added to the inputs, as a log holds their total", with_feedback)
