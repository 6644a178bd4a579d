import math
from functools import reduce

import pytest
import sympy as sp

import workbench as wb
from workbench.model.evaluate import Vectorised
from workbench.model.text import shared_text
from workbench.symbolic.lqr import lqr

x, u, p = sp.symbols("x u p")


def doubled(expression, _):
    return sp.Add(sp.sin(expression, evaluate=False), sp.atan(expression, evaluate=False), evaluate=False)


@pytest.mark.parametrize(
    ("term", "cause"),
    [
        (lambda: sp.Rational(11, 10) ** p * x, "exponent"),
        (lambda: (1 + x) ** 5000 - 1, "exponent"),
        (lambda: 2**100_000 * x, "no float"),
    ],
)
def test_an_expression_past_the_limits_is_refused(term, cause):
    with pytest.raises(wb.InputError, match=cause):
        wb.Plant({x: sp.Add(term(), u, evaluate=False)}, [u], domain={x: (-1, 1)}, parameters={p: 10**9})


def test_shared_parts_count_once_and_the_text_names_them(monkeypatch):
    rate = reduce(doubled, range(20), x)
    plant = wb.Plant({x: sp.Add(rate, u, evaluate=False)}, [u], domain={x: (-1, 1)})
    assert plant.unit.linearisation.a[0, 0] == pytest.approx(2**20)
    written = shared_text(plant.rates[0])
    assert len(written) < 2000
    expected = reduce(lambda value, _: math.sin(value) + math.atan(value), range(20), 1e-6) + 0.5
    assert Vectorised([x, u], [wb.read_expression(written)])([1e-6, 0.5]) == pytest.approx(expected)
    monkeypatch.setattr("workbench.model.expressions.MAX_OPERATIONS", 59)
    with pytest.raises(wb.InputError, match="60 operations"):
        wb.Plant({x: rate}, domain={x: (-1, 1)})


@pytest.mark.parametrize("half", [1e-300, 1e300])
def test_a_domain_past_the_limits_is_refused_for_its_width(half):
    with pytest.raises(wb.InputError, match="wide"):
        wb.Plant({x: x + u}, [u], domain={x: (-half, half)})


@pytest.mark.parametrize("text", ["x\x1b[2J", "=1+1"])
def test_a_name_that_a_terminal_or_a_spreadsheet_would_act_on_is_refused(text):
    name = sp.Symbol(text)
    with pytest.raises(wb.InputError, match="cannot be printed"):
        wb.Plant({name: -name}, domain={name: (-1, 1)})


@pytest.mark.parametrize("half", [1e-15, 1e14])
def test_a_cost_is_smooth_and_seen_at_either_end_of_the_widths(half):
    plant = wb.Plant({x: x + half * u}, [u], domain={x: (-half, half)})
    gain = lqr(wb.Problem(plant, (x / half) ** 2 + u**2)).policy[0].diff(plant.x[0])
    assert float(gain) * half == pytest.approx(-1 - 2**0.5)
