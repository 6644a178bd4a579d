"""The section on a fit: the values, the declarations to paste, and the test on data that were held out."""

from typing import Any

from workbench.assess.log import LogFindings
from workbench.logs.fit import Estimate, ParameterFit
from workbench.report.charts import chart
from workbench.report.page import Block, Section, Table, number, percentage

_CHARTED = 4


def fit_section(log: LogFindings, fit: ParameterFit) -> Section:
    """For a fit that was asked for."""
    blocks: list[Block] = [estimates_table(fit)] if fit.parameters or fit.loads else []
    if log.declarations:
        lines = [[line] for line in log.declarations.splitlines()]
        blocks.append(Table(["For the model file"], lines, "Pass these to wb.Plant, to work on it without the log."))
    rows: list[list[Any]] = [
        [
            name,
            number(fit.noise[name], 2),
            number(fit.sensor_errors[name], 2),
            percentage(seen, 2),
            percentage(unseen, 2),
        ]
        for name, seen, unseen in zip(fit.noise, fit.seen.unexplained, fit.unseen.unexplained)
    ]
    caption = (
        f"The share of the motion over {number(fit.horizon * log.period, 2)} s that a fit to three quarters of the log "
        "leaves unexplained, beyond noise. The values above were then fitted to all of it."
    )
    blocks.append(Table(["Sensor", "Noise", "Largest error", "Where fitted", "Held out"], rows, caption))
    unit = log.declared.unit
    for column, (name, k) in list(enumerate(zip(fit.noise, fit.log.measured)))[:_CHARTED]:
        for part, where in ((fit.seen, "where the model was fitted"), (fit.unseen, "on data that were held out")):
            caption = f"{name} {where}. Each stretch of the model is a simulation with no readings."
            with chart(blocks, caption, "time (s)", name) as axes:
                for label, values in (("log", part.readings), ("model", part.predictions)):
                    axes.plot(part.times, unit.x_rest[k] + unit.scale[k] * values[:, column], label=label, linewidth=1)
    return Section("Fit", blocks)


def estimates_table(fit: ParameterFit) -> Table:
    """The parameters and the loads."""

    def row(label: str, each: Estimate) -> list[Any]:
        bar = "not determined" if each.error is None else f"± {number(each.error, 2)}"
        return [label, number(each.declared, 9), number(each.fitted, 9), bar]

    rows = [
        *(row(each.name, each) for each in fit.parameters),
        *(row(f"load on {each.name}", each) for each in fit.loads),
    ]
    caption = "The bars allow for correlated errors, and for what the model is seen to lack."
    return Table(["Quantity", "Declared", "Fitted", "95% error bar"], rows, caption)
