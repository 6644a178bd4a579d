"""An averaged boost converter from 12 V to 24 V. The inductor current i is in amperes, and the output v in volts."""

import sympy as sp

import workbench as wb

i, v, duty, L, C, R, source = sp.symbols("i v duty L C R source")

plant = wb.Plant(
    {i: (source - (1 - duty) * v) / L, v: ((1 - duty) * i - v / R) / C},
    inputs=[duty],
    domain={i: (0, 8), v: (18, 30)},
    parameters={L: 100e-6, C: 220e-6, R: 12, source: 12},
    equilibrium={i: 4, v: 24, duty: 0.5},
    input_limits={duty: (0.05, 0.95)},
)
problem = wb.Problem(plant, cost=0.1 * (i - 4) ** 2 + (v - 24) ** 2 + 100 * (duty - 0.5) ** 2)
