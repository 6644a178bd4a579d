"""What a sweep varies, and what a run must achieve. Every run follows from the plan and its own number."""

import hashlib
import marshal
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import sympy as sp

from workbench import __version__
from workbench.assess.runs import ClosedLoop
from workbench.codegen import Law
from workbench.errors import InputError, positive
from workbench.learn import Learner
from workbench.model import Plant, Problem
from workbench.model.expressions import exact_number
from workbench.model.limits import check_size
from workbench.model.names import interval
from workbench.model.requirements import Requirements
from workbench.numerics.boxes import spread
from workbench.studies.records import model_record

FINAL_SHARE = 0.2  # of the duration, for which a run must stay in the band
_MAX_VALUES = 50_000_000  # states in one run


@dataclass(frozen=True)
class Exam:
    """Each run draws `starts` starts from a box, and samples each at `samples` even times up to `duration`.

    `low` and `high` are offsets from rest in the user's units. `band` is a share of the way to the domain's edge.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    starts: int
    duration: float
    samples: int
    band: float

    @cached_property
    def times(self) -> np.ndarray:
        """The sample times, from zero."""
        return np.linspace(0, self.duration, self.samples + 1)


@dataclass(frozen=True)
class Draw:
    """One run's conditions, and its own random numbers for all the rest."""

    parameters: dict[sp.Symbol, float]
    noise: float
    rng: np.random.Generator


@dataclass(frozen=True, eq=False)
class Plan:
    """With a `learner`, each run learns again. Without one, each run tests `law`."""

    model: Plant | Problem
    law: Law | None
    learner: Learner | None
    ranges: dict[sp.Symbol, tuple[float, float]]
    noise: tuple[float, ...]
    exam: Exam
    seed: int

    @property
    def problem(self) -> Problem | None:
        """None if no cost was declared."""
        return self.model if isinstance(self.model, Problem) else None

    @property
    def plant(self) -> Plant:
        """As declared."""
        return self.model.plant if isinstance(self.model, Problem) else self.model

    def draw(self, number: int) -> Draw:
        """Parameters are uniform and independent, and the noise levels take turns."""
        rng = np.random.default_rng([self.seed, number])
        parameters = {p: float(rng.uniform(*ends)) for p, ends in self.ranges.items()}
        return Draw(parameters, self.noise[number % len(self.noise)], rng)

    @property
    def key(self) -> str:
        """The same for two plans only if they give the same runs."""
        problem, law = self.problem, self.law
        parts: list[Any] = [
            __version__,
            model_record(self.plant, problem),
            self.ranges,
            self.noise,
            self.exam,
            self.seed,
        ]
        if law:
            parts += [law.form, law.weights]
        if problem and self.learner:
            parts += [problem.initial_policy, problem.value_basis, problem.policy_basis]
            parts += [type(self.learner).__name__, vars(self.learner), _source(self.learner)]
        with np.printoptions(floatmode="unique", threshold=2**62):
            return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _source(learner: Learner) -> bytes:
    """The code of a learner, which the user may have edited since the last sweep."""
    code = type(learner).step.__code__
    return Path(code.co_filename).read_bytes() if Path(code.co_filename).is_file() else marshal.dumps(code, 2)


def read_ranges(plant: Plant, parameters: Mapping[Any, Any] | None) -> dict[sp.Symbol, tuple[float, float]]:
    """Each parameter's (low, high) in the declared order, with equal ends for a single value."""
    if parameters and not plant.parameters:
        raise InputError("The plant has no parameters to vary. Declare them with parameters={...} in wb.Plant.")
    given = plant.parameter_ranges if parameters is None else parameters
    table, ranges = plant.names.table(given, "parameters", list(plant.parameters)), {}
    for p in (p for p in plant.parameters if p in table):
        what = f"The range of {p}"
        low, high = interval(table[p], what) if hasattr(table[p], "__len__") else [exact_number(table[p], what)] * 2
        ranges[p] = float(low), float(high)
    return ranges


def read_noise(noise: Any) -> tuple[float, ...]:
    """One level or several, in rising order."""
    try:
        levels = np.unique(np.array(noise, float))
    except (TypeError, ValueError):
        levels = np.zeros(0)
    if not (0 < len(levels) <= 20 and levels[0] >= 0 and levels[-1] < 1):
        raise InputError(
            f"noise must be 1 to 20 shares of the domain from 0 up to 1, such as 0.01 for 1%, and it is {noise!r}."
        )
    return tuple(levels.tolist())


def set_exam(
    loop: ClosedLoop, requirements: Requirements, starts: int, duration: float | None, band: float | None
) -> Exam:
    """Fill in what was left open, so that `loop` passes with room to spare on the declared plant without noise."""
    plant, unit = loop.plant, loop.plant.unit
    required = requirements.box(plant)
    low, high = unit.points(np.array(required, float).T) if required else _comfortable_box(loop)
    size = float(unit.reach(np.array([low, high])).max())
    band = band or _rounded(size / 10)
    if duration is None:
        reach = np.nan_to_num(unit.reach((runs := loop.run(spread(low, high, 300))).states))
        away = (reach[unit.reach(runs.flow.final[:, : len(low)]) <= band] > min(band, size / 10)).any(0)
        last = min(np.flatnonzero(away).max(initial=-1) + 1, len(away) - 1)
        duration = _rounded(4 * loop.times[last] if last else loop.times[-1] / 10)
    if plant.dt:
        samples = max(1, round(duration / plant.dt))
        duration = samples * plant.dt
    else:
        samples = int(np.clip(100 * np.ceil(duration * abs(loop.poles).max() / 50), 200, 4000))
    check_size(
        starts * samples * len(low), _MAX_VALUES, "numbers in one run", "Use fewer starts or a shorter duration."
    )
    return Exam(
        tuple((low * unit.scale).tolist()), tuple((high * unit.scale).tolist()), starts, duration, samples, band
    )


def check_exam(duration: float | None, band: float | None) -> None:
    """Refuse bad settings before any long work."""
    if duration is not None:
        positive(duration, "duration")
    if band is not None and positive(band, "band") >= 1:
        raise InputError(f"band is a share of the way to the domain's edge, such as 0.05, and it is {band}.")


def _comfortable_box(loop: ClosedLoop) -> tuple[np.ndarray, np.ndarray]:
    """Half the domain, or less if the loop would stray past 80% of it from there. Half, if no smaller box helps."""
    unit = loop.plant.unit
    for share in (0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.02, 0.01):
        runs = loop.run(share * spread(unit.low, unit.high, 300))
        if runs.reach.max() <= 0.8 and unit.reach(runs.flow.final[:, : len(unit.z)]).max() <= share / 10:
            return share * unit.low, share * unit.high
    return unit.low / 2, unit.high / 2


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
