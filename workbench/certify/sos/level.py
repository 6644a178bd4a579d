"""The largest level of a polynomial Lyapunov function that sums of squares prove.

Two facts are certified on B = {V <= level} within the box: B meets no face of the box, and V strictly decreases on B
away from the origin. The piece of {V <= level} around the origin is then compact and invariant. V is positive on it,
because its least value there is taken where it cannot decrease, which is the origin alone, and V(0) = 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
import sympy as sp

from workbench.certify.budget import Budget
from workbench.certify.enclose.graph import degree
from workbench.certify.sos.polynomials import (
    Polynomial,
    compose,
    is_positive_definite,
    quadratic_part,
    rational,
    stretch,
)
from workbench.certify.sos.positive import is_positive

_MOST_ATTEMPTS = 24
# The first step down from a failed level, in its logarithm, the factor by which each next one is longer, and the last.
_FIRST_STRIDE = 0.005
_STRIDE_GROWTH = 5.0
_LONGEST_STRIDE = 20
_CLEARLY_MORE = 1.01  # of a proved level, which a larger program must reach to be searched with
_RESERVE = 2 / 3  # of the budget, kept for the claims that follow once one has some level
_BITS = 24  # of a number that only scales the problem
# Multipliers of higher degree are tried only while the program stays about as cheap as importing its solver.
_LARGEST_RAISED_BLOCK = 56


def decrease_of(lyapunov: Polynomial, loop: Sequence[Polynomial], discrete: bool) -> Polynomial:
    """`-grad V . f`, or `V - V(f)` in discrete time."""
    if discrete:
        return lyapunov - compose(lyapunov, loop)
    return -sum((lyapunov.diff(x) * rate for x, rate in zip(lyapunov.ring.gens, loop)), lyapunov.ring.zero)


def proved_level(
    lyapunov: Polynomial,
    targets: Iterable[Polynomial],
    box: Sequence[tuple[sp.Rational, sp.Rational]],
    upper: float,
    *,
    tolerance: float,
    budget: Budget,
) -> float:
    """A level up to `upper` whose set stays in the box, with each of `targets` positive on it away from the origin.

    The targets include the decrease of V, and the box surrounds the origin. The search ends within the relative
    `tolerance` of the first level that it cannot prove, or when the budget is spent. It gives 0.0 if nothing is proved.
    """
    if not lyapunov or min(map(sum, lyapunov)) < 2:
        return 0.0
    if degree(lyapunov) == 2:
        walls = []
        level = min(upper, _ellipsoid_level(lyapunov, box))
    else:
        walls = [(high - x) * (x - low) for x, (low, high) in zip(lyapunov.ring.gens, box)]
        level = upper
    claims = [*walls, *targets]
    level *= 1 - tolerance / 2
    if any(map(_starts_negative, claims)):
        return 0.0
    for target in claims:
        if not 0 < level < math.inf or budget.spent:
            return 0.0
        reserve = 0.0 if target is claims[-1] else _RESERVE * budget.left
        level = _Claim(target, lyapunov, walls, budget, reserve).largest_level(level, tolerance)
    return level


def _starts_negative(target: Polynomial) -> bool:
    """Whether the target plainly dips below zero next to the origin, so that no solver need be asked."""
    spectrum = np.linalg.eigvalsh(np.array(quadratic_part(target).to_Matrix(), float))
    return bool(target.const() == 0 and spectrum[0] < -1e-12 * abs(spectrum).max())


def _ellipsoid_level(lyapunov: Polynomial, box: Sequence[tuple[sp.Rational, sp.Rational]]) -> float:
    """Just under the level at which `x'Px` meets a face: on its set, `x_i^2` reaches `level (P^-1)_ii`."""
    form = quadratic_part(lyapunov)
    if not is_positive_definite(form):
        return 0.0
    exact = min(min(-low, high) ** 2 / spread for (low, high), spread in zip(box, form.inv().diagonal()))
    return math.nextafter(int(exact.numerator) / int(exact.denominator), 0.0)


class _Claim:
    """That `target` is positive where `lyapunov <= level` and every wall is nonnegative, the origin aside.

    Once some level is proved, the last `reserve` seconds of the budget are left for the claims that follow.
    """

    def __init__(
        self, target: Polynomial, lyapunov: Polynomial, walls: Sequence[Polynomial], budget: Budget, reserve: float
    ) -> None:
        self.budget = budget
        self.reserve = reserve
        axes = _coordinates(target, lyapunov)
        self.target = compose(target, axes)
        self.lyapunov = compose(lyapunov, axes)
        self.walls = [compose(wall, axes) for wall in walls]

    def largest_level(self, first: float, tolerance: float) -> float:
        """Use the smallest program, and then a larger one if that proves clearly more."""
        level = self._search(0.0, first, 0, tolerance)
        higher = min(_CLEARLY_MORE * level, first)
        if level >= first * (1 - tolerance) or self._must_stop(level):
            return level
        if not level or self._is_proved(higher, 1):
            return self._search(higher, first, 1, tolerance)
        return level

    def _search(self, proved: float, first: float, extra: int, tolerance: float) -> float:
        """Step down from `first` in growing strides until a level is proved, then bisect."""
        failed = level = first
        for stride in _FIRST_STRIDE * _STRIDE_GROWTH ** np.arange(_MOST_ATTEMPTS):
            before = self.budget.left
            if self._is_proved(level, extra):
                proved = level
            else:
                failed = level
            is_hopeless = not proved and stride > _LONGEST_STRIDE
            if proved >= failed * (1 - tolerance) or self._must_stop(proved) or is_hopeless:
                break
            # With few attempts left in the budget, a safe level is worth more than a tight one.
            attempts_left = self.budget.left / max(before - self.budget.left, 1e-9)
            caution = 3 * 0.25**attempts_left
            level = math.sqrt(proved) * math.sqrt(failed) if proved else failed * math.exp(-max(stride, caution))
        return proved

    def _must_stop(self, proved: float) -> bool:
        return self.budget.spent or (proved > 0 and self.budget.left < self.reserve)

    def _is_proved(self, level: float, extra: int) -> bool:
        scales = _radii(self.lyapunov, level)
        constraints = [stretch(g, scales) for g in (rational(level) - self.lyapunov, *self.walls)]
        largest = _LARGEST_RAISED_BLOCK if extra else math.inf
        return is_positive(stretch(self.target, scales), constraints, self.budget, extra, largest)


def _coordinates(target: Polynomial, lyapunov: Polynomial) -> list[Polynomial]:
    """The old variables as an exactly invertible linear function of new ones that suit the solver.

    Where the target vanishes faster than quadratically, those directions become axes, so that the program can leave
    out exactly the monomials that they forbid. Otherwise the new variables make the quadratic part of V round.
    """
    ring = target.ring
    echelon, pivots = quadratic_part(target).rref()
    form = np.array(quadratic_part(lyapunov).to_Matrix(), float)
    if len(pivots) < ring.ngens and target.const() == 0:
        columns = np.eye(ring.ngens, dtype=object)[list(pivots)].tolist()
        columns += echelon.nullspace_from_rref(pivots).to_list()
    elif (spectrum := np.linalg.eigvalsh(form))[0] > 1e-14 * spectrum[-1]:
        triangle = np.tril(np.linalg.inv(np.linalg.cholesky(form / spectrum[-1])))
        columns = [[_shortened(entry) for entry in row] for row in triangle]
    else:
        return list(ring.gens)
    return [sum((y * column[i] for y, column in zip(ring.gens, columns)), ring.zero) for i in range(ring.ngens)]


def _radii(lyapunov: Polynomial, level: float) -> list[sp.Rational]:
    """For each axis, roughly how far along it V reaches the level."""
    radii = []
    for axis in range(lyapunov.ring.ngens):
        terms = [(m[axis], float(abs(c))) for m, c in lyapunov.items() if sum(m) == m[axis]]
        radii.append(_shortened(min(((level / size) ** (1 / power) for power, size in terms), default=1.0)))
    return radii


def _shortened(number: float) -> sp.Rational:
    """A nearby rational with few digits, which keeps the exact arithmetic quick. Only zero gives zero."""
    mantissa, exponent = math.frexp(number)
    return rational(math.ldexp(round(mantissa * 2**_BITS), exponent - _BITS))
