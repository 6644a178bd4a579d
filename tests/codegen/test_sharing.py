"""Compiled things in other threads and other processes."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
from examples import scalar, u, x

from workbench.codegen import Kernel, Law
from workbench.experiment import Rig


def test_a_law_gives_each_thread_its_own_answer():
    law = Law.of([x], [-2 * x])
    with ThreadPoolExecutor(2) as pool:
        wrong = pool.map(lambda s: sum(law(np.array([s]))[0] != -2 * s for _ in range(10_000)), (0.25, -0.5))
    assert sum(wrong) == 0


def test_what_has_already_run_can_be_pickled():
    k = sp.Symbol("k")
    problem = scalar(k * u, plant={"parameters": {k: 1}})
    rig, law = Rig(problem).varied({problem.plant.names.symbols["k"]: 2}), Law.of([x], [-x])
    kernel = Kernel(law.function)
    for _ in range(2):
        assert rig.settle(law, np.ones((1, 1)), 100).costs[0] == pytest.approx(0.5, rel=1e-6)
        assert kernel(np.ones((1, 1)), law.weights)[0] == -1
        rig, law, kernel = pickle.loads(pickle.dumps((rig, law, kernel)))
