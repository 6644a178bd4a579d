"""The sampled oscillator of Zhao, Xia and Wang, "Model-free optimal control for affine nonlinear systems with
convergence analysis". `workbench compare` redraws its Figs. 5 to 7: two initial policies end at nearly the same
controller. Their costs agree closely and their actions less so, as ten units fit this value only roughly.

From the paper: 10 and 8 hidden units, 1000 transitions and ten iterations.

Our copy of the paper has lost its equations, so the rest is ours. The plant is inferred from the work that it cites.
We chose the sample time, the cost, both initial policies, the domain, the action range, the penalties and the state
that the figures start from.
"""

import sympy as sp

import workbench as wb

x1, x2, u = sp.symbols("x1 x2 u")
square = x1**2 + x2**2
first, second = {u: -5 * x1 - 3 * x2}, {u: -3 * x1 - 2.5 * x2}

oscillator = wb.Plant(
    {x1: x1 + x2 - x1 * square, x2: -x1 + x2 - x2 * square + u},
    inputs=[u],
    domain={x1: (-1.2, 1.2), x2: (-1.2, 1.2)},
)
problem = wb.Problem(wb.sample(oscillator, dt=0.05), cost=square + u**2, initial_policy=first)

settings = {"critic_units": 10, "actor_units": 8, "transitions": 1000, "iterations": 10}
learner = wb.ADHDP(**settings)
learners = {"learned from policy 1": learner, "learned from policy 2": wb.ADHDP(initial_policy=second, **settings)}
shown_state = [0, 1]
