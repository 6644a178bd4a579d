"""Sections on the proved region, and on runs that refute a claim."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp
from matplotlib.axes import Axes

from workbench.assess.paths import Witness
from workbench.assess.simulator import Simulator
from workbench.codegen import Law
from workbench.model import Plant
from workbench.report.charts import COLOURS, chart
from workbench.report.page import Block, Equations, Section, percent_at_most, rounded, unused_name
from workbench.report.planes import Plane, planes
from workbench.report.wording.witness import witness_sentence
from workbench.studies.guarantees import Guarantees

_GREEN, _RED = COLOURS[2], "#c22222"


def region_section(loop: Simulator, guarantees: Guarantees, starts: Sequence[Any] | None, kind: str) -> Section:
    """The Lyapunov function, and its proved level set over the phase portrait, with a box of starts of some `kind`."""
    plant, region = loop.plant, guarantees.region
    blocks: list[Block] = [f"No region is proved, which does not show that the loop is unstable. {region.reason}"]
    function = None
    if region.level:
        name = unused_name("W", plant)
        blocks = [
            f"The region is the piece of {name} ≤ {rounded(region.level, up=False)} around the equilibrium. "
            f"It lies in the domain, and on it {name} is positive and strictly decreases, except at the equilibrium.",
            Equations([(name, region.lyapunov)]),
        ]
        function = _law(plant, region.lyapunov)
    gap = guarantees.suboptimality
    value = _law(plant, gap.value) if gap else None
    for plane in planes(plant):
        outline = plane.outline(function, region.level) if function else None
        view = _view(plane, None if starts else outline)
        caption = f"The closed loop's flow {'in a part of' if view else 'over'} the domain"
        caption += ", and the proved region." if function else "."
        with plane.chart(blocks, caption, "change of the state") as axes:
            _portrait(axes, plane, loop, view)
            if outline is not None:
                _shade(axes, plane.shown(outline))
            if gap and value and len(plane.axes) == 2:
                label = f"cost within {percent_at_most(gap.bound)}"
                axes.plot(*plane.shown(plane.outline(value, gap.level)), ":", label=label)
            if starts:
                _frame(axes, plane, starts, f"{kind} starts")
    return Section("Region of attraction", blocks)


def _law(plant: Plant, function: sp.Expr) -> Law:
    return Law.of(plant.unit.z, [plant.unit.to_unit(plant.adopt(function, "The function"))])


def _view(plane: Plane, outline: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The corners of a closer view, if the region would be a speck in the domain."""
    unit = plane.plant.unit
    if outline is None or not 0 < unit.reach(outline).max() < 0.1:
        return ()
    half = 2 * abs(outline).max(0)
    return np.maximum(unit.low, -half), np.minimum(unit.high, half)


def _portrait(axes: Axes, plane: Plane, loop: Simulator, view: tuple[np.ndarray, ...]) -> None:
    unit, flat = loop.plant.unit, len(plane.axes) == 2
    points = plane.grid(17 if flat else 200, *view).reshape(-1, len(unit.z))
    motion = (loop.plant.time.motion(loop.rates(points), points) * unit.scale)[:, plane.axes].T
    shown = plane.shown(points)
    if flat:
        widths = np.ptp(shown, axis=1, keepdims=True)
        arrows = motion / (np.linalg.norm(motion / widths, axis=0) + 1e-300) / 24
        axes.quiver(
            *shown, *arrows, angles="xy", scale_units="xy", scale=1, pivot="middle", color="#98a1b0", width=0.003
        )
        axes.plot(*plane.shown(np.zeros(len(unit.z))), "k+", markersize=7)
        axes.set_ylim(shown[1].min(), shown[1].max())
    else:
        axes.plot(shown[0], motion[0])
        axes.axhline(0, color="#98a1b0", linewidth=0.8)
    axes.set_xlim(shown[0].min(), shown[0].max())
    axes.spines[:].set_visible(True)


def _shade(axes: Axes, outline: np.ndarray) -> None:
    style: dict[str, Any] = {"facecolor": (_GREEN, 0.22), "edgecolor": _GREEN, "label": "proved region"}
    if len(outline) == 2:
        axes.fill(*outline, **style)
    else:
        axes.axvspan(*outline[0], **style)


def _frame(axes: Axes, plane: Plane, box: Any, label: str) -> None:
    ends = np.array(box, float)[list(plane.axes)]
    x = ends[0, [0, 1, 1, 0, 0]]
    y = ends[1, [0, 0, 1, 1, 0]] if len(ends) == 2 else np.zeros(5)
    axes.plot(x, y, "--", color=COLOURS[1], linewidth=1, label=label)


def witness_section(witness: Witness) -> Section:
    """The replayed run, for the states that go farthest."""
    plant, unit = witness.plant, witness.plant.unit
    points = unit.points(witness.states)
    farthest = np.argsort(-np.nanmax(np.maximum(points / unit.high, points / unit.low), axis=0))[:4]
    blocks: list[Block] = [witness_sentence(witness.record())]
    for k in sorted(farthest):
        with chart(blocks, f"{plant.x[k]} along the witness.", "time (s)", plant.x[k].name) as axes:
            axes.plot(witness.times, witness.states[:, k], color=_RED, label="this controller")
            if witness.cheaper:
                axes.plot(witness.cheaper[0], witness.cheaper[1][:, k], "--", label="cheaper trajectory")
            else:
                axes.axhspan(*map(float, plant.domain[k]), color=(COLOURS[0], 0.08), linewidth=0, label="domain")
    return Section("Witness", blocks)
