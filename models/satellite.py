"""A satellite that starts turned almost fully round, with the inertia and cost of the ADPT toolbox's example.

The attitude is the unit quaternion (1 + e, a, b, c), and (p, q, r) are the body rates. LQR hardly moves it from there.
"""

import sympy as sp

import workbench as wb

e, a, b, c, p, q, r, u1, u2, u3 = sp.symbols("e a b c p q r u1 u2 u3")
J1, J2, J3 = sp.symbols("J1 J2 J3")
scalar = 1 + e
stretch = scalar**2 + a**2 + b**2 + c**2 - 1  # zero on every real motion; feeding it back keeps the norm at 1

plant = wb.Plant(
    {
        e: -(a * p + b * q + c * r) / 2 - stretch * scalar,
        a: (scalar * p + b * r - c * q) / 2 - stretch * a,
        b: (scalar * q + c * p - a * r) / 2 - stretch * b,
        c: (scalar * r + a * q - b * p) / 2 - stretch * c,
        p: ((J2 - J3) * q * r + u1) / J1,
        q: ((J3 - J1) * p * r + u2) / J2,
        r: ((J1 - J2) * p * q + u3) / J3,
    },
    inputs=[u1, u2, u3],
    domain={e: (-2.1, 0.2), **dict.fromkeys([a, b, c], (-1.1, 1.1)), **dict.fromkeys([p, q, r], (-4, 4))},
    parameters={J1: 0.1029, J2: 0.1263, J3: 0.0292},
)
straying = e**2 + a**2 + b**2 + c**2 + p**2 + q**2 + r**2
problem = wb.Problem(plant, cost=2 * straying + u1**2 + u2**2 + u3**2)
requirements = wb.Requirements(starts={e: (-2, -1.999), a: (0, 0.01)})
