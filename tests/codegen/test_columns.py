import numpy as np
import pytest
import sympy as sp

from workbench.codegen import Law
from workbench.codegen.columns import LONG_BATCH, by_columns

x, y = sp.symbols("x y", real=True)


@pytest.mark.parametrize(("term", "plain"), [(sp.Max(x, 0.3) / y - sp.sqrt(sp.Abs(x)), True), (sp.sin(x), False)])
def test_a_long_batch_gives_the_values_of_short_ones(term, plain):
    law = Law.of([x, y], [term + 2.5 * x**3 * y, sp.S.One, y, sp.S.Zero])
    points = np.random.default_rng(0).normal(size=(5 * LONG_BATCH, 2))
    points[:2] = [[np.nan, 1], [1, 0]]
    assert (by_columns(law.function) is not None) == plain
    np.testing.assert_array_equal(law(points), np.vstack([law(part) for part in np.split(points, 10)]))
