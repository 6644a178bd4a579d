"""Sections on safe probing: one signal's tube, the amplitude for every signal, and what a supervisor did."""

import numpy as np
import sympy as sp
from matplotlib.axes import Axes

from workbench.assess.probing.amplitude import Safety
from workbench.assess.probing.containment import Containment
from workbench.assess.probing.experiment import Experiment
from workbench.assess.tracking import TrackingRun
from workbench.explore.safety import SafeSet
from workbench.learn.loop import Attempt
from workbench.learn.recorders import Stretch
from workbench.model import Plant
from workbench.model.decimals import with_decimals
from workbench.report.charts import COLOURS, DASHES, by_iteration, chart
from workbench.report.page import Block, Equations, Section, Table, number, percentage, unused_name
from workbench.report.planes import Plane, planes
from workbench.report.wording.probing import shown_amplitude

UNSUPERVISED = (
    "No supervisor kept this run inside a proved region: as in the paper, the same signal is applied throughout."
)
_CHARTED_STATES = 4
_CHARTED_INPUTS = 2
_CHART_POINTS = 4000


def tube_section(experiment: Experiment, containment: Containment) -> Section:
    """The states that go farthest against the domain, and the total inputs against their limits."""
    plant = experiment.problem.plant
    unit = plant.unit
    run = containment.excursion
    tube = containment.tube if containment.is_proved else None
    line = "The line is the simulated run" + f" that goes farthest, of {run.runs}" * (run.runs > 1)
    band = "The band is proved to hold every run. " * bool(tube)
    blocks: list[Block] = [f"{band}{line}. Dashes mark the domain and the input limits."]
    rows = slice(None, None, 1 + len(run.times) // _CHART_POINTS)
    shares = np.maximum(run.states / unit.high, run.states / unit.low).max(0)
    for k in sorted(np.argsort(-shares)[:_CHARTED_STATES]):
        with chart(blocks, f"{plant.x[k]} in its domain.", "time (s)", plant.x[k].name) as axes:
            if tube:
                _band(axes, tube.times, tube.low[:, k], tube.high[:, k])
            axes.plot(run.times[rows], unit.states(run.states[rows])[:, k], linewidth=0.5)
            _limit_lines(axes, plant.domain[k])
    for j, u in enumerate(plant.u[:_CHARTED_INPUTS]) if tube else ():
        assert tube
        with chart(blocks, f"The whole of {u}: the controller's part and the signal.", "time (s)", u.name) as axes:
            _band(axes, tube.times, tube.input_low[:, j], tube.input_high[:, j])
            _limit_lines(axes, plant.input_limits[j])
    return Section("Safe for this signal" if containment.is_proved else "The run under this signal", blocks)


def _band(axes: Axes, times: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
    axes.stairs(high, times, baseline=low, fill=True, color=(COLOURS[2], 0.35), linewidth=0, label="proved")
    axes.use_sticky_edges = False


def _limit_lines(axes: Axes, ends: tuple[sp.Expr, sp.Expr]) -> None:
    for end in ends:
        if end.is_finite:
            axes.axhline(float(end), color=COLOURS[-1], linestyle="--", linewidth=1)


def safety_section(safety: Safety, states: np.ndarray | None = None) -> Section:
    """With `states` in unit coordinates, the set is drawn around that trajectory."""
    plant = safety.safe.loop.plant
    safe = safety.safe
    theorem = safety.theorem
    blocks: list[Block] = [f"No amplitude is proved under the {safety.whose} policy. {safe.reason}"]
    if safe.amplitude:
        name = unused_name("W", plant)
        blocks = [
            f"Under the {safety.whose} policy, no signal of Euclidean norm up to {shown_amplitude(safe.amplitude)} "
            f"drives the state out of {name} ≤ {number(safe.level, 6)}. "
            "That set lies in the domain, and in it no input is clipped.",
            Equations([*zip(plant.u, map(with_decimals, safe.loop.policy)), (name, with_decimals(safe.lyapunov))]),
        ]
    bound = "gives no bound here" if theorem.value is None else f"allows {number(theorem.value)}"
    blocks.append(f"Theorem 2 of Lee, Park and Choi {bound}. {theorem.reason}")
    if states is not None and len(plant.x) > 1:
        for plane in planes(plant):
            _run_chart(blocks, plane, safe, states)
    return Section("Safe for every signal" if states is not None else "Safe probing", blocks)


def _run_chart(blocks: list[Block], plane: Plane, safe: SafeSet, states: np.ndarray) -> None:
    caption = "The run" + " and the proved set" * bool(safe.amplitude) + ", projected on two states."
    with chart(blocks, caption, *_names(plane)) as axes:
        if safe.amplitude:
            axes.fill(*_shadow(plane, safe), facecolor=(COLOURS[2], 0.18), edgecolor=COLOURS[2], label="proved set")
        axes.plot(*plane.shown(states[:: 1 + len(states) // _CHART_POINTS]), linewidth=0.6, label="run")
        _frame(axes, plane, "domain")


def _shadow(plane: Plane, safe: SafeSet) -> np.ndarray:
    """The outline of the set's projection on the plane."""
    spread = safe.level * np.linalg.inv(safe.form)[np.ix_(plane.axes, plane.axes)]
    angles = np.linspace(0, 2 * np.pi, 181)
    return plane.shown(plane.embed(np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.cholesky(spread).T))


def _frame(axes: Axes, plane: Plane, label: str) -> None:
    across, up = np.array(plane.plant.domain, float)[list(plane.axes)]
    axes.plot(across[[0, 1, 1, 0, 0]], up[[0, 0, 1, 1, 0]], color=COLOURS[-1], linewidth=0.8, label=label)


def supervision_blocks(plant: Plant, run: Attempt | TrackingRun) -> list[Block]:
    """The set and the amplitude for each policy of an online run, or a note that it had no supervisor."""
    if not (decisions := run.decisions):
        return [UNSUPERVISED]
    blocks: list[Block] = [
        "A supervisor that knew the model proved an invariant set for each policy before it ran, and rescaled the "
        "signal to that set's amplitude. It held the old policy, with no probing, until the state was inside."
    ]
    with chart(blocks, "The proved amplitude under which each iteration probed.", "iteration", "amplitude") as axes:
        by_iteration(axes, {"": [decision.safe.amplitude for decision in decisions]})
        axes.set_ylim(bottom=0)
    states = Stretch.joined(run.trace).states
    drawn = sorted({0, 1, 2, len(decisions) - 1} & {*range(len(decisions))})
    for plane in planes(plant)[:2] if len(plant.x) > 1 else ():
        with chart(blocks, "The proved set by iteration, and the run.", *_names(plane)) as axes:
            axes.plot(*plane.shown(states[:: 1 + len(states) // _CHART_POINTS]), linewidth=0.5, color="#98a1b0")
            for k, dash, colour in zip(drawn, DASHES, COLOURS):
                axes.plot(*_shadow(plane, decisions[k].safe), dash, color=colour, label=f"iteration {k + 1}")
            _frame(axes, plane, "")
    rows = [
        [k, d.safe.amplitude, percentage(d.safe.share), d.held, "applied" if d.applied else d.reason]
        for k, d in enumerate(decisions, 1)
    ]
    header = ["Iteration", "Amplitude", "Set's share of the domain", "Held (s)", "Policy"]
    return [*blocks, Table(header, rows, "A policy that was not applied leaves the last set and amplitude in force.")]


def _names(plane: Plane) -> list[str]:
    return [plane.plant.x[k].name for k in plane.axes]
