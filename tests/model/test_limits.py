from functools import reduce

import pytest
import sympy as sp

import workbench as wb

x, u, p = sp.symbols("x u p")


def doubled(expression, _):
    return sp.Add(sp.sin(expression, evaluate=False), sp.atan(expression, evaluate=False), evaluate=False)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (lambda: sp.Rational(11, 10) ** p * x, "exponent"),
        (lambda: (1 + x) ** 5000 - 1, "exponent"),
        (lambda: 2**100_000 * x, "no float"),
        (lambda: reduce(doubled, range(20), x), "too long"),
    ],
)
def test_an_expression_past_the_limits_is_refused(term, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.Plant({x: sp.Add(term(), u, evaluate=False)}, [u], domain={x: (-1, 1)}, parameters={p: 10**9})


@pytest.mark.parametrize("half", [1e-300, 1e300])
def test_a_domain_past_the_limits_is_refused_for_its_width(half):
    with pytest.raises(wb.InputError, match="wide"):
        wb.Plant({x: x + u}, [u], domain={x: (-half, half)})


def test_a_name_that_a_terminal_would_act_on_is_refused():
    name = sp.Symbol("x\x1b[2J")
    with pytest.raises(wb.InputError, match="cannot be printed"):
        wb.Plant({name: -name}, domain={name: (-1, 1)})
