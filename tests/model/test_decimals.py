import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

from workbench.model.decimals import with_decimals
from workbench.model.expressions import decimal, exact

x, y = sp.symbols("x y", real=True)
WEIGHTS = st.floats(-1e3, 1e3).map(lambda weight: decimal(float(f"{weight:.12g}")))


def test_a_weight_prints_as_its_decimal():
    weight = sp.Rational(260791156447, 10**17)
    assert str(with_decimals(weight * x**5 + y / 3)) == "2.60791156447e-6*x**5 + y/3"


@given(WEIGHTS, WEIGHTS, WEIGHTS)
def test_reading_it_back_gives_the_very_same_function(a, b, c):
    policy = sp.Max(-3, a * (x - b) ** 3 + b * sp.tanh(c * y + a) - b * sp.tanh(a) + c * sp.sqrt(x + a), evaluate=False)
    assert exact(with_decimals(policy), "policy") == policy
