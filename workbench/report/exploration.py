"""The page of a checked or designed probing signal."""

from typing import Any

import numpy as np

from workbench.assess.probing.assessment import Assessment
from workbench.assess.probing.experiment import Experiment
from workbench.assess.probing.noise import GOOD_GAIN, FitEffect, NoiseEffect
from workbench.assess.probing.richness import Recording
from workbench.explore.design import Design
from workbench.explore.usual import DRAWS
from workbench.model.names import listing
from workbench.report.charts import COLOURS, bars, chart
from workbench.report.explore_safety import safety_section, tube_section
from workbench.report.model import model_assumptions, model_section, run_section, span
from workbench.report.page import Block, Page, Section, Table, number, percentage
from workbench.report.wording import WordedClaim, worded
from workbench.report.wording.probing import recording_advice
from workbench.studies.explore import Exploration

_CHARTED_INPUTS = 4
_CHART_POINTS = 6000
_LONGEST_BAR = 8  # times the design's, so that one hopeless signal does not flatten the rest
_CONDITIONS = {
    "3a": ("Assumption 3a", "the sum of each jump times its transpose", "integral-q1"),
    "29": ("(29)", "the integral of e(t) − e(t + h) times its transpose", "integral-q1"),
    "3b": ("Assumption 3b", "the sum of each level times its transpose", "integral-q2"),
    "28": ("(28)", "the integral of e times its transpose", "integral-q2"),
}


def exploration_page(result: Exploration, highlights: list[str]) -> Page:
    """The verdict and claims, then the signal, its safety, what it determines and the model."""
    experiment = result.experiment
    plant = experiment.problem.plant
    found = result.assessment
    is_ideal = not experiment.deployed.hardware
    sections = []
    if found:
        sections += [_signal_section(found, result.amplitude), tube_section(experiment, found.containment)]
        sections += [_design_section(result.design, bool(experiment.fitted))] if result.design else []
        sections += [_noise_section(experiment, found.noise)] if found.noise else []
        sections += [_fit_section(found.fit)] if found.fit else []
        sections += [] if experiment.fitted else [_richness_section(found)]
    if is_ideal:
        sections.append(safety_section(result.safety, found.containment.excursion.states if found else None))
    sections.append(model_section(plant, experiment.problem, result.description))
    sections.append(run_section(experiment.settings(), result.seconds))
    claims = list(map(worded, result.claims))
    return Page(
        result.name,
        "exploration report",
        sections,
        verdict=result.verdict,
        summary=_summary(result, claims),
        claims=claims,
        assumptions=[*model_assumptions(plant, ideal=is_ideal), *_assumptions(experiment)],
        highlights=highlights,
        plant=plant,
    )


def _assumptions(experiment: Experiment) -> list[str]:
    starts = [
        f"{x} = {number(float(low))}" if low == high else f"{x} from {span(low, high)}"
        for x, (low, high) in zip(experiment.problem.plant.x, experiment.starts)
    ]
    sentences = [f"The run starts at {listing(starts)}, and all of it makes one recording."]
    if not experiment.deployed.hardware:
        return [*sentences, "The signal is added to the initial policy."]
    return [
        *sentences,
        "In each period the signal is added to the output of controller_step, which runs the initial policy on the "
        "declared hardware. The proof is about that loop. What the data determine is judged on its nominal run.",
    ]


def _summary(result: Exploration, claims: list[WordedClaim]) -> str:
    if failing := [claim for claim in claims if claim.required and not claim.holds]:
        worst = min(failing, key=lambda claim: claim.status != "refuted")
        return f"A required claim is {worst.status}: “{worst.statement}”."
    experiment = result.experiment
    subject = "The signal in signal.csv" if result.design else "The signal"
    determined = listing(experiment.fitted) if experiment.fitted else f"every weight of {experiment.learner.label}"
    return f"{subject} is proved safe, and in simulation it determines {determined}."


def _signal_section(found: Assessment, amplitude: float) -> Section:
    experiment = found.experiment
    plant = experiment.problem.plant
    measured = found.excitation
    windows = f"{experiment.windows} {'steps' if plant.dt else 'windows'} of {number(experiment.window)} s"
    blocks: list[Block] = [
        f"It lasts {number(experiment.duration)} s, which is {windows}. Its norm reaches {number(measured.peak)}, and "
        f"99% of its energy lies below {number(measured.bandwidth, 3)} Hz."
    ]
    times = np.linspace(0, experiment.duration, _CHART_POINTS, endpoint=False)
    values = found.signal(times)
    for j, u in enumerate(plant.u[:_CHARTED_INPUTS]):
        with chart(blocks, f"The probing that is added to {u}.", "time (s)", u.name) as axes:
            axes.plot(times, values[:, j], linewidth=0.6)
            axes.yaxis.set_major_formatter(lambda value, _: number(value, 3))
            for sign in (1, -1) if amplitude else ():
                label = "safe for every signal" * (sign > 0)
                axes.axhline(sign * amplitude, color=COLOURS[2], linestyle="--", linewidth=1, label=label)
    return Section("Signal", blocks)


def _design_section(design: Design, is_for_fit: bool) -> Section:
    room = design.limits.room
    size = "Its peak is the amplitude that is safe for every signal. To go further, give --amplitude or input limits."
    if room:
        size = (
            f"It may go {percentage(room)} of the way to the domain's edge and to the input limits. The other "
            f"{percentage(1 - room)} is a margin for what the model misses."
        )
    blocks: list[Block] = [
        f"{size} In signal.csv each level is held until the next row, and the last row ends the probing.",
        f"The usual signals below keep to the same limits, over {number(design.step * len(design.standing.levels))} s. "
        f"Each binary noise is the best of {DRAWS} draws. Where a smaller size gives a signal less error, that counts.",
    ]
    colours = [COLOURS[1], *[COLOURS[0]] * len(design.usual)]
    if np.isfinite(design.noise_ratio):
        rows = [design.standing, *sorted(design.usual, key=lambda row: row.error.total)]
        errors = {row.name: 100 * row.error.total for row in rows}
        caption = f"The predicted error of the {'parameters' if is_for_fit else 'gain'}. Less is better."
        with chart(blocks, caption, "error (%)", "") as axes:
            bars(axes, errors, colours, _LONGEST_BAR * 100 * design.standing.error.total)
    if not is_for_fit:
        rows = [design.standing, *sorted(design.usual, key=lambda row: -row.smallest)]
        with chart(blocks, "The regressor's smallest singular value. More is better.", "singular value", "") as axes:
            bars(axes, {row.name: row.smallest for row in rows}, colours)
    return Section("Beside the usual signals", blocks)


def _richness_section(found: Assessment) -> Section:
    experiment = found.experiment
    recording = found.recording
    blocks = _recording_blocks(experiment, recording) if recording else ["There are no data."]
    if experiment.learner.discrete:  # the paper's conditions are about continuous learners
        return Section("Richness", blocks)
    inputs = np.array([u.name for u in experiment.problem.plant.u])
    rows: list[list[Any]] = []
    for key, (name, matrix, user) in _CONDITIONS.items():
        bounds = found.excitation.conditions[key]
        outcome = "holds" if bounds.holds else f"fails in {listing(inputs[bounds.missing])}"
        rows.append([name, matrix, user, bounds.low, bounds.high, outcome])
    if recording:
        outcome = "fails" if recording.rank.undetermined else "holds"
        matrix = "the sum of each regressor row times its transpose"
        rows.append(["Assumption 4", matrix, "every learner", *recording.rank.constants, outcome])
    caption = (
        f"The conditions of Lee, Park and Choi over the whole recording, with h = {number(found.excitation.shift)} s."
    )
    table = Table(["Condition", "Matrix", "Needed by", "Least", "Greatest", "Outcome"], rows, caption)
    return Section("Richness", [table, *blocks])


def _basis(degree: int | None) -> str:
    return f"the basis of degree {degree}" if degree else "the declared basis"


def _recording_blocks(experiment: Experiment, recording: Recording) -> list[Block]:
    plant = experiment.problem.plant
    rank = recording.rank
    finding = f"Its condition number is {number(rank.condition, 3)} once the columns are scaled."
    if rank.undetermined:
        finding = f"It leaves these undetermined: {listing(rank.undetermined)}."
    basis = _basis(experiment.features.bases.degree)
    states = plant.unit.states(recording.trace.states)
    ends = zip(plant.x, states.min(0), states.max(0), recording.coverage)
    rows = [[x, span(low, high), percentage(share)] for x, low, high, share in ends]
    caption = "What the run covers. Outside it, the learned functions are extrapolated."
    return [
        f"On {basis}, the regressor of {experiment.learner.label} has {len(rank.values)} weights. {finding}",
        Table(["State", "Range", "Share of the domain"], rows, caption),
    ]


def _noise_section(experiment: Experiment, noise: NoiseEffect) -> Section:
    sensors = experiment.sensors
    levels = listing(f"{number(level, 3)} on {x}" for x, level in zip(experiment.problem.plant.x, noise.levels))
    share = f", which is {percentage(sensors.share)} of each state's spread" * (sensors.levels is None)
    rows = [
        ("Predicted", noise.predicted),
        ("– from the noise, which a longer log shrinks", noise.predicted_noise),
        ("– from curvature that the equations miss", noise.predicted_bias),
    ]
    if np.isfinite(noise.total):
        rows += [(f"Over {noise.logs} simulated logs", noise.total), ("– their scatter", noise.scatter)]
    blocks: list[Block] = [
        f"Take a log with a row every {number(noise.sample_time)} s, and white noise of standard deviation "
        f"{levels}{share}. This is the root mean square error of the gain at rest that verify --data would learn.",
        Table(["Error", "Share of the gain's norm"], [[name, percentage(round(error, 10), 2)] for name, error in rows]),
        f"Near rest, the predicted error raises the cost by {percentage(noise.excess_cost, 2)}. "
        + recording_advice(noise.duration_for(GOOD_GAIN), GOOD_GAIN, experiment.duration),
    ]
    if not noise.logs:
        blocks.append("Give your sensors' levels with --noise, and the prediction is tested against simulated logs.")
    return Section("Sensor noise", blocks)


def _fit_section(fit: FitEffect) -> Section:
    levels = listing(f"{number(level, 3)} on {name}" for name, level in fit.levels.items())
    rows = [[name, percentage(error, 2)] for name, error in fit.errors.items()]
    return Section(
        "Fitted parameters",
        [
            f"Take a log with a row every {number(fit.sample_time)} s, and white noise of standard deviation {levels}. "
            "These are the errors that a fit would leave if the model's form is right, and it finds no load or delay.",
            Table(["Parameter", "Standard error, as a share of its value"], rows),
        ],
    )
