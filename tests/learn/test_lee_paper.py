"""The figures of Lee, Park and Choi. Errors are over the range that the data covered, as the paper gives none."""

import numpy as np
import pytest
from examples import model

from workbench.assess.exact import ExactSolution
from workbench.learn import learn


def run(name, learner=None):
    file = model(name)
    return learn(file.problem, file.learner(learner)).chosen, ExactSolution(file.problem)


@pytest.mark.parametrize(
    ("learner", "windows"), [("explorized-pi", [30]), ("integral-q1", [50]), ("integral-q2", [30, 20])]
)
def test_example_1(learner, windows):
    attempt, _ = run("lee_example_1", learner)
    np.testing.assert_allclose(attempt.iterations[2].update.value.weights, [0.5, 0, 1], atol=1e-6)
    np.testing.assert_allclose([np.ptp(stretch.times) for stretch in attempt.trace], 0.1 * np.array(windows * 6))
    if learner != "explorized-pi":
        np.testing.assert_allclose(attempt.last.policy.weights, [0, -1], atol=1e-8)


def test_example_2_with_an_exact_actor():
    attempt, exact = run("lee_example_2_case_1")
    assert len(attempt.iterations) == 6
    assert exact.errors_on_data(attempt.last).policy <= 1e-10
    np.testing.assert_allclose(attempt.last.policy.weights, [0, 0, -1, -2], atol=1e-9)


def test_example_2_with_a_polynomial_actor():
    attempt, exact = run("lee_example_2_case_2")
    assert exact.errors_on_data(attempt.last).value < 1e-8
    table_iii = [0, 0, 0, 0, 0, 0, 0.0001, -3, 0, 2, 0, -0.6667, 0, 0.0889]
    np.testing.assert_allclose(attempt.last.policy.weights, table_iii, atol=1e-4)
