"""Models whose expressions are small as graphs and huge when written out."""

import numpy as np
import sympy as sp

import workbench as wb
from workbench.model.expressions import LONG, length


def test_a_chain_of_pendulums_is_declared_and_derived():
    """M(q) q'' = D sin(q) - C(q) q'^2 + e u, for unit masses on unit rods, with a torque at the base."""
    links = 5
    q, w, u = sp.symbols(f"q:{links}"), sp.symbols(f"w:{links}"), sp.Symbol("u")
    carried = sp.Matrix(links, links, lambda i, j: links - max(i, j))
    mass = sp.Matrix(links, links, lambda i, j: carried[i, j] * sp.cos(q[i] - q[j]))
    swing = sp.Matrix(links, links, lambda i, j: carried[i, j] * sp.sin(q[i] - q[j]))
    gravity = sp.Matrix([-carried[i, i] * sp.sin(q[i]) for i in range(links)])
    forces = gravity - swing @ sp.Matrix([speed**2 for speed in w]) + sp.eye(links)[:, 0] * u
    accelerations = mass.LUsolve(forces, iszerofunc=lambda entry: entry == 0)
    plant = wb.Plant(dict(zip(q + w, [*w, *accelerations])), [u], domain=dict.fromkeys(q + w, (-0.5, 0.5)))
    assert max(map(length, plant.rates)) > LONG
    derived = wb.derive(wb.Problem(plant, wb.quadratic_cost(plant)))
    inverse = np.linalg.inv(np.array(carried, float))
    np.testing.assert_allclose(derived.A[links:, :links], -inverse * np.arange(links, 0, -1), atol=1e-13)
    np.testing.assert_allclose(derived.B[links:, 0], inverse[:, 0], atol=1e-13)
    assert "not shown" in repr(derived)
