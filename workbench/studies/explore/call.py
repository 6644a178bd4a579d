"""The two public calls."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.errors import InputError, positive
from workbench.experiment import Signal
from workbench.learn import Learner
from workbench.model import Problem
from workbench.studies.arguments import require_problem
from workbench.studies.explore.explorer import Explorer, Options
from workbench.studies.explore.result import Exploration


def check_signal(
    problem: Problem,
    signal: Any,
    learner: Learner | type[Learner] | str | None = None,
    *,
    columns: Mapping[Any, str] | None = None,
    **options: Any,
) -> Exploration:
    """Find whether a signal, added to the problem's initial policy, is safe and determines the learner's weights.

    Args:
        signal: a Signal, a CSV file or data frame, or input -> expression in `wb.t`.
        learner: a name, a class or an instance. Default: `off-policy`.
        columns: name -> the heading of its column in the file, where they differ.
        options: duration, window, degree, start, rate, bandwidth, noise, sample_time, seed, time_budget, name and
            description, as `Options` describes them.
    """
    require_problem(problem, "check_signal")
    if signal is None:
        raise InputError("check_signal needs a signal. To have one designed, call design_signal.")
    plant, settings = problem.plant, _options(options)
    probe = Signal.from_csv(signal, plant.u, columns) if columns else Signal.read(plant, signal, "signal")
    if settings.duration is None and not probe.period and len(probe.switches) > 1:
        settings = replace(settings, duration=float(probe.switches[-1]))
    return Explorer(problem, learner, settings).result(probe)


def design_signal(
    problem: Problem,
    learner: Learner | type[Learner] | str | None = None,
    *,
    amplitude: float | None = None,
    **options: Any,
) -> Exploration:
    """Design the signal that best conditions the learner's regressor under the problem's initial policy, and check it.

    Args:
        learner: a name, a class or an instance. Default: `off-policy`.
        amplitude: the signal's largest Euclidean norm. Default: the largest that is proved safe.
        options: as for `check_signal`.
    """
    require_problem(problem, "design_signal")
    amplitude = None if amplitude is None else positive(amplitude, "amplitude")
    explorer = Explorer(problem, learner, _options(options))
    design = explorer.design(amplitude or explorer.safety.safe.amplitude)
    return explorer.result(design.signal if design else None, design)


def _options(given: dict[str, Any]) -> Options:
    for key in sorted(given.keys() - Options.__dataclass_fields__.keys()):
        raise InputError(f"There is no option {key}. Use any of: {', '.join(Options.__dataclass_fields__)}.")
    return Options(**given)
