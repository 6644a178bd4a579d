"""Follow boxes of starts until every piece of one has settled. A piece that fails is cut, and starts again."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from workbench import progress
from workbench.certify.budget import Budget
from workbench.certify.flow.history import History, Steps, may_pass
from workbench.certify.flow.pieces import Attempt, Fate, Seed, Starts, attempt, started, take
from workbench.certify.flow.returns import end_lap
from workbench.certify.flow.stepper import Stepper
from workbench.certify.flow.steps import Ready

_BATCH = 48  # pieces that step together. With more, the arrays fall out of the processor's cache
_FEW = 16  # while so few pieces run, a step costs no more with twice as many, so a failed piece is cut twice
_ROWS_A_LAP = 24  # of the bounds over time
_FEWEST_LAPS = 2  # that a piece takes: one to become an anchor, and one to return
_MOST_CUTS = 12  # for each share, on average
# At so many pieces, a speck of one that failed is followed too. If even that fails, no amount of cutting would help.
_SCOUT_AT = 16
_SCOUT_SIZE = 2.0**-20
_KEPT_STEPS = 64  # batches of steps that are kept before they are sorted into the histories
# A step whose bounds pass a limit is shortened down to these shares of a lap, as the bounds stand out less then.
_STEP_AT_EDGE = 1e-3
_STEP_AT_DEADLINE = 1e-2
# Counted work: for one step of a batch, and for one piece's operations in the expansion and array elements.
_SECONDS_A_STEP = {True: 1.6e-3, False: 0.6e-3}
_SECONDS_AN_OPERATION = 5e-9
_SECONDS_AN_ELEMENT = 1e-8


@dataclass(frozen=True)
class Goal:
    """What each piece must be shown to do. The bounds are on the sizes of the watched quantities.

    Attributes:
        required: how small they must be in the end, and from `deadline` on.
        must_reach: whether they must also end within their box's target.
        durations, levels: a length for each cycle, and the values of the signal in it. With these, a piece is
            followed only to the end of the last cycle.
    """

    required: np.ndarray
    must_reach: bool = False
    deadline: float = math.inf
    durations: np.ndarray | None = None
    levels: np.ndarray | None = None


@dataclass
class Outcome:
    """How far the proof for one box got.

    Attributes:
        blame: for each share, how much of the proved pieces' errors is put down to its whole range.
        ends_in_band: whether some piece ended wider than its target, as under a load, or at another rest or cycle.
        partition: the pieces that are proved. Once the box is, they cover it.
        failure, failed_at, failed_row: why the last piece failed, when, and in which watched quantity.
    """

    history: History
    blame: np.ndarray
    open_pieces: int
    pieces: int
    is_given_up: bool = False
    ends_in_band: bool = False
    partition: list[Seed] = field(default_factory=list)
    failure: Fate | None = None
    failed_at: float = 0.0
    failed_row: int = 0

    @property
    def proved_share(self) -> float:
        return float(sum(seed.radius.prod() for seed in self.partition))

    @property
    def is_proved(self) -> bool:
        return not self.open_pieces and not self.is_given_up


class Follower:
    """Proves the first of some boxes that it can, working on all of them at once. Each may take `most_pieces`.

    Each box starts whole, or else cut as the `proved` one was. A wider box would need those cuts anyway.
    """

    def __init__(
        self,
        stepper: Stepper,
        boxes: list[Starts],
        goal: Goal,
        most_pieces: float = math.inf,
        interval: float | None = None,
        proved: Outcome | None = None,
    ) -> None:
        self._stepper = stepper
        self._boxes = boxes
        self._goal = goal
        self._most_pieces = most_pieces
        interval = interval or stepper.lap / _ROWS_A_LAP
        if not stepper.cycle[-1].stage.is_flow:
            interval = stepper.system.period * max(math.ceil(interval / stepper.system.period - 1e-9), 1)
        shares = stepper.basis.shares
        whole = Seed(0, np.zeros(shares), np.ones(shares), 0)
        partition = proved.partition if proved and proved.is_proved else [whole]
        self.outcomes = [
            Outcome(History(len(stepper.system.watched), interval), np.zeros(shares), len(partition), len(partition))
            for _ in boxes
        ]
        seeds = [seed._replace(box=box) for box in range(len(boxes)) for seed in partition]
        self._pieces = started(stepper, boxes, seeds[-_BATCH:], 0)
        self._waiting = seeds[:-_BATCH]
        self._named = len(self._pieces)
        self._costs = [self._cost(ready) for ready in stepper.cycle]
        cycles = _FEWEST_LAPS * stepper.lap / stepper.system.period if goal.durations is None else len(goal.durations)
        self._shortest_life = cycles * sum(self._costs)
        self._quickest_proof = math.inf
        self._steps: list[Steps] = []
        self._proved: dict[int, int] = {}  # a piece's name -> its box, until its steps are in the history

    def run(self, budget: Budget) -> list[Outcome]:
        with np.errstate(all="ignore"):
            while len(self._pieces) and not budget.spent and self._least_work_left() <= budget.left:
                for stage, ready in enumerate(self._stepper.cycle):
                    index = np.flatnonzero((self._pieces.stage == stage) & (self._pieces.fate == Fate.RUNNING))
                    if len(index):
                        self._step(ready, index)
                        self._pieces.work[index] += self._costs[stage]
                        budget.spend(_SECONDS_A_STEP[ready.stage.is_flow] + len(index) * self._costs[stage])
                self._look_for_ends()
                if self._pieces.fate.any():
                    self._retire()
                # Sorting copies the steps that are still kept, so it waits until as many have come again.
                if self._steps and len(self._steps) > _KEPT_STEPS + len(self._steps[0].name) // _BATCH:
                    self._sort_steps()
            self._sort_steps()
        return self.outcomes

    def _least_work_left(self) -> float:
        """For the box with the fewest open pieces, if all were as quick as any can be. Less is not worth spending."""
        each = self._quickest_proof if math.isfinite(self._quickest_proof) else self._shortest_life
        fewest = min(self.outcomes[box].open_pieces for box in set(self._pieces.box))
        return float(fewest * each - self._pieces.work.sum())

    def _step(self, ready: Ready, index: np.ndarray) -> None:
        pieces = self._pieces
        goal = self._goal
        durations = np.full(len(index), ready.stage.duration)
        if goal.durations is not None and math.isinf(ready.stage.duration):
            durations = goal.durations[pieces.cycles[index]]
        if goal.levels is not None:
            pieces.terms[index, -goal.levels.shape[1] :, 0] = goal.levels[pieces.cycles[index]]
        tried = attempt(self._stepper, ready, pieces, index, durations)
        low = tried.step.low.min(1)
        high = tried.step.high.max(1)
        began = pieces.time[index]
        # A map's state holds until just before its next step.
        ended = began + tried.seconds * (1 if ready.stage.is_flow else 1 - 1e-6)
        system = self._stepper.system
        outside = ~((low >= system.low) & (high <= system.high))
        late = may_pass(ended, goal.deadline)[:, None] & (np.maximum(-low, high) > goal.required)
        leaves = outside.any(1)
        is_late = late.any(1)
        shorten = self._could_be_shorter(tried, leaves, is_late & (began < goal.deadline))

        taken = take(self._stepper, ready, pieces, tried, shorten)
        failed = taken & (leaves | is_late)
        pieces.time[index[failed]] = began[failed]
        pieces.fate[index[taken & is_late]] = Fate.LATE
        pieces.fate[index[taken & leaves]] = Fate.LEFT_DOMAIN
        for row in np.flatnonzero(failed):
            self.outcomes[pieces.box[index[row]]].failed_row = int((outside if leaves[row] else late)[row].argmax())
        done = index[taken]
        pieces.tail_low[done] = np.minimum(pieces.tail_low[done], low[taken])
        pieces.tail_high[done] = np.maximum(pieces.tail_high[done], high[taken])
        self._steps.append(Steps(pieces.name[index], began, ended, tried.step.low, tried.step.high).where(taken))

    def _could_be_shorter(self, tried: Attempt, leaves: np.ndarray, straddles_deadline: np.ndarray) -> np.ndarray:
        """Where bounds that pass a limit may be the fault of the step's length."""
        lap = self._stepper.lap
        shorten = straddles_deadline & (tried.seconds > _STEP_AT_DEADLINE * lap)
        if leaves.any():
            system = self._stepper.system
            sets = tried.step.sets
            states = slice(system.states)
            centre = sets.centre[:, states]
            ends_inside = np.minimum(centre - system.low[states], system.high[states] - centre) > sets.radius
            is_long = tried.step.coarseness > 1
            shorten |= leaves & (ends_inside.all(1) | is_long) & (tried.seconds > _STEP_AT_EDGE * lap)
        return np.asarray(shorten)

    def _look_for_ends(self) -> None:
        pieces = self._pieces
        goal = self._goal
        running = pieces.fate == Fate.RUNNING
        if goal.durations is not None:
            pieces.fate[running & (pieces.cycles == len(goal.durations))] = Fate.PROVED
            return
        index = np.flatnonzero(running & (pieces.time >= pieces.lap_end) & (pieces.stage == 0))
        if not len(index):
            return
        returned = index[end_lap(self._stepper, pieces, index, goal.required)]
        limit = np.minimum(goal.required, pieces.target[returned]) if goal.must_reach else goal.required
        sizes = np.maximum(-pieces.tail_low[returned], pieces.tail_high[returned])
        beyond = sizes > limit
        pieces.fate[returned] = np.where(beyond.any(1), Fate.INACCURATE, Fate.PROVED)
        for box, rows in zip(pieces.box[returned], beyond):
            if rows.any():
                self.outcomes[box].failed_row = int(rows.argmax())
        for box in pieces.box[returned[(sizes > pieces.target[returned]).any(1)]]:
            self.outcomes[box].ends_in_band = True
        for_ever = np.full(len(returned), np.inf)
        tails = (np.stack([tail[returned]] * 2, axis=1) for tail in (pieces.tail_low, pieces.tail_high))
        self._steps.append(Steps(pieces.name[returned], pieces.time[returned], for_ever, *tails))

    def _retire(self) -> None:
        """Take out the pieces that have ended, and start others in their place."""
        pieces = self._pieces
        for row in np.flatnonzero(pieces.fate).tolist():
            outcome = self.outcomes[pieces.box[row]]
            outcome.open_pieces -= 1
            if pieces.fate[row] == Fate.PROVED:
                self._proved[pieces.name[row]] = pieces.box[row]
                outcome.blame += pieces.blame[row] / pieces.radius[row]
                self._quickest_proof = min(self._quickest_proof, pieces.work[row])
                outcome.partition.append(pieces.seed(row))
            else:
                self._cut(row, outcome)
        is_proved = [outcome.is_proved for outcome in self.outcomes]
        is_wanted = np.array([not outcome.is_given_up for outcome in self.outcomes]) & (np.cumsum(is_proved) == 0)
        self._waiting = [seed for seed in self._waiting if is_wanted[seed.box]]
        self._pieces = pieces[(pieces.fate == Fate.RUNNING) & is_wanted[pieces.box]]
        room = _BATCH - len(self._pieces)
        if self._waiting and room:
            seeds = self._waiting[-room:]
            del self._waiting[-room:]
            self._pieces = self._pieces.joined(started(self._stepper, self._boxes, seeds, self._named))
            self._named += len(seeds)
            progress.report(f"following {len(self._pieces) + len(self._waiting)} sets of starts")

    def _cut(self, row: int, outcome: Outcome) -> None:
        """Halve a piece along the share that is most to blame for its errors."""
        pieces = self._pieces
        seed = pieces.seed(row)
        outcome.failure = Fate(pieces.fate[row])
        outcome.failed_at = float(pieces.time[row])
        shares = len(seed.radius)
        # With nothing to blame, as on a linear loop, the widest share is cut.
        blame = np.nan_to_num(pieces.blame[row]) + 1e-6 * seed.radius
        seeds = [seed._replace(cuts=seed.cuts + 1)]
        for _ in range(min(shares, 1) * (1 + (len(pieces) + len(self._waiting) < _FEW))):
            side = int(blame.argmax())
            blame[side] /= 2
            seeds = [half for whole in seeds for half in _halves(whole, side)]
        most_cuts = _MOST_CUTS * max(shares, 1)
        if outcome.pieces < _SCOUT_AT <= outcome.pieces + len(seeds) - 1:
            seeds.append(seed._replace(radius=seed.radius * _SCOUT_SIZE, cuts=most_cuts))
        outcome.pieces += len(seeds) - 1
        outcome.open_pieces += len(seeds)
        is_tiny = seed.cuts >= most_cuts or seed.radius.min(initial=1) < 2.0**-40
        outcome.is_given_up |= is_tiny or outcome.pieces > self._most_pieces
        self._waiting += seeds

    def _sort_steps(self) -> None:
        """Move the steps of proved pieces into their histories, and forget those of pieces that failed."""
        if not self._steps:
            return
        steps = Steps.joined(self._steps)
        for box in set(self._proved.values()):
            names = [name for name, owner in self._proved.items() if owner == box]
            self.outcomes[box].history.add(steps.where(np.isin(steps.name, names)))
        self._proved.clear()
        self._steps = [steps.where(np.isin(steps.name, self._pieces.name))]

    def _cost(self, ready: Ready) -> float:
        """The counted work of a piece's step: two passes, polynomials, products, the exponential and the errors."""
        expansion = ready.expansion
        first, second = expansion.work
        operations = first + second * (3 if ready.stage.is_flow else 1)
        elements = (expansion.forms + 3.0 * expansion.variables) * self._stepper.basis.size
        elements += expansion.outputs * len(expansion.left) * self._stepper.basis.shares / 4
        elements += (40 * expansion.outputs**2 if ready.stage.is_flow else 0) + 8 * self._stepper.system.states**2 + 500
        return float(_SECONDS_AN_OPERATION * operations + _SECONDS_AN_ELEMENT * elements)


def _halves(seed: Seed, side: int) -> list[Seed]:
    shift = np.where(np.arange(len(seed.radius)) == side, seed.radius / 2, 0.0)
    return [seed._replace(centre=seed.centre + sign * shift, radius=seed.radius - shift) for sign in (-1, 1)]
