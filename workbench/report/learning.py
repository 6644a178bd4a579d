"""Sections on how learning went."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.assess.truth import Truth
from workbench.learn import Learning
from workbench.learn.loop import Attempt
from workbench.model import Plant
from workbench.model.text import text
from workbench.report.charts import COLOURS, by_iteration, chart
from workbench.report.explore_safety import supervision_blocks
from workbench.report.model import span
from workbench.report.page import Block, Section, Table, number, percentage
from workbench.report.planes import planes

_CHARTED_WEIGHTS, _LISTED_WEIGHTS = 16, 30


def learning_section(plant: Plant, learning: Learning) -> Section:
    """The bases that were tried, convergence, conditioning and what the data covered."""
    attempt, learner = learning.shown, learning.learner
    knows = f"It knew {' and '.join(learner.needs)}." if learner.needs else "It saw trajectories and no equations."
    blocks: list[Block] = [
        f"The learner was {learner.label}. {knows} Its data took {number(learning.plant_seconds, 3)} s of plant time, "
        f"and {number(learning.survey_seconds, 3)} s more went on placing them and on judging policies.",
        _attempts(learning),
    ]
    if not attempt.iterations:
        return Section("Learning", blocks)
    changes = {"change": [step.change for step in attempt.iterations]}
    changes["unexplained cost"] = [step.update.fit.residual for step in attempt.iterations]
    with chart(
        blocks,
        "Convergence: each step's relative change, and the share of the cost that its fit leaves.",
        "iteration",
        "share",
    ) as axes:
        by_iteration(axes, changes, logarithmic=True)
    conditions = [step.update.fit.condition for step in attempt.iterations]
    if not np.isnan(conditions).all():  # a network has no regressor
        caption = "Conditioning of the regressor after its columns are scaled. Learning stops at 1e12."
        with chart(blocks, caption, "iteration", "condition number") as axes:
            by_iteration(axes, {"": conditions}, logarithmic=True)
    if attempt.trace:
        weight_charts(blocks, attempt)
        trace_charts(blocks, plant, {"": attempt})
        blocks += supervision_blocks(plant, attempt)
    if notes := list(attempt.last.notes):
        rows = [[k, *(step.update.notes.get(n, np.nan) for n in notes)] for k, step in enumerate(attempt.iterations, 1)]
        blocks.append(Table(["Iteration", *(note.capitalize() for note in notes)], rows))
    return Section("Learning", [*blocks, _coverage(plant, attempt)])


def _attempts(learning: Learning) -> Table:
    rows: list[list[Any]] = []
    for attempt in learning.attempts:
        score, features = attempt.score, attempt.features
        outcome = attempt.failure or ("not judged, as the fit was already good" if score is None else "converged")
        if score and score.lost:
            outcome = f"loses {score.lost} of {len(learning.starts)} starts"
        fit = attempt.last.fit.residual if attempt.iterations else np.nan
        ratio = number(score.ratio, 5) if score and not score.lost else "–"
        basis = learning.learner.basis(learning.task, features)
        basis += f", data {1 / attempt.radius:.0f} times nearer to rest" if attempt.radius < 1 else ""
        rows.append(
            [
                basis,
                len(attempt.last.value.weights) if attempt.iterations else features.phi.size,
                len(attempt.iterations),
                number(fit, 2),
                ratio,
                "chosen" if attempt is learning.chosen else outcome,
            ]
        )
    header = ["Basis", "Value weights", "Iterations", "Unexplained cost", "Cost ratio", "Outcome"]
    return Table(header, rows, "Each basis tried. Its cost is relative to the first policy that stabilised the plant.")


def _coverage(plant: Plant, attempt: Attempt) -> Table:
    unit, everything = plant.unit, np.vstack([step.update.points for step in attempt.iterations])
    rows: list[list[Any]] = [[x] for x in plant.x]
    for points in (everything, attempt.last.points):
        low, high = points.min(0), points.max(0)
        shares = (np.minimum(high, unit.high) - np.maximum(low, unit.low)).clip(0) / (unit.high - unit.low)
        for row, *ends, share in zip(rows, unit.states(low), unit.states(high), shares):
            row += [span(*ends), percentage(share)]
    header = ["State", "All data", "Share of the domain", "Last iteration", "Share of the domain"]
    return Table(header, rows, "What the data covered. Outside it, the learned functions are extrapolated.")


def weight_series(attempt: Attempt, part: str) -> dict[str, Sequence[float]]:
    """Each weight of the `value` or the `actor` by iteration, or nothing when there are too many to draw."""
    functions, owner = getattr(attempt.features.bases, part), attempt.features.owner
    history = np.array(
        [(step.update.value if part == "value" else step.update.policy).weights for step in attempt.iterations]
    )
    if not 0 < history.shape[-1] == len(functions) <= _CHARTED_WEIGHTS:
        return {}
    names = [text(function, 4).replace("**", "^").replace("*", " ") for function in functions]
    if part == "actor" and owner.any():
        names = [f"{name} ({j + 1})" for name, j in zip(names, owner)]
    return dict(zip(names, history.T.tolist()))


def weight_charts(blocks: list[Block], attempt: Attempt, whose: str = "") -> None:
    """Add the critic's and the actor's weights by iteration."""
    for part, title in (("value", "Critic"), ("actor", "Actor")):
        if series := weight_series(attempt, part):
            with chart(blocks, f"{title} weights{whose} by iteration.", "iteration", "weight") as axes:
                by_iteration(axes, series)


def trace_charts(blocks: list[Block], plant: Plant, attempts: dict[str, Attempt]) -> None:
    """Add each state along the continuing trajectories, marked where weights were updated."""
    for k, x in enumerate(plant.x[:4]):
        with chart(blocks, f"{x} while learning. A dot marks each update of the weights.", "time (s)", x.name) as axes:
            for (label, attempt), colour in zip(attempts.items(), COLOURS):
                times = np.concatenate([stretch.times for stretch in attempt.trace])
                states = plant.unit.states(np.vstack([stretch.states for stretch in attempt.trace]))[:, k]
                axes.plot(times, states, color=colour, linewidth=1, label=label)
                ends = np.cumsum([len(stretch.times) for stretch in attempt.trace]) - 1
                axes.plot(times[ends], states[ends], "o", color=colour)


def truth_section(plant: Plant, learning: Learning, truth: Truth) -> Section:
    """The true errors by iteration and over the states, and the weights beside the exact ones."""
    attempt, blocks = learning.shown, list[Block]()
    last, whole = attempt.last, truth.errors(attempt.last.value, attempt.last.policy)
    covered = [truth.errors_on_data(step.update) for step in attempt.iterations]
    rows = [
        ["the domain", whole.value, whole.policy],
        ["the box of the last iteration's data", covered[-1].value, covered[-1].policy],
    ]
    blocks.append(Table(["Largest sampled error over", "Value", "Policy"], rows, f"At iteration {len(covered)}."))
    series = {"value": [errors.value for errors in covered], "policy": [errors.policy for errors in covered]}
    with chart(
        blocks,
        "True error by iteration, over the box that each iteration's data covered.",
        "iteration",
        "largest error",
    ) as axes:
        by_iteration(axes, series, logarithmic=True)
    plane = planes(plant)[0]
    box = (last.points.min(0), last.points.max(0)) if attempt.trace else ()
    where = "the range of the last iteration's data" if attempt.trace else "the domain"
    plane.field(
        blocks, f"Learned less exact value, over {where}.", lambda z: (last.value(z) - truth.value(z))[:, 0], box
    )
    if exact := truth.policy:
        plane.field(
            blocks, f"Learned less exact {plant.u[0]}, over {where}.", lambda z: (last.policy(z) - exact(z))[:, 0], box
        )
    features, learned = attempt.features, np.append(last.value.weights, last.policy.weights)
    if len(learned) in (features.size, features.phi.size) and len(learned) <= _LISTED_WEIGHTS:
        homes = ["value"] * features.phi.size + [plant.u[j] for j in features.owner]
        columns = zip(homes, features.bases.value + features.bases.actor, learned, truth.weights(features, last.points))
        table = [[home, function, _fixed(ours), _fixed(true)] for home, function, ours, true in columns]
        caption = "The last weights, beside those that best fit the exact solution over the range of the same data."
        blocks.append(Table(["In", "Basis function", "Learned", "Exact"], table, caption))
    return Section("True error", blocks)


def _fixed(weight: float) -> str:
    return f"{round(weight, 6) + 0.0:.6f}" if abs(weight) < 1e5 else number(weight, 7)
