"""Corners, rays and monomials, against brute force and closed forms."""

import itertools
import math

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.numerics.boxes import corners, spread
from workbench.numerics.monomials import monomials
from workbench.numerics.rays import level_crossing, piece_crossing


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 70))
def test_a_choice_of_corners_gives_any_two_coordinates_all_four_combinations(size):
    chosen = corners(np.zeros(size), np.ones(size), 16)
    assert len(np.unique(chosen, axis=0)) == len(chosen) == min(16, 2**size)
    for first, second in itertools.product([chosen, 1 - chosen], repeat=2):
        assert (first.T @ second)[~np.eye(size, dtype=bool)].all()


def test_corners_are_distinct_and_stay_exact():
    third = sp.Rational(1, 3)
    assert corners([third, 2], [sp.pi, 2], 2).tolist() == [[third, 2], [sp.pi, 2]]
    assert corners([], [], 4).shape == (1, 0)


def test_samples_stay_in_the_box_and_reach_its_faces():
    points = spread(np.array([-1.0, 2.0]), np.array([3.0, 2.5]), 60)
    assert points.min(0).tolist() == [-1, 2]
    assert points.max(0).tolist() == [3, 2.5]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(1e-4, 2))
def test_rays_leave_a_ball_at_its_radius_or_end_inside_it(radius):
    ends = np.array([[1.0, 0.0], [0.3, -0.4]])
    shares = level_crossing(lambda points: (points**2).sum(-1, keepdims=True), ends, radius**2)
    assert shares == pytest.approx(np.minimum(radius / np.array([1, 0.5]), 1), rel=1e-5)


def test_a_ray_stops_at_the_first_crossing_and_before_a_narrow_pass():
    def hills(points):
        return np.sin(7 * points) ** 2

    assert level_crossing(hills, np.ones((1, 1)), 0.25) == pytest.approx(math.pi / 42, rel=1e-5)
    assert 0.7 * math.pi / 14 < piece_crossing(hills, np.ones((1, 1)), 1 - 1e-9)[0] < math.pi / 14


@pytest.mark.parametrize(("variables", "degree"), [(0, 2), (1, 5), (3, 4), (6, 3)])
def test_monomials_come_in_graded_lexicographic_order(variables, degree):
    table = monomials(variables, degree)
    layers = (itertools.combinations_with_replacement(range(variables), d) for d in range(degree + 1))
    assert table.factors == list(itertools.chain(*layers))
    assert table.index(table.exponents).tolist() == list(range(table.size))
    point = np.arange(2.0, variables + 2)
    assert table.at(point).tolist() == [math.prod(point[list(factors)]) for factors in table.factors]
