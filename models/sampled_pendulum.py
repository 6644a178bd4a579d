"""An inverted pendulum under a digital controller. `workbench track` shows it learning online as its mass grows."""

import sympy as sp

import workbench as wb

theta, omega, torque, m, l = sp.symbols("theta omega torque m l")

pendulum = wb.Plant(
    {theta: omega, omega: 9.81 / l * sp.sin(theta) + torque / (m * l**2)},
    inputs=[torque],
    domain={theta: (-1, 1), omega: (-4, 4)},
    parameters={m: 1.0, l: 0.5},
)
problem = wb.Problem(wb.sample(pendulum, dt=0.02), cost=theta**2 + omega**2 + torque**2)
change = {m: 1.6}
