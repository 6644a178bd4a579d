"""The two validated steps: through a map, and along a differential equation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.certify.flow.expansion import Expansion, Linearisation, Remainders
from workbench.certify.flow.exponential import Exponential
from workbench.certify.flow.sets import (
    FLOOR,
    ROOT_SLACK,
    SLACK,
    Basis,
    Sets,
    lengths,
    row_sums,
    summed,
    times,
    transposed,
)
from workbench.certify.flow.system import Stage

_STIFF = 16.0  # |A| h from which a second bound on the path is worth its cost
_ENCLOSURE_ROUNDS = 4  # after so many guesses at how far the nonlinear terms push, a shorter step does better
_FIRST_GUESS = 1.6  # times the push at an instant, as the remainders over a whole step are larger
_NEXT_GUESS = 1.25  # times the push that the last guess gave


class Step(NamedTuple):
    """Where sets go, with bounds on the watched quantities all the way. Only sets that are `valid` are proved.

    Attributes:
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
    forms = linear.form_slopes @ offsets
    factors = np.concatenate([(forms @ basis.mean)[..., None], forms[..., basis.linear]], axis=2)
    widths = _extended(sets.errors.extents(), expansion.variables)
    rest = abs(forms) @ basis.quadratic_spread + sets.errors.support(linear.form_slopes[..., :states])
    rest += times(abs(linear.form_slopes), ROOT_SLACK * widths)
    sizes = abs(point) + row_sums(abs(offsets)) + widths
    remainders = expansion.remainders(linear, row_sums(abs(factors)), rest, sizes)

    terms = sets.terms.copy()
    terms[:, :states] = linear.slopes @ offsets + basis.collect(_products(expansion, linear, remainders, factors))
    terms[:, :states, 0] += linear.values
    generators = expansion.generators(linear, remainders)
    errors = sets.errors.image(linear.slopes[..., :states]).plus(generators, remainders.rounding + stage.error, metric)
    following = Sets(basis, terms, errors)
    low, high = _watched(expansion, linear, remainders, factors, rest)
    blame = _blame(expansion, basis, lengths(linear.gains, metric) * remainders.radii, factors, rest)
    valid = following.is_finite & np.isfinite(row_sums(high - low))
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

    products = _products(expansion, linear, remainders, chord.factors)
    level, tilt, bend = chord.exponential.moments
    terms = sets.terms.copy()
    terms[:, :moving] += chord.change + level @ basis.collect(products)
    terms[:, :moving, : basis.shares + 1] += tilt @ (products[..., -1, :-1] + products[..., :-1, -1])
    terms[:, :moving, 0] += times(bend, products[..., -1, -1])

    own_metric = metric[:moving, :moving]
    driven = chord.exponential.driven(expansion.generators(linear, remainders), remainders.rounding, own_metric)
    box = chord.rounding[:, : sets.states]
    box[:, :moving] += driven.box + chord.exponential.rounding(row_sums(abs(products).reshape(len(steps), moving, -1)))
    errors = chord.errors.plus(_extended(driven.generators, sets.states), box, metric)
    swing = _extended(transposed(_extended(driven.ellipsoids, sets.states)), sets.states)
    following = Sets(basis, terms, errors._replace(ellipsoids=summed(errors.ellipsoids, swing, metric)))

    low, high = _watched(expansion, linear, remainders, chord.factors, rest)
    harms = lengths(linear.gains, own_metric)
    least = row_sums(harms * chord.instant.radii)
    excess = row_sums(harms * remainders.radii) - least
    coarseness = np.maximum(excess / (tolerance.share * least + tolerance.drift), chord.bulge / tolerance.bulge)
    blame = _blame(expansion, basis, harms * remainders.radii * steps[:, None], chord.factors, rest)
    valid = enclosed & following.is_finite & np.isfinite(row_sums(high - low) + coarseness)
    return Step(following, low, high, valid, blame, coarseness)


class _Chord:
    """The straight line from each point of a set to where the linear part alone takes it.

    With the time t from -1 to 1, z - point = middle(s) + t change(s) / 2 + a mix of the two remainders + a box.

    Attributes:
        factors: each form's linear part on the chord, over (1, s, t).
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

        forms = linear.form_slopes @ middle
        sweeps = linear.form_slopes[..., :moving] @ self.change / 2
        parts = [(forms @ basis.mean)[..., None], forms[..., basis.linear], (sweeps @ basis.mean)[..., None]]
        self.factors = np.concatenate(parts, axis=2)
        directions = linear.form_slopes[..., :states]
        self._slope_sizes = abs(linear.form_slopes)
        instant_rest = abs(forms) @ basis.quadratic_spread
        instant_rest += np.maximum(sets.errors.support(directions), self.errors.support(directions))
        self._rest = instant_rest + abs(sweeps) @ basis.spread + times(self._slope_sizes, box)
        self._sizes = sizes + widths + box
        self._sizes[:, :moving] += row_sums(abs(self.change))
        self.instant = expansion.remainders(linear, row_sums(abs(forms[..., basis.linear])), instant_rest, self._sizes)
        extent = sizes[:, :moving]
        self.bulge = (box[:, :moving] / (extent + extent.max(1, keepdims=True) / 4)).max(1)

    def enclose(self) -> tuple[Remainders, np.ndarray, np.ndarray]:
        """The remainders over the whole step, the rest of each form, and for which sets they are proved."""
        moving = self._expansion.outputs
        reach = row_sums(abs(self.factors))
        guess = _FIRST_GUESS * times(self.exponential.gain, self.instant.nonlinear) + FLOOR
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


def _products(expansion: Expansion, linear: Linearisation, remainders: Remainders, factors: np.ndarray) -> np.ndarray:
    """The known part of gains w, as a matrix for each output that is a quadratic form in the factors' variables."""
    count, _, size = factors.shape
    left = factors[:, expansion.left] * remainders.curvatures[..., None]
    outer = np.einsum("lki,lkj->lkij", left, factors[:, expansion.right]).reshape(count, -1, size * size)
    products = (linear.gains @ outer).reshape(count, expansion.outputs, size, size)
    products[..., 0, 0] += times(linear.gains, remainders.offsets)
    return np.asarray(products)


def _watched(
    expansion: Expansion, linear: Linearisation, remainders: Remainders, factors: np.ndarray, rest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows = expansion.watched
    middle = linear.form_values[:, rows] + factors[:, rows, 0]
    radius = row_sums(abs(factors[:, rows, 1:])) + rest[:, rows] + remainders.form_extras[:, rows]
    return middle - radius, middle + radius


def _blame(expansion: Expansion, basis: Basis, harms: np.ndarray, factors: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Each operation's error is put down to the shares, by how much of its arguments' ranges each one makes."""
    portions = abs(factors[..., basis.linear]) / (row_sums(abs(factors)) + rest + FLOOR)[..., None]
    return np.asarray((harms[:, None] @ (portions[:, expansion.left] + portions[:, expansion.right]))[:, 0])
