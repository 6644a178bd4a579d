"""Sections on how the controller does in simulation."""

from typing import Any

import numpy as np

from workbench.assess.performance import Performance, Residual
from workbench.model import Plant
from workbench.model.text import assignment
from workbench.report.charts import COLOURS, DASHES, chart
from workbench.report.page import Block, Section, Table, number
from workbench.report.planes import planes

_SHOWN_SIGNALS = 6


def performance_section(plant: Plant, performance: Performance) -> Section:
    """The policies side by side, and their trajectories from one start."""
    count, unit = len(performance.starts), plant.unit
    compared = len(performance.standings) > 1
    columns = slice(None) if compared else slice(1, 3)
    rows = [[s.name, s.settled, s.inside, number(s.ratio, 5)][columns] for s in performance.standings]
    caption = f"From {count} fresh random starts." + " Cost is the mean ratio to this controller's." * compared
    header = ["Policy", "Came to rest", "Without leaving the domain", "Cost"][columns]
    blocks: list[Block] = [Table(header, rows, caption)]
    starts = [assignment(plant.x, start, 3) for start in unit.states(performance.examples)]
    if performance.best:
        costs: list[list[Any]] = [
            [
                start,
                number(path.policy_cost, 6),
                number(path.cost, 6) + " (not converged)" * (not path.converged),
                f"{path.excess:.3%}",
            ]
            for start, path in zip(starts, performance.best)
        ]
        caption = "Beside direct trajectory optimisation. A cheaper trajectory may exist."
        blocks.append(Table(["Start", "This controller", "Best found", "Excess"], costs, caption))
    shown = [
        *range(min(len(plant.x), _SHOWN_SIGNALS - min(len(plant.u), 2))),
        *range(len(plant.x), len(plant.x + plant.u))[:2],
    ]
    blocks.append(f"Trajectories from {starts[0]}:")
    for k in shown:
        name = (plant.x + plant.u)[k].name
        with chart(blocks, f"{'State' if k < len(plant.x) else 'Input'} {name}.", "time (s)", name) as axes:
            style = "steps-post" if plant.dt and k >= len(plant.x) else "default"
            for (label, runs), dash in zip(performance.runs.items(), DASHES):
                signals = np.hstack([unit.states(runs.states[0]), unit.u_rest + runs.inputs[0]])
                axes.plot(runs.times, signals[:, k], dash, label=label if plant.u else "", drawstyle=style)
                if dash == DASHES[0]:
                    low, high = np.nanmin(signals[:, k]), np.nanmax(signals[:, k])
            for path in performance.best[:1]:
                best = np.interp(runs.times, path.times, np.hstack([path.states, path.inputs])[:, k])
                axes.plot(runs.times[::6], best[::6], ".", color=COLOURS[-1], label="best found")
            room = 2 * (high - low) or np.inf  # a rival that runs away must not flatten the picture
            axes.set_ylim(max(axes.get_ylim()[0], low - room), min(axes.get_ylim()[1], high + room))
    return Section("Trajectories and cost" if plant.u else "Trajectories", blocks)


def residual_section(residual: Residual, performance: Performance) -> Section:
    """How well the value and the policy satisfy the equation."""
    shares = residual.share(performance.starts)
    blocks: list[Block] = [
        "The residual is the running cost plus the value's rate of change under the controller, on the declared model. "
        f"As a share of the running cost, its median is {number(np.nanmedian(shares), 2)} and its largest is "
        f"{number(np.nanmax(shares), 2)} at {len(shares)} random states of the domain."
    ]
    for plane in planes(residual.loop.plant)[:2]:
        plane.field(blocks, "The residual as a share of the running cost.", residual.share, logarithmic=True)
    return Section("HJB residual", blocks)
