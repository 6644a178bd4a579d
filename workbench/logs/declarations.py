"""A fitted plant and its hardware, as lines of a model file."""

from collections.abc import Iterable
from typing import Any

from workbench.logs.problems import load_symbol
from workbench.model import Plant
from workbench.model.hardware import Hardware


def declarations(declared: Plant, fitted: Plant, loaded: list[str], hardware: Hardware | None) -> str:
    """`loaded` names the inputs and the states that have a load, and `hardware` is any that was measured."""
    declared = declared.source or declared
    lines = []
    for name in loaded:
        load = load_symbol(declared, name)
        if name in (u.name for u in declared.u):
            lines.append(f'{load} = sp.Symbol("{load}")  # and write ({name} + {load}) for {name} in the equations')
        else:
            lines.append(f'{load} = sp.Symbol("{load}")  # and add it to the equation of {name}')
    if fitted.parameters:
        lines.append(f"parameters = {_table(fitted.parameters.items())}")
    if fitted.parameter_ranges:
        lines.append(f"parameter_ranges = {_table(fitted.parameter_ranges.items())}")
    rest = [float(value) for value in fitted.x_rest + fitted.u_rest]
    if rest != [float(value) for value in declared.x_rest + declared.u_rest]:
        lines.append(f"equilibrium = {_table(zip(fitted.x + fitted.u, rest))}  # and centre the cost on it")
    if hardware and hardware.sensors:
        timing = f"period={_number(hardware.period)}, delay={_number(hardware.delay)}"
        lines.append(f"hardware = wb.Hardware({timing}, sensors={_table(hardware.sensors.items())})")
    return "\n".join(lines)


def _table(entries: Iterable[tuple[Any, Any]]) -> str:
    """Keys are quoted, since a symbol's name need not be that of its Python variable."""
    return "{" + ", ".join(f'"{key}": {_number(value)}' for key, value in entries) + "}"


def _number(value: Any) -> str:
    return f"({', '.join(map(_number, value))})" if isinstance(value, tuple) else f"{float(value):.13g}"
