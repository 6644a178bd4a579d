"""The F-8 Crusader near stall (Garrard and Jordan, 1977): angle of attack, pitch angle and pitch rate."""

import sympy as sp

import workbench as wb

alpha, theta, q, tail = sp.symbols("alpha theta q tail")
lift = -0.877 * alpha + 0.47 * alpha**2 + 3.846 * alpha**3 - 0.019 * theta**2
moment = -4.208 * alpha - 0.47 * alpha**2 - 3.564 * alpha**3

plant = wb.Plant(
    {
        alpha: (1 - 0.088 * alpha - alpha**2) * q + lift + (-0.215 + 0.28 * alpha**2) * tail,
        theta: q,
        q: -0.396 * q + moment + (-20.967 + 6.265 * alpha**2) * tail,
    },
    inputs=[tail],
    domain={alpha: (-0.5, 0.5), theta: (-0.5, 0.5), q: (-1, 1)},
)
problem = wb.Problem(plant, cost=(alpha**2 + theta**2 + q**2) / 8 + tail**2 / 2)
