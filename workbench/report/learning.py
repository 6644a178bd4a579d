"""Sections on how learning went."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.assess.exact import ExactSolution
from workbench.learn import Learning
from workbench.learn.handover import Comparison
from workbench.learn.loop import Attempt
from workbench.model import Plant
from workbench.model.text import text
from workbench.report.charts import COLOURS, by_iteration, chart
from workbench.report.explore_safety import supervision_blocks
from workbench.report.model import span
from workbench.report.network import training_blocks
from workbench.report.page import Block, Section, Table, number, percentage
from workbench.report.planes import planes

_CHARTED_WEIGHTS = 16
_LISTED_WEIGHTS = 30


def learning_section(plant: Plant, learning: Learning) -> Section:
    """The bases that were tried, convergence, conditioning and what the data covered."""
    attempt = learning.shown
    learner = learning.learner
    knows = f"It knew {' and '.join(learner.needs)}." if learner.needs else "It saw trajectories and no equations."
    blocks: list[Block] = [
        f"The learner was {learner.label}. {knows} It used {number(learning.total_plant_seconds, 3)} s of plant time: "
        f"{number(learning.plant_seconds, 3)} s for its data, and the rest to place them and to judge policies.",
        *([_attempts(learning)] if attempt else []),
        *(training_blocks(learning.details) if learning.details else []),
        *_hand_over(plant, learning.comparison),
    ]
    if not (attempt and attempt.iterations):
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
        caption = "Conditioning of the column-scaled regressor. Learning stops before rounding would decide."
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
        score = attempt.score
        outcome = attempt.failure or ("not judged, as the fit was already good" if score is None else "converged")
        if score and score.lost:
            outcome = f"loses {score.lost} of {len(learning.starts)} starts"
        if score and score.missed:
            outcome += f", and misses {score.missed} of {len(score.required_costs)} required starts"
        fit = attempt.last.fit.residual if attempt.iterations else np.nan
        ratio = number(score.ratio, 5) if score and not score.lost else "–"
        basis = attempt.basis
        basis += f", data {1 / attempt.radius:.0f} times nearer to rest" if attempt.radius < 1 else ""
        rows.append(
            [
                basis,
                len(attempt.last.value.weights) if attempt.iterations else attempt.features.phi.size,
                len(attempt.iterations),
                number(fit, 2),
                ratio,
                "chosen" if attempt is learning.chosen else outcome,
            ]
        )
    header = ["Basis", "Value weights", "Iterations", "Unexplained cost", "Cost ratio", "Outcome"]
    caption = "Each basis tried. Its cost is before any hand-over, relative to the first policy that was stabilising."
    return Table(header, rows, caption)


def _hand_over(plant: Plant, comparison: Comparison | None) -> list[Block]:
    if comparison is None or comparison.trusted is None:
        return []
    trusted = comparison.trusted
    caption = "The learned policy acts alone within this box"
    if trusted.ellipsoids:
        caption += ", where the starting policy's cost is below a level"
    if len(trusted.ellipsoids) > 1:
        caption += " or the state is near the paths from the required starts"
    caption += ". Beyond, the controller blends into the starting policy, in Python and in C alike."
    rows = zip(plant.x, plant.unit.states(trusted.low), plant.unit.states(trusted.high))
    return [Table(["State", "Range"], [[x, span(low, high)] for x, low, high in rows], caption)]


def _coverage(plant: Plant, attempt: Attempt) -> Table:
    unit = plant.unit
    everything = np.vstack([step.update.points for step in attempt.iterations])
    rows: list[list[Any]] = [[x] for x in plant.x]
    for points in (everything, attempt.last.points):
        low = points.min(0)
        high = points.max(0)
        shares = (np.minimum(high, unit.high) - np.maximum(low, unit.low)).clip(0) / (unit.high - unit.low)
        for row, *ends, share in zip(rows, unit.states(low), unit.states(high), shares):
            row += [span(*ends), percentage(share)]
    header = ["State", "All data", "Share of the domain", "Last iteration", "Share of the domain"]
    return Table(header, rows, "What the data covered. Outside it, the learned functions are extrapolated.")


def weight_series(attempt: Attempt, part: str) -> dict[str, Sequence[float]]:
    """Each weight of the `value` or the `actor` by iteration, or nothing when there are too many to draw."""
    functions = getattr(attempt.features.bases, part)
    owner = attempt.features.owner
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


def truth_section(plant: Plant, learning: Learning, exact: ExactSolution) -> Section:
    """The true errors by iteration and over the states, and the weights beside the exact ones."""
    blocks: list[Block] = []
    attempt = learning.shown
    if not (attempt and attempt.iterations):
        error = exact.errors(learning.value, learning.policy).policy
        return Section("True error", [f"The largest sampled error of an input over the domain is {number(error)}."])
    last = attempt.last
    whole = exact.errors(last.value, last.policy)
    covered = [exact.errors_on_data(step.update) for step in attempt.iterations]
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
        blocks, f"Learned less exact value, over {where}.", lambda z: (last.value(z) - exact.value(z))[:, 0], box
    )
    if optimal := exact.policy:
        plane.field(
            blocks,
            f"Learned less exact {plant.u[0]}, over {where}.",
            lambda z: (last.policy(z) - optimal(z))[:, 0],
            box,
        )
    features = attempt.features
    learned = np.append(last.value.weights, last.policy.weights)
    if len(learned) in (features.size, features.phi.size) and len(learned) <= _LISTED_WEIGHTS:
        homes = ["value"] * features.phi.size + [plant.u[j] for j in features.owner]
        columns = zip(homes, features.bases.value + features.bases.actor, learned, exact.weights(features, last.points))
        table = [[home, function, _fixed(ours), _fixed(true)] for home, function, ours, true in columns]
        caption = "The last weights, beside those that best fit the exact solution over the range of the same data."
        blocks.append(Table(["In", "Basis function", "Learned", "Exact"], table, caption))
    return Section("True error", blocks)


def _fixed(weight: float) -> str:
    return f"{round(weight, 6) + 0.0:.6f}" if abs(weight) < 1e5 else number(weight, 7)
