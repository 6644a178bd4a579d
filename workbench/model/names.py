"""The user's symbols, and the plain real symbols of the same names that stand for them inside."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from workbench.errors import InputError
from workbench.model.expressions import checked, compilable, decimals, exact, parts, substitute, substitute_all


def name_of(item: Any) -> str | None:
    """The name of a symbol, or of a function of time such as q(t) or its derivative. None for anything else."""
    if isinstance(item, sp.Symbol):
        return str(item.name)
    if isinstance(item, AppliedUndef) and len(item.args) == 1 and item.args[0].is_Symbol:
        return str(item.name)
    if isinstance(item, sp.Derivative) and isinstance(item.expr, AppliedUndef) and name_of(item.expr):
        return f"{item.expr.name}_{'d' * item.derivative_count}ot"
    return None


def listing(items: Iterable[Any], most: int | None = None) -> str:
    """Such as `x, y, z`, `none`, or past `most` items `x, y and 4 more`."""
    names = list(map(str, items))
    shown = names[:most]
    return (", ".join(shown) or "none") + (f" and {len(names) - len(shown)} more" if shown != names else "")


class Names:
    """Symbols are matched by name, so their assumptions never matter."""

    def __init__(self, groups: Mapping[str, Sequence[Any]]) -> None:
        self.symbols: dict[str, sp.Symbol] = {}
        self._declared: dict[sp.Symbol, sp.Expr] = {}
        roles: dict[str, str] = {}
        for role, items in groups.items():
            for item in items:
                name = name_of(item)
                if name is None:
                    raise InputError(f"Each {role} must be a sympy symbol, and {item!r} is not. Use sympy.symbols.")
                if not "".join(name.split()).isprintable() or name.lstrip().startswith(tuple("=+-@")):
                    raise InputError(
                        f"The name {name!r} cannot be printed, or would start a formula in a spreadsheet. "
                        f"Rename that {role}."
                    )
                if name in roles:
                    raise InputError(f"{name} is declared twice, as {roles[name]} and as {role}. Rename one of them.")
                roles[name] = role
                self.symbols[name] = sp.Symbol(name, real=True)
                self._declared[self.symbols[name]] = item

    def inner(self, items: Iterable[Any]) -> tuple[sp.Symbol, ...]:
        """The inner symbols of declared items."""
        return tuple(self.symbols[str(name_of(item))] for item in items)

    def present(self, expression: sp.Expr) -> sp.Expr:
        """An inner expression in the user's own symbols."""
        return substitute(expression, self._declared)

    def adopt(self, value: Any, what: str, allowed: Sequence[sp.Symbol]) -> sp.Expr:
        """A user's expression in exact form and inner symbols, refused if it uses a symbol that is not allowed."""
        return self.adopt_all({what: value}, allowed)[0]

    def adopt_all(self, values: Mapping[str, Any], allowed: Sequence[sp.Symbol]) -> tuple[sp.Expr, ...]:
        """`adopt` for several named expressions, so that the parts that they share stay shared."""
        written = [checked(value, what) for what, value in values.items()]
        by_name = {symbol.name: symbol for symbol in allowed}
        inner = {part: by_name[name] for part in parts(*written) if (name := name_of(part)) in by_name}
        expressions = tuple(map(compilable, substitute_all(written, inner | decimals(*written)), values))
        for what, expression in zip(values, expressions):
            for stray in sorted({part for part in parts(expression) if part.is_Symbol} - set(allowed), key=str):
                raise InputError(self._explain(stray.name, what, allowed))
        return expressions

    def _explain(self, name: str, what: str, allowed: Sequence[sp.Symbol]) -> str:
        if name in self.symbols:
            return f"{what} uses {name}, and it may depend only on {listing(allowed)}. Write it without {name}."
        if name == "t":
            return f"{what} uses the undeclared symbol t. It cannot vary with time: make that term a state or an input."
        close = difflib.get_close_matches(name, [symbol.name for symbol in allowed], 1)
        remedy = f"Write {close[0]} if you meant it, or give" if close else "Give"
        other = ", or list it in inputs=[...]" if len(allowed) == len(self.symbols) else ""
        return f"{what} uses the undeclared symbol {name}. {remedy} its value with parameters={{{name}: ...}}{other}."

    def table(self, entries: Any, what: str, allowed: Sequence[sp.Symbol]) -> dict[sp.Symbol, Any]:
        """A dict argument, keyed by inner symbols. Its keys may be symbols or their names."""
        if entries is None:
            return {}
        if not isinstance(entries, Mapping):
            example = f" such as {{{allowed[0]}: ...}}" if allowed else ""
            raise InputError(f"{what} must be a dict{example}, and it is a {type(entries).__name__}.")
        by_name = {symbol.name: symbol for symbol in allowed}
        result = {}
        for key, value in entries.items():
            name = key if isinstance(key, str) else name_of(key)
            if name not in by_name:
                raise InputError(f"{what} has an entry for {key}. Its keys must be among: {listing(allowed)}.")
            result[by_name[name]] = value
        return result


def interval(pair: Any, what: str, open_ended: bool = False) -> tuple[sp.Expr, sp.Expr]:
    """Read (low, high). Where it may be open-ended, an end can be None or infinite."""
    if isinstance(pair, str | Mapping) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise InputError(f"{what} must be a pair (low, high), and it is {pair!r}.")
    low, high = (far if end is None else exact(end, what) for end, far in zip(pair, (-sp.oo, sp.oo)))
    if not all(end.is_number and (end.is_extended_real if open_ended else end.is_real) for end in (low, high)):
        raise InputError(f"{what} must be a pair of {'' if open_ended else 'finite '}numbers, and it is {pair}.")
    if not low < high:
        raise InputError(f"{what} must be (low, high) with low below high, and it is {pair}.")
    return low, high
