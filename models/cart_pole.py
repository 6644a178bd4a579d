"""A pole balanced on a cart, which a force pushes along a rail."""

import sympy as sp

import workbench as wb

p, v, theta, omega, force, M, m, l, g = sp.symbols("p v theta omega force M m l g")
acceleration = (force + m * sp.sin(theta) * (l * omega**2 - g * sp.cos(theta))) / (M + m * sp.sin(theta) ** 2)

plant = wb.Plant(
    {p: v, v: acceleration, theta: omega, omega: (g * sp.sin(theta) - sp.cos(theta) * acceleration) / l},
    inputs=[force],
    domain={p: (-2, 2), v: (-3, 3), theta: (-0.6, 0.6), omega: (-3, 3)},
    parameters={M: 1.0, m: 0.1, l: 0.5, g: 9.81},
)
problem = wb.Problem(plant, cost=p**2 + v**2 + theta**2 + omega**2 + force**2)
