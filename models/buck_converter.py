"""A buck converter that must hold any voltage from 9 to 15 V under an unknown load, and never pass 8 A."""

import sympy as sp

import workbench as wb

i, v, duty = sp.symbols("i v duty")
supply, L, C, r, R, load = sp.symbols("supply L C r R load")

plant = wb.Plant(
    {i: (supply * duty - r * i - v) / L, v: (i - v / R - load) / C},
    inputs=[duty],
    domain={i: (-4, 8), v: (4, 18)},
    parameters={supply: 24, L: 1e-4, C: 2.2e-4, r: 0.05, R: 6, load: 1},
    parameter_ranges={load: (0, 3)},
    equilibrium={i: 3, v: 12, duty: 0.50625},
    input_limits={duty: (0, 0.95)},
)
problem = wb.Problem(plant, cost=(i - 3) ** 2 + (v - 12) ** 2 + 100 * (duty - 0.50625) ** 2)

hardware = wb.Hardware(period=1e-5, delay=1e-5, sensors={i: 0.02, v: 0.01}, setpoints={v: (9, 15)}, precision="float")
requirements = wb.Requirements(starts={i: (2, 4), v: (11, 13)}, accuracy={v: 0.15}, settling_time=0.01)
