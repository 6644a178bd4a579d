"""The sections about a deployed loop: its firmware, its responses and its margins."""

from collections.abc import Sequence

import numpy as np
import sympy as sp
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from workbench.assess.deployment import Deployment
from workbench.assess.margins import Margins
from workbench.assess.responses import Response
from workbench.certify.flow import Settling
from workbench.experiment.deployed_conditions import hardware_of
from workbench.model import ClosedLoop
from workbench.model.names import listing
from workbench.report.charts import COLOURS, chart, powers_of_ten
from workbench.report.page import Block, Section, Table, number, percentage

_MOST_INPUTS = 4  # that get a chart
_MOVED = 0.1  # of the most that any state moves
_CAUSES = {
    "setpoint": "after a step of the set point of {}",
    "disturbance": "after a step of {}",
    "parameter": "with the constant {} at each end of its range",
    "input": "after a step that is added to {}",
}


def hardware_sections(deployment: Deployment) -> list[Section]:
    """The responses and the margins, and then what was designed."""
    return [_responses(deployment), _margins(deployment.margins), _firmware(deployment.loop)]


def hardware_assumptions(loop: ClosedLoop) -> list[str]:
    """What a claim about the firmware takes for granted."""
    hardware = hardware_of(loop)
    return [
        f"Measurements are exactly {number(float(hardware.period))} s apart, and each output acts exactly "
        f"{number(float(hardware.delay))} s after its measurement. Until the first does, the resting input acts.",
        f"controller.c runs in IEEE {hardware.precision} arithmetic. Its rounding is counted in the proof.",
    ]


def _firmware(loop: ClosedLoop) -> Section:
    hardware = hardware_of(loop)
    firmware = loop.firmware
    assert firmware
    design = firmware.design
    declared = [
        *(
            (x, "sensor", f"within {number(float(error))}" if error else "exact")
            for x, error in hardware.sensors.items()
        ),
        *((p, "disturbance", _range(ends)) for p, ends in hardware.disturbances.items()),
        *((x, "set point", _range(ends)) for x, ends in hardware.setpoints.items()),
    ]
    estimator = "None: the measurements are used as they are."
    if "estimator_time" in design:
        unmeasured = [x for x in loop.plant.x if x not in hardware.sensors]
        gives = f", which also gives {listing(unmeasured)}" if unmeasured else ""
        estimator = f"A Kalman filter{gives}. Its slowest time constant is {number(design['estimator_time'], 2)} s."
    policy = "Only the linear part of that under Controller" if design["linearised"] else "As shown under Controller"
    policy += f", with its gain at rest changed by {percentage(design['retuning'], 2)}." if design["retuning"] else "."
    parts = [("Estimator", estimator), ("Policy", policy)]
    if hardware.delay:
        parts.insert(1, ("Predictor", f"The policy is given the state {number(float(hardware.delay))} s ahead."))
    if hardware.setpoints:
        lag = design["smoothing_time"]
        parts += [
            ("Integral action", f"It removes a load in {number(design['integral_time'], 2)} s, with anti-windup."),
            ("Change of set point", f"Slowed, with a time constant of {number(lag, 2)} s." if lag else "Not slowed."),
        ]
    stored = len(firmware.memory) + sum(map(len, firmware.sent))
    return Section(
        "Firmware",
        [
            f"It runs every {number(float(hardware.period))} s in {hardware.precision}, and keeps {stored} numbers.",
            Table(["Part", "Design"], parts),
            Table(["Name", "Declared as", "Bound"], declared),
        ],
    )


def _range(ends: Sequence[sp.Expr]) -> str:
    return " to ".join(dict.fromkeys(number(float(end)) for end in ends))


def _responses(deployment: Deployment) -> Section:
    loop = deployment.loop
    plant = loop.plant
    blocks: list[Block] = []
    for response in deployment.responses:
        if response.kind == "starts":
            _add_errors(blocks, loop, deployment.settling, response)
            _add_inputs(blocks, loop, response)
            continue
        x = response.subject if response.kind == "setpoint" else _most_moved(loop, response)
        caption = f"From rest, {_CAUSES[response.kind].format(response.subject)}."
        caption += " The tube holds for all declared errors and ranges too." * bool(response.tubes)
        with chart(blocks, caption, "time (s)", str(x)) as axes:
            for value, path in zip(response.values, response.states[..., plant.x.index(x)]):
                axes.plot(response.times, path, label=f"{response.subject}: {number(value)}")
            _draw_tubes(axes, response, plant.x.index(x))
            axes.set_xlim(0, response.times[-1])
    steps = [
        (response.subject, value, rise, percentage(overshoot, 2), settled)
        for response in deployment.responses
        for value, (rise, overshoot, settled) in zip(response.values, response.steps)
    ]
    if steps:
        header = ["State", "Set point", "Rise, 10% to 90% (s)", "Overshoot", "Within 2% after (s)"]
        blocks.append(Table(header, steps, "Simulated from rest, with the declared parameters and no sensor error."))
    return Section("Responses", blocks)


def _add_inputs(blocks: list[Block], loop: ClosedLoop, response: Response) -> None:
    caption = "From corners of the starts, with errors and ranges at their ends. Dashed lines are the input's limits."
    for k, u in enumerate(loop.plant.u[:_MOST_INPUTS]):
        with chart(blocks, caption, "time (s)", str(u)) as axes:
            axes.plot(response.times, response.inputs[..., k].T, color=COLOURS[0], linewidth=0.7)
            for limit in (limit for limit in loop.plant.input_limits[k] if limit.is_finite):
                axes.axhline(float(limit), color=COLOURS[-1], linestyle="--", linewidth=0.8)


def _most_moved(loop: ClosedLoop, response: Response) -> sp.Symbol:
    """Of the states with a set point, which must come back to it, or else of the measured ones, which engineers see."""
    plant = loop.plant
    hardware = hardware_of(loop)
    shares = dict(zip(plant.x, response.peaks.max(0) / plant.unit.scale))
    moved = [x for x in hardware.setpoints if shares[x] >= _MOVED * max(shares.values())]
    return max(moved or hardware.sensors, key=shares.__getitem__)


def _draw_tubes(axes: Axes, response: Response, column: int) -> None:
    for count, tube in enumerate(response.tubes):
        low, high = (np.repeat(ends[:, column], 2) for ends in tube)
        edges = np.repeat(response.times, 2)[1:-1]
        label = None if count else "proved tube"
        axes.fill_between(edges, low, high, color=COLOURS[2], alpha=0.2, linewidth=0, label=label)


def _add_errors(blocks: list[Block], loop: ClosedLoop, settling: Settling | None, response: Response) -> None:
    caption = "From corners of the starts, to set points and with ranges at their ends."
    for k, x in enumerate(hardware_of(loop).setpoints):
        column = loop.plant.x.index(x)
        with chart(blocks, caption, "time (s)", f"{x} less its set point") as axes:
            errors = response.states[..., column] - response.setpoints[:, [k]]
            axes.plot(response.times, errors.T, color=COLOURS[0], linewidth=0.7)
            if settling:
                accuracy = list(settling.accuracy.values())[column]
                span = [settling.after, response.times[-1]]
                axes.fill_between(span, -accuracy, accuracy, color=COLOURS[2], alpha=0.3, label="proved accuracy")


def _margins(margins: Margins) -> Section:
    if not margins.inputs:
        return Section("Margins", ["The deployed loop is not stable at rest, so it has no margins."])
    rows = [
        (
            name,
            f"{_figure(found.least_gain, '0')} to {_figure(found.most_gain, '∞')}",
            _figure(found.phase, "∞"),
            _figure(found.crossover, "–"),
            _figure(found.delay, "∞"),
            number(found.sensitivity_peak, 3),
        )
        for name, found in margins.inputs.items()
    ]
    header = ["Input", "Gain (times)", "Phase (degrees)", "Crossover (rad/s)", "Delay (s)", "Sensitivity peak"]
    caption = "The linearised loop with its estimator, hold and delay, cut at one actuator with the others closed."
    blocks: list[Block] = [Table(header, rows, caption)]
    phases = np.degrees(np.unwrap(np.angle(margins.response), axis=0))
    nearest = abs(1 + margins.response).argmin(0)  # the turn of each curve is chosen so that it passes -180 there
    phases -= 360 * np.ceil(phases[nearest, np.arange(len(nearest))] / 360)
    gains = 20 * np.log10(np.maximum(abs(margins.response), 1e-12))
    for label, curves, critical in (("gain (dB)", gains, 0), ("phase (degrees)", phases, -180)):
        with chart(blocks, f"Bode plot of the open loop: {label}.", "frequency (rad/s)", label) as axes:
            for name, curve in zip(margins.inputs, curves.T):
                axes.plot(np.log10(margins.frequencies), curve, label=name)
            axes.axhline(critical, color=COLOURS[-1], linestyle="--", linewidth=0.8)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.xaxis.set_major_formatter(powers_of_ten())
            if critical:
                axes.set_ylim(max(curves.min(), -450) - 10, min(curves.max(), 180) + 10)
    return Section("Margins", blocks)


def _figure(value: float | None, missing: str) -> str:
    return missing if value is None else number(value, 3)
