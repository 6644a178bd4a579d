"""The plant: x' = f(x, u), or the next x when it is discrete."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError, positive
from workbench.model import affine
from workbench.model.adjustments import Adjustment, moves
from workbench.model.declaration import Declaration
from workbench.model.equilibrium import Drift
from workbench.model.expressions import (
    LONG,
    clip,
    dependents,
    exact_number,
    gradient,
    is_polynomial,
    length,
    parts,
    substitute,
    substitute_all,
    undefined,
)
from workbench.model.finite import check_finite
from workbench.model.policy import centre_policy, read_policy
from workbench.model.text import assignment, text
from workbench.model.time_base import time_base
from workbench.model.unit import Unit
from workbench.numerics.boxes import corners


class Plant(Declaration):
    """A system on a box of states around an equilibrium.

    Args:
        dynamics: state -> its derivative, or its next value when `dt` is given.
        inputs: the input symbols. There may be none, for a system that is only analysed.
        domain: state -> (low, high), where the model is trusted and the states must stay.
        parameters: symbol -> its value.
        parameter_ranges: parameter -> (low, high), over which regions are proved.
        dt: the sample time of a discrete plant.
        equilibrium: state or input -> its resting value to four digits or more, zero where left out.
        input_limits: input -> (low, high), where the actuator clips.

    The domain, the equilibrium and the limits may use the parameters, which stand for their declared values. A
    parameter with a range may not be used in the domain or the limits.

    `states` and `inputs` are the user's own symbols. Every other attribute is exact, is ordered like them, and uses
    the inner symbols `x` and `u`: `adopt` and `present` convert. `residual` is what rounding leaves of the drift at
    the refined equilibrium. A plant from `wb.sample` keeps the continuous one as `source`.
    """

    source: "Plant | None" = None

    def __init__(
        self,
        dynamics: Mapping[Any, Any],
        inputs: Sequence[Any] = (),
        *,
        domain: Mapping[Any, Any] | None = None,
        parameters: Mapping[Any, Any] | None = None,
        parameter_ranges: Mapping[Any, Any] | None = None,
        dt: float | None = None,
        equilibrium: Mapping[Any, Any] | None = None,
        input_limits: Mapping[Any, Any] | None = None,
    ) -> None:
        super().__init__(dynamics, inputs, domain, parameters, parameter_ranges, input_limits)
        self.dt = None if dt is None else positive(dt, "dt")
        self.time = time_base(self.dt)
        labels = [f"The equation of {x}" for x in self.x]
        symbols = self.x + self.u
        self.rates = self.names.adopt_all(dict(zip(labels, dynamics.values())), (*symbols, *self.parameters))

        given = self._table(equilibrium, "equilibrium", symbols)
        self.typed_rest = tuple(exact_number(given.get(s, 0), f"The resting value of {s}") for s in symbols)
        self._check_rates(dict(zip(labels, self.rates)))
        self._check_surrounded(self.typed_rest, typed=given)
        rest = self._drift.refine(self.typed_rest)
        self._check_surrounded(rest, typed=symbols)
        self.x_rest = rest[: len(self.x)]
        self.u_rest = rest[len(self.x) :]
        drift = self.time.drift(self.x, self.rates)
        self.residual = tuple(substitute_all(drift, self.parameters | dict(zip(symbols, rest))))
        self.unit = Unit(self)

    def _check_rates(self, rates: Mapping[str, sp.Expr]) -> None:
        """They must be finite on the domain, for inputs within their limits or, without limits, near rest."""
        varying = dependents(self.rates, self.x + self.u)
        for what, rate in rates.items():
            self._check_parameters([part for part in parts(rate) if part not in varying], what)
        box = dict(zip(self.x, self.domain))
        for u, (low, high), rest in zip(self.u, self.input_limits, self.typed_rest[len(self.x) :]):
            reach = max(abs(rest), 1)
            box[u] = (
                low if low.is_finite else min(rest, high) - reach,
                high if high.is_finite else max(rest, low) + reach,
            )
        check_finite(rates, box, self.parameters, "Shrink the domain" + " or the input_limits" * (not self.is_affine))

    def _check_parameters(self, terms: Sequence[sp.Basic], what: str) -> None:
        """Refuse the first term that the parameters' values leave infinite or complex."""
        for term, value in zip(terms, substitute_all(terms, self.parameters)):
            if value is not term and undefined(value):
                used = [p for p in self.parameters if term.has(p)]
                raise InputError(
                    f"{what} contains {text(term, 6)}, which is not finite and real with "
                    f"{assignment(used, [self.parameters[p] for p in used])}. Check those parameters."
                )

    def _check_surrounded(self, rest: Sequence[sp.Expr], typed: Collection[sp.Symbol]) -> None:
        for symbol, (low, high), value in zip(self.x + self.u, self.domain + self.input_limits, rest):
            if not low < value < high:
                box = "The domain of {} does" if symbol in self.x else "The limits of {} do"
                raise InputError(
                    f"{box.format(symbol)} not surround the equilibrium: {symbol} = {float(value):g} is not strictly "
                    f"inside ({float(low):g}, {float(high):g}). Widen the range, or give equilibrium={{{symbol}: ...}}."
                    + ("" if symbol in typed else self._suggest_rest(typed))
                )

    def _suggest_rest(self, typed: Collection[sp.Symbol]) -> str:
        """A sentence with a point at rest inside the ranges, found from the middle of those that leave out zero."""
        ranges = self.domain + self.input_limits
        guess = [
            value if low < value < high or not (high - low).is_finite else (low + high) / 2
            for value, (low, high) in zip(self.typed_rest, ranges)
        ]
        found = self._drift.complete(tuple(guess), typed)
        if found is None or not all(low < value < high for value, (low, high) in zip(found, ranges)):
            return ""
        return f" The plant is at rest at {assignment(self.x + self.u, found)}."

    @property
    def _drift(self) -> Drift:
        return Drift(self.time.drift(self.x, self.rates), self.x + self.u, self.parameters, self.half_widths)

    @property
    def half_widths(self) -> np.ndarray:
        """Half of each state's range."""
        return np.array([(high - low) / 2 for low, high in self.domain], float)

    @property
    def adjustments(self) -> tuple[Adjustment, ...]:
        """Where the equilibrium differs from the one that was typed."""
        return tuple(moves("equilibrium", self.x + self.u, self.typed_rest, self.x_rest + self.u_rest))

    def range_corners(
        self, most: int, more_ranges: Mapping[sp.Symbol, Any] | None = None
    ) -> list[dict[sp.Symbol, sp.Expr]]:
        """Values of the parameters with a range here or declared: the usual ones, then up to `most` corners."""
        ranges = {**self.parameter_ranges, **(more_ranges or {})}
        low, high = np.array(list(ranges.values()), object).reshape(-1, 2).T
        ends = corners(low, high, most) if ranges else ()
        return [{p: self.parameters[p] for p in ranges}, *(dict(zip(ranges, values)) for values in ends)]

    @cached_property
    def moving_parameters(self) -> list[sp.Symbol]:
        """The parameters with a range that the drift at the equilibrium is not shown to be free of."""
        if not self.parameter_ranges:
            return []
        fixed = {p: value for p, value in self.parameters.items() if p not in self.parameter_ranges}
        rest = dict(zip(self.x + self.u, self.x_rest + self.u_rest))
        left = substitute_all((self.source or self).rates, fixed | rest)
        used = set(parts(*(rate if length(rate) > LONG else sp.simplify(rate) for rate in left)))
        return [p for p in self.parameter_ranges if p in used]

    def arguments(self, **changes: Any) -> dict[str, Any]:
        """The arguments that declare this plant again, at its refined equilibrium, with some of them changed."""
        return {
            "dynamics": dict(zip(self.states, self.rates)),
            "inputs": self.inputs,
            "domain": dict(zip(self.x, self.domain)),
            "parameters": {self.present(p): value for p, value in self.parameters.items()},
            "parameter_ranges": self.parameter_ranges,
            "dt": self.dt,
            "equilibrium": dict(zip(self.x + self.u, self.x_rest + self.u_rest)),
            "input_limits": dict(zip(self.u, self.input_limits)),
        } | changes

    @property
    def declaration(self) -> tuple[Any, ...]:
        """All that defines the plant, as a value that is equal for plants that were declared alike."""
        symbols = (self.x, self.u, frozenset(self.parameters.items()))
        ranges = (self.domain, self.input_limits, frozenset(self.parameter_ranges.items()))
        source = self.source.declaration if self.source else None
        return symbols, self.rates, self.time, ranges, self.x_rest, self.u_rest, source

    @property
    def continuous(self) -> "Plant | None":
        """The plant that moves between samples: this one or its `source`. None if it was declared by its steps."""
        return self.source if self.dt else self

    @property
    def approximate(self) -> bool:
        """Whether it is a sampled plant whose `rates` are off by more than rounding."""
        return False

    @cached_property
    def is_linear(self) -> bool:
        """Whether the rates are of first degree in the states and inputs."""
        return all(is_polynomial(rate, self.x + self.u, 1) for rate in self.rates)

    @cached_property
    def _affine_rates(self) -> list[sp.Expr] | affine.NotAffine:
        try:
            return affine.affine_form(self.rates, self.u)
        except affine.NotAffine as fault:
            return fault.with_traceback(None)

    @property
    def is_affine(self) -> bool:
        """Whether the rates are f(x) + g(x) u."""
        return isinstance(self._affine_rates, list)

    def require_affine(self, who: str, remedy: str = "") -> None:
        """Refuse on behalf of `who`, such as "This learner", unless the rates are f(x) + g(x) u."""
        if isinstance(fault := self._affine_rates, affine.NotAffine):
            remedy = remedy or "Make that term the input, or make the input a state whose rate is a new input."
            raise InputError(
                f"{who} needs dynamics that are affine in the inputs, and these have the term "
                f"{text(fault.args[0], 6)}. {remedy} Saturation goes in input_limits."
            )

    @cached_property
    def _split(self) -> sp.ImmutableMatrix:
        self.require_affine("This step")
        return affine.split(affine.affine_form(self.rates, self.u), self.u)

    @property
    def f(self) -> sp.ImmutableMatrix:
        """The column f of f(x) + g(x) u. It is refused unless the plant `is_affine`."""
        return self._split[:, :1]

    @property
    def g(self) -> sp.ImmutableMatrix:
        """The matrix g of f(x) + g(x) u. It is refused unless the plant `is_affine`."""
        return self._split[:, 1:]

    @cached_property
    def input_jacobian(self) -> sp.ImmutableMatrix:
        """The slopes of the rates in the inputs: g, or for any other plant expressions of both x and u."""
        return self.g if self.is_affine else sp.ImmutableMatrix([gradient(rate, self.u).T for rate in self.rates])

    def at_rest(self, expression: sp.Expr) -> sp.Expr:
        """The exact value of an inner expression at the equilibrium."""
        return substitute(expression, dict(zip(self.x + self.u, self.x_rest + self.u_rest)))

    def check_finite(self, expression: sp.Expr, what: str) -> None:
        """Refuse an inner expression of the states that is infinite or undefined somewhere in the domain."""
        if not is_polynomial(expression, self.x):
            check_finite({what: expression}, dict(zip(self.x, self.domain)), self.parameters)

    def adopt(self, expression: Any, what: str) -> sp.Expr:
        """A user's function of the states: checked, exact, in inner symbols, and with parameter values put in."""
        return self.with_values(self.names.adopt(expression, what, (*self.x, *self.parameters)), what)

    def with_values(self, expression: sp.Expr, what: str) -> sp.Expr:
        """As `nominal`, refusing values that leave the expression infinite or complex."""
        result = self.nominal(expression)
        if result is not expression and undefined(result):
            self._check_parameters(parts(expression), what)
        return result

    def present(self, expression: sp.Expr) -> sp.Expr:
        """An inner expression in the user's own symbols."""
        return self.names.present(expression)

    def present_policy(self, policy: Sequence[sp.Expr]) -> dict[Any, sp.Expr]:
        """Inner expressions for the inputs, as input -> expression in the user's own symbols."""
        return dict(zip(self.inputs, map(self.present, policy)))

    def adopt_policy(
        self, policy: Any, what: str = "The policy", centred: bool = True, clipped: bool = True
    ) -> tuple[sp.Expr, ...]:
        """A user's policy as one inner expression for each input, `centred` on the equilibrium and `clipped`."""
        laws = read_policy(self, policy, what)
        if centred:
            laws, _ = centre_policy(self, laws, what)
        return self.clipped(laws) if clipped else tuple(laws)

    def clipped(self, policy: Sequence[sp.Expr]) -> tuple[sp.Expr, ...]:
        """What the actuators apply when they are asked for these inner expressions."""
        return tuple(clip(law, *limits) for law, limits in zip(policy, self.input_limits))

    def __repr__(self) -> str:
        time = f", dt={self.dt:g}" if self.dt else ""
        return f"Plant(states=[{', '.join(map(str, self.x))}], inputs=[{', '.join(map(str, self.u))}]{time})"

    def _repr_latex_(self) -> str:
        form = "{}^+ &= {}" if self.dt else r"\dot{{{}}} &= {}"
        rows = (form.format(sp.latex(x), sp.latex(sp.N(rate, 6))) for x, rate in zip(self.x, self.rates))
        return r"$$\begin{aligned}" + r" \\ ".join(rows) + r"\end{aligned}$$"
