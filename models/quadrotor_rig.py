"""A 30 g planar quadrotor under motion capture, with a gyro, a radio link and gusts. No speed is measured."""

import sympy as sp

import workbench as wb

y, z, roll, vy, vz, spin, left, right = sp.symbols("y z roll vy vz spin left right")
m, J, arm, g, gust = sp.symbols("m J arm g gust")
hover = m * g / 2

plant = wb.Plant(
    {
        y: vy,
        z: vz,
        roll: spin,
        vy: -(left + right) * sp.sin(roll) / m + gust,
        vz: (left + right) * sp.cos(roll) / m - g,
        spin: arm * (right - left) / J,
    },
    inputs=[left, right],
    domain={y: (-1, 1), z: (0, 2), roll: (-0.6, 0.6), vy: (-2, 2), vz: (-2, 2), spin: (-8, 8)},
    parameters={m: 0.03, J: 1.4e-5, arm: 0.046, g: 9.81, gust: 0},
    equilibrium={z: 1, left: hover, right: hover},
    input_limits={left: (0, 0.3), right: (0, 0.3)},
)
straying = y**2 + (z - 1) ** 2 + roll**2 + 0.1 * (vy**2 + vz**2) + 0.01 * spin**2
problem = wb.Problem(plant, cost=straying + 100 * ((left - hover) ** 2 + (right - hover) ** 2))

hardware = wb.Hardware(
    period=0.01,
    delay=0.015,
    sensors={y: 0.002, z: 0.002, roll: 0.003, spin: 0.02},
    disturbances={gust: (-0.1, 0.1)},
    setpoints={z: (0.7, 1.3)},
)
requirements = wb.Requirements(
    starts={y: (-0.2, 0.2), z: (0.8, 1.2), roll: (-0.1, 0.1), vy: (-0.2, 0.2)},
    accuracy={y: 0.15, z: 0.05},
    settling_time=4,
)
