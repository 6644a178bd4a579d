"""The stages that a check and a design share: plan, prove an amplitude, and assess one signal."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.certify.budget import Work
from workbench.errors import check_seed, positive
from workbench.experiment import Signal
from workbench.experiment.arrays import finite
from workbench.explore.design import Design, Designer
from workbench.explore.excitation import Excitation, excitation
from workbench.explore.limits import IN_BAND, Limits
from workbench.explore.peak import peak_bound
from workbench.learn import LSPI
from workbench.learn.learner import choose
from workbench.model import Problem
from workbench.report.page import number
from workbench.studies.explore.excursion import farthest_run, proved_claims, simulated_claim
from workbench.studies.explore.noise import predict, simulated
from workbench.studies.explore.plan import Plan, make_plan
from workbench.studies.explore.result import Assessment, Exploration
from workbench.studies.explore.richness import record, richness_claims
from workbench.studies.safety import Safety
from workbench.studies.study import Claim, Stages

_TIME_BUDGET = Work(6.0)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings that `check_signal` and `design_signal` share.

    Args:
        duration: of the experiment, in seconds. Default: the given signal's, or about forty slow time constants.
        window: the learner's window in seconds. Default: its own, or about half the quickest time constant.
            A discrete plant's window is always one step.
        degree: of the value basis. Default: the learner's, else the problem's own basis, else 2.
        start: the state at time zero, as a list or as state -> value. Default: the learner's, else rest.
        rate: a limit on the signal's change per second, in Euclidean norm.
        bandwidth: a frequency in Hz below which 99% of the signal's energy must lie.
        noise: state -> its sensor's standard deviation, or one number, a share of each state's spread.
        sample_time: of the log that the noise is on. Default: a fiftieth of the window.
        seed: the same seed gives the same result.
        time_budget: the seconds that the proofs may take.
        name, description: the report's title, and a text to show with the model.
    """

    duration: float | None = None
    window: float | None = None
    degree: int | None = None
    start: Any = None
    rate: float | None = None
    bandwidth: float | None = None
    noise: Any = None
    sample_time: float | None = None
    seed: int = 0
    time_budget: float | None = None
    name: str = "problem"
    description: str = ""

    def __post_init__(self) -> None:
        check_seed(self.seed)
        for setting in ("rate", "bandwidth", "time_budget"):
            if getattr(self, setting) is not None:
                positive(getattr(self, setting), setting)


class Explorer:
    """One planned experiment and its proved amplitude, for which signals are designed and judged."""

    def __init__(self, problem: Problem, learner: Any, options: Options) -> None:
        self._options, self._stage, method = options, Stages(), choose(learner, bool(problem.plant.dt))
        problem = method.posed(problem)
        if method.discrete and not isinstance(method, LSPI):  # a network has no rank condition, so Q's basis stands in
            method = LSPI(degree=method.degree, initial_state=method.initial_state)
        method = method if options.degree is None else replace(method, degree=options.degree)
        with self._stage("planning the experiment"):
            self._plan = plan = make_plan(
                problem, method, options.duration, options.window, options.start, options.noise, options.sample_time
            )
        with self._stage("proving a safe amplitude"):
            budget = options.time_budget or _TIME_BUDGET
            self.safety = Safety.of(problem, plan.loop, "the initial policy", budget, plan.start)

    def design(self, peak: float) -> Design | None:
        if not peak:
            return None
        plan, options = self._plan, self._options
        with self._stage("designing the signal"), np.errstate(all="ignore"):
            limits = Limits(peak, options.rate, options.bandwidth)
            return Designer(plan.bench, plan.regressor, plan.gain, limits, plan.windows, options.seed).design()

    def result(self, signal: Signal | None, design: Design | None = None) -> Exploration:
        plan, options, found = self._plan, self._options, None if signal is None else self._assess(signal)
        claims = [self.safety.claim()]
        if found is None:
            remedy = "Choose the signal's size yourself with --amplitude. It is then simulated."
            claims.append(Claim("A safe signal is designed", "undecided", "No amplitude is proved.", True, remedy))
        else:
            claims += self._claims(found)
            if design and found.recording and not found.recording.rank.undetermined:
                claims.append(_design_claim(design))
        settings = {
            "learner": plan.learner.label,
            "degree": plan.features.bases.degree,
            "duration": float(f"{plan.duration:.12g}"),
            "window": plan.window,
            "start": plan.loop.plant.unit.states(plan.start).tolist(),
            **{key: getattr(options, key) for key in ("rate", "bandwidth", "seed", "time_budget")},
        }
        return Exploration(
            name=options.name,
            description=options.description,
            claims=tuple(claims),
            plan=plan,
            safety=self.safety,
            assessment=found,
            design=design,
            settings=settings,
            seconds=self._stage.seconds,
        )

    def _assess(self, signal: Signal) -> Assessment:
        plan, safe, run = self._plan, self.safety.safe, None
        with self._stage("checking the signal"), np.errstate(all="ignore"):
            signal = _at_steps(plan, signal)
            conditions = excitation(signal, plan.duration, plan.window)
            peak, recording = peak_bound(signal, plan.played), record(plan, signal)
            if plan.problem.plant.approximate or not (peak <= safe.amplitude and safe.holds(plan.start)):
                run = farthest_run(
                    plan.problem, plan.loop, plan.task.start.law, plan.start, signal, _grid(plan, signal)
                )
            noise = predict(plan, signal) if recording and not recording.rank.undetermined else None
        if noise and self._options.noise is not None:
            with self._stage("learning from noisy logs"):
                noise = simulated(plan, signal, noise, self._options.seed)
        return Assessment(signal, peak, conditions, run, recording, noise)

    def _claims(self, found: Assessment) -> list[Claim]:
        safety, run, asked = self.safety, found.excursion, self._options.noise is not None
        if found.peak <= safety.safe.amplitude and safety.safe.holds(self._plan.start):
            claims = proved_claims(safety, found.peak, run)
        else:
            claims = [simulated_claim(safety, found.peak, self._plan.start, run)] if run else []
        claims += richness_claims(self._plan, found.excitation, found.recording)
        claims += _limit_claims(self._options, found.excitation)
        if asked and not found.noise:
            evidence = "The optimal gain at rest is zero, or the data do not determine it."
            claims.append(Claim("The effect of the noise on the gain is known", "undecided", evidence))
        return claims + (found.noise.claims(asked) if found.noise else [])


def _at_steps(plan: Plan, signal: Signal) -> Signal:
    """What a discrete plant receives: the value at the start of each step. Aliased to rounding noise, it is zero."""
    if not plan.task.rig.dt:
        return signal
    times = _grid(plan, signal)[:-1]
    levels = finite(signal.at_steps(times, plan.window), "The signal")
    between = np.nan_to_num(signal.law(times[:, None] + 0.382 * plan.window))
    return Signal.held(times, levels * (abs(levels).max(0) > 1e-9 * abs(between).max(0)))


def _grid(plan: Plan, signal: Signal) -> np.ndarray:
    end = plan.played
    if plan.task.rig.dt:
        return plan.window * np.arange(np.ceil(end / plan.window - 1e-6) + 1)
    count = int(np.clip(20 * end * plan.task.scales.rate, 2000, 500_000))
    return np.union1d(np.linspace(0, end, count), signal.breaks(0, end))


def _limit_claims(options: Options, found: Excitation) -> list[Claim]:
    rows = [
        (options.rate, found.rate, "The signal changes by at most {} a second", "Its fastest change is {} a second."),
        (
            options.bandwidth,
            found.bandwidth,
            "The signal stays below {} Hz",
            f"{IN_BAND:.0%} of it lies below {{}} Hz.",
        ),
    ]
    return [
        Claim(
            statement.format(number(limit)),
            "tested" if measured <= limit * (1 + 1e-6) else "refuted",
            evidence.format(number(measured)),
            True,
            "Smooth the signal, or have one designed within these limits.",
        )
        for limit, measured, statement, evidence in rows
        if limit
    ]


def _design_claim(design: Design) -> Claim:
    statement = f"The design is {number(design.richness, 3)} times as rich as the best usual signal"
    evidence = (
        f"By the regressor's smallest singular value over the {number(design.step * len(design.standing.levels))} s "
        f"that were designed, on a grid of {number(design.step)} s, beside {len(design.usual)} signals of binary "
        "noise, sines, a chirp and a square wave under the same limits."
    )
    if np.isfinite(design.noise_ratio):
        evidence += f" Its predicted gain error under noise is {number(design.noise_ratio, 2)} times their least."
    return Claim(statement, "tested", evidence)
