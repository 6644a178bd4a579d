import sympy as sp

import workbench as wb

x, u, k = sp.symbols("x u k")
plant = wb.Plant({x: k * x + u}, [u], domain={x: (-1, 1)}, parameters={k: 1}, parameter_ranges={k: (0.5, 1.5)})
problem = wb.Problem(plant, x**2 + u**2)
policy = {u: -2 * x}
