"""What the inputs cost, and the input that minimises the Hamiltonian.

The running cost is S(x) + W(x, v), where v = u - u_rest and W(x, 0) = 0. For a plant that is affine in its inputs, the
part of the Hamiltonian that depends on them is

    W(x, v) + slope . v,        with slope = g' grad V,

which for W = v' R v and no limits is least at v = -R^-1 slope / 2.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.evaluate import Precise, Vectorised
from workbench.model.expressions import clip, decimal, gradient, is_polynomial, substitute, substitute_all
from workbench.model.input_laws import inverse_slope
from workbench.model.limits import check_size
from workbench.model.plant import Plant
from workbench.model.text import assignment
from workbench.numerics.boxes import spread

MAX_COUPLED_LIMITS = 3  # the exact minimiser has a case for each of 3^k sets of active limits
_SWEPT_INPUTS = 4  # a sweep doubles the size of the formula with each input
# A cost such as 2 u atanh(u) + log(1 - u^2) has a limit at u = 1, but its formula has no value there. It is read this
# share of the way back to rest, where what is lost and what rounding adds are both about 1e-8.
_HAIR = sp.Rational(1, 10**9)
_BARRIER_ROOM = sp.Rational(1, 100)  # the share of a limit that a formula keeps clear of, if the cost is infinite there
_FAR = 10  # an input without limits is sampled this many times as far as it takes to match the largest state cost
_SAMPLES = 1000
_ROUNDING = 1e-7  # of the cost at a chord's ends: more than is lost a hair from a limit
_SHORT_CHORD = 0.9  # from v to this share of it, which finds a dent that long chords span
# A cost is a barrier if it still changes by this share between a hair from its limit and this much of a hair.
_LEVELLED = 1e-3
_NEARER = sp.Rational(1, 1000)
_MATCHED = np.linspace(0.05, 0.95, 7)  # shares of an input's range at which a known form must fit, clear of both ends


class InputCost:
    """W(x, v), convex in v. It keeps the plant's symbols, equilibrium and limits, and nothing of its dynamics.

    Args:
        written: W in the inner symbols x and u. It is zero at u_rest, and has no slope at the equilibrium.
        form: half the Hessian of the whole cost at the equilibrium, in z and then v.
        size: the largest state cost on the domain, which tells how large an input is of interest.

    Attributes:
        expression: W, with a value on the limits too wherever it tends to one.
        weight: R, half the Hessian of W in v at the equilibrium.
        r, n: in unit coordinates, W = 2 z' n v + v' r v near the equilibrium.
        is_quadratic: whether W = v' R v everywhere, with R constant and no cross term.
        has_cross_terms: whether W depends on the states.
        is_barrier: whether W is infinite at some limit.
        slope: one symbol for each input, for those who compile `feedback(slope)` once.
    """

    def __init__(self, plant: Plant, written: sp.Expr, form: np.ndarray, size: float) -> None:
        states = len(plant.x)
        self._x = plant.x
        self._u = plant.u
        self._u_rest = plant.u_rest
        self._limits = plant.input_limits
        self._origin = np.concatenate([plant.unit.x_rest, plant.unit.u_rest])
        self._scale = plant.unit.scale
        self.slope = tuple(sp.Symbol(f"<slope{k:02}>", real=True) for k in range(len(plant.u)))
        self.r = form[states:, states:]
        self.n = form[:states, states:]
        self.is_barrier = False
        self.written = self.expression = written
        # W = _idle_slope . v + v' _weights v, if it is quadratic in v. Both may depend on the states.
        slopes = gradient(written, self._u)
        self._idle_slope = sp.Matrix(substitute_all(slopes, dict(zip(self._u, self._u_rest))))
        self._guarded: dict[sp.Symbol, sp.Expr] = {}
        self._weights: sp.Matrix | None = None
        self._inverses: list[sp.Lambda] | None = None
        if is_polynomial(written, self._u, 2):
            self._read_quadratic(plant, slopes)
        else:
            self.weight = sp.ImmutableMatrix(*self.r.shape, list(map(decimal, self.r.flat)))
            self._guard_limits(plant)
        self.has_cross_terms = self.written.has(*self._x)
        self.is_quadratic = self._weights is not None and not self.has_cross_terms
        if not self.is_quadratic:
            reach = _FAR * np.sqrt((size or 1) / self.r.diagonal())
            unit = plant.unit
            low = np.where(np.isfinite(unit.input_low), unit.input_low, -reach)
            high = np.where(np.isfinite(unit.input_high), unit.input_high, reach)
            self._check_convex(spread(np.append(unit.low, low), np.append(unit.high, high), _SAMPLES))
            if self._weights is None:
                self._inverses = self._find_inverses(slopes, low, high)

    def _read_quadratic(self, plant: Plant, slopes: sp.Matrix) -> None:
        self._idle_slope = self._idle_slope.expand()
        self._weights = sp.Matrix(slopes.jacobian(self._u) / 2).expand()
        self.weight = sp.ImmutableMatrix(self._weights.applyfunc(plant.at_rest))
        v = sp.Matrix(self._u) - sp.Matrix(self._u_rest)
        squares = (sp.Mul(self._weights[i, j], v[i], v[j]) for i, j in np.ndindex(self.r.shape))
        self.written = self.expression = sp.Add(*squares, *map(sp.Mul, self._idle_slope, v))

    def _guard_limits(self, plant: Plant) -> None:
        """Keep each input a hair inside those of its limits at which the formula fails, though the cost is finite."""
        function = Precise(self._x + self._u, [self.written])

        def cost(u: sp.Symbol, value: sp.Expr) -> float:
            inputs = (value if other == u else rest for other, rest in zip(self._u, self._u_rest))
            return float(function.value([*plant.x_rest, *inputs])[0])

        for u, rest, limits in zip(self._u, self._u_rest, self._limits):
            ends = [-sp.oo, sp.oo]
            for side, limit in enumerate(limits):
                if limit.is_finite:
                    near, nearer = (limit + share * (rest - limit) for share in (_HAIR, _NEARER * _HAIR))
                    if not np.isclose(cost(u, near), cost(u, nearer), rtol=_LEVELLED, atol=0):
                        self.is_barrier = True
                    elif np.isnan(cost(u, limit + _HAIR * (limit - rest))):
                        ends[side] = near
            self._guarded[u] = clip(u, *ends)
        self.expression = substitute(self.written, self._guarded)

    def _check_convex(self, points: np.ndarray) -> None:
        """Refuse a cost that has no value, or lies above a chord in v, at these samples of (z, v)."""
        z, v = np.hsplit(points, [len(self._x)])
        v = v * (1 - float(_BARRIER_ROOM) * self.is_barrier)
        for other in (v[::-1], _SHORT_CHORD * v, v * 0):  # long chords, short ones, and those through rest
            with np.errstate(all="ignore"):
                ends = np.stack([self(z, v), self(z, other)])
                bulge = self(z, (v + other) / 2) - ends.mean(0) > _ROUNDING * abs(ends).mean(0)
            for k in np.flatnonzero(np.isnan(ends[0])):
                raise InputError(
                    f"The cost has no value at {self._place(z[k], v[k])}. "
                    "Give input_limits that keep each input where its cost is defined."
                )
            for k in np.flatnonzero(bulge):
                raise InputError(
                    f"The cost is not convex in the inputs near {self._place(z[k], (v + other)[k] / 2)}, so the best "
                    "input could jump. Change that term, or give input_limits that leave this range out."
                )

    def _place(self, z: np.ndarray, v: np.ndarray) -> str:
        return assignment(self._x + self._u, self._origin + np.append(self._scale * z, v), 6)

    def _find_inverses(self, slopes: sp.Matrix, low: np.ndarray, high: np.ndarray) -> list[sp.Lambda] | None:
        """For each input the inverse of its own part of dW/du, if W is a sum of known costs of one input each."""
        inverses = []
        for k, (u, rest) in enumerate(zip(self._u, self._u_rest)):
            own = slopes[k] - self._idle_slope[k]
            if own.free_symbols != {u} or own.has(sp.sign, sp.Abs, sp.Min, sp.Max, sp.Piecewise, sp.Heaviside):
                return None
            inverse = inverse_slope(own, u, rest, float(rest) + np.append(low[k] * _MATCHED, high[k] * _MATCHED))
            if inverse is None:
                return None
            inverses.append(inverse)
        return inverses

    @property
    def has_minimiser(self) -> bool:
        """Whether the minimiser has a closed form. If not, `feedback` is right only to first order at rest."""
        return self._weights is not None or self._inverses is not None

    @property
    def has_constant_curvature(self) -> bool:
        """Whether W = v' R v + 2 n(x)' v, which is convex by construction and not only on samples."""
        return self._weights is not None and not self._weights.free_symbols

    def require_quadratic(self, who: str, remedy: str = "") -> None:
        """Refuse on behalf of `who`, such as "This learner", unless W = v' R v."""
        if not self.is_quadratic:
            raise InputError(
                f"{who} needs a cost of the form S(x) + (u - u_rest)' R (u - u_rest), quadratic in the inputs with R "
                f"constant and no state-input cross term. {remedy}".strip()
            )

    @cached_property
    def gradient(self) -> tuple[sp.Expr, ...]:
        """dW/du, as inner expressions of x and u."""
        return tuple(substitute_all(gradient(self.written, self._u), self._guarded))

    def __call__(self, z: np.ndarray, v: np.ndarray) -> np.ndarray:
        """W at unit states of shape (..., states) and inputs of shape (..., inputs)."""
        if self.is_quadratic:
            return np.asarray(((v @ self.r) * v).sum(-1))
        return self._values(self._points(z, v + self._origin[len(self._x) :]))[..., 0]

    @cached_property
    def _values(self) -> Vectorised:
        return Vectorised(self._x + self._u, [self.expression])

    def _points(self, z: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The states in the user's units, followed by the other columns."""
        x = self._origin[: len(self._x)] + self._scale * z
        leading = np.broadcast_shapes(x.shape[:-1], others.shape[:-1])
        return np.concatenate([np.broadcast_to(part, (*leading, part.shape[-1])) for part in (x, others)], axis=-1)

    def minimiser(self, slope: Sequence[sp.Expr], curvature: sp.Matrix | None = None) -> tuple[sp.Expr, ...]:
        """The u within the limits that minimises W + slope . v + v' curvature v, as inner expressions.

        A quadratic value function in discrete time gives a `curvature`. It is refused where there is no closed form.
        """
        if self._weights is None:
            if self._inverses is None or curvature is not None:
                raise InputError(
                    "The best input has no closed form for this cost. check_solution searches for it, and "
                    "series_solution gives a policy with its value."
                )
            return self.feedback(slope)
        weight = self._weights if curvature is None else self._weights + curvature
        pull = (sp.Matrix(slope) + self._idle_slope) / 2
        if weight.is_diagonal() or not self._limited:
            return self._applied(-_solved(weight, pull))
        return self._by_active_limits(weight, pull)

    def free_minimiser(self, slope: Sequence[sp.Expr]) -> list[sp.Expr]:
        """The u that minimises W + slope . v without limits. Unless W `has_minimiser`, that of its quadratic part."""
        total = sp.Matrix(slope) + self._idle_slope
        if self._inverses is not None:
            return [rest - inverse(entry) for rest, inverse, entry in zip(self._u_rest, self._inverses, total)]
        return list(sp.Matrix(self._u_rest) + _solved(self._curvature, total / -2))

    @property
    def _curvature(self) -> sp.Matrix:
        return sp.Matrix(self.weight) if self._weights is None else self._weights

    def feedback(self, slope: Sequence[sp.Expr]) -> tuple[sp.Expr, ...]:
        """A short, continuous formula for u within the limits, which is never refused and has the exact gain at rest.

        It is the minimiser, with two exceptions. Where R couples inputs that are at their limits, it is the clipped
        free minimiser, with each input then minimised once given the others. And unless the cost `has_minimiser`, it
        is that of the cost's quadratic part.
        """
        total = sp.Matrix(slope) + self._idle_slope
        weight = self._curvature
        room = _BARRIER_ROOM if self.is_barrier and not self.has_minimiser else 0
        limits = [
            [end + room * (rest - end) if end.is_finite else end for end in ends]
            for ends, rest in zip(self._limits, self._u_rest)
        ]
        u = [clip(entry, *ends) for entry, ends in zip(self.free_minimiser(slope), limits)]
        if self._limited and not weight.is_diagonal() and len(u) <= _SWEPT_INPUTS:
            for j, rest in enumerate(self._u_rest):
                others = sp.Add(*(weight[j, k] * (u[k] - self._u_rest[k]) for k in range(len(u)) if k != j))
                u[j] = clip(rest - (total[j] / 2 + others) / weight[j, j], *limits[j])
        return tuple(u)

    def feedback_at(self, z: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """`feedback` as numbers: v of shape (..., inputs), from unit states and slopes with the same leading shape."""
        return self._feedback(self._points(z, slope))

    @cached_property
    def _feedback(self) -> Vectorised:
        return Vectorised(self._x + self.slope, [u - rest for u, rest in zip(self.feedback(self.slope), self._u_rest)])

    @property
    def _limited(self) -> int:
        return sum(any(end.is_finite for end in ends) for ends in self._limits)

    def _applied(self, v: Sequence[sp.Expr]) -> tuple[sp.Expr, ...]:
        return tuple(clip(rest + entry, *limits) for rest, entry, limits in zip(self._u_rest, v, self._limits))

    def _by_active_limits(self, weight: sp.Matrix, pull: sp.Matrix) -> tuple[sp.Expr, ...]:
        """Minimise v' weight v + 2 pull' v over the box. Clipping is wrong, so each set of active limits is a case."""
        remedy = "Make R diagonal, or limit fewer inputs."
        check_size(self._limited, MAX_COUPLED_LIMITS, "limited inputs that the cost couples", remedy)
        ends = [[end - rest for end in pair if end.is_finite] for pair, rest in zip(self._limits, self._u_rest)]
        cases = []
        for active in product(*([None, *pair] for pair in ends)):
            free = [k for k, end in enumerate(active) if end is None]
            v = sp.Matrix([end or 0 for end in active])
            for k, entry in zip(free, _solved(weight[free, free], -(pull + weight @ v)[free, :]) if free else ()):
                v[k] = entry
            # The Karush-Kuhn-Tucker conditions: an input at a limit pushes against it, and a free one is within them.
            slopes = weight @ v + pull
            tests = [slopes[k] * end <= 0 for k, end in enumerate(active) if end is not None]
            tests += [v[k] / end <= 1 for k in free for end in ends[k]]
            cases.append((v, sp.And(*tests)))
        *others, (last, _) = cases
        branches = ([*((v[k], test) for v, test in others), (last[k], True)] for k in range(len(ends)))
        return tuple(rest + sp.Piecewise(*branch, evaluate=False) for rest, branch in zip(self._u_rest, branches))


def _solved(matrix: sp.Matrix, column: sp.Matrix) -> sp.Matrix:
    return matrix.LUsolve(column) if matrix.free_symbols else matrix.inv() @ column
