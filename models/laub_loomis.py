"""The enzyme network of Laub and Loomis, from the widest box of starts in ARCH-COMP. x4 must stay under 5."""

import sympy as sp

import workbench as wb

x1, x2, x3, x4, x5, x6, x7 = states = sp.symbols("x1:8")
rates = {
    x1: 1.4 * x3 - 0.9 * x1,
    x2: 2.5 * x5 - 1.5 * x2,
    x3: 0.6 * x7 - 0.8 * x2 * x3,
    x4: 2 - 1.3 * x3 * x4,
    x5: 0.7 * x1 - x4 * x5,
    x6: 0.3 * x1 - 3.1 * x6,
    x7: 1.8 * x6 - 1.5 * x2 * x7,
}
rest = (0.86892959, 0.36808134, 0.5585976, 2.75414994, 0.2208488, 0.08408996, 0.2741458)
plant = wb.Plant(rates, domain=dict.fromkeys(states, (-1, 4)) | {x4: (0, 5)}, equilibrium=dict(zip(states, rest)))

starts = ((1.1, 1.3), (0.95, 1.15), (1.4, 1.6), (2.3, 2.5), (0.9, 1.1), (0, 0.2), (0.35, 0.55))
requirements = wb.Requirements(starts=dict(zip(states, starts)))
