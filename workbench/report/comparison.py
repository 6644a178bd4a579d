"""The page of a comparison of learners."""

from typing import Any

import numpy as np

from workbench.model.names import listing
from workbench.report.charts import by_iteration, chart
from workbench.report.discrete import settling_section
from workbench.report.explore_safety import UNSUPERVISED
from workbench.report.learning import trace_charts, weight_series
from workbench.report.model import model_assumptions, model_section, run_section
from workbench.report.page import Block, Page, Section, Table, number
from workbench.report.results.compare import Comparison

_SHARED_WEIGHTS = 8  # as many as there are colours


def comparison_table(result: Comparison) -> Table:
    """One row a learner."""
    rows: list[list[Any]] = []
    for label, entry in result.entries.items():
        learning = entry.learning
        iterations = learning.shown.iterations if learning.shown else ()
        errors = result.exact.errors(learning.value, learning.policy) if result.exact else None
        condition = max((step.update.fit.condition for step in iterations), default=np.nan)
        row = [
            label,
            ", ".join(learning.learner.needs) or "nothing",
            learning.shown_basis,
            len(iterations) if learning.shown else "–",
        ]
        row += [number(errors.value, 2), number(errors.policy, 2)] if errors else []
        plant_time = number(learning.plant_seconds, 3), number(learning.total_plant_seconds, 3)
        rows.append([*row, f"{entry.excess:.3%}", entry.settled, *plant_time, number(condition, 2)])
    header = ["Learner", "Knows", "Basis", "Iterations", *(["Value error", "Policy error"] if result.exact else [])]
    return Table([*header, "Excess cost", "At rest", "Data (s)", "All plant time (s)", "Condition"], rows)


def comparison_page(result: Comparison) -> Page:
    """The table, then the learners' histories on shared axes."""
    plant = result.problem.plant
    exact = result.exact
    shown = {label: entry.learning.shown for label, entry in result.entries.items()}
    attempts = {label: attempt for label, attempt in shown.items() if attempt and attempt.iterations}
    blocks: list[Block] = [
        comparison_table(result),
        f"Excess cost is the mean over the cheapest of them, over those of {len(result.starts)} common starts that "
        "a policy brings to rest. The data are those of every basis tried, and all plant time adds the runs that "
        "placed them and judged policies. The condition number is the worst of the chosen basis, after scaling.",
    ]
    measures = {
        "Relative change": lambda step: step.change,
        "Condition number": lambda step: step.update.fit.condition,
    }
    if exact:
        blocks.append("Errors are the largest sampled over the domain.")
        measures["Value error where the data lay"] = lambda step: exact.errors_on_data(step.update).value
        measures["Policy error where the data lay"] = lambda step: exact.errors_on_data(step.update).policy
    for title, measure in measures.items() if attempts else ():
        series = {label: list(map(measure, attempt.iterations)) for label, attempt in attempts.items()}
        if all(np.isnan(values).all() for values in series.values()):
            continue
        with chart(blocks, f"{title}, by iteration.", "iteration", " ".join(title.lower().split()[:2])) as axes:
            by_iteration(axes, series, logarithmic=True)
    sections = [Section("Learners", blocks)]
    if plant.dt:
        learnings = {label: entry.learning for label, entry in result.entries.items()}
        sections.append(settling_section(plant, learnings, result.shown_state))
    if online := {label: attempt for label, attempt in attempts.items() if attempt.trace}:
        free = [label for label, attempt in online.items() if not attempt.decisions]
        histories: list[Block] = [f"{UNSUPERVISED} That goes for {listing(free)}."] if free else []
        for part, title in (("value", "Critic"), ("actor", "Actor")):
            _shared_weights(
                histories, title, {label: weight_series(attempt, part) for label, attempt in online.items()}
            )
        trace_charts(histories, plant, online)
        sections.append(Section("Online runs", histories))
    sections += [
        model_section(plant, result.problem, result.description),
        run_section({"seed": result.seed}, result.seconds),
    ]
    summary = "The learners are compared in simulation. Nothing here is proved."
    opening = (result.verdict, summary, result.claims, model_assumptions(plant, proofs=False))
    steps = ["Run workbench verify --learner NAME to prove a region for one of these policies."]
    return Page(
        result.name,
        "comparison of learners",
        sections,
        *opening,
        next_steps=steps,
        highlights=result.highlights(),
        plant=plant,
    )


def _shared_weights(blocks: list[Block], title: str, learners: dict[str, dict[str, Any]]) -> None:
    """One colour for each weight, and one marker for each learner."""
    names = list(dict.fromkeys(name for series in learners.values() for name in series))
    if not 0 < len(names) <= _SHARED_WEIGHTS:
        return
    with chart(blocks, f"{title} weights by iteration.", "iteration", "weight") as axes:
        by_iteration(axes, {name: [] for name in names})
        for line in axes.lines:
            line.set_marker("")
        for (label, series), marker in zip(learners.items(), "ox+s^v"):
            style: dict[str, Any] = {"marker": marker, "markersize": 6, "fillstyle": "none", "linewidth": 0.8}
            axes.plot([], [], color="k", linestyle="", label=label if series else "", **style)
            for name, values in series.items():
                axes.plot(np.arange(1, len(values) + 1), values, color=f"C{names.index(name)}", **style)
