"""The Van der Pol oscillator in reversed time. It has no inputs: `workbench certify` proves its basin."""

import sympy as sp

import workbench as wb

x1, x2 = sp.symbols("x1 x2")

plant = wb.Plant({x1: -x2, x2: x1 + (x1**2 - 1) * x2}, domain={x1: (-3, 3), x2: (-3, 3)})
requirements = wb.Requirements(starts={x1: (-0.8, 0.8), x2: (-0.8, 0.8)})
