"""An inverted pendulum, held upright by a torque at its pivot."""

import sympy as sp

import workbench as wb

theta, omega, torque, m, l = sp.symbols("theta omega torque m l")

plant = wb.Plant(
    {theta: omega, omega: 9.81 / l * sp.sin(theta) + torque / (m * l**2)},
    inputs=[torque],
    domain={theta: (-1, 1), omega: (-4, 4)},
    parameters={m: 1.0, l: 0.5},
)
problem = wb.Problem(plant, cost=theta**2 + omega**2 + torque**2)
