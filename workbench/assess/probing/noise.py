"""The gain error that sensor noise would cause: predicted to first order, and tested by learning from noisy logs."""

from dataclasses import dataclass, replace

import numpy as np

from workbench import progress
from workbench.assess.probing.experiment import Experiment
from workbench.claims import Claim
from workbench.errors import InputError
from workbench.experiment import Signal
from workbench.explore.grid import GridModel
from workbench.explore.noise import GainError, Triangles
from workbench.learn import LearningError, OffPolicy
from workbench.learn.functions import Features
from workbench.learn.logged import learn_from_data
from workbench.learn.probing import Columns
from workbench.logs.log import Log
from workbench.model.limits import check_size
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
        if not asked:
            return [Claim("noise.usable", "undecided", {"predicted": self.predicted})] * (self.predicted > _HOPELESS)
        figures = {"failure": self.failure, "logs": LOGS, "total": self.total}
        if self.failure:
            return [Claim("noise.usable", "refuted", figures, True)]
        figures["mostly_bias"] = self.total > 3 * self.scatter
        agree = 1 / _AGREEMENT < self.scatter / self.predicted < _AGREEMENT
        both = {"predicted": self.predicted, "scatter": self.scatter}
        return [
            Claim("noise.usable", "tested" if self.total < _HOPELESS else "undecided", figures, True),
            Claim("noise.predicted", "tested" if agree else "undecided", both),
        ]


def predict(experiment: Experiment, signal: Signal) -> NoiseEffect | None:
    """None where there is no gain at rest to learn. The grid is refined until its levels carry most of the signal."""
    if experiment.gain is None:
        return None
    grid = usual = experiment.grid
    while True:
        steps = experiment.windows * grid.per_window
        samples = signal(grid.step * (np.arange(steps)[:, None] + np.arange(0.5, 8) / 8))
        levels = samples.mean(1)
        if (levels**2).mean() > 0.9 * (samples**2).mean() or steps > _MOST_STEPS:
            break
        grid = GridModel(
            experiment.loop, grid.rig, grid.policy, experiment.start, experiment.window, 4 * grid.per_window
        )
    (path,) = grid.run(levels[None])
    error = GainError(grid, experiment.gain, Triangles(steps, usual.per_window, grid.step), path).value
    deviations = experiment.sensors.deviations(path.states) * experiment.loop.plant.unit.scale
    return NoiseEffect(deviations, experiment.sensors.sample_time, experiment.features.bases.degree, error)


def simulated(experiment: Experiment, signal: Signal, effect: NoiseEffect, seed: int) -> NoiseEffect:
    """Add fresh noise to one log several times, and learn from each as `verify` does.

    The first log chooses the basis for the rest, and the prediction is then made again on that basis.
    """
    log, scale, rng = _clean_log(experiment, signal), experiment.loop.plant.unit.scale, np.random.default_rng([seed, 6])
    gains, degree = [], experiment.learner.degree
    for count in range(1, LOGS + 1):
        progress.report(f"learning from noisy log {count} of {LOGS}")
        noise = effect.levels / scale * rng.standard_normal(log.states.shape)
        try:
            gain, features = _learned(experiment, replace(log, states=log.states + noise), degree, seed)
        except LearningError as error:
            return replace(effect, failure=f"Simulated log {count} of {LOGS} gave none. {error}")
        gains.append(gain / scale)
        degree = features.bases.degree
    if degree != experiment.features.bases.degree and 2 * features.size < experiment.windows:
        model = Columns(experiment.task, features).gain_model(experiment.problem, experiment.sensors)
        effect = predict(replace(experiment, gain=model, features=features), signal) or effect
    optimal = lqr(experiment.problem).k / scale
    errors = (np.array(gains) - optimal).reshape(LOGS, -1) / np.linalg.norm(optimal)
    scatter, total = np.sqrt(errors.var(0, ddof=1).sum()), np.sqrt((errors**2).mean(0).sum())
    return replace(effect, scatter=float(scatter), total=float(total))


def _clean_log(experiment: Experiment, signal: Signal) -> Log:
    """The signal is held over each sample, and the logged input is the one applied halfway through it."""
    step, rig, policy = experiment.sensors.sample_time, experiment.task.rig, experiment.task.start
    count = round(experiment.duration / step)
    check_size(count, _MOST_SAMPLES, "samples in a simulated log", "Use a longer sample time.")
    if count < 2 * experiment.windows:
        raise InputError(f"A sample time of {step:g} s leaves under two samples a window. Sample faster.")
    times = step / 2 * np.arange(2 * count + 2)
    levels = signal(times[1::2])
    pushes = np.roll(np.repeat(levels, 2, axis=0), 1, axis=0)[None]
    states = rig.run(policy.law, experiment.start[None], times, pushes=pushes).states[0, :, : rig.states]
    inputs, lengths = rig.clip(policy(states[1::2]) + levels), np.append(np.full(count, step), 0)
    return Log(("the simulated log",), times[::2], states[::2], inputs, lengths, False)


def _learned(experiment: Experiment, log: Log, degree: int | None, seed: int) -> tuple[np.ndarray, Features]:
    """The gain at rest in unit coordinates, and the basis that gave it."""
    learned = learn_from_data(experiment.problem, log, OffPolicy(degree=degree), seed)
    return learned.K * experiment.loop.plant.unit.scale, learned.learning.shown.features
