"""Example 2 of Lee, Park and Choi, "Integral reinforcement learning for continuous-time input-affine nonlinear
systems with simultaneous invariant explorations", with the paper's settings.
In case 1, the actor basis holds the exact policy. `workbench verify` redraws its Figs. 8 and 9.
The paper prints the optimal actor weights as [0, 0, 1, 2]. They are [0, 0, -1, -2].

The paper gives no range for its errors, so they are taken over the range that the data covered. The domain is ours.
"""

import sympy as sp

import workbench as wb

x1, x2, u = sp.symbols("x1 x2 u")
h = sp.cos(2 * x1) + 2

plant = wb.Plant(
    {x1: -x1 + x2, x2: -(x1 + x2) / 2 + x2 * h**2 / 2 + h * u},
    inputs=[u],
    domain={x1: (-1, 1), x2: (-1, 1)},
)
problem = wb.Problem(
    plant,
    cost=x1**2 + x2**2 + u**2,
    initial_policy={u: -h * (x1 / 2 + x2)},
    value_basis=[x1**2, x1 * x2, x2**2],
    policy_basis=[x1 * sp.cos(2 * x1), x1, x2 * sp.cos(2 * x1), x2],
    exact_value=x1**2 / 2 + x2**2,
)
learner = wb.IntegralQ1(
    initial_state=[0, 0],
    supervised=False,  # the paper leaves out the update of the region and the signal
    window=0.025,
    windows=40,
    signal=wb.Signal.held([0, 0.5], [1, -1], period=1),
    iterations=6,
)
