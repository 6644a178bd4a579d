"""The symbols, values and ranges that are declared with a plant, each read and checked by itself."""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy as sp

from workbench.errors import InputError
from workbench.model.expressions import exact_number, parts, substitute
from workbench.model.limits import MAX_INPUTS, MAX_STATES, WIDTHS, check_size
from workbench.model.names import Names, interval, listing, name_of


class Declaration:
    """All of a plant but its equations. The arguments are those of `Plant`.

    `constant_parameters` tells, of each parameter that the domain or the limits use, which of them does.
    """

    def __init__(
        self, dynamics: Any, inputs: Any, domain: Any, parameters: Any, parameter_ranges: Any, input_limits: Any
    ) -> None:
        self._declare(dynamics, inputs, parameters)
        self.constant_parameters: dict[sp.Symbol, str] = {}
        self.parameter_ranges = self._read_ranges(parameter_ranges)
        self.domain = self._read_domain(domain)
        limits = self._table(input_limits, "input_limits", self.u)
        self.input_limits = tuple(interval(limits.get(u, (None, None)), f"The limits of {u}", True) for u in self.u)
        for parameter in self.parameter_ranges:
            self.require_constant(parameter, "has a range")

    def require_constant(self, parameter: sp.Symbol, because: str) -> None:
        """Refuse a parameter that varies, `because` it "has a range" or the like, if the domain or a limit uses it."""
        if place := self.constant_parameters.get(parameter):
            raise InputError(
                f"{parameter} {because} and is used in {place}, which must be the same for every value of it. "
                f"Write the number for the worst case in {place}: the one that gives the narrowest interval."
            )

    def nominal(self, expression: sp.Expr) -> sp.Expr:
        """An inner expression with the declared values in place of the parameters."""
        return substitute(expression, self.parameters)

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
        self.x = self.names.inner(self.states)
        self.u = self.names.inner(self.inputs)
        values = zip(self.names.inner(parameters), parameters.values())
        self.parameters = {p: _parameter(p, value) for p, value in values}

    def _table(self, entries: Any, what: str, allowed: Sequence[sp.Symbol]) -> dict[sp.Symbol, Any]:
        """A dict of numbers or pairs, with the declared values in place of any parameters in them."""

        def known(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return tuple(map(known, value))
            if isinstance(value, sp.Expr) and value.free_symbols:
                formula = self.names.adopt(value, what, list(self.parameters))
                if what in ("domain", "input_limits"):
                    self.constant_parameters |= {part: what for part in parts(formula) if part.is_Symbol}
                return self.nominal(formula)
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


def _parameter(symbol: sp.Symbol, value: Any) -> sp.Expr:
    if isinstance(value, sp.Expr) and value.free_symbols:
        raise InputError(
            f"The parameter {symbol} must be a number, and it is {value}. To derive it from others, leave it out of "
            f"parameters and write {symbol} = {value} above the equations."
        )
    return exact_number(value, f"The parameter {symbol}")
