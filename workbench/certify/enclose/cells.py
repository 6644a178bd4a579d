"""The two kinds of cell that Taylor models live on: boxes anywhere, and balls around the equilibrium."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np

from workbench.certify.enclose.elementary import Elementary
from workbench.certify.enclose.interval import Interval
from workbench.certify.enclose.polynomials import Polynomials
from workbench.certify.enclose.taylor import SLACK, Model
from workbench.numerics.monomials import Monomials, monomials, multinomial

FLOOR = 1e-100  # no bound is smaller unless it is exactly zero, so products of bounds cover every underflow
_DENSE_VARIABLES = 2  # up to here a dense table of products is as quick, and saves loading scipy.sparse
# Products that are formed at once. Larger temporary arrays are paged in afresh each time, which takes most of the time.
_CACHED_PRODUCTS = 16_000
_FEWEST_LANES = 32  # with fewer, the calls cost more than that


class Cells(ABC):
    """Cells centre + radius * y, given as arrays of shape (variables, lanes), with models of one order on them."""

    grades: int
    local = False
    series_allowance = 1.0  # a function's series is used while its error is within this multiple of its plain range

    def __init__(self, centre: np.ndarray, radius: np.ndarray, order: int) -> None:
        self.centre = centre
        self.radius = radius
        self.basis = monomials(len(centre), order)
        self.lanes = centre.shape[1]

    @abstractmethod
    def grading(self, basis: Monomials) -> np.ndarray:
        """The 0-1 matrix that puts each monomial in its grade."""

    @abstractmethod
    def sizes(self, basis: Monomials, coefficients: np.ndarray) -> np.ndarray:
        """Bounds on a polynomial's parts, of shape (degrees, grades, lanes), right to within `SLACK`."""

    @abstractmethod
    def times(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The product of two graded bounds."""

    @abstractmethod
    def kink(self, d: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A share, a lift and an error with max(d, 0) = share * d + lift, to within that error."""

    def floored(self, bound: np.ndarray) -> np.ndarray:
        """A bound that is safe from underflow."""
        return bound + FLOOR

    def padded(self, bound: np.ndarray) -> np.ndarray:
        """A bound that is safe from the rounding in its own calculation."""
        return self.floored(bound * (1 + 4 * SLACK))

    def resting(self, model: Model) -> Model:
        """Use the fact that a function is exactly zero at the equilibrium."""
        return model

    def unbranched(self) -> "Cells":
        """The same cells, on which every kink is bounded with both of its branches."""
        return self

    def exact(self, value: np.ndarray | float) -> Model:
        """A constant that a double holds exactly."""
        coefficients = np.zeros((self.basis.size, self.lanes))
        coefficients[0] = value
        return Model(self, coefficients, np.zeros((self.grades, self.lanes)))

    def constant(self, value: Interval) -> Model:
        """A constant that lies in an interval."""
        model = self.exact(value.middle)
        model.error[0] = value.radius + FLOOR
        return model

    def multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The product of two polynomials, as far as the order."""
        left, right, gather = _product_table(self.basis)
        lanes = max(_CACHED_PRODUCTS // len(left), _FEWEST_LANES)
        blocks = (slice(start, start + lanes) for start in range(0, max(self.lanes, 1), lanes))
        return np.hstack([gather @ (a[left, block] * b[right, block]) for block in blocks])

    def combine(self, weights: Interval, models: Sequence[Model]) -> list[Model]:
        """For each row of weights, that combination of the models. It counts errors as `Model.scaled` does."""
        reach = abs(weights.middle) + FLOOR
        spread = weights.radius + FLOOR
        coefficients = np.tensordot(weights.middle, [model.coefficients for model in models], 1)
        errors = np.tensordot(reach + spread, [model.error for model in models], 1)
        errors += np.tensordot(SLACK * reach + spread, [model.size for model in models], 1)
        jumps = reduce(operator.or_, (model.jumps for model in models))
        return [Model(self, row, error, jumps).widened(0.0) for row, error in zip(coefficients, errors)]

    def polynomials(self, table: Polynomials) -> list[Model]:
        """Recentre whole polynomials on each cell, and only then cut them to the order."""
        basis = table.basis
        order = self.basis.degree
        centre = self.centre[: basis.variables]
        radius = self.radius[: basis.variables]
        weights = table.rounding[:, None] * self.grading(basis)
        errors = weights @ basis.at(table.reach(centre, radius)) + FLOOR * weights.any(-1)[..., None]
        kept = basis.exponents[basis.degrees <= order]
        rows = self.basis.index(np.pad(kept, ((0, 0), (0, self.basis.variables - basis.variables))))
        models = []
        for whole, error in zip(table.recentred(centre, radius), errors):
            coefficients = np.zeros((self.basis.size, self.lanes))
            coefficients[rows] = whole[: len(rows)]
            if basis.degree > order:
                error = error + self.sizes(basis, whole)[order + 1 :].sum(0)
            models.append(Model(self, coefficients, self.padded(error)))
        return models

    def apply(self, function: Elementary, argument: Model) -> Model:
        return argument.apply(function)

    def maximum(self, a: Model, b: Model) -> Model:
        return a.maximum(b)

    def choose(self, test: Model, above: Model, below: Model) -> Model:
        return test.choose(above, below)

    def compose(self, table: Polynomials, arguments: Sequence[Model]) -> Model:
        """One polynomial of other functions, expanded about their values at each cell's centre."""
        basis = table.basis
        top = min(basis.degree, self.basis.degree)
        centre = np.array([argument.coefficients[0] for argument in arguments])
        reach = self.padded(np.array([argument.variation.sum(0) for argument in arguments]))
        whole = table.recentred(centre, np.ones_like(centre))[0]
        powers = [self.exact(1.0), *(argument.offset for argument in arguments)]
        for row in range(len(powers), basis.starts[top + 1]):
            powers.append(powers[basis.parent[row]] * powers[1 + basis.variable[row]])
        result = self.exact(0.0)
        for power, coefficient in zip(powers, whole):
            result = result + power.scaled(coefficient)
        left_out = _by_degree(basis)[top + 1 :] @ (abs(whole) * basis.at(reach))
        rounding = (table.rounding[0] * _by_degree(basis)) @ basis.at(table.reach(centre, reach))
        error = np.zeros_like(result.error)
        error[-1] = left_out.sum(0)
        return result.widened(error + self._graded(rounding, table))

    def _graded(self, rounding: np.ndarray, table: Polynomials) -> np.ndarray:
        """A composition's rounding, which comes by degree, as an error by grade."""
        return np.asarray(rounding.sum(0, keepdims=True))


class Boxes(Cells):
    """Every |y_i| <= 1."""

    grades = 1

    def grading(self, basis: Monomials) -> np.ndarray:
        return np.ones((1, basis.size))

    def sizes(self, basis: Monomials, coefficients: np.ndarray) -> np.ndarray:
        return np.asarray(_by_degree(basis) @ abs(coefficients))[:, None]

    def times(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray(a * b)

    def kink(self, d: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slope of the chord over d's range, moved halfway down to the corner."""
        low = np.minimum(d.range.low, 0)
        high = np.maximum(d.range.high, 0)
        share = np.round(high / (high - low) * 2**20) / 2**20  # of few bits, so that 1 - share is exact
        half_gap = np.maximum(-share * low, (1 - share) * high) * (0.5 + SLACK)
        return share, half_gap, half_gap[None]


class Balls(Cells):
    """The first `states` variables have centre zero, one radius and |y| <= 1. The rest, the parameters, fill a box.

    Where two branches meet exactly at the equilibrium, a lane may follow just one of them: each row of `branches`
    settles one such kink. The lanes must then hold every combination: at each point the function is one of them.
    """

    local = True
    # Only a series has an error that vanishes at rest. That of the cosine of a pure error is twice the plain range.
    series_allowance = 3.0

    def __init__(
        self, centre: np.ndarray, radius: np.ndarray, order: int, states: int, branches: Sequence[np.ndarray] = ()
    ) -> None:
        super().__init__(centre, radius, order)
        self.states = states
        self.grades = order + 2  # the last stands for every power above the order
        self._branches = list(branches)
        self._whole = not len(branches)

    def unbranched(self) -> "Balls":
        balls = copy.copy(self)
        balls._branches = []
        return balls

    def maximum(self, a: Model, b: Model) -> Model:
        both = super().maximum(a, b)
        return self._one_branch(both, a, b) if self._branches else both

    def choose(self, test: Model, above: Model, below: Model) -> Model:
        both = super().choose(test, above, below)
        undecided = (test.at_centre.low <= 0) & (test.at_centre.high >= 0) & ~np.isnan(test.range.low)
        if not (self._branches and undecided.any()):
            return both
        return self._one_branch(both, above, below).where(undecided, both)

    def _one_branch(self, both: Model, a: Model, b: Model) -> Model:
        meet = a.rests & b.rests
        return a.where(self._branches.pop(), b).where(meet, both) if meet.any() else both

    def state_degrees(self, basis: Monomials) -> np.ndarray:
        return np.asarray(basis.exponents[:, : self.states].sum(1))

    def grading(self, basis: Monomials) -> np.ndarray:
        return np.asarray(np.minimum(self.state_degrees(basis), self.grades - 1) == np.arange(self.grades)[:, None])

    def sizes(self, basis: Monomials, coefficients: np.ndarray) -> np.ndarray:
        """A form of degree g is at most |y|^g times its Bombieri norm."""
        weights, slots = _bombieri(basis, self.states, self.grades)
        norms = np.sqrt(weights @ coefficients**2) + FLOOR * (weights @ (coefficients != 0) > 0)
        return np.asarray(slots @ norms).reshape(-1, self.grades, self.lanes)

    def times(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        product = np.zeros((2 * self.grades, self.lanes))
        for grade, bound in enumerate(a):
            product[grade : grade + self.grades] += bound * b
        product[self.grades - 1] = product[self.grades - 1 :].sum(0)
        return product[: self.grades]

    def floored(self, bound: np.ndarray) -> np.ndarray:
        return np.asarray(bound + FLOOR * (bound > 0))

    def kink(self, d: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Keep the branch that holds at the equilibrium, or halve the two if they meet there."""
        above = d.at_centre.low > 0
        below = d.at_centre.high < 0
        clearance = np.maximum(d.at_centre.low, -d.at_centre.high)
        # The other branch acts only past the clearance, and so by at most this share of d's variation.
        crossing = np.clip(1 + SLACK - clearance / self.padded(d.variation[1:].sum(0) + FLOOR), 0, 1)
        one_sided = crossing * d.variation
        one_sided[0] = 0
        error = np.where(above | below, one_sided, (d.size + d.error) / 2)
        return np.where(above, 1.0, np.where(below, 0.0, 0.5)), np.zeros(self.lanes), error

    def resting(self, model: Model) -> Model:
        coefficients = np.where(self.grading(self.basis)[0, :, None], 0.0, model.coefficients)
        error = model.error.copy()
        # A value that is plainly not zero shows the premise to be false, and then nothing is known.
        error[0] *= np.where((model.at_centre.low > 0) | (model.at_centre.high < 0), np.nan, 0.0)
        return replace(model, coefficients=coefficients, error=error).where(~np.asarray(model.jumps), model)

    def integral(self, slope: Model) -> Model:
        """The function that is zero at the equilibrium and has y . grad f = slope."""
        coefficients = slope.coefficients / np.maximum(self.state_degrees(self.basis), 1)[:, None]
        error = slope.error / np.maximum(np.arange(self.grades), 1)[:, None] + SLACK * slope.size
        return Model(self, coefficients, self.padded(np.where(slope.rests & self._whole, error, np.nan)))

    def compose(self, table: Polynomials, arguments: Sequence[Model]) -> Model:
        """The arguments must vanish at the equilibrium, so that a term of degree g has at least that grade."""
        resting = np.all([argument.rests for argument in arguments], 0)
        return super().compose(table, arguments).widened(np.where(resting, 0.0, np.nan))

    def _graded(self, rounding: np.ndarray, table: Polynomials) -> np.ndarray:
        rounding = rounding + FLOOR * (_by_degree(table.basis) @ table.rounding[0] > 0)[:, None]
        grades = np.minimum(np.arange(len(rounding)), self.grades - 1)
        return np.asarray((grades == np.arange(self.grades)[:, None]) @ rounding)


@cache
def _by_degree(basis: Monomials) -> np.ndarray:
    return np.asarray(basis.degrees == np.arange(basis.degree + 1)[:, None], float)


@cache
def _product_table(basis: Monomials) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of every pair of factors within the degree, and the matrix that adds each product into its own row."""
    indices = [np.indices(block.shape).reshape(2, -1) for block in basis.products]
    left = np.concatenate([within + start for (within, _), start in zip(indices, basis.starts)])
    right = np.concatenate([other for _, other in indices])
    rows = np.concatenate([block.ravel() for block in basis.products])
    if basis.variables <= _DENSE_VARIABLES:
        return left, right, 1.0 * (rows == np.arange(basis.size)[:, None])
    from scipy.sparse import csr_array

    return left, right, csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))))


def forms(basis: Monomials, states: int) -> tuple[np.ndarray, np.ndarray]:
    """Group monomials that differ only in which states they hold: a member of each group, and each one's group."""
    keys = np.column_stack([basis.exponents[:, :states].sum(1), basis.exponents[:, states:]])
    _, members, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    return members, groups.ravel()


@cache
def _bombieri(basis: Monomials, states: int, grades: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the squared coefficients in each form's norm, and the (degree, grade) that each form adds to."""
    members, groups = forms(basis, states)
    weights = (groups == np.arange(len(members))[:, None]) / multinomial(basis.exponents[:, :states])
    slots = basis.degrees[members] * grades + np.minimum(basis.exponents[members, :states].sum(1), grades - 1)
    return weights, np.asarray(slots == np.arange((basis.degree + 1) * grades)[:, None], float)
