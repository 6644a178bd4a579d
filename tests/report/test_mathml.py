import math
import re
from xml.etree import ElementTree

import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.report.mathml import typeset
from workbench.report.terms import Sizes

x, y, spin = sp.symbols("x y spin")
POINT = {"x": 0.7, "y": 1.3, "spin": 0.4}


def as_read(expression, sizes=None):
    """The formula in Python's notation, from nothing but what a reader sees."""

    def read(element):
        parts = [read(child) for child in element]
        if element.tag == "mfrac":
            return f"(({parts[0]})/({parts[1]}))"
        if element.tag == "msup":
            return f"{parts[0]}**({parts[1]})"
        if element.tag == "msqrt":
            return f"sqrt({''.join(parts)})"
        return "*" if element.tag == "mspace" else "".join(parts) or element.text

    markup = str(typeset(expression, sizes)).replace("<wbr>", "").replace("&nbsp;", " ")
    return read(ElementTree.fromstring(f"<all>{markup}</all>")).translate(str.maketrans("−·×", "-**"))


def combined(inner):
    pairs = st.tuples(inner, inner)
    return st.one_of(
        pairs.map(lambda pair: sp.Add(*pair, evaluate=False)),
        pairs.map(lambda pair: sp.Mul(*pair, evaluate=False)),
        inner.map(lambda a: sp.Mul(-1, a, evaluate=False)),
        inner.map(lambda a: sp.sin(a, evaluate=False)),
        inner.map(lambda a: sp.Pow(2, sp.cos(a, evaluate=False), evaluate=False)),
        st.tuples(inner, st.integers(2, 3)).map(lambda pair: sp.Pow(*pair, evaluate=False)),
        st.tuples(inner, st.sampled_from([-1, -2, sp.S.Half])).map(
            lambda pair: sp.Pow(sp.Add(sp.Pow(pair[0], 2, evaluate=False), 1, evaluate=False), pair[1], evaluate=False)
        ),
    )


LEAVES = st.sampled_from([x, y, spin, *map(sp.Rational, ["3", "-2", "2/3", "-1/7", "0.25", "1.5e-7", "12.5"])])


@settings(max_examples=150)
@given(st.recursive(LEAVES, combined, max_leaves=10))
def test_what_is_shown_reads_as_the_same_function(expression):
    expected = float(expression.evalf(30, subs={sp.Symbol(name): value for name, value in POINT.items()}))
    assert eval(as_read(expression), vars(math) | POINT) == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(
    ("expression", "shown"),
    [
        (spin * sp.sin(x), "spin·sin(x)"),
        (3 * 2**x, "3·2x"),
        (sp.Mul(-1, x + y, evaluate=False), "−(x+y)"),
        (x - sp.Rational("1000.0312"), "x−1000.0312"),
        (sp.Function("q")(wb.t).diff(wb.t) ** 2, "qdot2"),
    ],
)
def test_known_formulas(expression, shown):
    assert re.sub("<[^>]*>", "", typeset(expression)) == shown


def test_terms_come_by_their_size_on_the_domain_and_only_small_ones_are_left_out():
    sizes = Sizes(wb.Plant({x: -x, y: -y}, domain={x: (-0.5, 0.5), y: (-10, 10)}))
    total = 10**6 + sum(x**k for k in range(1, 41)) - y**9 / 10**9
    assert as_read(total, sizes).startswith("-1*10**(-9)*y**(9)+x+x**(2)+")
    terms = sizes.terms(total)
    assert terms.omitted + len(terms.shown) == 42 and 10**6 in terms.shown
    assert terms.share == pytest.approx(0.5 ** (40 - terms.omitted), rel=0.01)
    assert Sizes().terms(sum(x**k for k in range(1, 41))).omitted == 0


def test_a_formula_whose_shared_parts_cannot_be_written_out_is_named_as_such():
    shared = x
    for _ in range(40):
        shared = sp.Add(sp.sin(shared, evaluate=False), sp.cos(shared, evaluate=False), evaluate=False)
    assert "too long to show" in as_read(shared)
