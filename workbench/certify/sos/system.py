"""Read a closed loop and a Lyapunov function as exact polynomials, or say why sums of squares do not apply.

A coefficient that is not rational, such as pi or 1/m for a ranged m, is enclosed in an interval. The decrease of V is
concave in those coefficients, so it is enough to prove it at the corners of their box. A Min or Max is replaced by the
branch that holds at the origin, and the proof then also shows that this branch holds throughout the region.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import sympy as sp

from workbench.certify.enclose.graph import degree
from workbench.certify.obstacles import Unsuitable
from workbench.certify.sos.level import decrease_of
from workbench.certify.sos.polynomials import Monomial, Polynomial, rational
from workbench.certify.sos.template import fits
from workbench.model.expressions import parts, substitute

MOST_UNCERTAIN = 5  # coefficients. Each doubles the certificates needed

Enclose = Callable[[sp.Expr], tuple[float, float]]


@dataclass(frozen=True)
class PolynomialSystem:
    """V, the rates at each corner of the uncertain coefficients, and the guards of Min and Max."""

    lyapunov: Polynomial
    corners: list[list[Polynomial]]
    guards: list[Polynomial]
    discrete: bool

    def targets(self) -> Iterator[Polynomial]:
        """What must be positive on the region, away from the origin."""
        yield from self.guards
        yield from (decrease_of(self.lyapunov, rates, self.discrete) for rates in self.corners)


def polynomial_system(
    z: Sequence[sp.Symbol], rates: Sequence[sp.Expr], lyapunov: sp.Expr, discrete: bool, enclose: Enclose
) -> PolynomialSystem:
    """`enclose` bounds an expression that is free of z, over the ranges of its parameters."""
    rates, guards = _without_switches(z, rates, enclose)
    constants: set[sp.Expr] = set()
    order = _degree_bound(lyapunov, set(z), constants, "the Lyapunov function")
    if constants:
        raise Unsuitable(f"the Lyapunov function has the irrational coefficient {constants.pop()}")
    speed = max(_degree_bound(row, set(z), constants, "the closed loop") for row in rates)
    walls = [_degree_bound(row, set(z), constants, "the closed loop") for row in guards]
    total = max([order * speed if discrete else order + speed - 1, order, *walls])
    if not fits(len(z), total):
        raise Unsuitable(f"a program of degree {total} in {len(z)} states is too large")
    ring = sp.ring(z, sp.QQ)[0]
    wide = sp.ring([*z, *sp.ordered(constants)], sp.QQ)[0]
    polynomial = ring(lyapunov)
    loops = _corners([wide(rate) for rate in rates], ring, enclose)
    if discrete and len(loops) > 1 and degree(polynomial) > 2:
        raise Unsuitable("a discrete loop with uncertain coefficients needs a quadratic Lyapunov function")
    if any(rate.const() for loop in loops for rate in loop):
        raise Unsuitable("the closed loop is not shown to be exactly at rest at the equilibrium")
    switches = [corner for guard in guards for (corner,) in _corners([wide(guard)], ring, enclose)]
    if any(switch.const() <= 0 for switch in switches):
        raise Unsuitable("a Min or Max switches at the equilibrium")
    return PolynomialSystem(polynomial, loops, switches, discrete)


def _without_switches(
    z: Sequence[sp.Symbol], rates: Sequence[sp.Expr], enclose: Enclose
) -> tuple[list[sp.Expr], list[sp.Expr]]:
    """The rates with one branch for each Min and Max, and expressions that are positive where those are right."""
    branches: dict[sp.Expr, sp.Expr] = {}
    at_rest = dict.fromkeys(z, sp.S.Zero)
    guards = []
    for part in parts(sp.Tuple(*rates)):
        if isinstance(part, sp.Min | sp.Max) and part.has(*z):
            sign = 1 if isinstance(part, sp.Min) else -1
            options = [substitute(argument, branches) for argument in part.args]
            branches[part], *others = sorted(options, key=lambda option: enclose(sign * substitute(option, at_rest)))
            guards += [sign * (other - branches[part]) for other in others]
    return [substitute(rate, branches) for rate in rates], guards


def _degree_bound(expression: sp.Expr, z: set[sp.Symbol], constants: set[sp.Expr], what: str) -> int:
    """Bound the degree without expanding, and add to `constants` the irrational parts that are free of z."""
    if expression.is_Rational or expression in z:
        return int(expression in z)
    if expression.is_Add or expression.is_Mul:
        degrees = [_degree_bound(argument, z, constants, what) for argument in expression.args]
        return max(degrees) if expression.is_Add else sum(degrees)
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return int(expression.exp) * _degree_bound(expression.base, z, constants, what)
    if expression.free_symbols & z:
        raise Unsuitable(f"{what} is not a polynomial in the states")
    constants.add(expression)
    return 0


def _corners(rows: Sequence[Polynomial], ring: sp.polys.rings.PolyRing, enclose: Enclose) -> list[list[Polynomial]]:
    """The rows in z alone, with each product of constants at each end of its range."""
    size = ring.ngens
    constants = rows[0].ring.symbols[size:]
    cofactors: dict[Monomial, list[Polynomial]] = defaultdict(lambda: [ring.zero for _ in rows])
    for k, row in enumerate(rows):
        for monomial, coefficient in row.items():
            cofactors[monomial[size:]][k][monomial[:size]] = coefficient
    if sum(map(any, cofactors)) > MOST_UNCERTAIN:
        raise Unsuitable(f"the closed loop has more than {MOST_UNCERTAIN} uncertain or irrational coefficients")
    ranges = [set(enclose(sp.Mul(*map(sp.Pow, constants, powers)))) if any(powers) else {1.0} for powers in cofactors]
    if not all(map(math.isfinite, itertools.chain(*ranges))):
        raise Unsuitable("a coefficient of the closed loop is not bounded over the parameter ranges")
    return [
        [
            sum((column[k] * rational(c) for c, column in zip(corner, cofactors.values())), ring.zero)
            for k in range(len(rows))
        ]
        for corner in itertools.product(*map(sorted, ranges))
    ]
