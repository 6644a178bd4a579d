"""A two-link arm held upright by its joint torques, with equations from Kane's method. In radians and newton metres."""

import sympy as sp
from sympy.physics import mechanics as me

import workbench as wb

q1, q2, w1, w2, tau1, tau2 = me.dynamicsymbols("q1 q2 w1 w2 tau1 tau2")
m1, m2, l1, l2, g = sp.symbols("m1 m2 l1 l2 g")

ground = me.ReferenceFrame("ground")
upper = ground.orientnew("upper", "Axis", (q1, ground.z))
fore = upper.orientnew("fore", "Axis", (q2, upper.z))
upper.set_ang_vel(ground, w1 * ground.z)
fore.set_ang_vel(upper, w2 * ground.z)

shoulder = me.Point("shoulder")
shoulder.set_vel(ground, 0)
elbow = shoulder.locatenew("elbow", l1 * upper.y)
hand = elbow.locatenew("hand", l2 * fore.y)
elbow.v2pt_theory(shoulder, ground, upper)
hand.v2pt_theory(elbow, ground, fore)

weights = [(elbow, -m1 * g * ground.y), (hand, -m2 * g * ground.y)]
torques = [(upper, (tau1 - tau2) * ground.z), (fore, tau2 * ground.z)]
kane = me.KanesMethod(ground, [q1, q2], [w1, w2], [q1.diff() - w1, q2.diff() - w2])
kane.kanes_equations([me.Particle("motor", elbow, m1), me.Particle("load", hand, m2)], weights + torques)

x, u = sp.Matrix([q1, q2, w1, w2]), sp.Matrix([tau1, tau2])
plant = wb.Plant(
    dict(zip(x, kane.rhs())),
    inputs=[tau1, tau2],
    domain={q1: (-sp.pi / 4, sp.pi / 4), q2: (-sp.pi / 4, sp.pi / 4), w1: (-3, 3), w2: (-3, 3)},
    parameters={m1: 2, m2: 1, l1: 0.4, l2: 0.3, g: 9.81},
)
problem = wb.Problem(plant, cost=x.T * sp.diag(100, 100, 1, 1) * x + u.T * u / 10)
