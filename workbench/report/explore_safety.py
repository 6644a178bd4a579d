"""Sections on safe probing: the proved amplitude and its set, and what the supervisor did while learning."""

import numpy as np
from matplotlib.axes import Axes

from workbench.explore.safety import SafeSet
from workbench.report.charts import COLOURS, chart
from workbench.report.page import Block, Equations, Section, number
from workbench.report.planes import Plane, planes
from workbench.studies.explore_safety import Safety, rounded_down


def safety_section(safety: Safety, states: np.ndarray | None = None) -> Section:
    """With `states` in unit coordinates, the set is drawn around that trajectory."""
    plant, safe, theorem = safety.plant, safety.safe, safety.theorem
    blocks: list[Block] = [f"No amplitude is proved under {safety.whose}. {safe.reason}"]
    if safe.amplitude:
        blocks = [
            f"Under {safety.whose}, no signal of Euclidean norm up to {rounded_down(safe.amplitude)} drives the state "
            f"out of W ≤ {number(safe.level, 6)}. That set lies in the domain, and in it no input is clipped.",
            Equations([*zip(plant.u, safe.policy), ("W", safe.lyapunov)]),
        ]
    bound = "gives no bound here" if theorem.value is None else f"allows {number(theorem.value)}"
    blocks.append(f"Theorem 2 of Lee, Park and Choi {bound}. {theorem.reason}")
    for plane in planes(plant) if states is not None and len(plant.x) > 1 else ():
        assert states is not None
        names = [plant.x[k].name for k in plane.axes]
        with chart(
            blocks, "The run" + (" and the proved set" * bool(safe.amplitude)) + " in the domain.", *names
        ) as axes:
            if safe.amplitude:
                axes.fill(*_shadow(plane, safe), facecolor=(COLOURS[2], 0.18), edgecolor=COLOURS[2], label="proved set")
            axes.plot(*plane.shown(states[:: 1 + len(states) // 4000]), linewidth=0.6, label="run")
            _frame(axes, plane)
    return Section("Safe probing", blocks)


def _shadow(plane: Plane, safe: SafeSet) -> np.ndarray:
    """The outline of the set's projection on the plane."""
    spread = safe.level * np.linalg.inv(safe.form)[np.ix_(plane.axes, plane.axes)]
    angles = np.linspace(0, 2 * np.pi, 181)
    return plane.shown(plane.embed(np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.cholesky(spread).T))


def _frame(axes: Axes, plane: Plane) -> None:
    across, up = np.array(plane.plant.domain, float)[list(plane.axes)]
    axes.plot(across[[0, 1, 1, 0, 0]], up[[0, 0, 1, 1, 0]], color=COLOURS[-1], linewidth=0.8, label="domain")
