"""A steel ball held 14 mm under an electromagnet, in metres, amperes and volts."""

import sympy as sp

import workbench as wb

gap, speed, current, voltage = sp.symbols("gap speed current voltage")
m, g, k, R, L = sp.symbols("m g k R L")

plant = wb.Plant(
    {gap: speed, speed: g - k / (2 * m) * (current / gap) ** 2, current: (voltage - R * current) / L},
    inputs=[voltage],
    domain={gap: (0.010, 0.018), speed: (-0.1, 0.1), current: (1.2, 2.8)},
    parameters={m: 0.068, g: 9.81, k: 6.53e-5, R: 11, L: 0.4125},
    equilibrium={gap: 0.014, current: 2.001, voltage: 22.01},
    input_limits={voltage: (0, 48)},
)
problem = wb.Problem(plant, cost=((gap - 0.014) / 0.002) ** 2 + (speed / 0.1) ** 2 + ((voltage - 22.01) / 10) ** 2)
