"""The cheapest plan from a start, among the local optima that several first guesses lead to."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice

import numpy as np
from scipy.integrate import LSODA

from workbench import deadline
from workbench.experiment.optimal.collocation import Collocation, Path, Solution
from workbench.model import Problem
from workbench.symbolic.lqr import is_linear_quadratic, lqr

_TINY = np.finfo(float).tiny
_BLOCK = 36  # intervals come in blocks, so that solves share a solver; a path that meets a limit needs two
_MAX_INTERVALS = 300
_MAX_STEPS = 2000  # of a discrete plant
_COST_LEFT = 1e-5  # a mesh ends where this share of the cost is left, and LQR's value stands for the rest
_ARRIVED = 1e-3  # a plan that leaves more of its cost than this to LQR's value has not reached rest
_SAME_OPTIMUM = 2e-3  # costs this close, as shares, are taken for one local optimum
_SECOND_OPINIONS = 2  # if these guesses lead where the first did, the problem is taken to have one optimum
_GUESSES = 12
_SCOUTS = 4  # guesses that must all fail to arrive before the horizon is doubled
# Horizons in time constants of LQR's slowest mode, and their blocks of intervals. A weak actuator needs many swings.
_HORIZONS = ((8, 1), (16, 1), (32, 2), (64, 4))
_MAIN_MOTION = 0.02  # it ends when this share of LQR's value is left
_UNHURRIED = 0.6  # a main motion that takes more of the horizon may have a cheaper rival that needs longer
_FINALISTS = 3  # an even mesh can misjudge a cost by a few percent, so several optima get a fitted one
_HARMONICS = 4  # of a random guess
_BEND = 1 / 3  # of the start: the size of each, so that together they swing about as far as the start is from rest
_GUESSED_DURATION = (0.1, 0.6)  # of the horizon, up to what counts as unhurried
_FIRST_STEP = 0.25  # of the fastest time constant, for a linear response that is then interpolated
_EQUAL_STEPS = 16  # of it, by when the modes that needed so short a step have decayed
_SETTLED = 10  # time constants, after which it has fallen 20,000-fold
_EARLY_CROWDING = 1.5  # the power of an even mesh's edges
_INTERVALS_PER_TURN = 2  # for each radian that a path turns, at least
_COASTING = 3  # time constants; waiting longer than LQR takes to settle seldom pays
_COASTING_STEPS = 200
_FAR = 3  # a free response that gets this far from rest, in domains, is not coming back


@dataclass(frozen=True)
class Search:
    """The cheapest plan that reaches rest, if any does, and how many first guesses were tried."""

    best: Solution | None
    guesses: int


class Planner:
    """Solves in unit coordinates. With `room`, states keep within that share of the way to the domain's edge.

    Under LQR near rest, `fastest` and `slowest` are time constants, and `overshoot` is how far a unit start gets.
    """

    def __init__(self, problem: Problem, room: float = np.inf) -> None:
        plant = problem.plant
        self._problem = problem
        self._unit = plant.unit
        self._dt = plant.dt
        self._room = room
        self._is_convex = is_linear_quadratic(problem)
        self._regulator = lqr(problem)
        self.collocation = Collocation(problem, self._regulator.p)
        self._loop = self._unit.linearisation.a - self._unit.linearisation.b @ self._regulator.k
        poles = np.linalg.eigvals(self._loop)
        self.slowest = float(max(-1 / plant.time.growth(poles).max(), plant.time.shortest))
        self.fastest = 1 / plant.time.fastest_rate(poles)
        self.overshoot = max(abs(self._linear_path(start).states).max() for start in np.eye(len(self._loop)))
        is_limited = np.isfinite([*self._unit.input_low, *self._unit.input_high, room]).any()
        self._block = 2 * _BLOCK if is_limited else _BLOCK

    def search(self, start: np.ndarray, guess: Path | None) -> Search:
        """Start from the guess, or from LQR's linear response, and from random guesses if optima seem to differ."""
        rng = np.random.default_rng(0)
        first = self.improve(start, guess or self._linear_path(start))
        found = [first]
        if deadline.passed():
            return Search(first if self.arrives(first) else None, 1)
        if self.arrives(first):
            if not self._is_convex:
                others = [self._random_path(start, first.edges[-1], rng) for _ in range(_SECOND_OPINIONS)]
                found += [self._solve(start, first.edges, other) for other in others]
                found += [self.improve(start, other) for other in self._coasting(start, first.cost)]
            if all(other.solved and abs(other.cost / first.cost - 1) < _SAME_OPTIMUM for other in found):
                return Search(first, len(found))
        rivals = [self.improve(start, self.path(other)) for other in self._distinct(found[1:])[:1]]
        scattered = _scattered(self._problem, self._room, tuple(start))
        plans = self._distinct([first, *rivals, *filter(None, [scattered.best])])
        return Search(plans[0] if plans else None, len(found) + scattered.guesses)

    def scatter(self, start: np.ndarray) -> Search:
        """From random guesses alone, over ever longer horizons until the best plan has time to spare."""
        rng = np.random.default_rng(1)
        plans: list[Solution] = []
        tried = 0
        for time_constants, blocks in _HORIZONS:
            edges = self._even_mesh(time_constants * self.slowest, blocks)
            guesses = (self._random_path(start, edges[-1], rng) for _ in range(_GUESSES))
            rough = [self._solve(start, edges, guess) for guess in islice(guesses, _SCOUTS)]
            if any(map(self.arrives, rough)):
                rough += [self._solve(start, edges, guess) for guess in guesses]
            tried += len(rough)
            finalists = [self.improve(start, self.path(plan)) for plan in self._distinct(rough)[:_FINALISTS]]
            plans = self._distinct(plans + finalists)
            if plans and self.duration(self.path(plans[0])) < _UNHURRIED * edges[-1]:
                break
        return Search(plans[0] if plans else None, tried)

    def duration(self, path: Path) -> float:
        """How long its main motion lasts."""
        left = self._value(path.states)
        return float(path.times[np.flatnonzero(left >= _MAIN_MOTION * left.max()).max()])

    def _value(self, states: np.ndarray) -> np.ndarray:
        """LQR's value at each row."""
        return np.asarray(np.einsum("ti,ij,tj->t", states, self._regulator.p, states))

    def improve(self, start: np.ndarray, guess: Path, fineness: int = 1) -> Solution:
        """The local optimum near a guess, on a mesh fitted to that guess."""
        return self._solve(start, self._fitted_mesh(guess, fineness), guess)

    def arrives(self, plan: Solution) -> bool:
        """Whether the solver converged on a plan that ends at rest."""
        end = plan.states[-1, -1]
        return bool(plan.solved and end @ self._regulator.p @ end <= _ARRIVED * plan.cost)

    def path(self, plan: Solution) -> Path:
        """A plan at its nodes, continued by LQR's linear response."""
        tail = self._linear_path(plan.states[-1, -1])
        times = self.collocation.node_times(plan.edges).ravel()
        inputs = plan.inputs.reshape(len(times), -1)
        inputs = np.vstack([inputs, tail.inputs] if self._dt else [inputs[:1], inputs, tail.inputs[1:]])
        states = np.vstack([plan.start, plan.states.reshape(len(times), -1), tail.states[1:]])
        return Path(plan.cost, np.concatenate([[0], times, times[-1] + tail.times[1:]]), states, inputs)

    def _solve(self, start: np.ndarray, edges: np.ndarray, guess: Path) -> Solution:
        unit = self._unit
        # A start between the room and the domain's edge could not be brought back by the first node.
        low = np.minimum(self._room * unit.low, start.clip(unit.low))
        high = np.maximum(self._room * unit.high, start.clip(None, unit.high))
        return self.collocation.solve(start, edges, replace(guess, cost=max(guess.cost, _TINY)), low, high)

    def _distinct(self, plans: list[Solution]) -> list[Solution]:
        """One plan for each local optimum that reaches rest, the cheapest first."""
        kept: list[Solution] = []
        for plan in sorted(filter(self.arrives, plans), key=lambda plan: plan.cost):
            if not kept or plan.cost > kept[-1].cost * (1 + _SAME_OPTIMUM):
                kept.append(plan)
        return kept

    def _linear_path(self, start: np.ndarray) -> Path:
        """What LQR does to the linearisation until it has settled, in steps that double after every few."""
        time = self._problem.plant.time
        step = time.whole_steps(_FIRST_STEP * self.fastest, up=True)
        transition = time.transition(self._loop, step)
        times = [0.0]
        states = [start]
        while times[-1] < _SETTLED * self.slowest:
            times.append(times[-1] + step)
            states.append(transition @ states[-1])
            if len(times) % _EQUAL_STEPS == 0:
                step *= 2
                transition = transition @ transition
        inputs = np.clip(-np.array(states) @ self._regulator.k.T, self._unit.input_low, self._unit.input_high)
        return Path(start @ self._regulator.p @ start, np.array(times), np.array(states), inputs)

    def _coasting(self, start: np.ndarray, to_beat: float) -> list[Path]:
        """No input for as long as LQR's value says is best, and then LQR, if that promises to beat a cost.

        A plant may drift close to rest by itself, as Lorenz's does, along a way that no other guess comes near.
        """
        times, states, paid = self._free_response(start)
        totals = paid + self._value(states)
        last = int(np.nanargmin(totals))
        if last == 0 or totals[last] >= to_beat:
            return []
        tail = self._linear_path(states[last])
        inputs = np.pad(tail.inputs, ((last, 0), (0, 0)))
        times = np.append(times[:last], times[last] + tail.times)
        return [Path(totals[last], times, np.vstack([states[:last], tail.states]), inputs)]

    def _free_response(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Times, states and the cost so far with no input. A guess needs no accuracy, so nothing is compiled for it."""
        nothing = np.zeros(len(self._unit.v))

        def rates(_: float, point: np.ndarray) -> np.ndarray:
            return self.collocation.motion(np.append(point[:-1], nothing))

        times = [0.0]
        points = [np.append(start, 0)]
        solver = LSODA(rates, 0, points[0], _COASTING * self.slowest, rtol=1e-3)
        while len(times) < _COASTING_STEPS and times[-1] < solver.t_bound and abs(points[-1][:-1]).max() < _FAR:
            if self._dt:
                times.append(times[-1] + self._dt)
                points.append(rates(0, points[-1]) + np.append(0 * start, points[-1][-1]))
            elif solver.step() is None:
                times.append(solver.t)
                points.append(solver.y)
            else:
                break
        return np.array(times), np.array(points)[:, :-1], np.array(points)[:, -1]

    def _random_path(self, start: np.ndarray, horizon: float, rng: np.random.Generator) -> Path:
        """A straight line to rest over a random time, bent by random sines as large as the start. It has no input."""
        shares = np.linspace(0, 1, _BLOCK)
        orders = np.arange(1, _HARMONICS + 1)
        amplitudes = rng.normal(size=(len(orders), len(start))) * _BEND * abs(start).max()
        states = np.outer(1 - shares, start) + np.sin(np.pi * np.outer(shares, orders)) @ amplitudes
        times = shares * horizon * rng.uniform(*_GUESSED_DURATION)
        return Path(start @ self._regulator.p @ start, times, states, np.zeros((len(shares), len(self._unit.v))))

    def _even_mesh(self, horizon: float, blocks: int) -> np.ndarray:
        """Edges for a path of unknown shape. They are closer early on, where most of the cost is paid."""
        if self._dt:
            return self._steps(horizon)
        return horizon * np.linspace(0, 1, blocks * _BLOCK + 1) ** _EARLY_CROWDING

    def _steps(self, horizon: float) -> np.ndarray:
        assert self._dt
        return self._dt * np.arange(min(_BLOCK * int(1 + horizon / self._dt / _BLOCK), _MAX_STEPS) + 1)

    def _fitted_mesh(self, path: Path, fineness: int) -> np.ndarray:
        """Edges of intervals that last until little cost is left, and are short where the path turns quickly."""
        left = _largest_to_come(self._value(path.states))
        left /= left[0]
        end = max(int(np.count_nonzero(left > _COST_LEFT / fineness)), 2) + 1
        times = path.times[:end]
        if self._dt:
            return self._steps(times[-1])
        inputs = path.inputs / (abs(path.inputs).max(0) + _TINY) * abs(path.states).max()
        curve = np.hstack([path.states, inputs])[:end]
        turning = np.linalg.norm(np.diff(curve, axis=0), axis=1) / _largest_to_come(np.linalg.norm(curve, axis=1))[:-1]
        # The error in the cost grows about as the sixth power of a step, and in proportion to the cost that is left.
        demand = (turning + np.diff(times) / times[-1]) * (left[: len(turning)] + _COST_LEFT / 10) ** (1 / 6)
        total = np.append(0, np.cumsum(demand))
        count = min(fineness * self._block * int(1 + _INTERVALS_PER_TURN * total[-1] / self._block), _MAX_INTERVALS)
        return np.asarray(np.interp(np.linspace(0, total[-1], count + 1), total, times))


@lru_cache(maxsize=16)
def _scattered(problem: Problem, room: float, start: tuple[float, ...]) -> Search:
    """This is the dear part of a search, and the same whichever policy is being judged or learned."""
    return Planner(problem, room).scatter(np.array(start))


def _largest_to_come(values: np.ndarray) -> np.ndarray:
    """The largest of each value and those after it, never zero."""
    return np.asarray(np.maximum.accumulate(values[::-1])[::-1] + _TINY)
