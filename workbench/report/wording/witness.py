"""A witness in one sentence, from its record."""

from collections.abc import Mapping
from typing import Any

from workbench.model.text import assignment
from workbench.report.page import number, percentage


def witness_sentence(record: Mapping[str, Any]) -> str:
    """Where the run starts, under what conditions, and what it then does."""
    conditions = [_values(record["parameters"], 6)] if record["parameters"] else []
    if setpoints := record.get("setpoints"):
        conditions.append(f"the set point {_values(setpoints, 6)}")
    if record.get("disturbed"):
        conditions.append("sensor errors and disturbances within their bounds")
    under = f" with {' and '.join(conditions)}" if conditions else ""
    return f"From {_values(record['start'], 6)}{under}, {_outcome(record)}."


def _values(table: Mapping[Any, float], digits: int) -> str:
    return assignment(table, table.values(), digits)


def _outcome(record: Mapping[str, Any]) -> str:
    match record["kind"]:
        case "domain":
            return f"{record['state']} is outside the domain at {number(record['time'], 3)} s"
        case "accuracy":
            return (
                f"{record['state']} is {number(record['error'])} from {number(record['goal'])} at "
                f"{number(record['time'], 3)} s, where {number(record['allowed'])} is allowed"
            )
        case "rest point":
            return f"the state settles at another rest point, {_values(record['point'], 4)}"
        case "cycle":
            return f"the state settles on a cycle of {number(record['period'])} s through {_values(record['point'], 4)}"
        case "rise":
            return f"the Lyapunov function has risen at {number(record['time'], 3)} s"
        case _:
            cost, cheaper = record["cost"], record["cheaper_cost"]
            return (
                f"the controller costs {number(cost, 6)}, which is {percentage(cost / cheaper - 1)} more than a "
                f"trajectory that costs {number(cheaper, 6)}"
            )
