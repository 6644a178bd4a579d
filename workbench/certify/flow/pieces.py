"""Pieces of boxes of starts on their way through time, each with its own clock, and how they take a step."""

from __future__ import annotations

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from workbench.certify.flow.basis import Basis
from workbench.certify.flow.sets import FLOOR, SLACK, Errors, Sets, around, lengths
from workbench.certify.flow.stepper import Stepper
from workbench.certify.flow.steps import Ready, Step, Tolerance, flow, jump

# Steps are in laps. One that must be shorter than the shortest has met a pole or an escape.
_LONGEST_STEP = 0.5
_SHORTEST_STEP = 1e-9
# A piece with errors of this share of the domain whose steps are this short is blowing up, ever more slowly to follow.
_RUNAWAY_ERROR = 0.05
_CRAWLING_STEP = 1e-4
_IMPATIENT_CUTS = 8  # from so many on it is followed to the end, so that no box is given up on this guess
_STEP_CHANGE = (0.25, 2.0)  # the most that a step shrinks and grows by
_TOO_COARSE = 4.0  # a step that costs this many times the accuracy that is wanted is taken again
# A step may add errors of this share of a set's size in each time constant, or of those that it would add anyway.
_DRIFT = 0.04
_ERROR_SHARE = 0.3
_LEAST_ERROR_SHARE = 0.12  # a piece that had to be cut takes finer steps, down to this
_BULGE = 0.12  # the bounds along a step may stand out by this share of the state's size
_HARMLESS = 0.02  # of a set's size: errors below this do not count as growing
# A set that starts as a point is held to errors of this share of its distance from rest, halved with each cut.
_POINT_SIZE = 1e-2
_FINEST = 8  # halvings of that
_FRACTIONS = 2.0**30  # steps are whole multiples of a stage's length over this, so that they add up to it exactly


class Fate(IntEnum):
    """What has become of a piece."""

    RUNNING = 0
    PROVED = 1
    LEFT_DOMAIN = 2  # its bounds did, so perhaps no run does
    UNBOUNDED = 3  # no step could be validated
    INACCURATE = 4
    LATE = 5


class Starts(NamedTuple):
    """Starts of the plant's states in unit coordinates: middle +- half, but for the rounding of these two.

    Attributes:
        target: how small it is worth making each watched quantity.
        ball: the radius of a ball in the metric that is added to the starts.
    """

    middle: np.ndarray
    half: np.ndarray
    target: np.ndarray
    ball: float = 0.0


@dataclass
class Pieces:
    """A row for each piece.

    Attributes:
        box, centre, radius: which box it is a piece of, and its range of the shares. Halving keeps these exact.
        terms, generators, ellipsoids: its set now.
        work: the counted work that it has taken.
        stage, cycles, remaining: the stage that is next, the cycles done, and the share of the stage that is left.
        step, velocity: guesses for the next step.
        lap_end, lap_terms, lap_errors: when the lap ends, and the set as it was when the lap began.
        anchored: for how many laps the set has had the chance to return into the lap's set, or -1 before that.
        tail_low, tail_high: bounds on the watched quantities since then.
    """

    name: np.ndarray
    box: np.ndarray
    centre: np.ndarray
    radius: np.ndarray
    cuts: np.ndarray
    fate: np.ndarray
    terms: np.ndarray
    generators: np.ndarray
    ellipsoids: np.ndarray
    blame: np.ndarray
    work: np.ndarray
    time: np.ndarray
    stage: np.ndarray
    cycles: np.ndarray
    remaining: np.ndarray
    step: np.ndarray
    velocity: np.ndarray
    lap_end: np.ndarray
    lap_terms: np.ndarray
    lap_errors: np.ndarray
    anchored: np.ndarray
    target: np.ndarray
    tail_low: np.ndarray
    tail_high: np.ndarray

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, index: np.ndarray) -> Pieces:
        return Pieces(*(getattr(self, field.name)[index] for field in fields(self)))

    def joined(self, other: Pieces) -> Pieces:
        return Pieces(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    def seed(self, row: int) -> Seed:
        return Seed(self.box[row], self.centre[row].copy(), self.radius[row].copy(), self.cuts[row])

    def sets(self, basis: Basis, index: np.ndarray) -> Sets:
        return Sets(basis, self.terms[index], Errors(self.generators[index], self.ellipsoids[index]))


class Seed(NamedTuple):
    """A piece that has not started."""

    box: int
    centre: np.ndarray
    radius: np.ndarray
    cuts: int


def started(stepper: Stepper, boxes: list[Starts], seeds: list[Seed], first_name: int) -> Pieces:
    """The pieces at time zero, before the first cycle."""
    system = stepper.system
    basis = stepper.basis
    count = len(seeds)
    box, centre, radius, cuts = (np.array(column) for column in zip(*seeds))
    middle, half, target, ball = (np.array(column)[box] for column in zip(*boxes))
    plant_states = middle.shape[1]
    rows = np.append(stepper.varying, system.states + np.arange(len(system.nominal))).astype(int)
    widths = np.hstack([half[:, stepper.varying], np.ones((count, len(system.nominal)))])
    terms = np.zeros((count, len(system.graph.variables), basis.size))
    terms[:, :plant_states, 0] = middle
    terms[:, rows, 0] += widths * centre
    terms[:, rows, 1 + np.arange(basis.shares)] = widths * radius
    rounding = np.full((count, system.states), FLOOR)
    rounding[:, :plant_states] += SLACK * (abs(middle) + half)
    generators = np.zeros((count, system.states, stepper.columns))
    ellipsoids = around(generators[..., :0], rounding, stepper.metric) + ball[:, None, None] ** 2 * stepper.ball
    sets = Sets(basis, terms, Errors(generators, ellipsoids))
    if stepper.start:
        sets = jump(stepper.start, sets).sets
    watched = len(system.watched)
    return Pieces(
        name=first_name + np.arange(count),
        box=box,
        centre=centre,
        radius=radius,
        cuts=cuts,
        fate=np.zeros(count, int),
        terms=sets.terms,
        generators=sets.errors.generators,
        ellipsoids=sets.errors.ellipsoids,
        blame=np.zeros((count, basis.shares)),
        work=np.zeros(count),
        time=np.zeros(count),
        stage=np.zeros(count, int),
        cycles=np.zeros(count, int),
        remaining=np.ones(count),
        step=np.full(count, _LONGEST_STEP * stepper.lap),
        velocity=np.zeros((count, stepper.cycle[-1].expansion.outputs)),
        lap_end=np.full(count, stepper.lap),
        lap_terms=sets.terms.copy(),
        lap_errors=ellipsoids.copy(),
        anchored=np.where(ball > 0, 0, -1),
        target=target,
        tail_low=np.full((count, watched), np.inf),
        tail_high=np.full((count, watched), -np.inf),
    )


class Attempt(NamedTuple):
    """A step of some pieces that is not yet taken: its length, its share of the stage, and where it leads."""

    rows: np.ndarray
    step: Step
    seconds: np.ndarray
    fractions: np.ndarray
    error_sizes: np.ndarray


def attempt(stepper: Stepper, ready: Ready, pieces: Pieces, index: np.ndarray, durations: np.ndarray) -> Attempt:
    """Step the pieces at `index` through a stage, or through as much of a flow as is accurate."""
    sets = pieces.sets(stepper.basis, index)
    states = sets.terms[:, : sets.states, : stepper.basis.shares + 1]
    parts = lengths(states, ready.metric)
    error_sizes = sets.errors.size(ready.metric)
    sizes = parts[:, 1:].sum(1) + error_sizes
    sizes += _POINT_SIZE * (parts[:, 0] + _POINT_SIZE) / 2.0 ** np.minimum(pieces.cuts[index], _FINEST)
    # Errors feed on each other, so a step is to blame by the share that it adds to them.
    error_sizes += _HARMLESS * sizes
    remaining = pieces.remaining[index]
    if not ready.stage.is_flow:
        return Attempt(index, jump(ready, sets), durations, remaining, error_sizes)
    seconds = pieces.step[index]
    fractions = np.zeros(len(index))
    if np.isfinite(durations[0]):
        steps_left = np.ceil(remaining * durations / seconds)
        fractions = np.ceil(remaining / steps_left * _FRACTIONS) / _FRACTIONS
        seconds = fractions * durations
    shares = np.maximum(_ERROR_SHARE / (1 + pieces.cuts[index]), _LEAST_ERROR_SHARE)
    tolerance = Tolerance(_DRIFT * stepper.rate * sizes, shares, _BULGE)
    step = flow(ready, sets, seconds, pieces.velocity[index], tolerance)
    return Attempt(index, step, seconds, fractions, error_sizes)


def take(stepper: Stepper, ready: Ready, pieces: Pieces, tried: Attempt, shorten: np.ndarray) -> np.ndarray:
    """Move the pieces whose step is proved and fine enough, and say which those are. The others get a shorter one."""
    index, step, seconds, fractions, _ = tried
    taken = step.valid
    if ready.stage.is_flow:
        taken = taken & (step.coarseness < _TOO_COARSE) & ~shorten
        change = np.clip(1 / np.sqrt(np.nan_to_num(step.coarseness, nan=np.inf).clip(FLOOR)), *_STEP_CHANGE)
        change = np.where(taken, change, np.minimum(change, 0.5))
        wanted = np.where(change > 1, np.maximum(seconds * change, pieces.step[index]), seconds * change)
        pieces.step[index] = np.minimum(wanted, _LONGEST_STEP * stepper.lap)
        moving = pieces.velocity.shape[1]
        moved = (step.sets.terms[:, :moving] - pieces.terms[index, :moving]) @ stepper.basis.mean
        pieces.velocity[index[step.valid]] = (moved / seconds[:, None])[step.valid]
        stuck = pieces.step[index] < _SHORTEST_STEP * stepper.lap
        is_crawling = (pieces.step[index] < _CRAWLING_STEP * stepper.lap) & (pieces.cuts[index] < _IMPATIENT_CUTS)
        if is_crawling.any():
            errors = pieces.sets(stepper.basis, index).errors.extents()[:, :moving]
            stuck |= is_crawling & (errors.max(1) > _RUNAWAY_ERROR)
    else:
        stuck = ~taken
    pieces.fate[index[stuck]] = Fate.UNBOUNDED
    done = index[taken]
    pieces.terms[done] = step.sets.terms[taken]
    pieces.generators[done] = step.sets.errors.generators[taken]
    pieces.ellipsoids[done] = step.sets.errors.ellipsoids[taken]
    pieces.blame[done] += (step.blame / tried.error_sizes[:, None])[taken]
    pieces.time[done] += seconds[taken]
    pieces.remaining[done] -= fractions[taken]
    through = done[pieces.remaining[done] == 0]
    pieces.remaining[through] = 1.0
    pieces.stage[through] = (pieces.stage[through] + 1) % len(stepper.cycle)
    pieces.cycles[through] += pieces.stage[through] == 0
    return np.asarray(taken)
