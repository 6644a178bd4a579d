"""A validated step of z' = f(z, v) with v held, on Taylor models.

The period is cut into substeps of h seconds. With L_k the k-th time derivative of z, Taylor's theorem gives

    z(t) = z + t L_1(z) + ... + t^(N-1) L_(N-1)(z) / (N-1)! + t^N L_N(tube) / N!        for 0 <= t <= h,

where the tube is any set that holds the whole path. By Picard's argument it does if it holds z + [0, h] f(tube).
On a ball around the equilibrium all of these errors vanish with the state, so a strict decrease can still be proved.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.certify.enclose.cells import Cells
from workbench.certify.enclose.graph import Algebra, Node, may_jump, walk
from workbench.certify.enclose.interval import Interval
from workbench.certify.enclose.program import Frame, Program
from workbench.certify.enclose.taylor import Model
from workbench.certify.obstacles import Unprovable

_LONGEST_SUBSTEP = 0.4  # in time constants, for a tube to be found
_ERROR_SHARE = 0.002  # of the loop's decay in one period. A thin level set magnifies an error a hundredfold
_MOST_SUBSTEPS = 32  # each costs about twenty evaluations of the equations
_SUBSTEPS_AN_ORDER = 8  # the most that are taken for accuracy alone, which a low order gains from only slowly
_COST_SHARE = 0.4  # of the programs' own estimate, as most products in a derivative are by a constant
_INFLATION = 1.4  # of a tube that was too narrow. Times the longest substep it is below 1, so the trials converge
_TUBE_TRIALS = 6
_STRICTLY = 1.01  # a tube must hold its image with room to spare, which also covers all rounding in that test


class TaylorStep:
    """The step as an operation of a graph, from the states and then the inputs.

    Args:
        algebra: that of the outer graph, whose parameter variables the rates may use.
        rates: f, in terms of `arguments`, which are the states and then the inputs.
        dt: the period.
        speed: the plant's fastest rate per second, roughly.
        decay: the share that the loop's slowest mode loses in a period. These two only set the number of substeps.
        resting: whether f is zero at the equilibrium, where the arguments are zero too.
    """

    def __init__(
        self,
        algebra: Algebra,
        arguments: Sequence[Node],
        rates: Sequence[Node],
        dt: float,
        speed: float,
        decay: float,
        resting: bool,
    ) -> None:
        self.states = len(rates)
        # L_N may jump, but the derivatives before it must not.
        has_kink = any(node.kind == "maximum" for node in walk(rates))
        self.order = 1 if may_jump(rates) else 2 if has_kink else 4
        self.substeps = _substeps(self.order, dt, speed, decay)
        self.h = dt / self.substeps
        derivatives = [list(rates)]
        slopes = dict(zip(arguments, rates))
        while len(derivatives) < self.order:
            derivatives.append(algebra.derivatives(derivatives[-1], slopes))
        if resting:
            derivatives = [list(map(algebra.resting, row)) for row in derivatives]
        frame = Frame(algebra)
        self._rates = Program(frame, derivatives[0])
        self._series = Program(frame, [node for row in derivatives[: max(self.order - 1, 1)] for node in row])
        self._remainder = Program(frame, derivatives[-1])
        # Row j gives the j-th Bernstein control point from (z, L_1, ..., L_N). The last is the end of the substep.
        powers = range(self.order + 1)
        weights = np.array([[math.comb(j, k) * self.h**k / math.perm(self.order, k) for k in powers] for j in powers])
        self._controls = Interval.outward(weights, weights, 1e-14)

    def __call__(self, cells: Any, arguments: Sequence[Any]) -> list[Any]:
        """Points, one after the other, whose convex hull with the start holds the path. The last is the next state."""
        states = list(arguments[: self.states])
        inputs = list(arguments[self.states :])
        cells = cells.unbranched() if isinstance(cells, Cells) else cells  # a path may cross a kink of the plant
        points = []
        for _ in range(self.substeps):
            series = self._series.over(cells, states + inputs)
            remainder = self._remainder.over(cells, self._tube(cells, states, inputs, series) + inputs)
            terms = states + series[: (self.order - 1) * self.states] + remainder
            by_state = [cells.combine(self._controls[1:], terms[i :: self.states]) for i in range(self.states)]
            points += [control for point in zip(*by_state) for control in point]
            states = points[-self.states :]
        return points

    @property
    def points(self) -> int:
        """How many points a call gives."""
        return self.substeps * self.order

    def cost(self, order: int) -> tuple[float, float]:
        """As `Program.cost`."""
        programs = [self._series, self._remainder, *[self._rates] * (_TUBE_TRIALS // 2)]
        elements, operations = _COST_SHARE * self.substeps * np.sum([program.cost(order) for program in programs], 0)
        return float(elements), float(operations)

    def _tube(self, cells: Any, states: list[Any], inputs: list[Any], series: list[Any]) -> list[Any]:
        """With P the polynomial of f(z): z + h P / 2, widened by h |P| / 2 + h |f(tube) - P|, or else unknown."""
        rates = series[: self.states]
        if not isinstance(cells, Cells):
            # At points the remainder is taken where its weight is centred, which gains one order.
            return [state + self.h / (self.order + 1) * rate for state, rate in zip(states, rates)]
        first_guess = self.h * np.array([rate.error for rate in rates])
        rates = [replace(rate, error=0 * rate.error) for rate in rates]
        middles = [state + rate.scaled(self.h / 2) for state, rate in zip(states, rates)]
        least = self.h / 2 * _magnitudes(rates)
        needed = least + first_guess
        holds = np.zeros(cells.lanes, bool)
        for _ in range(_TUBE_TRIALS):
            widths = _INFLATION * needed
            tube = [middle.widened(width, jumps=True) for middle, width in zip(middles, widths)]
            moved = self._rates.over(cells, tube + inputs)
            image = _STRICTLY * (least + self.h * _magnitudes([new - old for new, old in zip(moved, rates)]))
            needed = np.where(holds, needed, image)
            # On a ball these are polynomials in |y| <= 1, where a lower power outweighs a higher one.
            holds |= (image.cumsum(1) <= widths.cumsum(1)).all((0, 1)) & np.isfinite(image).all((0, 1))
            if (holds | ~np.isfinite(needed).all((0, 1))).all():
                break
        return [middle.widened(np.where(holds, width, np.nan), jumps=True) for middle, width in zip(middles, needed)]


def _substeps(order: int, dt: float, speed: float, decay: float) -> int:
    """The remainders add up to about speed dt (speed h)^N / (2 N!), and bounds grow by exp(speed dt) on the way."""
    motion = speed * dt
    if not motion <= _MOST_SUBSTEPS * _LONGEST_SUBSTEP:
        raise Unprovable(
            f"The plant has a time constant of {1 / speed:.2g} s, which is too short for a step of {dt:g} s to be "
            "followed. Sample faster, or leave the fastest mode out of the model."
        )
    error = motion * math.exp(motion) / (2 * math.factorial(order))
    accurate = motion * (error / (_ERROR_SHARE * decay)) ** (1 / order) if decay > 0 else 0.0
    return math.ceil(max(min(accurate, _SUBSTEPS_AN_ORDER * order), motion / _LONGEST_SUBSTEP, 1))


def _magnitudes(models: Sequence[Model]) -> np.ndarray:
    """Bounds of shape (models, grades, lanes)."""
    return np.array([model.size + model.error for model in models])
