"""The gain error that sensor noise would cause: predicted to first order, and tested by learning from noisy logs."""

from dataclasses import dataclass, replace

import numpy as np

from workbench import progress
from workbench.errors import InputError
from workbench.experiment import Signal
from workbench.explore.bench import Bench
from workbench.explore.noise import GainError, Triangles
from workbench.learn import LearningError, OffPolicy
from workbench.learn.functions import Features
from workbench.learn.logged.evidence import gather, widths
from workbench.learn.logged.search import LogSearch
from workbench.learn.probing import Columns
from workbench.logs.log import Log
from workbench.model.limits import check_size
from workbench.report.page import percentage
from workbench.studies.explore.plan import Plan
from workbench.studies.study import Claim
from workbench.symbolic.lqr import lqr

LOGS = 8
_MOST_SAMPLES, _MOST_STEPS = 1_000_000, 20_000
_AGREEMENT = 3.0
_HOPELESS = 0.1


@dataclass(frozen=True)
class NoiseEffect:
    """Root mean squares of |K - K*| / |K*|, where K is the gain at rest that is learned from a log of the experiment.

    Attributes:
        levels: each sensor's standard deviation, in the user's units.
        predicted: the part that noise causes, on the basis of this `degree`, or on the declared one.
        scatter: the same from simulated logs, about their mean. NaN if none were simulated.
        total: their distance from the optimal gain, which also counts what the basis cannot fit.
        failure: why one of those logs gave no gain, if one did not.
    """

    levels: np.ndarray
    sample_time: float
    degree: int | None
    predicted: float
    scatter: float = np.nan
    total: float = np.nan
    failure: str | None = None

    def claims(self, asked: bool) -> list[Claim]:
        """With noise levels that the user `asked` about, the verdict follows. Otherwise there is at most a warning."""
        remedy = "Probe for longer, or sample faster. Probe harder on a nearly linear plant, and less hard on another."
        statement = "A log of this experiment gives a usable gain under sensor noise"
        predicted, scatter = percentage(self.predicted, 2), percentage(self.scatter, 2)
        if not asked:
            evidence = f"Noise of 1% of each state's spread is predicted to put it {predicted} off."
            return [Claim(statement, "undecided", evidence, remedy=remedy)] if self.predicted > _HOPELESS else []
        if self.failure:
            return [Claim(statement, "refuted", self.failure, True, remedy)]
        evidence = f"Over {LOGS} simulated logs it was {percentage(self.total, 2)} from the optimal gain."
        if self.total > 3 * self.scatter:
            evidence += " Most of that is not noise: the basis does not fit the plant over the range of the data."
            remedy = "Use a smaller amplitude, or a higher degree."
        agree = 1 / _AGREEMENT < self.scatter / self.predicted < _AGREEMENT
        return [
            Claim(statement, "tested" if self.total < _HOPELESS else "undecided", evidence, True, remedy),
            Claim(
                f"The noise moves the learned gain by about {predicted}",
                "tested" if agree else "undecided",
                f"That is the first-order prediction. The simulated logs' gains scatter by {scatter}.",
                remedy="Go by the simulated figure.",
            ),
        ]


def predict(plan: Plan, signal: Signal) -> NoiseEffect | None:
    """None where there is no gain at rest to learn. The grid is refined until its levels carry most of the signal."""
    if plan.gain is None:
        return None
    bench = usual = plan.bench
    while True:
        steps = plan.windows * bench.per_window
        samples = signal(bench.step * (np.arange(steps)[:, None] + np.arange(0.5, 8) / 8))
        levels = samples.mean(1)
        if (levels**2).mean() > 0.9 * (samples**2).mean() or steps > _MOST_STEPS:
            break
        bench = Bench(plan.loop, bench.rig, bench.policy, plan.start, plan.window, 4 * bench.per_window)
    (path,) = bench.run(levels[None])
    error = GainError(bench, plan.gain, Triangles(steps, usual.per_window, bench.step), path).value
    deviations = plan.sensors.deviations(path.states) * plan.loop.plant.unit.scale
    return NoiseEffect(deviations, plan.sensors.sample_time, plan.features.bases.degree, error)


def simulated(plan: Plan, signal: Signal, effect: NoiseEffect, seed: int) -> NoiseEffect:
    """Add fresh noise to one log several times, and learn from each as `verify` does.

    The first log chooses the basis for the rest, and the prediction is then made again on that basis.
    """
    log, scale, rng = _clean_log(plan, signal), plan.loop.plant.unit.scale, np.random.default_rng([seed, 6])
    gains, degree = [], plan.learner.degree
    for count in range(1, LOGS + 1):
        progress.report(f"learning from noisy log {count} of {LOGS}")
        noise = effect.levels / scale * rng.standard_normal(log.states.shape)
        try:
            gain, features = _learned(plan, replace(log, states=log.states + noise), degree, seed)
        except LearningError as error:
            return replace(
                effect, failure=f"Simulated log {count} of {LOGS} gave none. {str(error).rpartition('. ')[0]}."
            )
        gains.append(gain / scale)
        degree = features.bases.degree
    if degree != plan.features.bases.degree and 2 * features.size < plan.windows:
        model = Columns(plan.task, features).gain_model(plan.problem, plan.sensors)
        effect = predict(replace(plan, gain=model, features=features), signal) or effect
    optimal = lqr(plan.problem).k / scale
    errors = (np.array(gains) - optimal).reshape(LOGS, -1) / np.linalg.norm(optimal)
    scatter, total = np.sqrt(errors.var(0, ddof=1).sum()), np.sqrt((errors**2).mean(0).sum())
    return replace(effect, scatter=float(scatter), total=float(total))


def _clean_log(plan: Plan, signal: Signal) -> Log:
    """The signal is held over each sample, and the logged input is the one applied halfway through it."""
    step, rig, policy = plan.sensors.sample_time, plan.task.rig, plan.task.start
    count = round(plan.duration / step)
    check_size(count, _MOST_SAMPLES, "samples in a simulated log", "Use a longer sample time.")
    if count < 2 * plan.windows:
        raise InputError(f"A sample time of {step:g} s leaves under two samples a window. Sample faster.")
    times = step / 2 * np.arange(2 * count + 2)
    levels = signal(times[1::2])
    pushes = np.roll(np.repeat(levels, 2, axis=0), 1, axis=0)[None]
    states = rig.run(policy.law, plan.start[None], times, pushes=pushes).states[0, :, : rig.states]
    inputs, lengths = rig.clip(policy(states[1::2]) + levels), np.append(np.full(count, step), 0)
    return Log(("the simulated log",), times[::2], states[::2], inputs, lengths, False)


def _learned(plan: Plan, log: Log, degree: int | None, seed: int) -> tuple[np.ndarray, Features]:
    """The gain at rest in unit coordinates, and the basis that gave it."""
    plant, failures = plan.loop.plant, []
    for width in widths(plant, log):
        try:
            search = LogSearch(plan.problem, plan.task, gather(plant, log, width), OffPolicy(degree=degree), seed, True)
            attempt = search.run().attempt
            return search.gains(attempt.features, attempt.last.policy.weights), attempt.features
        except LearningError as error:
            failures.append(error)
    raise failures[0]
