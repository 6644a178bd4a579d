"""The command that checks or designs a probing signal. Its docstring is the help text."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import workbench as wb
from workbench.cli.commands import Repeated
from workbench.cli.running import headings, run_study
from workbench.errors import InputError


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
    rate: float | None = None,
    bandwidth: float | None = None,
    noise: Repeated = None,
    sample_time: float | None = None,
    out: Path | None = None,
    seed: int = 0,
    time_budget: float | None = None,
    time_limit: float | None = None,
) -> int:
    """Check that a probing signal is safe and rich enough under the initial policy, or design one.

    Args:
        model: The model file.
        signal: A CSV file with `t` and a column for each input. Without it, a signal is designed.
        column: `NAME=HEADING`, for each input or `t` whose column in that file has another heading.
        learner: The learner that will use the data. Default: the model file's `learner`, else `off-policy`.
        duration: Of the experiment, in seconds. Default: the signal's, or about forty slow time constants.
        window: The learner's window, in seconds.
        degree: Of the value basis. Default: the model's own basis, or 2.
        start: The state at time zero, such as `0.5,-1`. Default: rest.
        amplitude: The peak of a designed signal. Default: the largest that is proved safe.
        rate: A limit on the signal's change per second.
        bandwidth: A frequency in Hz below which 99% of the signal's energy must lie.
        noise: `STATE=LEVEL` for each sensor's standard deviation, or a share of each state's spread, such as `1%`.
        sample_time: The seconds between the rows of the noisy log.
        out: The folder for report.html, result.json and signal.csv. Default: `reports/<model name>/explore`.
        seed: The same seed gives the same result.
        time_budget: The seconds that the proofs may take.
        time_limit: The seconds that the whole study may take. Default: no limit.
    """
    if signal and amplitude is not None:
        raise InputError("--amplitude sizes a designed signal, so it cannot go with --signal. Leave one of them out.")
    options = {
        "duration": duration,
        "window": window,
        "degree": degree,
        "start": start.split(",") if start else None,
        "rate": rate,
        "bandwidth": bandwidth,
        "noise": _noise(noise),
        "sample_time": sample_time,
        "seed": seed,
        "time_budget": time_budget,
    }

    def study(file: Any) -> Any:
        problem, method = file.problem, file.learner(learner)
        if signal:
            return wb.check_signal(problem, signal, method, columns=headings(column), **options, **file.heading)
        return wb.design_signal(problem, method, amplitude=amplitude, **options, **file.heading)

    return run_study(model, out, study, "explore", [] if signal else ["signal.csv"], time_limit)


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
