import math

import numpy as np
import pytest
import sympy as sp
from examples import u, x, y
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.model.text import text

BOX = {x: (-1, 1), y: (-1, 1)}


def test_dynamics_split_into_f_and_g():
    v, k = sp.symbols("v k")
    gain = sp.Piecewise((2 * u, x > 0), (u, True))
    plant = wb.Plant(
        {x: (y + k * u) / (2 + x), y: sp.cos(x) * (u - 3 * v) + gain}, [u, v], domain=BOX, parameters={k: 2}
    )
    assert (
        sp.simplify(plant.f + plant.g @ sp.Matrix(plant.u) - sp.Matrix(plant.rates)).subs(plant.x[0], 0.5).norm() == 0
    )
    assert not plant.f.has(*plant.u) and not plant.g.has(*plant.u)


def test_an_input_that_is_affine_only_once_expanded():
    plant = wb.Plant({x: (u + x) ** 2 - u**2}, [u], domain={x: (-1, 1)})
    assert plant.present(plant.g[0]) == 2 * x


@pytest.mark.parametrize(
    ("term", "words"), [(u + u**3, r"u\*\*3"), (sp.Piecewise((2 * u, u > 1), (u, True)), "u > 1"), (sp.tanh(u), "tanh")]
)
def test_what_needs_affine_dynamics_names_the_term_that_is_not(term, words):
    plant = wb.Plant({x: term - x}, [u], domain={x: (-1, 1)})
    assert not plant.is_affine
    assert plant.unit.linearisation.b == 1
    with pytest.raises(wb.InputError, match=f"affine.*{words}"):
        _ = plant.g


def test_a_range_that_moves_the_equilibrium_is_named():
    m, k = sp.symbols("m k")
    options = {"parameters": {m: 2, k: 1}, "parameter_ranges": {m: (1, 3), k: (1, 2)}, "equilibrium": {u: 9.81 * m}}
    plant = wb.Plant({x: u / m - 9.81 - k * x}, [u], domain={x: (-1, 1)}, **options)
    assert [p.name for p in plant.moving_parameters] == ["m"]


@pytest.mark.parametrize(
    ("rate", "settings", "words"),
    [
        (-x + sp.sqrt(u + 0.25) - 0.5, {}, "no finite value at u = .*input_limits"),
        (1 - x + u, {}, "not an equilibrium.*x = 0, u = -1"),
        (1 + x**2, {}, "No point at rest"),
        (-sp.Symbol("k") * x, {}, "undeclared symbol k"),
        (-x * sp.sin(wb.t), {}, "vary with time"),
        (sp.besselj(1, x), {}, "besselj cannot be compiled"),
        (sp.floor(x), {}, "floor cannot be compiled"),
        (sp.I * x, {}, "not finite and real"),
        ("-x + u", {}, "without quotes"),
        (x / (x - 0.537), {}, "not finite on the domain.*x = 0.53"),
        (x / sp.expand((x - 0.3) ** 2), {}, "not finite on the domain"),
        (sp.tan(2 * x), {}, "not finite on the domain"),
        (sp.log(1 + x), {}, "not finite on the domain"),
        (sp.sqrt(x + 0.25) - 0.5, {}, "not finite on the domain"),
        (sp.sin(x) / x - 1, {}, "sinc"),
        (sp.Piecewise((-x, x < 0.5)), {}, "not finite on the domain"),
        (-x, {"domain": {x: (0, 1)}}, "does not surround"),
        (-x, {"domain": {x: (1, -1)}}, "low below high"),
        (-x, {"domain": {x: (-1, math.inf)}}, "finite numbers"),
        (-x, {"domain": {}}, "no range for x"),
        (-x, {"input_limits": {u: (1, 2)}}, "limits of u do not surround"),
        (-x, {"input_limits": {y: (-1, 2)}}, "entry for y"),
        (-x, {"parameters": {x: 1}}, "declared twice"),
        (-x, {"parameters": {y: math.nan}}, "finite real number"),
        (-x, {"parameters": {y: 1}, "parameter_ranges": {y: (2, 3)}}, "leaves out its value"),
        (-x, {"dt": -1}, "dt must be"),
    ],
)
def test_refusals_name_the_cause(rate, settings, words):
    with pytest.raises(wb.InputError, match=words):
        wb.Plant({x: rate}, [u], **{"domain": {x: (-1, 1)}, **settings})


@pytest.mark.parametrize(
    "rate",
    [
        sp.sqrt(1 + x) - 1,
        x / sp.exp(-40 * x),
        x / (1e-12 + sp.exp(40 * x)),
        x / (1e-6 + x**2),
        sp.Piecewise((sp.sqrt(x) * x, x > 0), (x, True)),
        sp.Piecewise((1 / x, sp.Abs(x) > 0.5), (4 * x, True)),
        sp.sec(x) - 1 + sp.Heaviside(x - 0.5),
    ],
)
def test_finite_dynamics_are_accepted(rate):
    assert wb.Plant({x: rate}, domain={x: (-1, 1)}).x_rest == (0,)


def test_too_many_states_are_refused():
    states = sp.symbols("s:17")
    with pytest.raises(wb.InputError, match="17 states, and the limit is 16"):
        wb.Plant({s: -s for s in states}, domain=dict.fromkeys(states, (-1, 1)))


@given(st.floats(0.1, 1.4))
def test_a_typed_equilibrium_is_refined_by_moving_the_input(angle):
    angle = float(f"{angle:.4g}")
    rest = {x: angle, u: float(f"{-19.62 * math.sin(angle):.4g}")}
    plant = wb.Plant({x: y, y: 19.62 * sp.sin(x) + u}, [u], domain={x: (0, 2), y: (-1, 1)}, equilibrium=rest)
    assert plant.unit.x_rest.tolist() == [angle, 0]
    assert plant.unit.u_rest[0] == pytest.approx(-19.62 * math.sin(angle), rel=1e-14)
    assert [rate.subs(dict.fromkeys(plant.unit.z + plant.unit.v, 0)) for rate in plant.unit.rates] == [0, 0]


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_states_move_where_no_input_can_do_it(size):
    domain = {x: (size, 2 * size), y: (-1, 1)}
    plant = wb.Plant({x: 2 * size - x**2 / size, y: u - y}, [u], domain=domain, equilibrium={x: 1.414 * size})
    assert plant.unit.x_rest[0] == pytest.approx(math.sqrt(2) * size, rel=1e-14)


def test_linearisation_at_sinc_and_at_a_kink():
    plant = wb.Plant({x: sp.sinc(y) * u - x * sp.Abs(x), y: sp.sinc(x) - 1 - 3 * y}, [u], domain=BOX)
    np.testing.assert_array_equal(plant.unit.linearisation.a, [[0, 0], [0, -3]])
    np.testing.assert_array_equal(plant.unit.linearisation.b, [[1], [0]])


def test_symbols_match_by_name_whatever_they_assume():
    e, i, s = sp.Symbol("E", positive=True), sp.Symbol("I"), sp.Symbol("S", real=True)
    plant = wb.Plant({i: -e * sp.Symbol("I", real=True) + s}, [s], domain={"I": (-1, 1)}, parameters={e: 2})
    assert plant.present(plant.nominal(plant.rates[0])) == -2 * i + s


def test_states_may_be_functions_of_time():
    q = sp.Function("q")(sp.Symbol("t"))
    plant = wb.Plant({q: q.diff(), q.diff(): u - sp.sin(q)}, [u], domain={q: (-1, 1), q.diff(): (-1, 1)})
    assert text(plant.rates[0]) == "q_dot"
    assert plant.present(plant.rates[1]) == u - sp.sin(q)


def test_policies_are_centred_and_clipped_once():
    plant = wb.Plant(
        {x: sp.sin(x) + u}, [u], domain={x: (0, 2)}, equilibrium={x: 1, u: -0.8415}, input_limits={u: (-2, 0)}
    )
    (law,) = plant.adopt_policy({u: -0.8415 - 5 * (x - 1)})
    assert plant.at_rest(law) == plant.u_rest[0]
    assert [law.subs(plant.x[0], end) for end in (0, 2)] == [0, -2]
    assert plant.adopt_policy({u: law}) == (law,)
    with pytest.raises(wb.InputError, match="resting input"):
        plant.adopt_policy({u: -5 * (x - 1)})


@given(st.lists(st.floats(-1e12, 1e12).filter(lambda c: abs(c) > 1e-30), min_size=4, max_size=4))
def test_text_reads_back_exactly(numbers):
    e, keyword, pi = sp.symbols("E lambda pi")
    a, b, c, d = (sp.Rational(repr(number)) for number in numbers)
    expression = a * e**2 / (b + keyword) - c / pi + sp.E * sp.pi * (pi - d) ** 3 + sp.sqrt(e) / 3
    assert sp.sympify(text(expression), locals={"E": e, "pi": pi}, rational=True) == expression
    assert wb.read_expression(text(expression)) == expression


def test_any_name_and_any_function_reads_back():
    micro, mu, sine, spaced = map(sp.Symbol, ["\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}", "sin", "θ '"])
    cases = sp.Piecewise((micro, (mu > 1) & ~sp.Eq(sine, 2)), (sp.Max(mu, -spaced / 8), mu <= 0), (sp.sin(sine), True))
    expression = cases + sp.Rational("1e-30") * sp.atan2(micro, mu) + sp.Add(*(mu**k for k in range(1, 1000)))
    assert wb.read_expression(text(expression)) == expression
    q = sp.Function("q")(wb.t)
    assert wb.read_expression("0.1*q_dot", [q.diff()]) == q.diff() / 10


@pytest.mark.parametrize("written", ["", "x +", "print(1)", "x.real", "2**2**99", "1e99999999"])
def test_other_text_is_refused_and_never_run(written):
    with pytest.raises(wb.InputError, match="not an expression"):
        wb.read_expression(written)


@pytest.mark.parametrize("power", [(x + 1) ** x, (1.8 * x) ** (1 / 1.4), (12 * x) ** -0.6123457])
def test_a_power_with_a_long_exponent(power):
    """At rest these are roots of a degree of millions or more, which sympy would write out as integers."""
    rest = 0.623456
    held = float(sp.lambdify(x, power)(rest))
    plant = wb.Plant({x: u - power}, [u], domain={x: (0.3, 1)}, equilibrium={x: rest, u: round(held, 5)})
    assert plant.unit.u_rest == pytest.approx([held], rel=1e-14)
    assert plant.unit.linearisation.a[0, 0] == pytest.approx(-sp.lambdify(x, power.diff(x))(rest))
    assert wb.simulate(plant, initial_states=[rest], times=[0, 1]).states[0, 1] == pytest.approx(rest, abs=1e-12)
