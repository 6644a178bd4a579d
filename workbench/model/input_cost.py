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
from workbench.model.evaluate import Vectorised
from workbench.model.expressions import clip, gradient
from workbench.model.limits import check_size
from workbench.model.plant import Plant

MAX_COUPLED_LIMITS = 3  # the exact minimiser has a case for each of 3^k sets of active limits
_SWEPT_INPUTS = 4  # a sweep doubles the size of the formula with each input


class InputCost:
    """W(x, v). It keeps the plant's symbols, equilibrium and limits, and nothing of its dynamics.

    Attributes:
        expression: W, exact and in the inner symbols x and u.
        weight: the exact R, half the Hessian of W in v at the equilibrium.
        r, n: in unit coordinates, W = 2 z' n v + v' r v near the equilibrium.
        is_quadratic: whether W = v' R v everywhere, with R constant and no cross term.
        has_cross_terms: whether W depends on the states.
        slope: one symbol for each input, for those who compile `feedback(slope)` once.
    """

    def __init__(self, plant: Plant, weight: sp.ImmutableMatrix) -> None:
        self._x = plant.x
        self._u = plant.u
        self._u_rest = plant.u_rest
        self._limits = plant.input_limits
        self._origin = np.concatenate([plant.unit.x_rest, plant.unit.u_rest])
        self._scale = plant.unit.scale
        self.slope = tuple(sp.Symbol(f"<slope{k:02}>", real=True) for k in range(len(plant.u)))
        self.weight = weight
        self.r = np.array(weight, float)
        self.n = np.zeros((len(plant.x), len(plant.u)))
        self.is_quadratic = True
        self.has_cross_terms = False
        v = [u - rest for u, rest in zip(plant.u, plant.u_rest)]
        self.expression = sp.Add(*(sp.Mul(weight[i, j], v[i], v[j]) for i, j in np.ndindex(self.r.shape)))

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
        return tuple(gradient(self.expression, self._u))

    def __call__(self, z: np.ndarray, v: np.ndarray) -> np.ndarray:
        """W at unit states of shape (..., states) and inputs of shape (..., inputs)."""
        return np.asarray(((v @ self.r) * v).sum(-1))

    def minimiser(self, slope: Sequence[sp.Expr], curvature: sp.Matrix | None = None) -> tuple[sp.Expr, ...]:
        """The u within the limits that minimises W + slope . v + v' curvature v, exactly, as inner expressions.

        A quadratic value function in discrete time gives a `curvature`. It is refused where there is no closed form.
        """
        weight = sp.Matrix(self.weight) if curvature is None else self.weight + curvature
        pull = sp.Matrix(slope) / 2
        if weight.is_diagonal() or not self._limited:
            return self._applied(-_solved(weight, pull))
        return self._by_active_limits(weight, pull)

    def feedback(self, slope: Sequence[sp.Expr]) -> tuple[sp.Expr, ...]:
        """A short, continuous formula for u within the limits, which is never refused and has the exact gain at rest.

        It is the minimiser, except where R couples inputs that are at their limits. There it is the clipped free
        minimiser, with each input then minimised once given the others.
        """
        weight = self.weight
        u = list(self._applied(weight.inv() @ sp.Matrix(slope) / -2))
        if self._limited and not weight.is_diagonal() and len(u) <= _SWEPT_INPUTS:
            for j, rest in enumerate(self._u_rest):
                others = sp.Add(*(weight[j, k] * (u[k] - self._u_rest[k]) for k in range(len(u)) if k != j))
                u[j] = clip(rest - (slope[j] / 2 + others) / weight[j, j], *self._limits[j])
        return tuple(u)

    def feedback_at(self, z: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """`feedback` as numbers: v of shape (..., inputs), from unit states and slopes with the same leading shape."""
        x = self._origin[: len(self._x)] + self._scale * z
        return self._feedback(np.concatenate([x, slope], axis=-1))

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
