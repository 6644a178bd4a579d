"""The command that checks or designs a probing signal. Its docstring is the help text."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import workbench as wb
from workbench.cli.commands import Repeated, c_file_names, fit_option
from workbench.cli.folders import model_folder
from workbench.cli.running import headings, run_study
from workbench.errors import InputError
from workbench.files import check_writable


def explore(
    model: Path,
    /,
    *,
    signal: Path | None = None,
    column: Repeated = None,
    learner: str | None = None,
    duration: float | None = None,
    window: float | None = None,
    degree: int | None = None,
    start: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    amplitude: float | None = None,
    margin: float | None = None,
    rate: float | None = None,
    bandwidth: float | None = None,
    noise: Repeated = None,
    sample_time: float | None = None,
    fit: Repeated = None,
    out: Path | None = None,
    seed: int = 0,
    time_budget: float | None = None,
    time_limit: float | None = None,
) -> int:
    """Check that a probing signal is safe and rich enough under the initial policy, or design one.

    Args:
        model: The model file. If it defines `hardware`, the signal is proved safe on that.
        signal: A CSV file with `t` and a column for each input. Without it, a signal is designed.
        column: `NAME=HEADING`, for each input or `t` whose column in that file has another heading.
        learner: The learner that will use the data. Default: the model file's `learner`, else `off-policy`.
        duration: Of the experiment, in seconds. Default: the signal's, or about forty slow time constants.
        window: The learner's window, in seconds.
        degree: Of the value basis. Default: the model's own basis, or 2.
        start: The state at time zero, such as `0.5,-1`, or with ranges such as `-0.1:0.1,0`. Default: rest.
        amplitude: The largest peak of a designed signal. With it, or with limits on every input, the design goes as
            far as the domain and those limits allow. Default: the peak that is safe for every signal.
        margin: The share of the domain and of the input limits that such a design leaves free. Default: 0.1.
        rate: A limit on the signal's change per second.
        bandwidth: A frequency in Hz below which 99% of the signal's energy must lie.
        noise: `STATE=LEVEL` for each sensor's standard deviation, or a share of each state's spread, such as `1%`.
        sample_time: The seconds between the rows of the noisy log.
        fit: Check or design for fitting the parameters, as `verify --fit` does. Names after it choose them.
        out: The folder for report.html, result.json and signal.csv. Default: `reports/<model name>/explore`.
        seed: The same seed gives the same result.
        time_budget: The seconds that the proofs may take.
        time_limit: The seconds that the whole study may take. Default: no limit.
    """
    sizes = _sizes(signal, amplitude=amplitude, margin=margin)
    options = {
        "duration": duration,
        "window": window,
        "degree": degree,
        "start": _start(start),
        "rate": rate,
        "bandwidth": bandwidth,
        "noise": _noise(noise),
        "sample_time": sample_time,
        "seed": seed,
        "time_budget": time_budget,
        **fit_option(fit),
    }
    writes = [] if signal else ["signal.csv"]

    def study(file: Any) -> Any:
        if file.get("hardware"):  # the firmware that the proof is about is written too
            writes.extend(c_file_names())
            check_writable(out or model_folder(model) / "explore", writes)
        method = file.learner(learner)
        given = {**options, **file.heading, "hardware": file.get("hardware"), "requirements": file.get("requirements")}
        if signal:
            return wb.check_signal(file.problem, signal, method, columns=headings(column), **given)
        return wb.design_signal(file.problem, method, **sizes, **given)

    return run_study(model, out, study, "explore", writes, time_limit)


def _sizes(signal: Path | None, **sizes: float | None) -> dict[str, float]:
    """Those that were given."""
    given = {name: value for name, value in sizes.items() if value is not None}
    if signal and given:
        name = next(iter(given))
        raise InputError(f"--{name} sizes a designed signal, so it cannot go with --signal. Leave one of them out.")
    return given


def _start(text: str | None) -> list[float | tuple[float, ...]] | None:
    try:
        entries = [tuple(map(float, word.split(":"))) for word in text.split(",")] if text else []
    except ValueError:
        raise InputError(
            f"--start takes a number or a range for each state, such as 0.5,-1:1, and got {text}."
        ) from None
    return [entry[0] if len(entry) == 1 else entry for entry in entries] or None


def _noise(words: list[str] | None) -> float | dict[str, float] | None:
    if not words:
        return None
    try:
        if len(words) == 1 and "=" not in words[0]:
            return float(words[0].removesuffix("%")) / (100 if words[0].endswith("%") else 1)
        pairs = (pair.split("=") for word in words for pair in word.split(","))
        return {name.strip(): float(level) for name, level in pairs}
    except ValueError:
        raise InputError(f"--noise takes a share such as 1%, or levels such as x=0.01, and got {words}.") from None
