"""Example 1 of Lee, Park and Choi, "Integral reinforcement learning for continuous-time input-affine nonlinear
systems with simultaneous invariant explorations", with the paper's settings and Table II's sample counts.
`workbench compare` redraws its Figs. 6 and 7 under "Online runs".

As g is zero at rest, the probing fades with the state. The paper gives no domain and no iteration count, so the unit
box and six iterations are ours.
"""

import sympy as sp

import workbench as wb

x1, x2, u = sp.symbols("x1 x2 u")
h = sp.sin(x1)

plant = wb.Plant(
    {x1: -x1 + x2, x2: -(x1 + x2) / 2 + x2 * h**2 / 2 + h * u},
    inputs=[u],
    domain={x1: (-1, 1), x2: (-1, 1)},
)
problem = wb.Problem(
    plant,
    cost=x1**2 + x2**2 + u**2,
    initial_policy={u: -3 * h * (x1 + x2) / 2},
    value_basis=[x1**2, x1 * x2, x2**2],
    policy_basis=[x1 * h, x2 * h],
    exact_value=x1**2 / 2 + x2**2,
)

# By default a recording has ten windows for each unknown: 30, 50, and 30 then 20, as in Table II.
# The paper leaves out the update of the region and the signal, so the supervisor is off.
paper = {"initial_state": [0.5, -0.5], "window": 0.1, "iterations": 6, "supervised": False}
learners = [
    wb.ExplorizedPI(signal=wb.Signal.held([0, 1.5], [2.5, -2.5], period=3), **paper),
    wb.IntegralQ1(signal=wb.Signal.held([0, 2.5], [2.5, -2.5], period=5), **paper),
    wb.IntegralQ2(signal={u: 3.5}, **paper),
]
learner = learners[1]
