"""The optimal control problem: a plant and a running cost."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.model.adjustments import Adjustment
from workbench.model.cost import split_cost
from workbench.model.expressions import parts
from workbench.model.limits import MAX_BASIS, check_size
from workbench.model.modes import stuck_mode
from workbench.model.names import listing
from workbench.model.plant import Plant
from workbench.model.policy import centre_policy, read_policy
from workbench.model.tangent import without_tangent
from workbench.model.text import text

_CANCELLED = 1e-12  # of a weight: what rounding leaves of a cost such as (x + u)^2


class Problem:
    """Minimise the integral, or the sum over steps, of a running cost such as S(x) + (u - u_rest)' R (u - u_rest).

    Args:
        plant: what is controlled.
        cost: the running cost. It is zero at the equilibrium, never negative, and convex in the inputs, in which it
            rises as a square near rest. It may be semidefinite if it sees every mode that is not already stable.
        initial_policy: input -> expression, the stabilising controller to start from. Default: LQR.
        value_basis: expressions whose weighted sum is the value. Each is taken less its value and slope at the
            equilibrium. Default: polynomials.
        policy_basis: expressions whose weighted sum is each input's feedback. Each is taken less its value at the
            equilibrium. Default: derived from the value basis.
        exact_value: the optimal value function, where it is known, so that reports show the true error.

    Expressions among the attributes are exact and in the plant's inner symbols. In unit coordinates the cost is
    z' q z + 2 z' n v + v' r v near the origin, where `input_cost` has n and r.
    """

    def __init__(
        self,
        plant: Plant,
        cost: Any,
        *,
        initial_policy: Mapping[Any, Any] | None = None,
        value_basis: Sequence[Any] | None = None,
        policy_basis: Sequence[Any] | None = None,
        exact_value: Any = None,
    ) -> None:
        if not isinstance(plant, Plant):
            raise InputError(f"A Problem needs a Plant as its first argument, and got a {type(plant).__name__}.")
        if not plant.u:
            raise InputError(
                "The plant has no inputs, so there is nothing to control. Declare them with inputs=[...], "
                "or analyse the plant alone with certify_region."
            )
        self.plant = plant
        self.value_basis = self._read_basis(value_basis, "value_basis", lambda e: without_tangent(plant, e))
        self.policy_basis = self._read_basis(policy_basis, "policy_basis", lambda e: e - plant.at_rest(e))
        declared = plant.names.adopt(cost, "The cost", (*plant.x, *plant.u, *plant.parameters))
        self._ranged_in_cost = [p for p in plant.parameter_ranges if p in set(parts(declared))]
        split = split_cost(plant, plant.with_values(declared, "The cost"))
        self.state_cost = split.state_cost
        self.input_cost = split.input_cost
        self.q = split.q
        self._cost_adjustments = split.adjustments
        self._check_modes()
        self.initial_policy: tuple[sp.Expr, ...] | None = None
        self._policy_adjustments: tuple[Adjustment, ...] = ()
        if initial_policy is not None:
            self._start_from(initial_policy)
        if exact_value is not None and plant.approximate:
            raise InputError("exact_value cannot be checked when a sampled step has no formula. Leave it out.")
        self.exact_value = None if exact_value is None else plant.adopt(exact_value, "exact_value")

    @property
    def cost(self) -> sp.Expr:
        """The whole running cost, with a value on the input limits too wherever it tends to one."""
        return self.state_cost + self.input_cost.expression

    @property
    def written_cost(self) -> sp.Expr:
        """The whole running cost, for showing and for algebra."""
        return self.state_cost + self.input_cost.written

    @property
    def adjustments(self) -> tuple[Adjustment, ...]:
        """What was moved to centre the cost and the initial policy on the equilibrium."""
        return self._cost_adjustments + self._policy_adjustments

    def on(self, plant: Plant) -> "Problem":
        """The same problem, unchecked, on a plant with the same symbols, equilibrium and linearisation."""
        moved = copy.copy(self)
        moved.plant = plant
        return moved

    def starting_from(self, policy: Mapping[Any, Any]) -> "Problem":
        """The same problem with another initial policy."""
        other = copy.copy(self)
        other._start_from(policy)
        return other

    def _start_from(self, policy: Mapping[Any, Any]) -> None:
        plant = self.plant
        laws = read_policy(plant, policy, "initial_policy")
        laws, self._policy_adjustments = centre_policy(plant, laws, "initial_policy", "initial policy")
        self.initial_policy = plant.clipped(laws)
        for u, law in zip(plant.u, self.initial_policy):
            plant.check_finite(law, f"initial_policy for {u}")

    def _read_basis(self, basis: Any, what: str, centre: Callable[[sp.Expr], sp.Expr]) -> tuple[sp.Expr, ...] | None:
        if basis is None:
            return None
        if isinstance(basis, str | Mapping) or not hasattr(basis, "__len__"):
            raise InputError(f"{what} must be a list of expressions, and it is {basis!r}.")
        check_size(len(basis), MAX_BASIS, f"functions in {what}", "Lower the degree, or leave it out to be derived.")
        functions = []
        for k, item in enumerate(sorted(basis, key=sp.default_sort_key) if isinstance(basis, set) else basis):
            label = f"{what}[{k}]"
            function = self.plant.adopt(item, label)
            self.plant.check_finite(function, label)
            functions.append(centre(function))
        if not any(function != 0 for function in functions):
            raise InputError(f"{what} has no function that can shape the result. Add some, or leave it out.")
        return tuple(dict.fromkeys(function for function in functions if function != 0))

    def require_fixed_cost(self) -> None:
        """Refuse a bound over the ranges if the cost uses a ranged parameter, which there keeps its declared value."""
        if self._ranged_in_cost:
            raise InputError(
                f"The cost uses {listing(self._ranged_in_cost)}, which has a range, and a bound on suboptimality holds "
                "for one cost only. Write the number in the cost, or drop that range."
            )

    def _check_modes(self) -> None:
        plant = self.plant
        linear = plant.unit.linearisation
        if mode := stuck_mode(linear.a, linear.b, plant.x, plant.time):
            raise InputError(
                f"The plant is not stabilisable: at the equilibrium no input reaches the {mode}, which does not decay "
                "by itself. Add an input that acts on it, or leave that state out."
            )
        # With v = w - r^-1 n' z, the cost has no cross term.
        coupling = np.linalg.solve(self.input_cost.r, self.input_cost.n.T)
        seen = self.q - self.input_cost.n @ coupling
        seen[abs(seen) <= _CANCELLED * abs(self.q)] = 0
        if mode := stuck_mode((linear.a - linear.b @ coupling).T, seen, plant.x, plant.time):
            raise InputError(
                f"The cost cannot see the {mode}, which does not decay by itself, so the cheapest control would leave "
                "it alone. Add the square of one of those states to the cost."
            )

    def __repr__(self) -> str:
        return f"Problem({self.plant!r}, cost={text(self.written_cost, 6)})"

    def _repr_latex_(self) -> str:
        return f"{self.plant._repr_latex_()}\n$$r = {sp.latex(sp.N(self.written_cost, 6))}$$"
