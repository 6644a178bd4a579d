"""Choose a design's limits and its aim, and bring it within what is proved for the loop as it will run."""

from dataclasses import dataclass, replace

import numpy as np

from workbench.assess.probing.containment import Containment, contain, factor_for_room, proved_multiple
from workbench.assess.probing.equivalent import for_hardware, for_ideal_loop
from workbench.assess.probing.experiment import Experiment
from workbench.assess.probing.runs import simulate
from workbench.claims import Claim
from workbench.experiment import Signal
from workbench.explore.design import Aim, Design, Designer
from workbench.explore.limits import Limits, allowed_share
from workbench.explore.safety import SafeSet
from workbench.stages import Stages

MARGIN = 0.1  # of the way to the domain's edge and to the input limits, left for what the model misses
# The error's part in the aim. With declared sensors the regressor only breaks ties, as where noise is a share of the
# motion and any size would do. Without them the error is a guess, and only steers among signals about as rich, unless
# the plant's curvature spoils the gain.
_FOR_A_FIT = (1.0,)
_WITH_SENSORS = (0.95,)
_WITHOUT_SENSORS = (0.1, 0.6)
_WORTH_REDESIGNING = 0.7  # a design that must be scaled by less than this has lost half its information
_LEAST_ROOM = 0.01  # of a limit: with none, the penalty would leave no signal


def design_limits(experiment: Experiment, safe: SafeSet, amplitude: float | None, margin: float) -> Limits | None:
    """The domain and the total input, if anything bounds the signal. Otherwise the safe amplitude, if there is one."""
    unit = experiment.problem.plant.unit
    rate = experiment.options.rate
    bandwidth = experiment.options.bandwidth
    if amplitude or np.isfinite([unit.input_low, unit.input_high]).all():
        return Limits(amplitude or np.inf, rate, bandwidth, 1 - margin)
    return Limits(safe.amplitude, rate, bandwidth) if safe.amplitude else None


@dataclass(frozen=True)
class _Candidate:
    """A design, and the multiple of it that the real loop has room for."""

    designer: Designer
    design: Design
    factor: float

    @classmethod
    def of(cls, experiment: Experiment, designer: Designer, design: Design) -> "_Candidate":
        room = design.limits.room
        return cls(designer, design, factor_for_room(experiment, design.signal, room) if room else 1.0)

    def shortfall(self) -> float:
        return self.designer.shortfall(self.designer.rescaled(self.design, self.factor).standing)


def design_within(experiment: Experiment, safe: SafeSet, limits: Limits, stage: Stages) -> tuple[Design, Containment]:
    """The design, and what is proved of it."""
    with stage("designing the signal"), np.errstate(all="ignore"):
        best = _candidate(experiment, limits)
        if limits.room and best.factor < _WORTH_REDESIGNING:
            nominal = best.designer.reaches(best.design, best.factor)
            tighter = _tighter(experiment, best.design.signal.scaled(best.factor), nominal, limits.room)
            best = min(best, _candidate(experiment, replace(limits, tighter=tighter)), key=_Candidate.shortfall)
    with stage("proving the signal safe"), np.errstate(all="ignore"):
        if not limits.room:
            return best.design, contain(experiment, safe, best.design.signal)
        factor, containment = proved_multiple(experiment, safe, best.design.signal, best.factor)
        return best.designer.rescaled(best.design, factor), containment


def _candidate(experiment: Experiment, limits: Limits) -> _Candidate:
    """Designed on the ideal loop. For hardware it is translated, unless the limits on the signal then cost too much."""
    weights = _FOR_A_FIT if experiment.fitted else _WITH_SENSORS if experiment.sensors.is_declared else _WITHOUT_SENSORS
    aim = Aim(experiment.regressor, experiment.errors, weights)
    designer = Designer(
        experiment.grid, aim, limits, experiment.windows, experiment.deployed.period, experiment.options.seed
    )
    design = designer.design()
    if not experiment.deployed.hardware:
        return _Candidate.of(experiment, designer, design)
    translated = for_hardware(experiment, design.signal)
    signals = [design.signal, Signal.held(translated.switches, limits.enforced(translated.levels, design.row_step))]
    designs = [
        designer.played_as(design, signal, for_ideal_loop(experiment, signal))
        for signal in signals
        if signal is design.signal or limits.is_in_band(signal.levels, design.row_step)
    ]
    return min((_Candidate.of(experiment, designer, each) for each in designs), key=_Candidate.shortfall)


def _tighter(experiment: Experiment, signal: Signal, nominal: np.ndarray, room: float) -> tuple[float, ...]:
    """For each state and input, the share of its limit on the nominal loop at which the real one would fill the room.

    One slow wave that the hardware or a range amplifies would otherwise scale the whole signal down.
    """
    doubts = experiment.doubts
    unprobed = simulate(experiment, signal.scaled(0), doubts)
    if unprobed.use >= 1:
        doubts = {}
        unprobed = simulate(experiment, signal.scaled(0))
    added = simulate(experiment, signal, doubts).reaches - unprobed.reaches
    left = allowed_share(room, unprobed.reaches) - unprobed.reaches
    amplification = np.maximum(np.nan_to_num(added / nominal, nan=1), 1)
    return tuple(np.maximum(left / amplification, _LEAST_ROOM).tolist())


def design_claim(experiment: Experiment, design: Design) -> Claim:
    """How it stands beside the usual signals."""
    is_for_the_gain = experiment.sensors.is_declared or max(design.richness, design.noise_ratio) < 1
    figures = {
        "richness": design.richness,
        "noise_ratio": design.noise_ratio,
        "aim": "fit" if experiment.fitted else "gain" if is_for_the_gain else "richness",
        "scaled": design.scale < 1,
        "rivals": len(design.usual),
        "seconds": design.step * len(design.standing.levels),
    }
    return Claim("design.advantage", "tested", figures)
