"""The ball around the equilibrium, where strict inequalities have no margin and boxes can never settle them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from workbench.certify.budget import Budget
from workbench.certify.candidate import Candidate
from workbench.certify.enclose.cells import Balls
from workbench.certify.enclose.forms import least_on_sphere, negative
from workbench.certify.enclose.graph import walk
from workbench.certify.enclose.program import Program
from workbench.certify.frontier import halves

FEW_STATES = 4  # up to this many, boxes usually finish, and sooner than a solver loads
BOXED_STATES = 6  # beyond this many, boxes rarely prove more than the ball does

_MOST_TERMS = {3: 2000, 4: 2000, 5: 100, 6: 100}  # for each order of Taylor model. Above 4, an order gains little
_MOST_KINKS = 5  # each doubles the work
_LANES = 128  # balls tested at a time, which keeps the product tables in memory
_CHEAP = 2000  # array elements for each numpy call, below which more radii in one batch cost next to nothing

_RUNG = 4.0  # between the radii that are tried first
_RUNGS = 16  # which reach down to 1e-9 of the domain
_PROBE_RUNGS = [6, 12]  # radii at which the linearisation decides, used to cut the parameter ranges
_COSTLY_BATCHES = [1, 2, 3, 5, 8]  # a costly program stops at the first batch of rungs in which one passes
_FINE_RATIO = 1.03  # between a radius that passes and one that fails, at which narrowing ends
_COARSE_RATIO = 1.2  # the same, beyond this many boxes of parameters:
_FEW_PIECES = 16

_MOST_PIECES = 4096  # boxes of parameters
_FREE_PIECES = 64  # so many are tried whatever the budget, so that there is some region
_NARROWEST_PIECE = 1e-4  # of a range. A failure that narrow is taken to be real
_GROWTH = 1.3  # of the radius, for each round of cutting the parameter ranges


@dataclass(frozen=True)
class Core:
    """Every condition holds for 0 < |y| <= radius, inside the domain, and V is above `level` where that ball ends."""

    radius: float = 0.0
    level: float = 0.0


def prove_core(candidate: Candidate, program: Program, budget: Budget) -> Core:
    """The largest ball found on which the outputs after V are negative. One of them must be -y . grad V.

    Kinks are first bounded as errors. If that fails, the branches that meet at the equilibrium are proved one by one.
    """
    core = _Trials(candidate, program, budget, kinks=0).largest()
    kinks = sum(node.kind in ("maximum", "choose") for node in walk(program.outputs))
    if core.radius or not kinks:
        return core
    return _Trials(candidate, program, budget, min(kinks, _MOST_KINKS)).largest()


def ball_order(variables: int) -> int:
    """The highest order of Taylor model that is cheap on a few balls."""
    return max((k for k, most in _MOST_TERMS.items() if math.comb(variables + k, k) <= most), default=2)


def parameter_grid(count: int, halvings: int) -> np.ndarray:
    """Up to 2^halvings equal boxes that cover the ranges of `count` parameters, as centres over radii."""
    cuts = 2 ** (halvings // max(count, 1))
    middles = (2 * np.arange(cuts) + 1) / cuts - 1
    centres = np.array(list(itertools.product(middles, repeat=count))).T
    return np.vstack([centres, np.full_like(centres, 1 / cuts)])


def balls_over(
    states: int, radii: np.ndarray | float, pieces: np.ndarray, order: int, branches: Sequence[np.ndarray] = ()
) -> Balls:
    """One ball in each lane, with its own radius and its own box of parameters."""
    sizes = np.full((states, pieces.shape[1]), radii)
    middles, widths = np.split(pieces, 2)
    return Balls(np.vstack([0 * sizes, middles]), np.vstack([sizes, widths]), order, states, branches)


@dataclass(frozen=True)
class _Trials:
    """Tries many radii at once, on each box of parameters and each combination of branches at `kinks` kinks.

    Such boxes are called pieces, and are columns of centres over radii.
    """

    candidate: Candidate
    program: Program
    budget: Budget
    kinks: int

    @cached_property
    def _order(self) -> int:
        return ball_order(self.candidate.variables)

    @cached_property
    def _cost(self) -> tuple[float, float]:
        return self.program.cost(self._order)

    @cached_property
    def _parameters(self) -> int:
        return self.candidate.variables - self.candidate.states

    def largest(self) -> Core:
        """Step down until a radius passes, then narrow the step."""
        found = Core()
        ladder = self.candidate.room / _RUNG ** np.arange(_RUNGS)
        pieces = self._pieces(ladder[_PROBE_RUNGS], parameter_grid(self._parameters, 0))
        if pieces is None:
            return found
        elements, operations = self._cost
        cheap = elements * pieces.shape[1] * 2**self.kinks < _CHEAP * operations
        for radii in np.split(ladder, [] if cheap else _COSTLY_BATCHES):
            if not found.level:
                found = self._best(found, radii, pieces)
        found = self._narrowed(found, pieces, cheap)
        if self._parameters and self.candidate.variables > FEW_STATES:
            return replace(self, budget=self.budget.part(self.budget.left / 2))._grown(found, pieces)
        return found

    def _narrowed(self, found: Core, pieces: np.ndarray, cheap: bool) -> Core:
        """Cut the ratio to the next radius in eight at a time, or in two if the program is costly."""
        room = self.candidate.room
        ratio = _RUNG
        finest = _FINE_RATIO if pieces.shape[1] <= _FEW_PIECES else _COARSE_RATIO
        while ratio > finest and 0 < found.radius < room:
            ratio **= 1 / 8 if cheap else 1 / 2
            steps = np.arange(-3, 8) if cheap else np.ones(1)
            found = self._best(found, np.minimum(found.radius * ratio**steps, room), pieces)
        return found

    def _grown(self, found: Core, pieces: np.ndarray) -> Core:
        """Grow the ball by halving the boxes of parameters that hold it back."""
        while 0 < found.radius < self.candidate.room and not self.budget.spent:
            radii = np.minimum([_GROWTH * found.radius], self.candidate.room)
            finer = self._pieces(radii, pieces)
            if finer is None or (larger := self._best(found, radii, finer)) == found:
                break
            found = larger
            pieces = finer
        return found

    def _best(self, found: Core, radii: np.ndarray, pieces: np.ndarray) -> Core:
        """Unless V is quadratic, the highest level may come from a smaller ball than the largest."""
        verdicts, levels = self._test(radii, pieces)
        passed = verdicts.all(1)
        return Core(float(radii[passed].max(initial=found.radius)), float(levels[passed].max(initial=found.level)))

    def _pieces(self, radii: np.ndarray, waiting: np.ndarray) -> np.ndarray | None:
        """Cut the pieces until one of the radii passes on each. None if that seems hopeless."""
        if not self._parameters:
            return waiting
        done = []
        while True:
            passed = self._test(radii, waiting)[0].any(0)
            done.append(waiting[:, passed])
            if passed.all():
                return np.hstack(done)
            centre, radius = np.split(waiting[:, ~passed], 2)
            most = _FREE_PIECES if self.budget.spent else _MOST_PIECES
            if centre.shape[1] > most or radius.max(0).min() < _NARROWEST_PIECE:
                return None
            # Where a single value of the parameters fails, no cutting helps.
            some = centre[:, :: centre.shape[1] // 8 + 1]
            if not self._test(radii, np.vstack([some, 0 * some]))[0].any(0).all():
                return None
            waiting = np.vstack(halves(centre, radius, radius.argmax(0)))

    def _test(self, radii: np.ndarray, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each radius passes on each piece, and the level that each radius would prove."""
        shape = (len(radii), pieces.shape[1], 2**self.kinks)
        lanes = np.indices(shape).reshape(3, -1)
        passed = np.zeros(lanes.shape[1], bool)
        levels = np.zeros(lanes.shape[1])
        elements, operations = self._cost
        for start in range(0, len(passed), _LANES):
            if start > _RUNGS * _FREE_PIECES and self.budget.clock_left <= 0:
                break
            batch = slice(start, start + _LANES)
            radius, piece, combination = lanes[:, batch]
            branches = [combination >> k & 1 == 1 for k in range(self.kinks)]
            balls = balls_over(self.candidate.states, radii[radius], pieces[:, piece], self._order, branches)
            height, *conditions = self.program.over(balls)
            with np.errstate(all="ignore"):
                passed[batch] = np.all([negative(condition, balls) for condition in conditions], 0)
                levels[batch] = np.nan_to_num(least_on_sphere(height, balls), posinf=0)
            self.budget.charge(2 * elements * balls.lanes, 8 * operations)  # graded errors cost more than a box's
        return np.asarray(passed.reshape(shape).all(2)), levels.reshape(shape).min((1, 2))
