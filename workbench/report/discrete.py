"""Sections on discrete policy iteration, after Figs. 2 to 7 of Zhao, Xia and Wang."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.assess.iterates import Iterates
from workbench.learn import Function, Learning
from workbench.model import Plant
from workbench.model.text import assignment
from workbench.report.charts import DASHES, by_iteration, chart
from workbench.report.page import Block, Section, Table, number

_SHOWN_STATES = 4
_SHOWN_INPUTS = 2
_SHOWN_SHARE = 0.55  # of a run to rest: by then the state is under 1% of its start
_CHART_POINTS = 600


def iterates_section(plant: Plant, learning: Learning, iterates: Iterates, state: np.ndarray) -> Section:
    """The tests of each policy, and how the value and the action settled at one state, in unit coordinates."""
    rows: list[list[Any]] = [
        [
            k,
            each.lost,
            number(each.mean, 5),
            f"{each.rise:.3%}".replace("inf%", "∞") if k else "–",
            "–" if each.concave is None else each.concave,
        ]
        for k, each in enumerate(iterates.policies)
    ]
    header = ["Policy", "Starts lost", "Mean Q over the first", "Largest rise of Q", "States where Q is not convex"]
    caption = (
        f"Each policy of the chosen basis, tested at {iterates.samples} states. Policy 0 is the one it began with."
    )
    return Section("Policy iteration", [Table(header, rows, caption), *_settling(plant, {"": learning}, state)])


def settling_section(plant: Plant, learnings: Mapping[str, Learning], state: np.ndarray) -> Section:
    """Several learners at one state: the value and the action by iteration, then the runs from there."""
    blocks = _settling(plant, learnings, state)
    policies: dict[str, tuple[Learning, Function]] = {}
    starting = {learning.task.start.express(): learning for learning in learnings.values()}
    for k, learning in enumerate(starting.values(), 1):
        policies[f"starting policy {k}" if len(starting) > 1 else "starting policy"] = learning, learning.task.start
    policies = {label: (learning, learning.policy) for label, learning in learnings.items()} | policies
    return Section("From one state", [*blocks, *_runs(plant, policies, state)])


def _settling(plant: Plant, learnings: Mapping[str, Learning], state: np.ndarray) -> list[Block]:
    blocks: list[Block] = []
    where = assignment(plant.x, plant.unit.states(state), 3)
    attempts = {label: learning.shown for label, learning in learnings.items() if learning.shown}
    if not attempts:
        return blocks
    updates = {label: [step.update for step in attempt.iterations] for label, attempt in attempts.items()}
    caption = f"The learned value at {where}. Iteration 1 gives that of the policy that learning began with."
    with chart(blocks, caption, "iteration", "value") as axes:
        by_iteration(axes, {label: [step.value(state)[0] for step in steps] for label, steps in updates.items()})
    for j, u in enumerate(plant.u[:_SHOWN_INPUTS]):
        with chart(blocks, f"The action at {where}, after each iteration.", "iteration", u.name) as axes:
            series = {
                label: [plant.unit.u_rest[j] + each(state)[j] for each in attempt.policies]
                for label, attempt in attempts.items()
            }
            by_iteration(axes, series, first=0)
    return blocks


def _runs(plant: Plant, policies: Mapping[str, tuple[Learning, Function]], state: np.ndarray) -> list[Block]:
    """Until the slowest of those that come to rest has all but done so."""
    unit = plant.unit
    where = assignment(plant.x, unit.states(state), 3)
    task = next(iter(policies.values()))[0].task
    horizon = max(learning.task.scales.horizon for learning, _ in policies.values())
    outcomes = {label: task.rig.settle(policy.law, state[None], horizon) for label, (_, policy) in policies.items()}
    longest = max((each.durations[0] for each in outcomes.values() if each.costs[0] < np.inf), default=horizon / 10)
    dt = plant.time.tick
    times = dt * np.unique(np.linspace(0, max(10, _SHOWN_SHARE * longest / dt), _CHART_POINTS).round())
    signals = {}
    for label, (_, policy) in policies.items():
        states = task.rig.run(policy.law, state[None], times, escape=10 * task.scales.room).states[0, :, : len(state)]
        signals[label] = np.hstack([unit.states(states), unit.u_rest + task.rig.clip(policy(states))])
    blocks: list[Block] = []
    symbols = plant.x + plant.u
    for k in [*range(len(state))[:_SHOWN_STATES], *range(len(state), len(symbols))[:_SHOWN_INPUTS]]:
        kind, style = ("State", "default") if k < len(state) else ("Input", "steps-post")
        with chart(blocks, f"{kind} {symbols[k]} from {where}.", "time (s)", symbols[k].name) as axes:
            for j, (label, values) in enumerate(signals.items()):
                axes.plot(times, values[:, k], DASHES[j % len(DASHES)], label=label, drawstyle=style)
    rows = [[label, number(outcome.costs[0], 6)] for label, outcome in outcomes.items()]
    return [*blocks, Table(["Policy", "Cost"], rows, f"The cost of each run from {where}.")]
