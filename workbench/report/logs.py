"""Sections on a log: what it holds, what was learned from it, and how well the declared model explains it."""

from typing import Any

import numpy as np

from workbench.learn import Learning
from workbench.learn.logged.evidence import Evidence
from workbench.logs.agreement import TOLERANCE, Agreement
from workbench.model import Plant
from workbench.model.names import listing
from workbench.report.charts import by_iteration, chart
from workbench.report.model import run_section, span
from workbench.report.page import Block, Equations, Page, Section, Table, number, percentage
from workbench.report.performance import performance_section
from workbench.studies.log_study import LogStudy

_CHARTED, _DRAWN_SAMPLES, _LISTED_WEIGHTS = 6, 1500, 60


def log_page(study: LogStudy) -> Page:
    """The report when there is no model, or no controller."""
    plant, sections = study.plant, log_sections(study)
    summary = "A controller was learned from the log. With no model, its claims are tested and none is proved."
    if study.learning and study.performance:
        rows = [*zip(plant.u, study.learning.policy.express()), ("running cost", study.problem.cost)]
        fitted: list[Block] = [
            "The tests below ran on these equations, which were fitted to the log.",
            Equations([(f"next {x}" if plant.dt else f"rate of {x}", rate) for x, rate in zip(plant.x, plant.rates)]),
        ]
        sections = [Section("Controller", [Equations(rows)]), *sections, Section("Fitted model", fitted)]
        sections.append(performance_section(plant, study.performance))
    else:
        summary = str(study.unusable)
    sections.append(run_section(study.settings, study.seconds))
    assumptions = ["The log holds the whole state, and each input as it was applied, held from its row to the next."]
    return Page(study.name, "report on a log", sections, study.verdict, summary, study.claims, assumptions)


def log_sections(study: LogStudy) -> list[Section]:
    """The log, and whichever of the learning and the comparison with the model there are."""
    sections = [_record(study)]
    if study.learning:
        sections.append(_learning(study, study.learning))
    if study.agreement and study.evidence:
        sections.append(_agreement(study.plant, study.evidence, study.agreement))
    return sections


def _record(study: LogStudy) -> Section:
    plant, log, unit = study.plant, study.record, study.plant.unit
    seconds = log.lengths.sum() * (plant.dt or 1)
    blocks: list[Block] = [f"{listing(log.sources)}: {log.steps} steps over {number(seconds)} s.", *study.notes]
    inputs = log.inputs[log.lengths > 0]
    ends = [np.append(unit.states(end(log.states, 0)), unit.u_rest + end(inputs, 0)) for end in (np.min, np.max)]
    rows: list[list[Any]] = []
    for k, (symbol, low, high) in enumerate(zip(plant.x + plant.u, *ends)):
        box = np.array(plant.domain[k], float) if k < len(plant.x) else np.full(2, np.nan)
        share = np.ptp(np.clip([low, high], *box)) / np.ptp(box)
        noise, offset = study.noise.get(symbol.name, np.nan), study.offsets.get(symbol.name, np.nan)
        rows.append([symbol, span(low, high), percentage(share), number(noise, 2), number(offset, 3)])
    caption = "Outside the log's range the learned functions are extrapolated. Noise is a standard deviation."
    blocks.append(Table(["Column", "Range", "Share of the domain", "Noise", "Offset"], rows, caption))
    shown = np.arange(0, len(log.times), 1 + len(log.times) // _DRAWN_SAMPLES)
    clock = np.cumsum(log.lengths * (plant.dt or 1))[shown]
    signals = np.hstack([unit.states(log.states[shown]), unit.u_rest + log.inputs[shown]])
    signals[log.lengths[shown] == 0] = np.nan
    for k in [*range(len(plant.x))[: _CHARTED - 2], *range(len(plant.x), signals.shape[1])[:2]]:
        name = (plant.x + plant.u)[k].name
        with chart(blocks, f"{name} as logged, with gaps closed up.", "time (s)", name) as axes:
            axes.plot(clock, signals[:, k], linewidth=0.8)
    return Section("Log", blocks)


def _learning(study: LogStudy, learning: Learning) -> Section:
    rows: list[list[Any]] = [
        [
            f"degree {attempt.features.bases.degree}" if attempt.features.bases.degree else "declared",
            attempt.features.size,
            len(attempt.iterations),
            number(attempt.last.fit.condition if attempt.iterations else np.nan, 2),
            "chosen" if attempt is learning.chosen else attempt.failure or "converged",
        ]
        for attempt in learning.attempts
    ]
    caption = "A richer basis is chosen only if its policy differs by more than its own error bars."
    how = "on the log alone. It started from LQR of a linear fit to the log."
    if study.relearned:
        caption = "A richer basis is chosen only if its policy costs less on the fitted model."
        how = (
            "on simulated runs of a polynomial model that was fitted to the log alone. On that model, across the "
            "domain, the policy that came straight from the log's own equations cost clearly more."
        )
    blocks: list[Block] = [
        f"The learner was {learning.learner.label}, {how}",
        Table(["Basis", "Weights", "Iterations", "Condition number", "Outcome"], rows, caption),
    ]
    with chart(blocks, "Convergence: each step's relative change.", "iteration", "share") as axes:
        by_iteration(axes, {"": [step.change for step in learning.shown.iterations]}, logarithmic=True)
    if study.K is not None and study.K_error is not None:
        gains = [
            [u, x, *_with_bar(study.K[j, k], study.K_error[j, k])]
            for j, u in enumerate(study.plant.u)
            for k, x in enumerate(study.plant.x)
        ]
        blocks.append(Table(["Input", "State", "K", "95% error bar"], gains[:_LISTED_WEIGHTS], "The gain at rest."))
    listed = study.weights[:_LISTED_WEIGHTS]
    caption = "The error bars cover noise and the sample rate, and span those of the neighbouring basis."
    if study.relearned:
        caption = "Weights that were learned on the fitted model have no error bars."
    caption += " result.json has the other weights." * (len(listed) < len(study.weights))
    table = [[weight.name, *_with_bar(weight.value, weight.error)] for weight in listed]
    return Section("Learning", [*blocks, Table(["Weight of", "Value", "95% error bar"], table, caption)])


def _with_bar(value: float, error: float | None) -> tuple[str, str]:
    return number(value, 6), "–" if error is None else f"± {number(error, 2)}"


def _agreement(plant: Plant, evidence: Evidence, agreement: Agreement) -> Section:
    declared, refitted = agreement.declared, agreement.refitted
    columns = {"Declared model": declared.left, "Sensor noise alone": declared.noise}
    columns |= {"Fitted parameters": refitted.left} if refitted else {}
    columns["Best polynomial"] = evidence.sketch.misfit / evidence.sketch.motion
    rows = [[x, *map(percentage, shares)] for x, *shares in zip(plant.x, *columns.values())]
    caption = f"The share of each state's motion left unexplained. A systematic {TOLERANCE:.0%} is tolerated."
    blocks: list[Block] = [Table(["State", *columns], rows, caption)]
    if agreement.parameters:
        table = [
            [p.name, p.declared, number(p.fitted, 5), f"± {number(p.error, 2)}" if p.determined else "not determined"]
            for p in agreement.parameters
        ]
        caption = "The values that fit the log best. Where it cannot tell them apart, they stay near those declared."
        blocks.append(Table(["Parameter", "Declared", "Fitted", "95% error bar"], table, caption))
    return Section("Model and log", blocks)
