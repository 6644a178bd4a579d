"""A 1 kg quadrotor with 12 states and four rotor thrusts, as a model file."""

import sympy as sp
from sympy import cos, sin, tan

import workbench as wb

x, y, z, vx, vy, vz, roll, pitch, yaw, p, q, r = states = sp.symbols("x y z vx vy vz roll pitch yaw p q r")
f1, f2, f3, f4 = thrusts = sp.symbols("f1:5")
lift = sum(thrusts)
hover = 9.81 / 4
turning = q * sin(roll) + r * cos(roll)
limits = [2, 2, 2, 3, 3, 3, 0.7, 0.7, 1, 5, 5, 3]

plant = wb.Plant(
    {
        x: vx,
        y: vy,
        z: vz,
        vx: lift * (cos(roll) * sin(pitch) * cos(yaw) + sin(roll) * sin(yaw)) - vx / 4,
        vy: lift * (cos(roll) * sin(pitch) * sin(yaw) - sin(roll) * cos(yaw)) - vy / 4,
        vz: lift * cos(roll) * cos(pitch) - 9.81 - vz / 4,
        roll: p + turning * tan(pitch),
        pitch: q * cos(roll) - r * sin(roll),
        yaw: turning / cos(pitch),
        p: (0.17 * (f2 - f4) - 0.006 * q * r) / 0.008,
        q: (0.17 * (f3 - f1) + 0.006 * p * r) / 0.008,
        r: 0.016 * (f1 - f2 + f3 - f4) / 0.014,
    },
    inputs=thrusts,
    domain={state: (-limit, limit) for state, limit in zip(states, limits)},
    equilibrium=dict.fromkeys(thrusts, hover),
    input_limits=dict.fromkeys(thrusts, (0, 6)),
)
weights = [4, 4, 4, 1, 1, 1, 2, 2, 2, 0.1, 0.1, 0.1]
straying = sum(weight * state**2 for weight, state in zip(weights, states))
problem = wb.Problem(plant, cost=straying + sum((thrust - hover) ** 2 for thrust in thrusts))
