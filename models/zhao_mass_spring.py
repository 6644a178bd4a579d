"""The mass-spring example of Zhao, Xia and Wang, "Model-free optimal control for affine nonlinear systems with
convergence analysis". `workbench compare` redraws its Figs. 2 to 4, and `workbench verify` proves the neural loop.

From the paper: networks of 3-8-1 and 2-6-1, 1000 transitions, ten iterations, and time-based ADP with the same actor.

Our copy of the paper has lost its equations, so the rest is ours. The plant is inferred from the works that it cites.
We chose the cost, the initial policy, the domain, the action range, the penalties, the polynomial degree and the
state that the figures start from.
"""

import sympy as sp

import workbench as wb

x1, x2, u = sp.symbols("x1 x2 u")

plant = wb.Plant(
    {x1: x1 + 0.05 * x2, x2: -0.0005 * x1 - 0.0335 * x1**3 + x2 + 0.05 * u},
    inputs=[u],
    domain={x1: (-1.3, 1.3), x2: (-1.3, 1.3)},
    dt=0.05,
)
problem = wb.Problem(plant, cost=x1**2 + x2**2 + u**2, initial_policy={u: -0.5 * x1 - 2.5 * x2})

settings = {"actor_units": 6, "transitions": 1000, "iterations": 10, "action_range": 5}
learner = wb.ADHDP(critic_units=8, **settings)
learners = [learner, wb.TimeBasedADP(degree=6, **settings)]
shown_state = [1, -1]
