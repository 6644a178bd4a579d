"""The two validated steps: through a map, and along a differential equation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.certify.flow.expansion import Expansion, Linearisation, Remainders
from workbench.certify.flow.exponential import Exponential
from workbench.certify.flow.factors import Factors
from workbench.certify.flow.sets import (
    FLOOR,
    ROOT_SLACK,
    SLACK,
    Sets,
    around,
    lengths,
    row_sums,
    summed,
    times,
    transposed,
)
from workbench.certify.flow.system import Stage

_LEAST_EXTENT = 1e-12  # of the domain: bounds that stand out by less are as good as exact
_LEAST_PUSHED = 1e-2  # likewise for a disturbance's push, which is all there is to a set that starts as a point
_STIFF = 16.0  # |A| h from which a second bound on the path is worth its cost
_ENCLOSURE_ROUNDS = 4  # after so many guesses at how far the nonlinear terms push, a shorter step does better
_FIRST_GUESS = 1.6  # times the push at an instant, as the remainders over a whole step are larger
_NEXT_GUESS = 1.25  # times the push that the last guess gave


class Step(NamedTuple):
    """Where sets go, with bounds on the watched quantities all the way. Only sets that are `valid` are proved.

    Attributes:
        low, high: at the step's start and at its end. In between they are the straight lines from one to the other.
        blame: for each share, how much of the step's error would go if its range were cut.
        coarseness: how much the step's length costs in accuracy, where 1 is as much as is wanted.
    """

    sets: Sets
    low: np.ndarray
    high: np.ndarray
    valid: np.ndarray
    blame: np.ndarray
    coarseness: np.ndarray


class Ready(NamedTuple):
    """A stage with its expansion. Errors that it adds are weighed in `metric`, and `balance` is `Exponential`'s."""

    stage: Stage
    expansion: Expansion
    metric: np.ndarray
    balance: np.ndarray


def jump(ready: Ready, sets: Sets) -> Step:
    """z+ = outputs(z) +- error. The watched quantities are those before the jump."""
    stage, expansion, metric, _ = ready
    basis = sets.basis
    states = sets.states
    point = sets.centre
    offsets = _offsets(sets, point)
    linear = expansion.linearise(point, _spreads(sets))
    factors = Factors(expansion, basis, linear.form_slopes @ offsets)
    widths = _extended(sets.errors.extents(), expansion.variables)
    rest = factors.rest + sets.errors.support(linear.form_slopes[..., :states])
    rest += times(abs(linear.form_slopes), ROOT_SLACK * widths)
    sizes = abs(point) + row_sums(abs(offsets)) + widths
    remainders = expansion.remainders(linear, factors.reach, rest, sizes)
    radii = factors.radii(remainders)

    terms = sets.terms.copy()
    terms[:, :states] = linear.slopes @ offsets + factors.products(linear, remainders).level
    terms[:, :states, 0] += linear.values
    generators, box = expansion.bundles(linear.gains * radii[:, None])
    errors = sets.errors.image(linear.slopes[..., :states]).plus(
        generators, box + remainders.rounding + stage.error, metric
    )
    following = Sets(basis, terms, errors)
    low, high = factors.bounds(linear, remainders, rest)
    blame = factors.blame(lengths(linear.gains, metric) * radii, rest)
    valid = following.is_finite & np.isfinite((high - low).sum((1, 2)))
    return Step(following, low, high, valid, blame, np.zeros(len(point)))


@dataclass(frozen=True)
class Tolerance:
    """What a step's length may cost.

    Attributes:
        drift: the rate at which it may add errors, in the metric, for each set.
        share: or this share of the errors that even the shortest step would add.
        bulge: how far the bounds between the step's ends may stand out, as a share of the state's size.
    """

    drift: np.ndarray
    share: np.ndarray
    bulge: float


def flow(ready: Ready, sets: Sets, steps: np.ndarray, velocity: np.ndarray, tolerance: Tolerance) -> Step:
    """x' = outputs(z) for `steps` seconds, where x is the first states and the others are held.

    The equation is written as x' = A z + b + gains w about a guess at the middle of the step, and that linear system
    is solved exactly. A guess at how far w pushes x off the chord of the linear solution bounds w, and the guess is
    proved if that w pushes less far: the solution cannot be the first to leave it.
    """
    _, expansion, metric, _ = ready
    basis = sets.basis
    moving = expansion.outputs
    point = sets.centre
    half_way = velocity * steps[:, None] / 2
    point[:, :moving] += half_way
    linear = expansion.linearise(point, _spreads(sets, half_way))
    chord = _Chord(ready, sets, point, linear, steps)
    remainders, rest, enclosed = chord.enclose()

    factors = chord.factors
    radii = factors.radii(remainders)
    products = factors.products(linear, remainders)
    level, tilt, bend = chord.exponential.moments
    terms = sets.terms.copy()
    terms[:, :moving] += chord.change + level @ products.level
    terms[:, :moving, : basis.shares + 1] += tilt @ products.tilt
    terms[:, :moving, 0] += times(bend, products.bend)

    own_metric = metric[:moving, :moving]
    generators, residuals = expansion.bundles(linear.gains * radii[:, None])
    driven = chord.exponential.driven(generators, residuals + remainders.rounding, own_metric)
    box = chord.rounding[:, : sets.states]
    odd = linear.gains * factors.odd_radii(remainders)[:, None]
    tilted = tilt @ odd
    known = row_sums(abs(odd)) + row_sums(abs(products.level)) + row_sums(abs(products.tilt)) + abs(products.bend)
    box[:, :moving] += driven.box + chord.exponential.rounding(known)
    errors = chord.errors.plus(_extended(driven.generators, sets.states), box, metric)
    swing = summed(driven.ellipsoids, around(tilted, np.zeros_like(known), own_metric), own_metric)
    swing = _extended(transposed(_extended(swing, sets.states)), sets.states)
    following = Sets(basis, terms, errors._replace(ellipsoids=summed(errors.ellipsoids, swing, metric)))

    low, high = factors.bounds(linear, remainders, rest)
    harms = lengths(linear.gains, own_metric)
    least = row_sums(harms * factors.radii(chord.instant, is_moving=False))
    excess = row_sums(harms * radii) - least + row_sums(lengths(tilted, own_metric)) / steps
    coarseness = np.maximum(excess / (tolerance.share * least + tolerance.drift), chord.bulge / tolerance.bulge)
    blame = factors.blame(harms * radii * steps[:, None], rest)
    valid = enclosed & following.is_finite & np.isfinite((high - low).sum((1, 2)) + coarseness)
    return Step(following, low, high, valid, blame, coarseness)


class _Chord:
    """The straight line from each point of a set to where the linear part alone takes it.

    With the time t from -1 to 1, z - point = middle(s) + t change(s) / 2 + a mix of the two remainders + a box.

    Attributes:
        factors: each form's linear part on the chord.
        errors: the remainder at the end.
        rounding: a box that holds the error of the end as computed.
        bulge: the box's size beside the state's.
        instant: the remainders at the middle of the step, as if it took no time.
    """

    def __init__(self, ready: Ready, sets: Sets, point: np.ndarray, linear: Linearisation, steps: np.ndarray) -> None:
        self._expansion = expansion = ready.expansion
        self._linear = linear
        basis = sets.basis
        moving = expansion.outputs
        states = sets.states
        matrix = linear.slopes[..., :moving]
        self.exponential = exponential = Exponential(matrix, steps, ready.balance)

        middle = _offsets(sets, point)
        widths = _extended(sets.errors.extents(), expansion.variables)
        sizes = abs(point) + row_sums(abs(middle)) + widths
        rates = linear.slopes @ middle
        rates[..., 0] += linear.values
        self.change = exponential.moments[0] @ rates
        middle[:, :moving] += self.change / 2
        transition = np.eye(states) + _extended(exponential.moments[0] @ linear.slopes[..., :states], states)
        self.errors = sets.errors.image(transition)

        rate_error = SLACK * (abs(linear.values) + times(abs(linear.slopes), sizes))
        error_rates = times(abs(linear.slopes), widths)
        self.rounding = SLACK * sizes + FLOOR
        self.rounding[:, :moving] += exponential.rounding(row_sums(abs(rates)) + error_rates)
        self.rounding[:, :moving] += times(exponential.gain, rate_error)
        # A curve is within h/4 times the integral of |x''| of its chord, and x'' follows the linear flow too.
        bending = exponential.gain * (steps / 4)[:, None, None]
        inexact = times(abs(matrix), rate_error + ROOT_SLACK * error_rates)
        curved = times(bending, sets.errors.support(matrix @ linear.slopes[..., :states]) + inexact)
        if exponential.stiffness > _STIFF:
            # It is also within the integral of |x'|, which is less for the errors in modes that die within the step.
            speeds = sets.errors.support(linear.slopes[..., :states]) + ROOT_SLACK * error_rates
            curved = np.minimum(
                curved, times(exponential.gain, speeds) + times(bending, times(abs(matrix), rate_error))
            )
        curved += times(bending, basis.magnitude(matrix @ rates))
        widths[:, :states] = np.maximum(widths[:, :states], self.errors.extents())
        box = self.rounding + ROOT_SLACK * widths
        box[:, :moving] += curved

        sweeps = linear.form_slopes[..., :moving] @ self.change / 2
        self.factors = factors = Factors(expansion, basis, linear.form_slopes @ middle, sweeps)
        directions = linear.form_slopes[..., :states]
        self._slope_sizes = abs(linear.form_slopes)
        instant_rest = factors.rest + np.maximum(sets.errors.support(directions), self.errors.support(directions))
        self._rest = instant_rest + times(self._slope_sizes, box)
        self._sizes = sizes + widths + box
        self._sizes[:, :moving] += row_sums(abs(self.change))
        self.instant = expansion.remainders(linear, factors.still_reach, instant_rest, self._sizes)
        extent = sizes[:, :moving] + row_sums(abs(self.change)) + _LEAST_EXTENT
        extent += extent.max(1, keepdims=True) / 4
        self._push = times(exponential.gain, self.instant.nonlinear)
        self.bulge = (box[:, :moving] / extent + self._push / (extent + _LEAST_PUSHED)).max(1)

    def enclose(self) -> tuple[Remainders, np.ndarray, np.ndarray]:
        """The remainders over the whole step, the rest of each form, and for which sets they are proved."""
        moving = self._expansion.outputs
        reach = self.factors.reach
        guess = _FIRST_GUESS * self._push + FLOOR
        for _ in range(_ENCLOSURE_ROUNDS):
            rest = self._rest + times(self._slope_sizes[..., :moving], guess)
            sizes = self._sizes + _extended(guess, self._expansion.variables)
            remainders = self._expansion.remainders(self._linear, reach, rest, sizes)
            push = times(self.exponential.gain, remainders.nonlinear) * (1 + SLACK)
            enclosed = (push < guess).all(1)
            if (enclosed | ~np.isfinite(push).all(1)).all():
                break
            guess = np.where(enclosed[:, None], guess, np.maximum(guess, _NEXT_GUESS * push))
        return remainders, rest, enclosed


def _offsets(sets: Sets, point: np.ndarray) -> np.ndarray:
    offsets = sets.terms.copy()
    offsets[..., 0] -= point
    return offsets


def _extended(values: np.ndarray, rows: int) -> np.ndarray:
    """With rows of zeros for the variables that are left out at the end."""
    if values.shape[1] == rows:
        return values
    extended = np.zeros((len(values), rows, *values.shape[2:]))
    extended[:, : values.shape[1]] = values
    return extended


def _spreads(sets: Sets, movement: np.ndarray | None = None) -> np.ndarray:
    """About as wide as each set, to guide the fits: an ellipsoid, the linear terms and half a step's movement."""
    count, variables, _ = sets.terms.shape
    generators, ellipsoids = sets.errors
    spreads = np.zeros((count, variables, variables + sets.basis.shares + 1))
    # A sum of k like columns is sqrt(k) times as wide as the root of their squares, and about a quarter of them count.
    columns = generators @ transposed(generators) * (generators.shape[2] / 4)
    spreads[:, : sets.states, : sets.states] = ellipsoids + columns
    spreads[..., variables:-1] = sets.terms[..., sets.basis.linear]
    if movement is not None:
        spreads[:, : movement.shape[1], -1] = movement
    return spreads
