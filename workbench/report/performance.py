"""Sections on how the controller does in simulation."""

import numpy as np

from workbench.assess.performance import CONTROLLER, LQR, Performance, Residual
from workbench.model import Plant
from workbench.model.text import assignment
from workbench.report.charts import COLOURS, DASHES, chart
from workbench.report.page import Block, Section, Table, number, percentage
from workbench.report.planes import planes

_SHOWN_SIGNALS = 6
_SHOWN_INPUTS = 2
_SHOWN_PLANES = 2
_DOT_SPACING = 6  # the best trajectory is dotted, so that the controller's line shows through it


def performance_section(plant: Plant, performance: Performance) -> Section:
    """The policies side by side, and their trajectories from one start."""
    starts = [assignment(plant.x, start, 3) for start in plant.unit.states(performance.examples)]
    blocks: list[Block] = [_costs(starts, performance)] if performance.best else []
    blocks += [_standings(performance), f"Trajectories from {starts[0]}:"]
    inputs = min(len(plant.u), _SHOWN_INPUTS)
    states = min(len(plant.x), _SHOWN_SIGNALS - inputs)
    for signal in [*range(states), *range(len(plant.x), len(plant.x) + inputs)]:
        _draw_signal(blocks, plant, performance, signal)
    return Section("Trajectories and cost" if plant.u else "Trajectories", blocks)


def _standings(performance: Performance) -> Table:
    caption = f"From {len(performance.starts)} fresh random starts."
    header = ["Came to rest", "Without leaving the domain"]
    if len(performance.standings) == 1:
        (own,) = performance.standings
        return Table(header, [[own.settled, own.inside]], caption)
    rows = [[each.name, each.settled, each.inside, number(each.ratio, 5)] for each in performance.standings]
    return Table(["Policy", *header, "Cost"], rows, f"{caption} Cost is the mean ratio to this controller's.")


def _costs(starts: list[str], performance: Performance) -> Table:
    def cost(total: float) -> str:
        return number(total, 6) if np.isfinite(total) else "fails"

    rows = []
    for start, lqr_cost, path in zip(starts, performance.costs[LQR], performance.best):
        best = cost(path.cost) + ("" if path.converged else " (not converged)")
        excess = percentage(path.excess if np.isfinite(path.excess) else np.nan)
        rows.append([start, cost(path.policy_cost), cost(lqr_cost), best, excess])
    caption = "Costs beside a local search over trajectories. A cheaper trajectory may exist."
    if performance.required:
        caption += " A run that leaves the domain fails."
    start_kind = "Required start" if performance.required else "Start"
    return Table([start_kind, "This controller", "LQR", "Best found", "Excess"], rows, caption)


def _draw_signal(blocks: list[Block], plant: Plant, performance: Performance, signal: int) -> None:
    """One state or input from the first example. Inputs are numbered after the states."""
    unit = plant.unit
    name = (plant.x + plant.u)[signal].name
    is_input = signal >= len(plant.x)
    curves = {
        label: np.hstack([unit.states(runs.states[0]), unit.u_rest + runs.inputs[0]])[:, signal]
        for label, runs in performance.runs.items()
    }
    times = performance.runs[CONTROLLER].times
    with chart(blocks, f"{'Input' if is_input else 'State'} {name}.", "time (s)", name) as axes:
        style = "steps-post" if plant.dt and is_input else "default"
        for (label, curve), dash in zip(curves.items(), DASHES):
            axes.plot(times, curve, dash, label=label if plant.u else "", drawstyle=style)
        for path in performance.best[:1]:
            best = np.interp(times, path.times, np.hstack([path.states, path.inputs])[:, signal])
            axes.plot(times[::_DOT_SPACING], best[::_DOT_SPACING], ".", color=COLOURS[-1], label="best found")
        low = np.nanmin(curves[CONTROLLER])
        high = np.nanmax(curves[CONTROLLER])
        room = 2 * (high - low) or np.inf  # a rival that runs away must not flatten the picture
        axes.set_ylim(max(axes.get_ylim()[0], low - room), min(axes.get_ylim()[1], high + room))


def residual_section(residual: Residual, performance: Performance) -> Section:
    """How well the value and the policy satisfy the equation."""
    shares = residual.share(performance.starts)
    blocks: list[Block] = [
        "The residual is the running cost plus the value's rate of change under the controller, on the declared model. "
        f"As a share of the running cost, its median is {number(np.nanmedian(shares), 2)} and its largest is "
        f"{number(np.nanmax(shares), 2)} at {len(shares)} random states of the domain."
    ]
    for plane in planes(residual.problem.plant)[:_SHOWN_PLANES]:
        plane.field(blocks, "The residual as a share of the running cost.", residual.share, logarithmic=True)
    return Section("HJB residual", blocks)
