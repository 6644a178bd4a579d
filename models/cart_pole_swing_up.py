"""A pole that hangs from a cart, to be swung up and balanced with a limited force on a short rail."""

import sympy as sp

import workbench as wb

p, v, theta, omega, force, M, m, l, g = sp.symbols("p v theta omega force M m l g")
acceleration = (force + m * sp.sin(theta) * (l * omega**2 - g * sp.cos(theta))) / (M + m * sp.sin(theta) ** 2)

plant = wb.Plant(
    {p: v, v: acceleration, theta: omega, omega: (g * sp.sin(theta) - sp.cos(theta) * acceleration) / l},
    inputs=[force],
    domain={p: (-2, 2), v: (-6, 6), theta: (-1, 5), omega: (-14, 14)},
    parameters={M: 1.0, m: 0.1, l: 0.5, g: 9.81},
    input_limits={force: (-15, 15)},
)
problem = wb.Problem(plant, cost=p**2 + theta**2 + (v**2 + omega**2 + force**2) / 10)
requirements = wb.Requirements(starts={p: (-0.02, 0.02), theta: (3.12, 3.16)})
