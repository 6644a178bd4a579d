"""Check a probing signal before it touches the plant, or design one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from workbench.assess.probing.amplitude import Safety
from workbench.assess.probing.assessment import Assessment, assess
from workbench.assess.probing.containment import contain
from workbench.assess.probing.designing import MARGIN, design_claim, design_limits, design_within
from workbench.assess.probing.experiment import Experiment, plan_experiment
from workbench.assess.probing.options import Options
from workbench.certify.budget import Work, share
from workbench.certify.flow import Tube
from workbench.claims import Claim
from workbench.errors import InputError, positive
from workbench.experiment import Signal
from workbench.explore.design import Design
from workbench.learn import Method
from workbench.model import Problem
from workbench.stages import Stages
from workbench.studies.arguments import require_problem
from workbench.studies.records import model_record, policy_record
from workbench.studies.result import Result

_AMPLITUDE_BUDGET = Work(6.0)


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
        return 0.0 if self.experiment.deployed.hardware else self.safety.safe.amplitude

    @property
    def theorem_bound(self) -> float | None:
        """Bound (18) of Lee, Park and Choi, where their Theorem 2 covers the policy."""
        return self.safety.theorem.value

    @property
    def signal(self) -> Signal | None:
        """The signal that was designed or checked."""
        return self.assessment.signal if self.assessment else None

    @property
    def tube(self) -> Tube | None:
        """Proved bounds over time on the states and the total inputs under this signal, if there are any."""
        containment = self.assessment and self.assessment.containment
        return containment.tube if containment and containment.is_proved else None

    def duration_for(self, error: float = 0.01) -> float | None:
        """The seconds to record, with the signal repeated, for a gain whose root mean square error is this share.

        It is infinite if the basis alone leaves more, and None if no error is predicted.
        """
        noise = self.assessment and self.assessment.noise
        return noise.duration_for(positive(error, "error")) if noise else None

    def findings(self) -> dict[str, Any]:
        problem = self.experiment.problem
        return {
            **dict.fromkeys(
                (
                    "policy",
                    "value",
                    "region",
                    "suboptimality",
                    "exploration",
                    "signal",
                    "tube",
                    "excitation",
                    "noise",
                    "fit",
                )
            ),
            "ideal_exploration" if self.experiment.deployed.hardware else "exploration": self.safety.record(),
            **(self.assessment.findings() if self.assessment else {}),
            "running_policy": policy_record(problem.plant, self.experiment.deployed.policy),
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
        options: duration, window, degree, start, rate, bandwidth, noise, sample_time, fit, hardware, requirements,
            seed, time_budget, name and description, as `Options` describes them.
    """
    plant = require_problem(problem, "check_signal").plant
    if signal is None:
        raise InputError("check_signal needs a signal. To have one designed, call design_signal.")
    settings = Options.read(options)
    probe = Signal.from_csv(signal, plant.u, columns) if columns else Signal.read(plant, signal, "signal")
    if settings.duration is None and not probe.period and len(probe.switches) > 1:
        settings = replace(settings, duration=float(probe.switches[-1]))
    study = _Study(problem, learner, settings)
    with study.stage("proving the signal safe"):
        probe = study.experiment.received(probe)
        containment = contain(study.experiment, study.safety.safe, probe)
    return study.result(assess(study.experiment, probe, containment, study.stage))


def design_signal(
    problem: Problem,
    learner: Method | type[Method] | str | None = None,
    *,
    amplitude: float | None = None,
    margin: float = MARGIN,
    **options: Any,
) -> Exploration:
    """Design the signal that teaches most under the problem's initial policy, and check it.

    With an amplitude, or limits on every input, it goes as far as the domain and those limits allow. Otherwise its
    peak is the amplitude that is safe for every signal.

    Args:
        learner: a name, a class or an instance. Default: `off-policy`.
        amplitude: the signal's largest Euclidean norm.
        margin: the share of the way to the domain's edge and to the input limits that such a design leaves free.
        options: as for `check_signal`.
    """
    require_problem(problem, "design_signal")
    amplitude = None if amplitude is None else positive(amplitude, "amplitude")
    margin = share(margin, "margin")
    study = _Study(problem, learner, Options.read(options))
    experiment = study.experiment
    safe = study.safety.safe
    limits = design_limits(experiment, safe, amplitude, margin)
    if limits is None:
        return study.result(None)
    design, containment = design_within(experiment, safe, limits, study.stage)
    return study.result(assess(experiment, design.signal, containment, study.stage), design)


class _Study:
    """One planned experiment and its proved amplitude, for which signals are designed and judged."""

    def __init__(self, problem: Problem, learner: Any, options: Options) -> None:
        self.stage = Stages()
        with self.stage("planning the experiment"):
            self.experiment = experiment = plan_experiment(problem, learner, options)
        with self.stage("proving a safe amplitude"):
            budget = options.time_budget or _AMPLITUDE_BUDGET
            self.safety = Safety.of(experiment.problem, experiment.loop, "initial", budget, experiment.start)

    def result(self, found: Assessment | None, design: Design | None = None) -> Exploration:
        experiment = self.experiment
        options = experiment.options
        claims = found.claims() if found else [Claim("design.exists", "undecided", required=True)]
        if design and found and (found.fit or (found.recording and not found.recording.rank.undetermined)):
            claims.append(design_claim(experiment, design))
        claims.append(self.safety.claim().with_figures(ideal_only=bool(experiment.deployed.hardware)))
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
