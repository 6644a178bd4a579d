"""The section on the box of starts that is proved to settle."""

import numpy as np

from workbench.assess.paths import Paths
from workbench.certify.flow import Settling, Tube
from workbench.report.charts import COLOURS, chart
from workbench.report.page import Block, Section, rounded

_SHOWN_STATES = 6
_SHOWN_RUNS = 12
_SHOWN_POINTS = 150  # of a run or of a side of the tube: more than a chart has room for
_NEAR_EDGE = 0.7  # of the way to a limit of the domain, from which the chart shows that limit
_GREEN = COLOURS[2]


def settling_section(settling: Settling, tube: Tube, paths: Paths) -> Section:
    """The tube around sample runs, for the states that come nearest to the domain's edge."""
    plant = settling.loop.plant
    unit = plant.unit
    hardware = settling.loop.hardware
    pieces = f", cut into {settling.pieces} pieces," if settling.pieces > 1 else ""
    blocks: list[Block] = [
        f"The box of starts{pieces} was followed through time with every error counted, until it lay in a set that is "
        "proved invariant. The shaded tube holds every run from the box, between samples too. The lines are sample "
        "runs on the declared equations, at corners of the box and of the ranges. From the dashed line at "
        f"{rounded(settling.after, True, 3)} s, each state keeps to its accuracy."
    ]
    end = min(tube.times[-1], paths.times[-1])
    edges, low, high = _coarser(tube, end)
    shown = np.unique(np.searchsorted(paths.times, np.linspace(0, end, _SHOWN_POINTS)).clip(max=len(paths.times) - 1))
    runs = paths.states[:: max(len(paths.states) // _SHOWN_RUNS, 1), shown]
    reach = np.array([unit.points(low).min(0) / unit.low, unit.points(high).max(0) / unit.high])
    for k in sorted(np.argsort(-reach.max(0), kind="stable")[:_SHOWN_STATES]):
        name = plant.x[k].name
        tracked = ", for every set point in range" if hardware and plant.x[k] in hardware.setpoints else ""
        with chart(blocks, f"{name} from the proved box{tracked}.", "time (s)", name) as axes:
            axes.use_sticky_edges = False  # or the tube would touch the axis
            axes.stairs(high[:, k], edges, baseline=low[:, k], fill=True, color=(_GREEN, 0.25), label="proved tube")
            lines = axes.plot(paths.times[shown], runs[..., k].T, color=COLOURS[0], linewidth=0.6)
            lines[0].set_label("sample runs")
            axes.axvline(settling.after, color=COLOURS[-1], linestyle="--", linewidth=0.8)
            limits = np.array(plant.domain[k], float)[reach[:, k] > _NEAR_EDGE]
            if len(limits):
                axes.hlines(limits, 0, end, color=COLOURS[3], linestyle=":", label="edge of the domain")
    return Section("Settling", blocks)


def _coarser(tube: Tube, end: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tube up to a time, with neighbouring steps merged outward so that what is drawn is still a bound."""
    count = max(int(np.searchsorted(tube.times, end)), 1)
    firsts = np.arange(0, count, max(count // _SHOWN_POINTS, 1))
    edges = np.append(tube.times[firsts], tube.times[count])
    return edges, np.minimum.reduceat(tube.low[:count], firsts), np.maximum.reduceat(tube.high[:count], firsts)
