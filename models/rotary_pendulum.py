"""A desktop rotary pendulum, upright at alpha = 0, with two encoders of 2048 counts a turn and no tachometer."""

import sympy as sp

import workbench as wb

theta, alpha, dtheta, dalpha, V = sp.symbols("theta alpha dtheta dalpha V")
Rm, km, br, bp = sp.symbols("Rm km br bp")
Jr, Jp, coupling, weight = sp.symbols("Jr Jp coupling weight")
sin, cos = sp.sin(alpha), sp.cos(alpha)

inertia = sp.Matrix([[Jr + Jp * sin**2, -coupling * cos], [-coupling * cos, Jp]])
motor = km * (V - km * dtheta) / Rm
torques = sp.Matrix(
    [
        motor - br * dtheta - 2 * Jp * sin * cos * dtheta * dalpha - coupling * sin * dalpha**2,
        Jp * sin * cos * dtheta**2 + weight * sin - bp * dalpha,
    ]
)
arm, pendulum = inertia.adjugate() @ torques / (inertia[0, 0] * inertia[1, 1] - inertia[0, 1] ** 2)

plant = wb.Plant(
    {theta: dtheta, alpha: dalpha, dtheta: arm, dalpha: pendulum},
    inputs=[V],
    domain={theta: (-2, 2), alpha: (-0.6, 0.6), dtheta: (-20, 20), dalpha: (-15, 15)},
    parameters={
        Rm: 8.4,
        km: 0.042,
        br: 5e-4,
        bp: 5e-5,
        Jr: 4.024e-4,
        Jp: 1.331e-4,
        coupling: 1.316e-4,
        weight: 0.015186,
    },
    parameter_ranges={Rm: (7.6, 9.2)},
    input_limits={V: (-10, 10)},
)
problem = wb.Problem(plant, cost=10 * theta**2 + 10 * alpha**2 + (dtheta**2 + dalpha**2) / 10 + V**2)

hardware = wb.Hardware(period=0.002, delay=0.002, sensors={theta: 0.00154, alpha: 0.00154})
requirements = wb.Requirements(
    starts={theta: (-0.2, 0.2), alpha: (-0.1, 0.1), dtheta: (-0.5, 0.5), dalpha: (-0.5, 0.5)},
    accuracy={theta: 0.3, alpha: 0.08},
    settling_time=3,
)
