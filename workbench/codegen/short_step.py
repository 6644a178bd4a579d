"""One step of a low-order Taylor series, written out as a graph, for steps that a controller's period keeps short.

A Runge-Kutta step evaluates the rates twelve times, each waiting for the last. This evaluates them once.
"""

import casadi as ca

from workbench.codegen.emit import instructions
from workbench.codegen.nodes import Node
from workbench.codegen.schemes import System, Trial
from workbench.codegen.series import Series

ORDER = 7  # its last term is 1e-8 of a mode whose rate times the step is a quarter, as in the longest usual period
_MOST_SUMS = 80  # each is written out as 15 products, so more would take seconds to compile
# Any other operation has a kink, a branch point or a flat tail, from which a series cannot see what is coming.
_FORESEEABLE = {
    *(ca.OP_INPUT, ca.OP_OUTPUT, ca.OP_CONST),
    *(ca.OP_ADD, ca.OP_SUB, ca.OP_NEG, ca.OP_TWICE, ca.OP_MUL, ca.OP_SQ, ca.OP_DIV, ca.OP_INV),
    *(ca.OP_SIN, ca.OP_COS, ca.OP_TAN),
}


def is_suitable(system: System) -> bool:
    """Whether the rates, which must not depend on time, are short and rational in the states and their sines."""
    function = ca.Function("rate", [system.x, system.held, system.shared], [system.rate])
    if any(code not in _FORESEEABLE for code, _, _ in instructions(function)):
        return False
    return len(Series(system).sums) <= _MOST_SUMS


def short_step(system: System, h: ca.SX) -> Trial:
    """x(h) = sum of x[k] h^k up to the `ORDER`. Its error is taken to be the last term."""
    terms = _coefficients(Series(system))
    state = terms[-1]
    for term in reversed(terms[:-1]):
        state = term + h * state
    return Trial(state, system.size(terms[-1]) * h ** (2 * ORDER))


def _coefficients(series: Series) -> list[ca.SX]:
    """x[0] up to x[ORDER], by the series' recurrences and x[k + 1] = rate[k] / (k + 1)."""
    factors = list(dict.fromkeys(node for _, a, b, _ in series.sums for node in (a, b)))
    known: dict[Node, list[ca.SX]] = {node: [node.value] for node in factors}
    symbols = [series.order, series.inverse, *(x.term for x in series.states)]
    symbols += [entry[0] for entry in (*series.firsts, *series.sums)]
    recurrences = ca.vertcat(*(node.term for node in (*series.rates, *factors)))
    size = len(series.states)
    terms = [ca.vertcat(*(node.value for node in nodes)) for nodes in (series.states, series.rates)]
    for k in range(1, ORDER):
        sums = [
            sum((j if weighted else 1) * known[a][j] * known[b][k - j] for j in range(1, k))
            for _, a, b, weighted in series.sums
        ]
        values = ca.vertcat(k, 1 / k, terms[k], *(node.value for _, node in series.firsts), *sums)
        found = ca.substitute(recurrences, ca.vertcat(*symbols), values)
        terms.append(found[:size] * (1 / (k + 1)))
        for node, term in zip(factors, found.elements()[size:]):
            known[node].append(term)
    return terms
