"""Continuous and discrete time: the few formulas in which they differ, and the one test of stability."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
import scipy
import sympy as sp

from workbench.model.expressions import gradient, substitute

# A mode must decay by this share of the matrix's size. It is thousands of times the rounding of a well-conditioned
# eigenvalue, and still admits time constants that are eleven decades apart.
STABILITY_MARGIN = 1e-12
# A run is given this many of its slowest time constants, because far from rest it is slower than its linearisation.
_TIME_CONSTANTS = 100
SAME_STEP = 1e-6  # of a step: a time that rounding puts this near to a whole step is on it
_TINY = np.finfo(float).tiny

T = TypeVar("T")


class TimeBase(ABC):
    """`a` and `b` are those of x' = a x + b u, or of x+ = a x + b u. Feedback is u = -k x."""

    dt: float | None
    name: ClassVar[str]

    @property
    @abstractmethod
    def tick(self) -> float:
        """The seconds that a rate or a running cost is counted per: one second, or one step."""

    @property
    @abstractmethod
    def shortest(self) -> float:
        """The least time, in seconds, in which anything can happen: zero, or one step."""

    @abstractmethod
    def whole_steps(self, seconds: Any, up: bool = False) -> Any:
        """These times, at the nearest whole step or rounded `up` to one. In continuous time they stay as they are."""

    @abstractmethod
    def exponents(self, poles: np.ndarray) -> np.ndarray:
        """The s, per second, for which each mode goes as exp(s t): the pole, or log(pole) / dt."""

    @abstractmethod
    def transition(self, a: np.ndarray, seconds: Any) -> np.ndarray:
        """The matrix that takes x to its value this much later: exp(a t), or a^(t / dt). One for each time given."""

    @abstractmethod
    def shifted(self, a: np.ndarray, rate: float) -> np.ndarray:
        """The matrix whose motion is that of `a` times exp(rate t): a + rate I, or a exp(rate dt)."""

    @abstractmethod
    def decay_share(self, growth: float) -> float:
        """The alpha for which V = exp(growth t) changes by -alpha V: -growth, or 1 - exp(growth dt)."""

    @abstractmethod
    def still(self, states: Any) -> Any:
        """The rates at which these states stay put: zero, or the states. Any rates are this plus the drift."""

    @abstractmethod
    def arrival(self, states: T, rates: T) -> T:
        """Where the slope of V weighs an input, in the change of V: at x, or at x+."""

    @abstractmethod
    def total(self, first: np.ndarray, last: np.ndarray, seconds: Any) -> np.ndarray:
        """What a running cost adds over intervals that it crosses in a straight line: its integral, or its sum."""

    @abstractmethod
    def change_at(self, value: Callable[..., Any], slope: Callable[..., Any], points: Any, rates: Any) -> np.ndarray:
        """`change` in numbers, for each row of `points`. `value` gives a column of V, and `slope` rows of grad V."""

    @abstractmethod
    def change(self, function: sp.Expr, states: Sequence[sp.Symbol], rates: Sequence[sp.Expr]) -> list[sp.Expr]:
        """Terms whose sum is grad V . x', or V(x+) - V(x)."""

    @abstractmethod
    def form_change(self, a: np.ndarray, p: Any) -> Any:
        """The matrix of the change of x' p x: a' p + p a, or a' p a - p. `p` may be a cvxpy expression."""

    @abstractmethod
    def lyapunov(self, a: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The p with form_change(a, p) = -weight. If `a` is stable, x' p x is the total of x' weight x from x."""

    @abstractmethod
    def input_terms(self, a: np.ndarray, b: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(h, m) such that an input adds u' h u + 2 u' m x to the change of x' p x."""

    @abstractmethod
    def riccati(self, a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, n: np.ndarray) -> np.ndarray:
        """scipy's answer for the cost x' q x + 2 x' n u + u' r u, unchecked. Use `riccati.solve_riccati`."""

    def gain(self, a: np.ndarray, b: np.ndarray, p: np.ndarray, r: np.ndarray, n: np.ndarray | float = 0) -> np.ndarray:
        """The k that minimises 2 x' n u + u' r u plus the change of x' p x."""
        curvature, coupling = self.input_terms(a, b, p)
        return np.asarray(np.linalg.solve(r + curvature, coupling + np.transpose(n)))

    def growth(self, poles: np.ndarray) -> np.ndarray:
        """Each mode's exponential rate of growth per second, negative when it decays."""
        return np.asarray(np.real(self.exponents(poles)))

    def is_step(self, seconds: Any) -> Any:
        """Whether the plant has a state at each of these times."""
        return abs(self.whole_steps(seconds) - seconds) <= SAME_STEP * self.shortest

    def capped(self, rate: float) -> float:
        """This rate per second, but at most one a step: a deadbeat mode still needs a step to decay."""
        return float(min(rate, 1 / self.dt) if self.dt else rate)

    def drift(self, states: Sequence[sp.Expr], rates: Sequence[sp.Expr]) -> list[sp.Expr]:
        """What is zero at an equilibrium: x', or x+ - x."""
        return [rate - self.still(state) for state, rate in zip(states, rates)]

    def motion(self, rates: T, points: T) -> T:
        """The drift of arrays: x', or x+ - x."""
        drift: T = rates - self.still(points)
        return drift

    def motion_matrix(self, a: np.ndarray) -> np.ndarray:
        """The matrix of the drift: a, or a - I."""
        return self.motion(a, np.eye(len(a)))

    def fastest_rate(self, poles: np.ndarray) -> float:
        """Per second, the quickest that anything happens: the largest pole, or one step."""
        return 1 / self.dt if self.dt else float(abs(poles).max()) or 1.0

    def margin(self, a: np.ndarray) -> float:
        """The rate of growth or decay, per second, that rounding alone could give a mode of `a`."""
        # The spectral radius of |a| is its least norm over all choices of units, so units do not move the margin.
        size = abs(np.linalg.eigvals(abs(a))).max()
        return float(STABILITY_MARGIN * size / self.tick)

    def decays(self, poles: np.ndarray, a: np.ndarray) -> np.ndarray:
        """Which of these eigenvalues of `a` decay by more than the margin."""
        return np.asarray(self.growth(poles) < -self.margin(a))

    def is_stable(self, a: np.ndarray) -> bool:
        """Whether every mode decays. A matrix that is not finite is not stable."""
        return bool(np.isfinite(a).all() and self.decays(np.linalg.eigvals(a), a).all())

    def is_unstable(self, a: np.ndarray) -> bool:
        """Whether some mode grows by more than the margin. An undamped matrix is neither stable nor unstable."""
        return bool(np.isfinite(a).all() and self.growth(np.linalg.eigvals(a)).max() > self.margin(a))

    def unstable_pole(self, a: np.ndarray) -> complex | None:
        """The fastest-growing eigenvalue, or None if every mode decays."""
        poles = np.linalg.eigvals(a)
        return None if self.decays(poles, a).all() else complex(poles[self.growth(poles).argmax()])

    def horizon(self, poles: np.ndarray, rate: float) -> float:
        """Seconds enough to come to rest: many times the slowest decaying mode's time constant, or 1 / `rate`."""
        decay = -self.growth(poles)
        slowest = decay[decay > STABILITY_MARGIN * rate].min(initial=rate)
        return float(_TIME_CONSTANTS / slowest)


@dataclass(frozen=True)
class Continuous(TimeBase):
    """The rates are derivatives."""

    dt: None = None
    name = "continuous"
    tick = 1.0
    shortest = 0.0

    def whole_steps(self, seconds: Any, up: bool = False) -> Any:
        return seconds

    def exponents(self, poles: np.ndarray) -> np.ndarray:
        return np.asarray(poles)

    def transition(self, a: np.ndarray, seconds: Any) -> np.ndarray:
        return np.asarray(scipy.linalg.expm(np.multiply.outer(seconds, a)))

    def shifted(self, a: np.ndarray, rate: float) -> np.ndarray:
        return np.asarray(a + rate * np.eye(len(a)))

    def decay_share(self, growth: float) -> float:
        return float(-growth)

    def still(self, states: Any) -> Any:
        return 0

    def arrival(self, states: T, rates: T) -> T:
        return states

    def total(self, first: np.ndarray, last: np.ndarray, seconds: Any) -> np.ndarray:
        return np.asarray((first + last) / 2 * seconds)

    def change_at(self, value: Callable[..., Any], slope: Callable[..., Any], points: Any, rates: Any) -> np.ndarray:
        return np.asarray((slope(points) * rates).sum(-1))

    def change(self, function: sp.Expr, states: Sequence[sp.Symbol], rates: Sequence[sp.Expr]) -> list[sp.Expr]:
        return [slope * rate for slope, rate in zip(gradient(function, states), rates)]

    def form_change(self, a: np.ndarray, p: Any) -> Any:
        return a.T @ p + p @ a

    def lyapunov(self, a: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.linalg.solve_continuous_lyapunov(a.T, -weight))

    def input_terms(self, a: np.ndarray, b: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inputs = b.shape[1]
        return np.zeros((inputs, inputs)), b.T @ p

    def riccati(self, a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, n: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.linalg.solve_continuous_are(a, b, q, r, s=n))


@dataclass(frozen=True)
class Discrete(TimeBase):
    """The rates are the next state, `dt` seconds later."""

    dt: float
    name = "discrete"

    @property
    def tick(self) -> float:
        return self.dt

    @property
    def shortest(self) -> float:
        return self.dt

    def whole_steps(self, seconds: Any, up: bool = False) -> Any:
        steps = seconds / self.dt
        return self.dt * (np.ceil(steps - SAME_STEP) if up else np.round(steps))

    def exponents(self, poles: np.ndarray) -> np.ndarray:
        return np.asarray((np.log(np.maximum(abs(poles), _TINY)) + 1j * np.angle(poles)) / self.dt)

    def transition(self, a: np.ndarray, seconds: Any) -> np.ndarray:
        powers = [np.linalg.matrix_power(a, round(time / self.dt)) for time in np.ravel(seconds)]
        return np.reshape(powers, np.shape(seconds) + a.shape)

    def shifted(self, a: np.ndarray, rate: float) -> np.ndarray:
        return np.asarray(a * np.exp(rate * self.dt))

    def decay_share(self, growth: float) -> float:
        return float(-np.expm1(growth * self.dt))

    def still(self, states: Any) -> Any:
        return states

    def arrival(self, states: T, rates: T) -> T:
        return rates

    def total(self, first: np.ndarray, last: np.ndarray, seconds: Any) -> np.ndarray:
        # A step is charged at its start, so the last value belongs to the next interval.
        steps = seconds / self.dt
        return np.asarray(first * (steps + 1) / 2 + last * (steps - 1) / 2)

    def change_at(self, value: Callable[..., Any], slope: Callable[..., Any], points: Any, rates: Any) -> np.ndarray:
        return np.asarray((value(rates) - value(points))[..., 0])

    def change(self, function: sp.Expr, states: Sequence[sp.Symbol], rates: Sequence[sp.Expr]) -> list[sp.Expr]:
        return [substitute(function, dict(zip(states, rates))), -function]

    def form_change(self, a: np.ndarray, p: Any) -> Any:
        return a.T @ p @ a - p

    def lyapunov(self, a: np.ndarray, weight: np.ndarray) -> np.ndarray:
        # Measure each state by its largest effect on the later ones, so that no entry of `a` is huge.
        spread = abs(a) / max(1, abs(np.linalg.eigvals(abs(a))).max())
        sizes = np.ones(len(a))
        for _ in a:
            sizes = np.maximum(sizes, (sizes[:, None] * spread).max(0))
        units = np.outer(sizes, sizes)
        return np.asarray(units * scipy.linalg.solve_discrete_lyapunov((sizes[:, None] * a / sizes).T, weight / units))

    def input_terms(self, a: np.ndarray, b: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return b.T @ p @ b, b.T @ p @ a

    def riccati(self, a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, n: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.linalg.solve_discrete_are(a, b, q, r, s=n))


def flow_and_integral(a: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """exp(a t) and its integral from 0 to t, as the upper blocks of exp(t [a I; 0 0])."""
    size = len(a)
    flow = scipy.linalg.expm(seconds * np.block([[a, np.eye(size)], [np.zeros((size, 2 * size))]]))
    return flow[:size, :size], flow[:size, size:]


def time_base(dt: float | None) -> TimeBase:
    """Discrete time with this step, or continuous time if there is none."""
    return Continuous() if dt is None else Discrete(dt)
