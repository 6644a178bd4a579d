"""The pages of a sweep, and of one run that is replayed."""

from dataclasses import astuple
from typing import Any

import numpy as np
import sympy as sp
from matplotlib.axes import Axes

from workbench.assess.sweep.design import SweepDesign
from workbench.assess.sweep.runner import OK, OUTCOMES, Record
from workbench.assess.sweep.tally import Slice
from workbench.model.names import listing
from workbench.report.charts import COLOURS, chart
from workbench.report.model import model_section, run_section, span
from workbench.report.page import Block, Equations, Page, Section, Table, number, percentage
from workbench.report.results.sweep import Replay, Sweep

_DRAWN = 1000  # successes on a map, and as many failures
_MARKS = dict(
    zip(OUTCOMES, [("o", "#9db7d8"), ("s", "#666666"), ("+", COLOURS[1]), ("^", COLOURS[4]), ("x", "#c01818")])
)


def sweep_page(result: Sweep) -> Page:
    """The outcomes, where the failures lie, the spread of cost and the worst run."""
    rate, outcomes = result.success, [[name, count] for name, count in result.outcomes.items() if count]
    sections = [
        Section("Outcomes", [Table(["Outcome", "Runs"], outcomes), "runs.csv has a row for every run."]),
        Section("Where it fails", _failure_blocks(result)),
        *([Section("Cost", _cost_blocks(result))] if result.cost else []),
        Section("The worst run", [_run_table(result.design, result.worst), f"Replay it with: {result.replay}"]),
    ]
    subject = "a controller learned afresh each time" if result.design.learner else "one fixed controller"
    summary = f"{rate.successes} of {rate.runs} runs succeeded, with {subject}. These are simulations, and no proof."
    return _page(result, "sweep", summary, sections)


def replay_page(result: Replay) -> Page:
    """The run's figures, and each state over time from all of its starts."""
    plant, blocks = result.design.plant, list[Block]([_run_table(result.design, result.record)])
    if result.states is not None:
        worst = abs(result.states[:, 0] - result.record.start).sum(1).argmin()
        step = 1 + len(result.times) // 1000
        times, paths = result.times[::step], result.states[:, ::step]
        for k, (x, (low, high)) in enumerate(zip(plant.x, np.array(plant.domain, float))):
            with chart(
                blocks, f"{x} from the run's starts. Dashed lines bound the domain.", "time (s)", x.name
            ) as axes:
                axes.plot(times, paths[:32, :, k].T, color=_MARKS[OK][1], linewidth=0.8)
                axes.plot(times, paths[worst, :, k], color=COLOURS[3], label="worst start")
                axes.hlines([low, high], 0, times[-1], colors="k", linestyles="--", linewidth=0.8)
                axes.set_ylim(low - (high - low) / 4, high + (high - low) / 4)
    return _page(result, "one run of a sweep", "", [Section(f"Run {result.record.number}", blocks)])


def _page(result: Sweep | Replay, kind: str, summary: str, sections: list[Section]) -> Page:
    design = result.design
    if result.controller:
        sections = [*sections, Section("Controller", [Equations(list(zip(design.plant.u, result.controller)))])]
    model = model_section(design.plant, design.problem, result.description)
    sections = [*sections, _test_section(design), model, run_section(result.settings, result.seconds)]
    drawn = ["Each parameter is drawn evenly from its range, on its own, and is constant during a run."]
    noisy = ["Sensor noise is Gaussian, and independent between states and between samples."] * any(design.noise)
    assumptions = ["The plant follows the declared equations.", *drawn * any(design.ranges.values()), *noisy]
    starts = listing(f"{x} from {ends}" for x, ends in _starts(design))
    tested = f"Starts were drawn with {starts}. A run succeeds if they all stay in the domain and settle."
    steps = ["To prove a region, run workbench verify, with parameter_ranges for any parameters that vary."]
    return Page(result.name, kind, sections, result.verdict, summary, result.claims, assumptions, [tested], steps)


def _starts(design: SweepDesign) -> list[tuple[Any, str]]:
    box = zip(design.plant.x, design.plant.unit.x_rest, design.criterion.low, design.criterion.high)
    return [(x, span(rest + low, rest + high)) for x, rest, low, high in box]


def _test_section(design: SweepDesign) -> Section:
    criterion = design.criterion
    rows: list[list[Any]] = [[p, span(*ends) if ends[0] < ends[1] else ends[0]] for p, ends in design.ranges.items()]
    rows += [[f"start of {x}", ends] for x, ends in _starts(design)]
    rows += [["sensor noise", ", ".join(f"{100 * level:g}%" for level in design.noise) + " of half the domain's width"]]
    rule = (
        f"A run draws {criterion.starts} starts and follows each for {number(criterion.duration)} s, with a sample "
        f"every {number(criterion.times[1])} s. It succeeds if every sample lies in the domain, and those of the last "
        f"fifth lie within {percentage(criterion.band)} of the way from rest to the domain's edge."
    )
    return Section("The test", [rule, Table(["Drawn", "From"], rows)])


def _run_table(design: SweepDesign, record: Record) -> Table:
    rows: list[list[Any]] = [["run", record.number], ["outcome", record.outcome], ["sensor noise", record.noise]]
    rows += [[p, number(value, 8)] for p, value in zip(design.ranges, record.parameters)]
    if record.start:
        start = ", ".join(f"{x} = {number(value)}" for x, value in zip(design.plant.x, record.start))
        rows += [["failed starts", f"{record.lost} of {design.criterion.starts}"], ["worst start", start]]
        rows += [["farthest reach, where 1 is the edge", record.reach], ["the same in the last fifth", record.miss]]
    figures = [["mean cost", record.cost], ["cost ratio", record.ratio]]
    return Table(
        [], rows + figures * bool(np.isfinite(record.cost)) + [["reason", record.message]] * bool(record.message)
    )


def _failure_blocks(result: Sweep) -> list[Block]:
    """Maps over what matters most, then the success rate along each of the things that vary."""
    groups: dict[str, list[Slice]] = {}
    for part in result.slices:
        groups.setdefault(part.name, []).append(part)
    names = sorted(groups, key=lambda name: -np.ptp([part.success.share for part in groups[name]]))
    blocks: list[Block] = ["No run failed."] * (result.success.share == 1)
    _maps(blocks, result, names)
    for name in names[:8] if result.success.share < 1 else ():
        rates, middles = [part.success for part in groups[name]], [(p.low + p.high) / 2 for p in groups[name]]
        shares, low, high = 100 * np.array([[rate.share, rate.low, rate.high] for rate in rates]).T
        with chart(blocks, f"Success along {name}, with 95% intervals.", name, "success (%)") as axes:
            axes.errorbar(middles, shares, [shares - low, high - shares], marker="o", capsize=3)
    return blocks


def _maps(blocks: list[Block], result: Sweep, names: list[str]) -> None:
    design, clause = result.design, f"WHERE outcome {{}} '{OK}' ORDER BY number LIMIT {_DRAWN}"
    runs = [run for test in ("=", "!=") for run in result.store.records(clause.format(test))]
    cut = f" At most {_DRAWN} successes and {_DRAWN} failures are drawn." * (len(runs) < result.store.count)
    values = {p.name: [run.parameters[k] for run in runs] for k, p in enumerate(design.ranges)}
    values["sensor noise"] = [run.noise for run in runs]
    outcomes = np.array([run.outcome for run in runs])
    values["run number"] = [run.number for run in runs]
    declared = [name for name in names if name != "sensor noise"]
    pairs = dict.fromkeys([(*names, "run number")[:2]] * bool(names) + [tuple(declared[:2])] * (len(declared) > 1))
    for pair in pairs:
        with chart(blocks, f"Each run, by what matters most to its outcome.{cut}", *pair) as axes:
            _scatter(axes, np.column_stack([values[name] for name in pair]), outcomes)
    if tested := [run for run in runs if run.start]:
        points, failed = np.array([(*run.start, run.number) for run in tested]), [run.lost > 0 for run in tested]
        size = np.subtract(design.criterion.high, design.criterion.low) + 1e-300
        far = abs(points[:, :-1] - design.plant.unit.x_rest)[failed if any(failed) else slice(None)].mean(0) / size
        columns = [*sorted(np.argsort(-far, kind="stable")[:2]), -1][:2]
        labels = [*design.plant.x, sp.Symbol("run")]
        with chart(blocks, f"Each run's worst start.{cut}", *(labels[k].name for k in columns)) as axes:
            _scatter(axes, points[:, columns], np.array([run.outcome for run in tested]))


def _scatter(axes: Axes, points: np.ndarray, outcomes: np.ndarray) -> None:
    for outcome, (marker, colour) in _MARKS.items():
        if (chosen := outcomes == outcome).any():
            axes.plot(*points[chosen].T, linestyle="", marker=marker, color=colour, label=outcome)


def _cost_blocks(result: Sweep) -> list[Block]:
    reference = "its starting policy's" if result.design.learner else "that on the declared plant without noise"
    spreads = {"mean cost": result.cost, "cost ratio": result.ratio}
    rows = [[name, *astuple(spread)] for name, spread in spreads.items() if spread]
    blocks: list[Block] = [
        Table(["", "Least", "5%", "Median", "95%", "Most"], rows),
        f"These are the runs that succeeded. The ratio is a run's cost over {reference}, from the same starts.",
    ]
    shares = np.linspace(0, 1, 201)
    for (name, spread), column in zip(spreads.items(), ("cost", "ratio")):
        if spread:
            with chart(blocks, f"The share of successful runs up to each {name}.", name, "runs (%)") as axes:
                axes.plot(np.array(result.store.quantiles(column, shares.tolist())), 100 * shares)
    return blocks
