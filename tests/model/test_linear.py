import numpy as np
import pytest
import scipy.signal
import sympy as sp

import workbench as wb


def test_matrices_and_weights():
    plant = wb.linear_plant([[0, 1], [2, -0.1]], [0, 3], domain=[1, (-2, 4)])
    (x, y), (u,) = plant.states, plant.inputs
    assert [plant.present(rate) for rate in plant.rates] == [y, 2 * x - y / 10 + 3 * u]
    assert plant.domain == ((-1, 1), (-2, 4))
    assert wb.quadratic_cost(plant, [[2, 1], [1, 3]], 0.5) == 2 * x**2 + 2 * x * y + 3 * y**2 + u**2 / 2


def test_a_state_space_brings_its_sample_time():
    plant = wb.linear_plant(scipy.signal.StateSpace(0.5, 2, 1, 0, dt=0.1), domain={"level": (-1, 1)}, states=["level"])
    assert (plant.dt, plant.states) == (0.1, (sp.Symbol("level"),))
    with pytest.raises(wb.InputError, match="no sample time"):
        wb.linear_plant(scipy.signal.StateSpace(0.5, 2, 1, 0, dt=True), domain=1)


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (np.ones((2, 3)), np.ones(2), {}, "A must have 2 rows and 2 columns"),
        (np.eye(2), np.ones((3, 1)), {}, "B must have 2 rows"),
        (np.eye(2), None, {}, "needs A and B"),
        (np.eye(2), np.ones(2), {"states": ["x"]}, "2 different names"),
        (np.eye(200), np.ones(200), {}, "limit"),
    ],
)
def test_refusals(a, b, options, message):
    with pytest.raises(wb.InputError, match=message):
        wb.linear_plant(a, b, domain=1, **options)
