"""A Lyapunov function, in coordinates that make its level sets round near the equilibrium."""

from functools import cached_property

import numpy as np

from workbench.certify.enclose.cells import Boxes
from workbench.certify.enclose.graph import Node, degree, walk
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.enclose.quadrics import Quadric
from workbench.certify.enclose.taylor import SLACK
from workbench.certify.loop import Loop


class Landscape:
    """V, which must be continuous and zero at the equilibrium with its gradient.

    Near the equilibrium V is about `curvature` |y|^2, unless `curvature` is zero: then V is not positive definite to
    second order. The domain is where `normals` y <= `limits`, and its nearest face is about 1 away. Unless
    `rounded`, y is the unit state itself.
    """

    def __init__(self, loop: Loop, function: Node, rounded: bool = True) -> None:
        self.loop, algebra, unit = loop, loop.algebra, loop.plant.unit
        self.states, self.variables = algebra.states, algebra.variables
        self.function = algebra.flat(function)
        self.gradient = [algebra.resting(slope) for slope in algebra.gradient(function)]
        self.radial = algebra.radial(self.gradient)
        self.quadratic = function.polynomial is not None and degree(function.polynomial) <= 2
        matrix, self.curvature = self._round() if rounded else (np.eye(self.states), 0.0)
        self.normals, self.limits = np.vstack([matrix, -matrix]), np.concatenate([unit.high, -unit.low])
        self.limits *= 1 - SLACK
        whole = np.eye(self.variables)
        whole[: self.states, : self.states] = matrix
        self.frame = Frame(algebra, whole)
        self.height = Program(self.frame, [self.function])

    @cached_property
    def nonlinear(self) -> np.ndarray:
        """Which unit states enter the rates other than linearly."""
        found = np.zeros(self.variables, bool)
        for node in walk(self.loop.drift + [gain for column in self.loop.gains for gain in column]):
            inner = [] if node.kind in ("sum", "resting") else walk(node.arguments)
            terms = [powers for part in inner for powers in part.polynomial or ()]
            for powers in terms + [powers for powers in node.polynomial or () if sum(powers[: self.states]) > 1]:
                found |= np.array(powers) > 0
        return found[: self.states]

    def _round(self) -> tuple[np.ndarray, float]:
        """A triangular change of coordinates, so that the nonlinear states depend on the first few alone."""
        hessian, unit = self.loop.jacobian(self.gradient), self.loop.plant.unit
        form, order = (hessian + hessian.T) / 4, np.argsort(~self.nonlinear, kind="stable")
        sizes = np.sqrt(abs(form.diagonal()))
        if not (
            np.isfinite(form).all() and sizes.all() and np.linalg.eigvalsh(form / sizes / sizes[:, None])[0] > 1e-12
        ):
            return np.eye(self.states), 0.0
        matrix, balanced = np.empty_like(form), (form / sizes / sizes[:, None])[np.ix_(order, order)]
        matrix[order] = np.linalg.cholesky(np.linalg.inv(balanced)) / sizes[order, None]
        distance = (np.minimum(unit.high, -unit.low) / np.linalg.norm(matrix, axis=1)).min()
        return matrix * distance, float(distance**2)

    @property
    def room(self) -> float:
        """The radius of a ball that lies strictly inside the domain."""
        return float((self.limits / np.linalg.norm(self.normals, axis=1)).min() * (1 - 1e-9))

    def weights(self, radius: np.ndarray) -> np.ndarray:
        """How much the width of a box matters in each variable, when the first box has this radius."""
        return np.concatenate([np.full(self.states, 1 / radius[: self.states].max()), radius[self.states :] / 8])

    def reach(self, points: np.ndarray) -> np.ndarray:
        """How far toward the domain's edge each point lies, where 1 is on it."""
        return np.asarray(np.tensordot(self.normals / self.limits[:, None], points[: self.states], 1).max(0))

    def along(self, points: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Points moved toward the equilibrium, keeping their parameters. The result is (variables, *shares.shape)."""
        moved = points[:, None] * shares
        moved[self.states :] = points[self.states :, None]
        return np.asarray(moved)

    def state(self, point: np.ndarray) -> np.ndarray:
        """A point in the user's units."""
        return self.loop.plant.unit.states((self.frame.matrix @ point)[: self.states])

    def shadow(self, centre: np.ndarray, radius: np.ndarray, goal: float) -> np.ndarray:
        """For each box of a `Frontier`, a level that V reaches on the way from the equilibrium to any of its points."""
        best = np.full((1, centre.shape[1]), 0.5)
        for step in (2.0**-4, 2.0**-7, 2.0**-10):
            shares = best + step * np.arange(-7, 8)[:, None]
            heights = np.nan_to_num(self.height.at(self.along(centre, shares))[0])
            best = np.take_along_axis(shares, np.minimum(heights, 3 * goal).argmax(0)[None], 0)
        return np.asarray(np.fmax(*(self._least(centre, radius, s) for s in (best, np.maximum(best - 1 / 32, 0)))))

    def _least(self, centre: np.ndarray, radius: np.ndarray, share: np.ndarray) -> np.ndarray:
        """A lower bound on V over boxes that are shrunk toward the equilibrium. A share of few bits does not round."""
        shrunk = Boxes(self.along(centre, share)[:, 0], self.along(radius, share)[:, 0], 2)
        return Quadric.of(self.height.over(shrunk)[0]).minimum()

    def ridge(self, point: np.ndarray) -> float:
        """A proved upper bound on V between the equilibrium and a point."""
        shares = np.union1d(np.linspace(0, 1, 65), 1 - 0.9 ** np.arange(200))
        for _ in range(3):
            ends = self.along(point[:, None], shares[:, None])[..., 0]
            centre, radius = (ends[:, 1:] + ends[:, :-1]) / 2, abs(np.diff(ends)) / 2 + SLACK * abs(point)[:, None]
            height = Quadric.of(self.height.over(Boxes(centre, radius, 2))[0])
            highest = height.maximum()
            loose = np.flatnonzero(highest > height.coefficients[0].max() * (1 + 1e-4))
            if not len(loose):
                break
            shares = np.union1d(shares, np.linspace(shares[loose], shares[loose + 1], 8, endpoint=False))
        return float(np.nan_to_num(highest.max(), nan=np.inf, posinf=np.inf))
