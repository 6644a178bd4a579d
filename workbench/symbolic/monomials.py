"""Every monomial up to a degree, in graded order."""

from itertools import combinations_with_replacement


def factor_lists(count: int, degree: int) -> list[tuple[int, ...]]:
    """Each as the rising indices of its factors among `count` variables: x0 x2 x2 is (0, 2, 2)."""
    return [factors for total in range(degree + 1) for factors in combinations_with_replacement(range(count), total)]


def exponents(count: int, degree: int) -> list[tuple[int, ...]]:
    """Each as the power of every variable: x0 x2 x2 is (1, 0, 2)."""
    return [tuple(factors.count(k) for k in range(count)) for factors in factor_lists(count, degree)]
