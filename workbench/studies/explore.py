"""Check a probing signal before it touches the plant, or design one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.assess.probing.amplitude import Safety
from workbench.assess.probing.assessment import Assessment, assess
from workbench.assess.probing.experiment import Experiment, Options, plan_experiment
from workbench.certify.budget import Work
from workbench.claims import Claim
from workbench.errors import InputError, positive
from workbench.experiment import Signal
from workbench.explore.design import Design, Designer
from workbench.explore.limits import Limits
from workbench.learn import Method
from workbench.model import Problem
from workbench.stages import Stages
from workbench.studies.arguments import require_problem
from workbench.studies.records import model_record
from workbench.studies.result import Result

_TIME_BUDGET = Work(6.0)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Exploration(Result):
    """`design` is None for a signal that the user brought. `assessment` is None if no signal could be designed."""

    description: str
    experiment: Experiment
    safety: Safety
    assessment: Assessment | None
    design: Design | None
    seconds: dict[str, float]

    @property
    def amplitude(self) -> float:
        """The Euclidean norm up to which any signal is proved safe from inside the set, or 0.0 when nothing is."""
        return self.safety.safe.amplitude

    @property
    def theorem_bound(self) -> float | None:
        """Bound (18) of Lee, Park and Choi, where their Theorem 2 covers the policy."""
        return self.safety.theorem.value

    @property
    def signal(self) -> Signal | None:
        """The signal that was designed or checked."""
        return self.assessment.signal if self.assessment else None

    def findings(self) -> dict[str, Any]:
        problem = self.experiment.problem
        return {
            **dict.fromkeys(("policy", "value", "region", "suboptimality", "signal", "excitation", "noise")),
            "exploration": self.safety.record(),
            **(self.assessment.findings(self.experiment) if self.assessment else {}),
            "design": self.design and self.design.record(),
            "model": model_record(problem.plant, problem),
            "settings": self.experiment.settings(),
            "seconds": self.seconds,
        }


def check_signal(
    problem: Problem,
    signal: Any,
    learner: Method | type[Method] | str | None = None,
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
    plant = require_problem(problem, "check_signal").plant
    if signal is None:
        raise InputError("check_signal needs a signal. To have one designed, call design_signal.")
    settings = Options.read(options)
    probe = Signal.from_csv(signal, plant.u, columns) if columns else Signal.read(plant, signal, "signal")
    if settings.duration is None and not probe.period and len(probe.switches) > 1:
        settings = replace(settings, duration=float(probe.switches[-1]))
    return _Study(problem, learner, settings).result(probe)


def design_signal(
    problem: Problem,
    learner: Method | type[Method] | str | None = None,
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
    study = _Study(problem, learner, Options.read(options))
    design = study.design(amplitude or study.safety.safe.amplitude)
    return study.result(design.signal if design else None, design)


class _Study:
    """One planned experiment and its proved amplitude, for which signals are designed and judged."""

    def __init__(self, problem: Problem, learner: Any, options: Options) -> None:
        self.options = options
        self.stage = Stages()
        with self.stage("planning the experiment"):
            self.experiment = experiment = plan_experiment(problem, learner, options)
        with self.stage("proving a safe amplitude"):
            budget = options.time_budget or _TIME_BUDGET
            self.safety = Safety.of(experiment.problem, experiment.loop, "initial", budget, experiment.start)

    def design(self, peak: float) -> Design | None:
        if not peak:
            return None
        experiment, options = self.experiment, self.options
        with self.stage("designing the signal"), np.errstate(all="ignore"):
            limits = Limits(peak, options.rate, options.bandwidth)
            return Designer(
                experiment.grid, experiment.regressor, experiment.gain, limits, experiment.windows, options.seed
            ).design()

    def result(self, signal: Signal | None, design: Design | None = None) -> Exploration:
        experiment, options, safe = self.experiment, self.options, self.safety.safe
        asked = options.noise is not None
        found = signal and assess(experiment, safe, signal, asked, options.seed, self.stage)
        claims = [self.safety.claim()]
        if found is None:
            claims.append(Claim("design.exists", "undecided", required=True))
        else:
            claims += found.claims(experiment, safe, asked) + found.limit_claims(options.rate, options.bandwidth)
            if design and found.recording and not found.recording.rank.undetermined:
                claims.append(design.claim())
        return Exploration(
            name=options.name,
            description=options.description,
            claims=tuple(claims),
            experiment=experiment,
            safety=self.safety,
            assessment=found,
            design=design,
            seconds=self.stage.seconds,
        )
