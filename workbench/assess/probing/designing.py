"""Choose a design's limits and its aim, and bring it within what is proved for the loop as it will run."""

import numpy as np

from workbench.assess.probing.containment import Containment, contain, fitted_to_room
from workbench.assess.probing.experiment import Experiment
from workbench.claims import Claim
from workbench.explore.design import Aim, Design, Designer
from workbench.explore.limits import Limits
from workbench.explore.safety import SafeSet
from workbench.stages import Stages

MARGIN = 0.1  # of the way to the domain's edge and to the input limits, left for what the model misses
# The error's part in the aim. With declared sensors the regressor only breaks ties, as where noise is a share of the
# motion and any size would do. Without them the error is a guess, and only steers among signals about as rich.
_WITH_SENSORS = 0.95
_WITHOUT_SENSORS = 0.25


def design_limits(experiment: Experiment, safe: SafeSet, amplitude: float | None, margin: float) -> Limits | None:
    """The domain and the total input, if anything bounds the signal. Otherwise the safe amplitude, if there is one."""
    unit = experiment.problem.plant.unit
    rate, bandwidth = experiment.options.rate, experiment.options.bandwidth
    if amplitude or np.isfinite([unit.input_low, unit.input_high]).all():
        return Limits(amplitude or np.inf, rate, bandwidth, 1 - margin)
    return Limits(safe.amplitude, rate, bandwidth) if safe.amplitude else None


def design_within(experiment: Experiment, safe: SafeSet, limits: Limits, stage: Stages) -> tuple[Design, Containment]:
    """The design, and what is proved of it."""
    weight = _WITH_SENSORS if experiment.sensors.is_declared else _WITHOUT_SENSORS
    with stage("designing the signal"), np.errstate(all="ignore"):
        aim = Aim(experiment.regressor, experiment.errors, 1.0 if experiment.fitted else weight)
        designer = Designer(
            experiment.grid, aim, limits, experiment.windows, experiment.period, experiment.options.seed
        )
        design = designer.design()
    with stage("proving the signal safe"), np.errstate(all="ignore"):
        if not limits.room:
            return design, contain(experiment, safe, design.signal)
        factor, containment = fitted_to_room(experiment, safe, design.signal, limits.room)
        return designer.rescaled(design, factor) if factor < 1 else design, containment


def design_claim(experiment: Experiment, design: Design) -> Claim:
    """How it stands beside the usual signals."""
    figures = {
        "richness": design.richness,
        "noise_ratio": design.noise_ratio,
        "aim": "fit" if experiment.fitted else "gain" if experiment.sensors.is_declared else "richness",
        "rivals": len(design.usual),
        "seconds": design.step * len(design.standing.levels),
    }
    return Claim("design.advantage", "tested", figures)
