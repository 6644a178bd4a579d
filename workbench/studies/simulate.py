"""Simulate a plant from a batch of starts, under an ideal loop or on its hardware."""

from typing import Any

from workbench.errors import InputError, check_seed, positive
from workbench.experiment.arrays import read_states
from workbench.experiment.deployed_simulation import simulate_deployed
from workbench.experiment.rig import ESCAPE, TOLERANCE
from workbench.experiment.simulation import MAX_VALUES, Run, read_times, simulate_ideal
from workbench.model import ClosedLoop, Plant
from workbench.model.hardware import Hardware, check_hardware
from workbench.model.limits import check_size

_FINEST = 1e-15  # tolerance: a few roundings of a double


def simulate(
    plant: Plant,
    policy: Any = None,
    *,
    initial_states: Any,
    times: Any,
    exploration: Any = None,
    tolerance: float = TOLERANCE,
    escape: float = ESCAPE,
    hardware: Hardware | None = None,
    setpoints: Any = None,
    sensor_errors: Any = None,
    disturbances: Any = None,
    seed: int = 0,
) -> Run:
    """Integrate x' = f(x, clip(policy(x) + exploration(t))) from each initial state, starting at `times[0]`.

    Args:
        policy: input -> expression of the states, or a Controller. Without one, the inputs stay at rest.
        initial_states: of shape (starts, states), or one state.
        times: rising output times. For a discrete plant they are whole steps apart.
        exploration: input -> expression in `wb.t`, or a Signal.
        tolerance: the error allowed in one step of an ideal loop, relative to the state's distance from rest.
        escape: a run has escaped when it is this many times farther from rest than the domain's edge.
        hardware: run the firmware that is designed around the policy. A Controller brings its own.
        setpoints, sensor_errors, disturbances: with hardware, symbol -> number or expression in `wb.t`, read each
            period. Set points default to rest. The others jump between the ends of their bounds, as drawn by `seed`.
    """
    if not isinstance(plant, Plant):
        raise InputError(f"simulate needs a Plant, and got a {type(plant).__name__}. For a Problem, pass its .plant.")
    starts = read_states(plant, initial_states, "initial_states")
    grid = read_times(plant, times)
    check_size(starts.size * len(grid), MAX_VALUES, "numbers in the result", "Ask for fewer starts or times at once.")
    if not _FINEST <= positive(tolerance, "tolerance") < 1:
        raise InputError(f"tolerance must be from {_FINEST} up to 1, and it is {tolerance}.")
    escape = positive(escape, "escape")
    signals = {"setpoints": setpoints, "sensor_errors": sensor_errors, "disturbances": disturbances}

    given = getattr(policy, "loop", None)
    if isinstance(given, ClosedLoop) and not given.hardware:
        policy = policy.to_sympy()
        given = None
    if given is None and hardware is None:
        for name in (name for name, table in signals.items() if table is not None):
            raise InputError(f"{name} needs hardware=wb.Hardware(...), which declares what it may hold.")
        return simulate_ideal(plant, policy, starts, grid, exploration, float(tolerance), escape)
    loop = given or _designed(plant, policy, hardware)
    if loop.plant.declaration != (plant.source or plant).declaration:
        raise InputError("This Controller's firmware was designed for another plant. Pass controller.plant.")
    if hardware is not None and check_hardware(hardware, plant) != loop.hardware:
        raise InputError("This Controller was designed for other hardware. Leave out hardware=, or pass the policy.")
    return simulate_deployed(loop, starts, grid, signals, exploration, escape, check_seed(seed))


def _designed(plant: Plant, policy: Any, hardware: Any) -> ClosedLoop:
    from workbench.export.deploy import deploy  # loading the designer takes as long as the rest of `simulate`

    laws = plant.u_rest if policy is None else plant.adopt_policy(policy, "policy", centred=False)
    return deploy(ClosedLoop(plant, laws), None, hardware)
