"""The page of an online run that follows a change of the plant."""

import numpy as np

from workbench.learn.recorders import Stretch
from workbench.model.text import assignment
from workbench.report.charts import COLOURS, chart
from workbench.report.explore_safety import supervision_blocks
from workbench.report.model import model_section, run_section
from workbench.report.page import Block, Page, Section, number
from workbench.report.wording import worded
from workbench.studies.track import Tracking

_SHOWN_STATES = 4
_SHOWN_GAINS = 8


def tracking_page(result: Tracking) -> Page:
    """The gains, the cost and the states over time, each with the change marked."""
    plant = result.problem.plant
    learner = result.learner
    times = result.times
    blocks: list[Block] = [
        f"{learner.label} learned from the latest {learner.transitions} transitions of one probed trajectory, and "
        f"updated the running policy every {learner.renew} steps. At {number(result.changed_at)} s (grey), the "
        f"plant changed to {assignment(result.change, result.change.values())}. "
        "A longer pause is a window that was recorded again, as the plant seemed to have changed."
    ]
    with chart(blocks, "The gains at rest. Dashes are LQR's for the plant as it then was.", "time (s)", "gain") as axes:
        for (j, k), colour in zip(list(np.ndindex(result.gains.shape[1:]))[:_SHOWN_GAINS], COLOURS):
            label = f"{plant.x[k]} to {plant.u[j]}"
            axes.plot(times, result.gains[:, j, k], color=colour, marker="o", drawstyle="steps-post", label=label)
            axes.plot(times, result.riccati[:, j, k], "--", color=colour, linewidth=1, drawstyle="steps-pre")
        axes.axvline(result.changed_at, color="0.7")
    caption = "Cost above that LQR's. A gap is a policy that does not bring the plant to rest."
    with chart(blocks, caption, "time (s)", "excess cost (%)") as axes:
        place = np.searchsorted(times, result.changed_at, side="right")
        shares = np.insert(result.excess, place, result.frozen)
        axes.plot(np.insert(times, place, result.changed_at), 100 * shares, marker="o", drawstyle="steps-post")
        axes.axvline(result.changed_at, color="0.7")
    trace = Stretch.joined(result.trace)
    shown = slice(None, None, 1 + len(trace.times) // 4000)
    for x, values in zip(plant.x[:_SHOWN_STATES], plant.unit.states(trace.states[shown]).T):
        with chart(blocks, f"{x} while learning.", "time (s)", x.name) as axes:
            axes.plot(trace.times[shown], values, linewidth=0.6)
            axes.axvline(result.changed_at, color="0.7")
    sections = [
        Section("Following the change", blocks),
        Section("Supervision", supervision_blocks(plant, result)),
        model_section(plant, result.problem, result.description),
        run_section({"seed": result.seed}, result.seconds),
    ]
    summary = "This is one simulated run of online learning. How well it follows the change is tested, and not proved."
    assumptions = ["The plant follows the declared equations, with one sudden change, and is measured exactly."]
    steps = ["To prove a region for the changed plant, declare its values and run workbench verify."]
    opening = (result.verdict, summary, list(map(worded, result.claims)), assumptions)
    return Page(result.name, "online learning", sections, *opening, next_steps=steps, plant=plant)
