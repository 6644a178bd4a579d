"""The pages of a sweep, and of one run that is replayed."""

from dataclasses import astuple
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from workbench.assess.sweep.design import SweepDesign
from workbench.assess.sweep.runner import ERROR, LEFT, NOT_LEARNED, OK, UNSETTLED, Record
from workbench.assess.sweep.tally import NOISE, Slice
from workbench.model.names import listing
from workbench.report.charts import COLOURS, chart
from workbench.report.model import model_section, run_section, span
from workbench.report.page import Block, Equations, Page, Section, Table, number, percentage
from workbench.report.results.sweep import Replay, Sweep

# More than these add to a page's size, and not to what it shows.
_MAPPED_RUNS = 1000  # successes on a map, and as many failures
_PLOTTED_TIMES = 1000
_PLOTTED_STARTS = 32
_PLOTTED_SLICES = 8

_PALE = "#9db7d8"
_MARKS = {
    OK: ("o", _PALE),
    ERROR: ("s", "#666666"),
    UNSETTLED: ("+", COLOURS[1]),
    NOT_LEARNED: ("^", COLOURS[4]),
    LEFT: ("x", "#c01818"),
}


def sweep_page(result: Sweep) -> Page:
    """The outcomes, where the failures lie, the spread of cost and the worst run."""
    outcomes = [[name, count] for name, count in result.outcomes.items() if count]
    sections = [
        Section("Outcomes", [Table(["Outcome", "Runs"], outcomes), "runs.csv has a row for every run."]),
        Section("Where it fails", _failure_blocks(result)),
        *([Section("Cost", _cost_blocks(result))] if result.cost else []),
        Section("The worst run", [_run_table(result.design, result.worst), f"Replay it with: {result.replay}"]),
    ]
    subject = "a controller learned afresh each time" if result.design.learner else "one fixed controller"
    loop = "as deployed on its hardware" if result.design.deployed else "in an ideal loop"
    counted = f"{result.success.successes} of {result.success.runs} runs succeeded"
    return _page(result, "sweep", f"{counted}, with {subject} {loop}. These are simulations, and no proof.", sections)


def replay_page(result: Replay) -> Page:
    """The run's figures, and each state over time from all of its starts."""
    plant = result.design.plant
    blocks: list[Block] = [_run_table(result.design, result.record)]
    if result.states is not None:
        worst = abs(result.states[:, 0] - result.record.start).sum(1).argmin()
        step = 1 + len(result.times) // _PLOTTED_TIMES
        times, paths = result.times[::step], result.states[:, ::step]
        for k, (x, (low, high)) in enumerate(zip(plant.x, np.array(plant.domain, float))):
            caption = f"{x} from the run's starts. Dashed lines bound the domain."
            with chart(blocks, caption, "time (s)", x.name) as axes:
                axes.plot(times, paths[:_PLOTTED_STARTS, :, k].T, color=_PALE, linewidth=0.8)
                axes.plot(times, paths[worst, :, k], color=COLOURS[3], label="worst start")
                axes.hlines([low, high], 0, times[-1], colors="k", linestyles="--", linewidth=0.8)
                axes.set_ylim(low - (high - low) / 4, high + (high - low) / 4)
    return _page(result, "one run of a sweep", "", [Section(f"Run {result.record.number}", blocks)])


def _page(result: Sweep | Replay, kind: str, summary: str, sections: list[Section]) -> Page:
    design = result.design
    if result.controller:
        title = "The policy at the firmware's core" if design.deployed else "Controller"
        sections.append(Section(title, [Equations(list(zip(design.plant.u, result.controller)))]))
    sections.append(_test_section(design))
    sections.append(model_section(design.plant, design.problem, result.description))
    sections.append(run_section(result.settings, result.seconds))
    starts = listing(f"{x} from {ends}" for x, ends in _starts(design))
    return Page(
        result.name,
        kind,
        sections,
        result.verdict,
        summary,
        result.claims,
        _assumptions(design),
        highlights=[f"Starts were drawn with {starts}. A run succeeds if they all stay in the domain and settle."],
        next_steps=["For a proof, run workbench verify, with parameter_ranges for any parameters that vary."],
        plant=design.plant,
    )


def _assumptions(design: SweepDesign) -> list[str]:
    items = ["The plant follows the declared equations."]
    if design.ranges:
        items.append("Each parameter is drawn evenly from its range, on its own, and is constant during a run.")
    if any(design.noise):
        items.append("Sensor noise is Gaussian, and independent between states and between samples.")
    if design.deployed:
        items.append("The firmware computes in doubles. Its sensor errors are random, and not the worst possible.")
    return items


def _starts(design: SweepDesign) -> list[tuple[Any, str]]:
    box = zip(design.plant.x, design.plant.unit.x_rest, design.criterion.low, design.criterion.high)
    return [(x, span(rest + low, rest + high)) for x, rest, low, high in box]


def _test_section(design: SweepDesign) -> Section:
    criterion = design.criterion
    hardware = design.deployed.hardware if design.deployed else None
    rows: list[list[Any]] = [[p, span(low, high) if low < high else low] for p, (low, high) in design.ranges.items()]
    rows += [[f"start of {x}", ends] for x, ends in _starts(design)]
    rows.append([NOISE, f"{listing(map(percentage, design.noise))} of half the domain's width"])
    sampled = f"with a sample every {number(criterion.times[1])} s"
    if hardware:
        rows += [[f"set point of {x}, for each start", span(*ends)] for x, ends in hardware.setpoints.items()]
        rows += [[f"{p}, as a square wave", span(*ends)] for p, ends in hardware.disturbances.items()]
        rows += [[f"error of the sensor of {x}, each period", span(-e, e)] for x, e in hardware.sensors.items()]
        sampled = f"at a period of {number(float(hardware.period))} s and a delay of {number(float(hardware.delay))} s"
    if criterion.accuracy:
        limits = [
            f"{x} within {number(limit)}" for x, limit in zip(design.plant.x, criterion.accuracy) if limit < np.inf
        ]
        settled = f"have {listing(limits)} of {'its set point or ' if hardware and hardware.setpoints else ''}rest"
    else:
        settled = f"lie within {percentage(criterion.band)} of the way from rest to the domain's edge"
    rule = (
        f"A run draws {criterion.starts} starts and follows each for {number(criterion.duration)} s, {sampled}. "
        f"It succeeds if every sample lies in the domain, and those of the last fifth {settled}."
    )
    return Section("The test", [rule, Table(["Drawn", "From"], rows)])


def _run_table(design: SweepDesign, record: Record) -> Table:
    rows: list[list[Any]] = [["run", record.number], ["outcome", record.outcome], [NOISE, record.noise]]
    rows += [[p, number(value, 8)] for p, value in zip(design.ranges, record.parameters)]
    if record.start:
        rows += [
            ["failed starts", f"{record.lost} of {design.criterion.starts}"],
            ["worst start", listing(f"{x} = {number(value)}" for x, value in zip(design.plant.x, record.start))],
            ["farthest reach, where 1 is the edge", record.reach],
            ["the same in the last fifth", record.miss],
        ]
    if np.isfinite(record.cost):
        rows += [["mean cost", record.cost], ["cost ratio", record.ratio]]
    if record.message:
        rows.append(["reason", record.message])
    return Table([], rows)


def _failure_blocks(result: Sweep) -> list[Block]:
    """Maps over what matters most, then the success rate along each of the things that vary."""
    groups: dict[str, list[Slice]] = {}
    for part in result.slices:
        groups.setdefault(part.name, []).append(part)
    by_effect = sorted(groups, key=lambda name: -np.ptp([part.success.share for part in groups[name]]))
    runs = [
        run
        for test in ("=", "!=")
        for run in result.store.records(f"WHERE outcome {test} '{OK}' ORDER BY number LIMIT {_MAPPED_RUNS}")
    ]
    is_cut = len(runs) < result.store.count
    note = f" At most {_MAPPED_RUNS} successes and {_MAPPED_RUNS} failures are drawn." if is_cut else ""
    maps = [*_condition_maps(result.design, runs, by_effect, note), *_start_map(result.design, runs, note)]
    if result.success.share == 1:
        return ["No run failed.", *maps]
    for name in by_effect[:_PLOTTED_SLICES]:
        middles = [(part.low + part.high) / 2 for part in groups[name]]
        rates = [part.success for part in groups[name]]
        shares, low, high = 100 * np.array([[rate.share, rate.low, rate.high] for rate in rates]).T
        with chart(maps, f"Success along {name}, with 95% intervals.", name, "success (%)") as axes:
            axes.errorbar(middles, shares, [shares - low, high - shares], marker="o", capsize=3)
    return maps


def _condition_maps(design: SweepDesign, runs: list[Record], by_effect: list[str], note: str) -> list[Block]:
    """Over the two conditions that matter most and, if the noise is one of them, over the two such parameters."""
    values = {p.name: [run.parameters[k] for run in runs] for k, p in enumerate(design.ranges)}
    values[NOISE] = [run.noise for run in runs]
    values["run number"] = [run.number for run in runs]
    pairs = [[*by_effect, "run number"][:2]] if by_effect else []
    if NOISE in by_effect[:2] and len(by_effect) > 2:
        pairs.append([name for name in by_effect if name != NOISE][:2])
    blocks: list[Block] = []
    for pair in pairs:
        with chart(blocks, f"Each run, by what matters most to its outcome.{note}", *pair) as axes:
            _scatter(axes, np.column_stack([values[name] for name in pair]), runs)
    return blocks


def _start_map(design: SweepDesign, runs: list[Record], note: str) -> list[Block]:
    """Over the two states in which the failed starts lie farthest out. A lone state is drawn against the run."""
    tested = [run for run in runs if run.start]
    blocks: list[Block] = []
    if tested:
        failed = [run for run in tested if run.lost] or tested
        widths = np.subtract(design.criterion.high, design.criterion.low)
        offsets = abs(np.array([run.start for run in failed]) - design.plant.unit.x_rest).mean(0)
        distances = np.divide(offsets, widths, out=np.zeros_like(offsets), where=widths > 0)
        columns = [*sorted(np.argsort(-distances, kind="stable")[:2]), -1][:2]
        labels = [*(x.name for x in design.plant.x), "run"]
        with chart(blocks, f"Each run's worst start.{note}", *(labels[k] for k in columns)) as axes:
            _scatter(axes, np.array([(*run.start, run.number) for run in tested])[:, columns], tested)
    return blocks


def _scatter(axes: Axes, points: np.ndarray, runs: list[Record]) -> None:
    outcomes = np.array([run.outcome for run in runs])
    for outcome, (marker, colour) in _MARKS.items():
        if (chosen := outcomes == outcome).any():
            axes.plot(*points[chosen].T, linestyle="", marker=marker, color=colour, label=outcome)


def _cost_blocks(result: Sweep) -> list[Block]:
    reference = "that on the declared plant without noise"
    if result.design.learner:
        reference = "its starting policy's in an ideal loop"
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
