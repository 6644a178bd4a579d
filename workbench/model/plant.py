"""The plant: x' = f(x) + g(x) u, or the next x when it is discrete."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError, positive
from workbench.model import affine
from workbench.model.equilibrium import complete, refine, typing_error
from workbench.model.evaluate import Precise, vectorised
from workbench.model.expressions import clip, exact_number, parts, substitute, undefined
from workbench.model.finite import check_finite
from workbench.model.limits import MAX_INPUTS, MAX_STATES, WIDTHS, check_size
from workbench.model.names import Names, interval, listing, name_of
from workbench.model.text import assignment, text
from workbench.model.time_base import time_base
from workbench.model.unit import Unit
from workbench.numerics.boxes import spread


class Plant:
    """A system that is affine in its inputs, on a box of states around an equilibrium.

    Args:
        dynamics: state -> its derivative, or its next value when `dt` is given.
        inputs: the input symbols. There may be none, for a system that is only analysed.
        domain: state -> (low, high), where the model is trusted and the states must stay.
        parameters: symbol -> its value.
        parameter_ranges: parameter -> (low, high), over which regions are proved.
        dt: the sample time of a discrete plant.
        equilibrium: state or input -> its resting value to four digits or more, zero where left out.
        input_limits: input -> (low, high), where the actuator clips.

    The domain, the equilibrium and the limits may use the parameters, which stand for their declared values.

    `states` and `inputs` are the user's own symbols. Every other attribute is exact, is ordered like them, and uses
    the inner symbols `x` and `u`: `adopt` and `present` convert.

    A plant from `wb.sample` keeps the continuous one as `source`, and is `approximate` if its `rates` are not exact.
    """

    source: "Plant | None" = None
    approximate = False
    is_affine = True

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
        self._declare(dynamics, inputs, parameters)
        self.dt = None if dt is None else positive(dt, "dt")
        self.time = time_base(self.dt)
        self.parameter_ranges = self._read_ranges(parameter_ranges)
        self.domain = self._read_domain(domain)
        limits = self._table(input_limits, "input_limits", self.u)
        self.input_limits = tuple(interval(limits.get(u, (None, None)), f"The limits of {u}", True) for u in self.u)

        labels = [f"The equation of {x}" for x in self.x]
        allowed = (*self.x, *self.u, *self.parameters)
        self.rates = tuple(self.names.adopt(rate, label, allowed) for rate, label in zip(dynamics.values(), labels))
        rows = [affine.split(rate, self.u, label) for rate, label in zip(self.rates, labels)]
        self.f, self.g = sp.ImmutableMatrix(rows)[:, :1], sp.ImmutableMatrix(rows)[:, 1:]

        given = self._table(equilibrium, "equilibrium", self.x + self.u)
        self.typed_rest = tuple(exact_number(given.get(s, 0), f"The resting value of {s}") for s in self.x + self.u)
        for row, label in zip(rows, labels):
            for entry in row:
                self.check_finite(self._defined(entry, label), label)
        self._check_surrounded(self.typed_rest, typed=given)
        self._settle()
        self.unit = Unit(self)

    def _declare(self, dynamics: Any, inputs: Any, parameters: Any) -> None:
        if not isinstance(dynamics, Mapping) or not dynamics:
            raise InputError(
                "The dynamics must be a dict from each state to its derivative, such as {x: -x + u}. "
                "From two lists or matrices, write dict(zip(states, rates))."
            )
        if not isinstance(parameters, Mapping | None):
            raise InputError("parameters must be a dict from each symbol to its value, such as {m: 1.0}.")
        self.states = tuple(dynamics)
        self.inputs = tuple(sp.flatten([] if inputs is None else [inputs]))
        check_size(len(self.states), MAX_STATES, "states", "Reduce the model, or design for its parts separately.")
        check_size(len(self.inputs), MAX_INPUTS, "inputs", "Combine inputs that act together.")
        parameters = {sp.Symbol(p) if isinstance(p, str) else p: value for p, value in (parameters or {}).items()}
        self.names = Names({"state": self.states, "input": self.inputs, "parameter": list(parameters)})
        self.x, self.u = self.names.inner(self.states), self.names.inner(self.inputs)
        values = zip(self.names.inner(parameters), parameters.values())
        self.parameters = {p: _parameter(p, value) for p, value in values}

    def _table(self, entries: Any, what: str, allowed: Sequence[sp.Symbol]) -> dict[sp.Symbol, Any]:
        """A dict of numbers or pairs, with the declared values in place of any parameters in them."""

        def known(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return tuple(map(known, value))
            if isinstance(value, sp.Expr) and value.free_symbols:
                return self.nominal(self.names.adopt(value, what, list(self.parameters)))
            return value

        return {key: known(value) for key, value in self.names.table(entries, what, allowed).items()}

    def _read_ranges(self, ranges: Any) -> dict[sp.Symbol, tuple[sp.Expr, sp.Expr]]:
        table = self._table(ranges, "parameter_ranges", list(self.parameters))
        result = {p: interval(pair, f"The range of {p}") for p, pair in table.items()}
        for p, (low, high) in result.items():
            if not low <= self.parameters[p] <= high:
                raise InputError(f"The range of {p} leaves out its value, {float(self.parameters[p]):g}. Widen it.")
        return result

    def _read_domain(self, domain: Any) -> tuple[tuple[sp.Expr, sp.Expr], ...]:
        if isinstance(domain, Mapping):
            self._check_domain_keys({key if isinstance(key, str) else name_of(key) for key in domain})
        table = self._table(domain, "domain", self.x)
        if missing := [x for x in self.x if x not in table]:
            raise InputError(
                f"The domain gives no range for {listing(missing)}. "
                f"Give every state one, as in domain={{{missing[0]}: (-1, 1), ...}}."
            )
        domain = tuple(interval(table[x], f"The domain of {x}") for x in self.x)
        for x, (low, high) in zip(self.x, domain):
            if not WIDTHS[0] <= float(high - low) <= WIDTHS[1]:
                raise InputError(
                    f"The domain of {x} is {float(high - low):g} wide, and the limits are {WIDTHS[0]:g} and "
                    f"{WIDTHS[1]:g}. Give the range that {x} really takes, or change its unit."
                )
        return domain

    def _check_domain_keys(self, keys: set[str | None]) -> None:
        for u in self.u:
            if u.name in keys:
                raise InputError(f"{u} is an input, and the domain is for states. Give its range in input_limits.")
        for state in self.states:
            if isinstance(state, sp.Derivative) and (q := name_of(state.expr)) in keys - self.names.symbols.keys():
                raise InputError(
                    f"The dynamics have an entry for {name_of(state)} and none for {q}. Each key is a state, not its "
                    f"rate: write {{{q}: rate}}, or {{{q}: {q}.diff(), {q}.diff(): acceleration}} for second order."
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
        symbols, ranges = self.x + self.u, self.domain + self.input_limits
        guess = [
            value if low < value < high or not (high - low).is_finite else (low + high) / 2
            for value, (low, high) in zip(self.typed_rest, ranges)
        ]
        found = complete(self._drift, symbols, tuple(guess), self._half_widths, typed)
        if found is None or not all(low < value < high for value, (low, high) in zip(found, ranges)):
            return ""
        return f" The plant is at rest at {assignment(symbols, found)}."

    @property
    def _drift(self) -> list[sp.Expr]:
        return self.time.drift(self.x, [self.nominal(rate) for rate in self.rates])

    @property
    def _half_widths(self) -> np.ndarray:
        return np.array([(high - low) / 2 for low, high in self.domain], float)

    def _settle(self) -> None:
        """Refine the equilibrium, and note the rounding-level residual that is left there."""
        symbols, n, drift = self.x + self.u, len(self.x), self._drift
        rest = refine(drift, symbols, self.typed_rest, self._half_widths)
        self._check_surrounded(rest, typed=symbols)
        self.x_rest, self.u_rest = rest[:n], rest[n:]
        self.residual = tuple(substitute(entry, dict(zip(symbols, rest))) for entry in drift)

    @property
    def declaration(self) -> tuple[Any, ...]:
        """All that defines the plant, as a value that is equal for plants that were declared alike."""
        symbols = (self.x, self.u, frozenset(self.parameters.items()))
        ranges = (self.domain, self.input_limits, frozenset(self.parameter_ranges.items()))
        source = self.source.declaration if self.source else None
        return symbols, self.rates, self.time, ranges, self.x_rest, self.u_rest, source

    @property
    def is_linear(self) -> bool:
        """Whether the rates are of first degree in the states and inputs."""
        symbols = self.x + self.u
        return all(rate.is_polynomial(*symbols) and sp.total_degree(rate, *symbols) <= 1 for rate in self.rates)

    def check_exact(self) -> None:
        """Refuse to prove anything about a sampled plant whose `rates` only approximate it."""
        if self.approximate:
            raise InputError(
                "A step of this sampled plant has no formula, so nothing can be proved about it directly. Pass "
                "wb.step_model(plant), or use verify or certify_controller, which also test the plant itself."
            )

    def nominal(self, expression: sp.Expr) -> sp.Expr:
        """An inner expression with the declared values in place of the parameters."""
        return substitute(expression, self.parameters)

    def at_rest(self, expression: sp.Expr) -> sp.Expr:
        """The exact value of an inner expression at the equilibrium."""
        return substitute(expression, dict(zip(self.x + self.u, self.x_rest + self.u_rest)))

    def check_finite(self, expression: sp.Expr, what: str) -> None:
        """Refuse an inner expression of the states that is infinite or undefined somewhere in the domain."""
        check_finite(expression, what, self.x, *np.array(self.domain, float).T)

    def adopt(self, expression: Any, what: str) -> sp.Expr:
        """A user's function of the states: checked, exact, in inner symbols, and with parameter values put in."""
        return self._defined(self.names.adopt(expression, what, (*self.x, *self.parameters)), what)

    def _defined(self, expression: sp.Expr, what: str) -> sp.Expr:
        """As `nominal`, refusing values that leave the expression infinite or complex."""
        result = self.nominal(expression)
        if result is not expression and undefined(result):
            term = next(part for part in parts(expression) if undefined(self.nominal(part)))
            used = [p for p in self.parameters if term.has(p)]
            raise InputError(
                f"{what} contains {text(term, 6)}, which is not finite and real with "
                f"{assignment(used, [self.parameters[p] for p in used])}. Check those parameters."
            )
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
        """A user's input -> expression, as one inner expression for each input, `clipped` to the input limits.

        A column of expressions in the order of the inputs, such as -K x, or one expression for one input, also does.
        With `centred`, it must give the resting input at the equilibrium to four digits, and is shifted to be exact.
        """
        if isinstance(policy, sp.Expr | sp.MatrixBase) and len(column := sp.flatten([policy])) == len(self.u):
            policy = dict(zip(self.u, column))
        table = self.names.table(policy, what, self.u)
        if missing := [u for u in self.u if u not in table]:
            raise InputError(f"{what} gives nothing for {listing(missing)}. Give a dict with an entry for every input.")
        laws = [self.adopt(table[u], f"{what} for {u}") for u in self.u]
        if centred:
            laws = [self._centre(law, rest, f"{what} for {u}") for law, u, rest in zip(laws, self.u, self.u_rest)]
        return self.clipped(laws) if clipped else tuple(laws)

    def clipped(self, policy: Sequence[sp.Expr]) -> tuple[sp.Expr, ...]:
        """What the actuators apply when they are asked for these inner expressions."""
        return tuple(clip(law, *limits) for law, limits in zip(policy, self.input_limits))

    def _centre(self, law: sp.Expr, rest: sp.Expr, what: str) -> sp.Expr:
        offset = self.at_rest(law) - rest
        if offset == 0:
            return law
        low, high = np.array(self.domain, float).T
        slopes = np.nan_to_num(Precise(self.x, [law]).jacobian(self.x_rest)[0])
        size = np.nanmax(abs(vectorised(self.x, [law - rest])(spread(low, high, 50))))
        slack = abs(slopes) @ typing_error(self.x_rest, (high - low) / 2) + 1e-3 * abs(float(rest))
        if not (offset.is_real and abs(float(offset)) <= slack + 1e-4 * size):
            raise InputError(
                f"{what} gives {sp.N(offset + rest, 6)} at the equilibrium, where the resting input is "
                f"{float(rest):.6g}, so the plant would not stay there. Write it as the resting input plus feedback."
            )
        return law - offset

    def __repr__(self) -> str:
        time = f", dt={self.dt:g}" if self.dt else ""
        return f"Plant(states=[{', '.join(map(str, self.x))}], inputs=[{', '.join(map(str, self.u))}]{time})"

    def _repr_latex_(self) -> str:
        form = "{}^+ &= {}" if self.dt else r"\dot{{{}}} &= {}"
        rows = (form.format(sp.latex(x), sp.latex(sp.N(rate, 6))) for x, rate in zip(self.x, self.rates))
        return r"$$\begin{aligned}" + r" \\ ".join(rows) + r"\end{aligned}$$"


def _parameter(symbol: sp.Symbol, value: Any) -> sp.Expr:
    if isinstance(value, sp.Expr) and value.free_symbols:
        raise InputError(
            f"The parameter {symbol} must be a number, and it is {value}. To derive it from others, leave it out of "
            f"parameters and write {symbol} = {value} above the equations."
        )
    return exact_number(value, f"The parameter {symbol}")
