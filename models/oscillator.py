"""The nonlinear oscillator of Abu-Khalaf and Lewis (2005), which left alone settles on a circle.

Add `input_limits={u: (-1, 1)}` to the plant for their saturated version.
"""

import sympy as sp

import workbench as wb

x1, x2, u = sp.symbols("x1 x2 u")
square = x1**2 + x2**2

plant = wb.Plant(
    {x1: x1 + x2 - x1 * square, x2: -x1 + x2 - x2 * square + u},
    inputs=[u],
    domain={x1: (-1.2, 1.2), x2: (-1.2, 1.2)},
)
problem = wb.Problem(plant, cost=square + u**2, initial_policy={u: -5 * x1 - 3 * x2})
