"""What sensor noise would leave of a log of the experiment: predicted, and tested by learning from noisy logs."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from workbench import progress
from workbench.assess.probing.experiment import Experiment
from workbench.claims import Claim
from workbench.errors import InputError
from workbench.experiment import Signal
from workbench.explore.gain_error import GainModel
from workbench.explore.grid import GridModel, Path
from workbench.explore.noise import Prediction
from workbench.explore.parameters import PRIOR, parameter_sizes
from workbench.learn import LSPI, LearningError, OffPolicy
from workbench.learn.logged.call import learn_from_data, measured_gain
from workbench.learn.recorders import WINDOWS_PER_WEIGHT
from workbench.logs.fit import information
from workbench.logs.log import Log
from workbench.model.limits import check_size
from workbench.symbolic.lqr import lqr

GOOD_GAIN = 0.01  # the error for which the length of a recording is worked out
_LOGS = 24  # they give a root mean square to about a seventh
_SLOW_LOGS = 8  # where a log is long, or each must be learned from twice
_LONG_LOG = 200_000  # values
_FRESH_DRAWS = 200  # a design was picked for doing well on its own draws, and a rare bad choice of columns counts
_REPEATS = (4, 16, 64)  # of a log, for which the bias is predicted again, as a longer one shows more of the curvature
_MOST_SAMPLES = 1_000_000  # of a simulated log, which takes seconds to learn from by then
_MOST_STEPS = 20_000  # of the grid that a prediction is made on
_CARRIED = 0.9  # of the signal's energy, which that grid's levels must hold
_AGREEMENT = 1.5  # the factor by which a prediction may miss, beyond the scatter of so few logs
_HOPELESS = 0.1  # a gain or a parameter that is this far off is not worth the experiment
_MOSTLY = 3  # times the scatter: an error this large is nearly all bias
_ROUNDING = 1e-14  # of the information's largest eigenvalue
_REFINEMENT = 4  # of the grid, in one round
_EXACT_SENSOR = 1e-4  # of the largest noise, for a sensor that is declared to have none: a filter needs some


@dataclass(frozen=True)
class NoiseEffect:
    """Root mean squares of |K - K*| / |K*|, where K is the gain at rest that is learned from a log of the experiment.

    Attributes:
        levels: each sensor's standard deviation, in the user's units.
        predicted: on the basis of this `degree`, or on the declared one. It is made up of `predicted_noise`, and of
            `predicted_bias`, which is from the curvature that the equations miss.
        excess_cost: the share by which that error is predicted to raise the cost near rest.
        duration: of the log, and `shortest` is that of one with just enough windows.
        repeated: the prediction for some multiples of that duration, where the bias counts.
        total: the error over `logs` simulated logs, and `scatter` is that about their mean. NaN if there were none.
        failure: why one of those logs gave no gain, if one did not.
    """

    levels: np.ndarray
    sample_time: float
    degree: int | None
    predicted: float
    predicted_noise: float
    predicted_bias: float
    excess_cost: float
    duration: float
    shortest: float
    repeated: dict[int, Prediction]
    logs: int = 0
    scatter: float = np.nan
    total: float = np.nan
    failure: str | None = None

    def duration_for(self, error: float) -> float:
        """The seconds of this signal, repeated, after which the gain is off by no more. Infinite if the bias stays."""
        predictions = {1: Prediction(self.predicted_noise, self.predicted_bias), **self.repeated}
        if self.logs and not (self.failure or self._agrees):
            predictions = {1: Prediction(self.scatter, np.sqrt(max(self.total**2 - self.scatter**2, 0)))}
        for repeats, found in predictions.items():
            if found.bias < error:
                # A shorter log than one that was predicted may show less of the curvature.
                least = self.shortest if repeats == 1 else repeats * self.duration
                return float(max(repeats * self.duration * found.noise**2 / (error**2 - found.bias**2), least))
        return np.inf

    @property
    def _agrees(self) -> bool:
        return 1 / _AGREEMENT < self.total / self.predicted < _AGREEMENT

    def claims(self, is_declared: bool) -> list[Claim]:
        """The verdict follows simulated logs. A prediction alone gives at most a warning."""
        if not self.logs:
            figures = {"predicted": self.predicted, "declared": is_declared}
            return [Claim("noise.usable", "undecided", figures)] * (self.predicted > _HOPELESS)
        found = {"failure": self.failure, "logs": self.logs, "total": self.total}
        if self.failure:
            return [Claim("noise.usable", "refuted", found, True)]
        found["mostly_bias"] = self.total > _MOSTLY * self.scatter
        both = {"predicted": self.predicted, "total": self.total}
        return [
            Claim("noise.usable", "tested" if self.total < _HOPELESS else "undecided", found, True),
            Claim("noise.predicted", "tested" if self._agrees else "undecided", both),
        ]

    def record(self, states: list[str]) -> dict[str, Any]:
        """The key `noise` of result.json."""
        figures = {key: value for key, value in asdict(self).items() if key not in ("duration", "shortest", "repeated")}
        return figures | {
            "levels": dict(zip(states, self.levels)),
            "duration_for_1_percent": self.duration_for(GOOD_GAIN),
        }


@dataclass(frozen=True)
class FitEffect:
    """`errors` are the standard deviations that a fit would leave, each over its parameter's declared size."""

    levels: dict[str, float]
    sample_time: float
    errors: dict[str, float]

    def claim(self, is_declared: bool) -> Claim:
        """From the information in one simulated recording."""
        loose = [name for name, error in self.errors.items() if error > _HOPELESS]
        figures = {"errors": self.errors, "loose": loose, "within": _HOPELESS, "declared": is_declared}
        return Claim("fit.determined", "undecided" if loose else "tested", figures, True)


def predict(experiment: Experiment, signal: Signal) -> NoiseEffect | None:
    """None where there is no gain at rest to learn."""
    grid, path = _fine_path(experiment, signal)
    model = experiment.errors
    if not isinstance(model, GainModel) or path.escaped:
        return None
    found = replace(model, draws=_FRESH_DRAWS, seed=model.seed + 1).predict(grid, path)
    repeated = {}
    for repeats in _REPEATS if found.bias > found.noise else ():
        as_telling = replace(model.sensors, sample_time=model.sensors.sample_time / repeats)
        repeated[repeats] = replace(model, sensors=as_telling).predict(grid, path)
    enough = WINDOWS_PER_WEIGHT * experiment.features.size * experiment.window
    return NoiseEffect(
        levels=experiment.sensors.deviations(path.states) * experiment.problem.plant.unit.scale,
        sample_time=experiment.sensors.sample_time,
        degree=experiment.features.bases.degree,
        predicted=found.total,
        predicted_noise=found.noise,
        predicted_bias=found.bias,
        excess_cost=found.excess_cost,
        duration=experiment.duration,
        shortest=min(enough, experiment.duration),
        repeated=repeated,
    )


def _fine_path(experiment: Experiment, signal: Signal) -> tuple[GridModel, Path]:
    """On a grid that is refined until its levels carry most of the signal."""
    grid = experiment.grid
    while True:
        steps = experiment.windows * grid.per_window
        samples = grid.sampled(signal, steps)
        levels = samples.mean(1)
        if (levels**2).mean() >= _CARRIED * (samples**2).mean() or steps > _MOST_STEPS:
            return grid, grid.run(levels)
        grid = grid.refined(_REFINEMENT)


def simulated(experiment: Experiment, signal: Signal, effect: NoiseEffect) -> NoiseEffect:
    """Add fresh noise to one log many times, and learn the gain from each as `verify` does."""
    problem = experiment.problem
    gains: list[np.ndarray] = []
    try:
        gains.extend(_learned_gains(experiment, clean_log(experiment, signal), effect.levels))
    except LearningError as error:
        return replace(effect, logs=len(gains) + 1, failure=f"Simulated log {len(gains) + 1} gave none. {error}")
    optimal = lqr(problem).k / problem.plant.unit.scale
    errors = (np.array(gains) - optimal).reshape(len(gains), -1) / np.linalg.norm(optimal)
    scatter = float(np.sqrt(errors.var(0, ddof=1).sum()))
    return replace(effect, logs=len(gains), scatter=scatter, total=float(np.sqrt((errors**2).mean(0).sum())))


def _learned_gains(experiment: Experiment, log: Log, levels: np.ndarray) -> Iterator[np.ndarray]:
    """Once a whole controller has been learned around the measured gain, later logs need only give that gain."""
    problem = experiment.problem
    seed = experiment.options.seed
    rng = np.random.default_rng([seed, 6])
    deviations = levels / problem.plant.unit.scale
    learner = (LSPI if log.discrete else OffPolicy)(degree=experiment.learner.degree)
    is_slow = log.states.size > _LONG_LOG
    is_measured = False
    for done in range(_LOGS):
        if is_slow and done >= _SLOW_LOGS:
            return
        progress.report(f"learning from noisy log {done + 1}")
        noisy = replace(log, states=log.states + deviations * rng.standard_normal(log.states.shape))
        gain = measured_gain(problem, noisy, seed) if is_measured else None
        if gain is None:
            learned = learn_from_data(problem, noisy, learner, seed)
            gain = learned.K
            is_measured = learned.is_measured
            is_slow |= learned.relearned and not is_measured
        yield gain


def predict_fit(experiment: Experiment, signal: Signal) -> FitEffect:
    """By Fisher's information under the fit's own filter."""
    plant = experiment.problem.plant
    log = clean_log(experiment, signal)
    deviations = experiment.sensors.deviations(log.states)
    measured = experiment.sensors.measured
    deviations = np.maximum(deviations, _EXACT_SENSOR * deviations[measured].max() + 1e-12) * plant.unit.scale
    levels = {x.name: float(level) for x, level, seen in zip(plant.x, deviations, measured) if seen}
    names, fisher = information(plant, log, levels, experiment.fitted)
    sizes = parameter_sizes(plant, experiment.fitted)
    values, axes = np.linalg.eigh(fisher * np.outer(sizes, sizes))
    informative = np.where(values > _ROUNDING * values[-1], values, 0)
    errors = np.sqrt(axes**2 @ (1 / (informative + PRIOR**-2)))
    return FitEffect(levels, experiment.sensors.sample_time, dict(zip(names, errors.tolist())))


def clean_log(experiment: Experiment, signal: Signal) -> Log:
    """The signal is held over each sample. In continuous time, the logged input is the one applied halfway through."""
    step = experiment.sensors.sample_time
    rig = experiment.task.rig
    policy = experiment.task.start
    count = round(experiment.duration / step)
    check_size(count, _MOST_SAMPLES, "samples in a simulated log", "Use a longer sample time.")
    if count < experiment.windows:
        raise InputError(f"A sample time of {step:g} s leaves under one sample a window. Sample faster.")
    time = experiment.problem.plant.time
    parts = 2 if time.is_step(step / 2) else 1
    times = step / parts * np.arange(parts * (count + 1))
    levels = signal(step * (np.arange(count + 1) + 0.5))
    pushes = np.roll(np.repeat(levels, parts, axis=0), 1, axis=0)[None]
    states = rig.run(policy.law, experiment.start[None], times, pushes=pushes).states[0, :, : rig.states]
    inputs = rig.clip(policy(states[parts - 1 :: parts]) + levels)
    lengths = np.append(np.full(count, step / time.tick), 0)
    return Log(("the simulated log",), times[::parts], states[::parts], inputs, lengths, bool(rig.dt))
