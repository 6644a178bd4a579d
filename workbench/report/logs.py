"""Sections on a log: what it holds, what was learned from it, and how well the declared model explains it."""

from typing import Any

import numpy as np

from workbench.assess.log import LogFindings
from workbench.learn import Learning
from workbench.logs.agreement import TOLERANCE, Misfit
from workbench.logs.prepared import PreparedLog
from workbench.model.names import listing
from workbench.report.charts import by_iteration, chart
from workbench.report.fit import estimates_table, fit_section
from workbench.report.model import span
from workbench.report.page import Block, Section, Table, number, percentage

_CHARTED_STATES = 4
_CHARTED_INPUTS = 2
_DRAWN_SAMPLES = 1500
_LISTED = 60


def log_sections(log: LogFindings) -> list[Section]:
    """The log, and whichever of the fit, the learning and the comparison with the model there are."""
    sections = [_recording_section(log)]
    if log.is_fitted and log.fit:
        sections.append(fit_section(log, log.fit))
    if log.learning:
        sections.append(_learning_section(log, log.learning))
    if log.K is not None and log.K_error is not None:
        sections[-1] = Section(sections[-1].title, [*sections[-1].blocks, _gain_table(log, log.K, log.K_error)])
    if log.misfit and log.prepared:
        sections.append(_model_section(log, log.prepared, log.misfit))
    return sections


def _recording_section(log: LogFindings) -> Section:
    plant = log.declared
    recording = log.recording
    clock = recording.clock * plant.time.tick
    blocks: list[Block] = [
        f"{listing(recording.sources)}: {recording.steps} steps over {number(clock[-1])} s.",
        *log.notes,
    ]
    symbols = plant.x + plant.u
    signals = np.hstack([plant.unit.states(recording.states), plant.unit.u_rest + recording.inputs])
    inputs = range(len(plant.x), len(symbols))
    rows: list[list[Any]] = []
    for k in [*recording.measured, *inputs]:
        ends = signals[:, k].min(), signals[:, k].max()
        box = np.array(plant.domain[k], float) if k < len(plant.x) else np.full(2, np.nan)
        share = np.ptp(np.clip(ends, *box)) / np.ptp(box)
        noise = log.noise.get(symbols[k].name, np.nan)
        offset = log.offsets.get(symbols[k].name, np.nan)
        rows.append([symbols[k], span(*ends), percentage(share), number(noise, 2), number(offset, 3)])
    caption = "Nothing outside the log's range was seen on the rig. Noise is a standard deviation."
    blocks.append(Table(["Column", "Range", "Share of the domain", "Noise", "Offset"], rows, caption))
    shown = slice(None, None, 1 + len(clock) // _DRAWN_SAMPLES)
    signals[recording.lengths == 0] = np.nan
    for k in [*recording.measured[:_CHARTED_STATES], *inputs[:_CHARTED_INPUTS]]:
        with chart(blocks, f"{symbols[k]} as logged, with gaps closed up.", "time (s)", symbols[k].name) as axes:
            axes.plot(clock[shown], signals[shown, k], linewidth=0.8)
    return Section("Log", blocks)


def _learning_section(log: LogFindings, learning: Learning) -> Section:
    rows: list[list[Any]] = [
        [
            attempt.basis,
            attempt.features.size,
            len(attempt.iterations),
            number(attempt.last.fit.condition if attempt.iterations else np.nan, 2),
            "chosen" if attempt is learning.chosen else attempt.failure or "converged",
        ]
        for attempt in learning.attempts
    ]
    choice = "A richer basis is chosen only if its policy differs by more than its own error bars."
    how = "on the log alone. It started from LQR of a polynomial model that was fitted to the log."
    bars = "The error bars cover noise and the sample rate, and span those of the neighbouring basis."
    if log.relearned:
        choice = "A richer basis is chosen only if its policy costs less on the fitted model."
        how = (
            "on simulated runs of a polynomial model that was fitted to the log alone. On that model, across the "
            "domain, the policy that came straight from the log's own equations cost clearly more."
        )
        bars = "Of weights that were learned on the fitted model, only those of the gain at rest have error bars."
    blocks: list[Block] = [
        f"The learner was {learning.learner.label}, {how}",
        Table(["Basis", "Weights", "Iterations", "Condition number", "Outcome"], rows, choice),
    ]
    iterations = learning.shown.iterations if learning.shown else ()
    with chart(blocks, "Convergence: each step's relative change.", "iteration", "share") as axes:
        by_iteration(axes, {"": [step.change for step in iterations]}, logarithmic=True)
    bars += " result.json has the other weights." * (len(log.weights) > _LISTED)
    weights = [[weight.name, *_with_bar(weight.value, weight.error)] for weight in log.weights[:_LISTED]]
    return Section("Learning", [*blocks, Table(["Weight of", "Value", "95% error bar"], weights, bars)])


def _gain_table(log: LogFindings, gain: np.ndarray, error: np.ndarray) -> Table:
    plant = log.declared
    rows = [[plant.u[j], plant.x[k], *_with_bar(gain.item(j, k), error.item(j, k))] for j, k in np.ndindex(gain.shape)]
    return Table(["Input", "State", "K", "95% error bar"], rows[:_LISTED], "The optimal gain at rest, with no delay.")


def _with_bar(value: float, error: float | None) -> tuple[str, str]:
    return number(value, 6), "–" if error is None else f"± {number(error, 2)}"


def _model_section(log: LogFindings, prepared: PreparedLog, misfit: Misfit) -> Section:
    columns = {"Declared model": misfit.left, "Sensor noise alone": misfit.noise}
    columns |= {"Fitted parameters": log.refitted.left} if log.refitted else {}
    columns["Best polynomial"] = prepared.model.misfit / prepared.model.motion
    rows = [[x, *map(percentage, shares)] for x, *shares in zip(log.declared.x, *columns.values())]
    caption = f"The share of each state's motion left unexplained. A systematic {percentage(TOLERANCE)} is tolerated."
    return Section(
        "Model and log", [Table(["State", *columns], rows, caption), *([estimates_table(log.fit)] if log.fit else [])]
    )
