"""The page of a checked or designed probing signal."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from workbench.assess.probing.assessment import Assessment
from workbench.assess.probing.experiment import Experiment
from workbench.assess.probing.noise import LOGS, NoiseEffect
from workbench.assess.probing.richness import Recording
from workbench.explore.design import DRAWS, Design
from workbench.model.names import listing
from workbench.report.charts import COLOURS, chart
from workbench.report.explore_safety import safety_section
from workbench.report.model import model_assumptions, model_section, run_section, span
from workbench.report.page import Block, Page, Section, Table, number, percentage
from workbench.report.wording import worded
from workbench.studies.explore import Exploration

_CHARTED = 4
_CONDITIONS = {
    "3a": ("Assumption 3a", "the sum of each jump times its transpose", "integral-q1"),
    "29": ("(29)", "the integral of e(t) − e(t + h) times its transpose", "integral-q1"),
    "3b": ("Assumption 3b", "the sum of each level times its transpose", "integral-q2"),
    "28": ("(28)", "the integral of e times its transpose", "integral-q2"),
}


def exploration_page(result: Exploration) -> Page:
    """The verdict and claims, then the signal, its safety, its richness and the model."""
    experiment, found, plant = result.experiment, result.assessment, result.experiment.loop.plant
    shown = found and (found.excursion or (found.recording and found.recording.trace))
    sections = [_signal_section(experiment, found, result)] if found else []
    sections += [_design_section(experiment, result.design)] if result.design else []
    sections.append(safety_section(result.safety, shown.states if shown else None))
    if found:
        sections.append(_richness_section(experiment, found))
        sections += [_noise_section(experiment, found.noise)] if found.noise else []
    sections += [
        model_section(plant, experiment.problem, result.description),
        run_section(experiment.settings(), result.seconds),
    ]
    assumptions = [
        *model_assumptions(plant),
        "The signal is added to the initial policy, and all of it makes one recording for the learner.",
    ]
    step = "Add the signal to the initial policy on the rig, record a log, and run workbench verify --data LOG.csv."
    opening = (result.verdict, _summary(result), list(map(worded, result.claims)), assumptions)
    return Page(result.name, "exploration report", sections, *opening, next_steps=[step] * (opening[0] == "verified"))


def _summary(result: Exploration) -> str:
    if failing := [claim for claim in result.claims if claim.required and not claim.holds]:
        worst = min(failing, key=lambda claim: claim.status != "refuted")
        return f"A required claim is {worst.status}: “{worded(worst).statement}”."
    subject = "The signal in signal.csv" if result.design else "The signal"
    return (
        f"{subject} is proved safe, and in simulation it determines every weight of {result.experiment.learner.label}."
    )


def _signal_section(experiment: Experiment, found: Assessment, result: Exploration) -> Section:
    plant, unit, measured = experiment.loop.plant, experiment.loop.plant.unit, found.excitation
    blocks: list[Block] = [
        f"It lasts {number(experiment.duration)} s, "
        f"which is {experiment.windows} {'steps' if plant.dt else 'windows'} of "
        f"{number(experiment.window)} s. Its norm reaches {number(measured.peak)}, and 99% of its energy lies below "
        f"{number(measured.bandwidth, 3)} Hz."
    ]
    times = np.linspace(0, experiment.duration, 6001)[:-1]
    values = found.signal(times)
    for j, u in enumerate(plant.u[:_CHARTED]):
        with chart(blocks, f"The probing that is added to {u}.", "time (s)", u.name) as axes:
            axes.plot(times, values[:, j], linewidth=0.8)
            axes.yaxis.set_major_formatter(lambda value, _: number(value, 3))
            for sign in (1, -1) if result.amplitude else ():
                label = "proved amplitude" * (sign > 0)
                axes.axhline(sign * result.amplitude, color=COLOURS[2], linestyle="--", linewidth=1, label=label)
    if run := found.excursion or (found.recording and found.recording.trace):
        rows = slice(None, None, 1 + len(run.times) // 4000)
        shares = np.maximum(run.states / unit.high, run.states / unit.low)
        farthest = sorted(np.argsort(-shares.max(0))[:6])
        which = "The states that go farthest" if len(plant.x) > 6 else "The states"
        caption = f"{which}, where zero is rest and ±1 is the domain's edge."
        with chart(blocks, caption, "time (s)", "share of the way to the edge") as axes:
            for k in farthest:
                axes.plot(run.times[rows], (np.sign(run.states) * shares)[rows, k], linewidth=1, label=plant.x[k].name)
            axes.axhspan(-1, 1, color=(COLOURS[0], 0.06), linewidth=0)
    return Section("Signal", blocks)


def _design_section(experiment: Experiment, design: Design) -> Section:
    rows = [design.standing, *sorted(design.usual, key=lambda row: -row.smallest)]
    blocks: list[Block] = [
        f"signal.csv has a row every {number(design.row_step)} s. Each level is held until the next row, and the last "
        "row ends the probing. The usual signals below have the same peak and limits, over "
        f"{number(design.step * len(design.standing.levels))} s. Each binary noise is the best of {DRAWS} draws."
    ]
    names = [row.name for row in rows]
    with chart(blocks, "The regressor's smallest singular value. More is better.", "singular value", "") as axes:
        _bars(axes, names, [row.smallest for row in rows])
    if np.isfinite(design.noise_ratio):
        with chart(blocks, "The predicted error of the gain under noise. Less is better.", "error (%)", "") as axes:
            _bars(axes, names, [100 * row.gain_error for row in rows])
    return Section("Beside the usual signals", blocks)


def _bars(axes: Axes, names: list[str], values: list[float]) -> None:
    """With the design first. A bar is cut off at eight times the design's."""
    lengths, colours = np.minimum(values, 8 * values[0]), [COLOURS[1], *[COLOURS[0]] * (len(names) - 1)]
    bars = axes.barh(names, lengths, color=colours)
    axes.bar_label(bars, [number(value, 2) for value in values], padding=3, fontsize=8)
    axes.set_xlim(0, 1.2 * lengths.max())
    axes.xaxis.set_major_formatter(lambda value, _: number(value, 2))
    axes.set_position((0.32, 0.14, 0.63, 0.82))
    axes.invert_yaxis()


def _richness_section(experiment: Experiment, found: Assessment) -> Section:
    inputs, recording = np.array([u.name for u in experiment.loop.plant.u]), found.recording
    rows: list[list[Any]] = []
    for key, (name, matrix, user) in _CONDITIONS.items():
        bounds = found.excitation.conditions[key]
        outcome = "holds" if bounds.holds else f"fails in {listing(inputs[bounds.missing])}"
        rows.append([name, matrix, user, bounds.low, bounds.high, outcome])
    if experiment.learner.discrete:  # the paper's conditions are about continuous learners
        return Section("Richness", _recording_blocks(experiment, recording) if recording else ["There are no data."])
    if recording:
        outcome = "fails" if recording.rank.undetermined else "holds"
        matrix = "the sum of each regressor row times its transpose"
        rows.append(["Assumption 4", matrix, "every learner", *recording.rank.constants, outcome])
    caption = (
        f"The conditions of Lee, Park and Choi over the whole recording, with h = {number(found.excitation.shift)} s."
    )
    blocks: list[Block] = [Table(["Condition", "Matrix", "Needed by", "Least", "Greatest", "Outcome"], rows, caption)]
    if recording:
        blocks += _recording_blocks(experiment, recording)
    return Section("Richness", blocks)


def _basis(degree: int | None) -> str:
    return f"the basis of degree {degree}" if degree else "the declared basis"


def _recording_blocks(experiment: Experiment, recording: Recording) -> list[Block]:
    plant, rank, states = experiment.loop.plant, recording.rank, recording.trace.states
    basis = _basis(experiment.features.bases.degree)
    finding = f"Its condition number is {number(rank.condition, 3)} once the columns are scaled."
    if rank.undetermined:
        finding = f"It leaves these undetermined: {listing(rank.undetermined)}."
    blocks: list[Block] = [
        f"On {basis}, the regressor of {experiment.learner.label} has {len(rank.values)} weights. {finding}"
    ]
    ends = zip(plant.x, plant.unit.states(states.min(0)), plant.unit.states(states.max(0)), recording.coverage)
    rows = [[x, span(low, high), percentage(share)] for x, low, high, share in ends]
    caption = "What the run covers. Outside it, the learned functions are extrapolated."
    return [*blocks, Table(["State", "Range", "Share of the domain"], rows, caption)]


def _noise_section(experiment: Experiment, noise: NoiseEffect) -> Section:
    levels = listing(f"{number(level, 3)} on {x}" for x, level in zip(experiment.loop.plant.x, noise.levels))
    share = f", which is {number(100 * experiment.sensors.share)}% of each state's spread" * (
        experiment.sensors.levels is None
    )
    rows = [(f"Predicted to first order, on {_basis(noise.degree)}", noise.predicted)]
    if np.isfinite(noise.scatter):
        rows.append((f"Scatter over {LOGS} simulated logs", noise.scatter))
        rows.append(("Their distance from the optimal gain, with what the basis cannot fit", noise.total))
    blocks: list[Block] = [
        f"Take a log with a row every {number(noise.sample_time)} s, and white noise of standard deviation "
        f"{levels}{share}. This is the error of the gain at rest that verify --data would learn from it.",
        Table(["Error", "Share of the gain's norm"], [[name, percentage(error, 2)] for name, error in rows]),
    ]
    if not (np.isfinite(noise.scatter) or noise.failure):
        blocks.append("Give your sensors' levels with --noise, and the prediction is tested against simulated logs.")
    return Section("Sensor noise", blocks)
