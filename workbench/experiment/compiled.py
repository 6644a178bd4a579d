"""The equations behind a rig, and an integrator of them for each form of policy and signal."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import casadi as ca
import numpy as np

from workbench.codegen import Graph, Integrator, Law, toolchain
from workbench.codegen.schemes import System
from workbench.experiment.motion import formulas, motion
from workbench.model import Plant, Problem
from workbench.model.evaluate import Vectorised


@dataclass(frozen=True)
class _Recipe:
    """How to build an integrator. Recipes with the same key give the same one."""

    key: Hashable
    build: Callable[[], Integrator] = field(compare=False)


@lru_cache(maxsize=128)
def _integrator(recipe: _Recipe) -> Integrator:
    return recipe.build()


class CompiledPlant:
    """z' or the next z under v = clip(policy(z + noise) + signal(t) + push), and for a Problem its total cost.

    An integrator's shared values are the `constants`, the lower and the upper input limits, the policy's weights and
    the signal's weights. It holds the push, and then any noise.
    """

    def __init__(self, model: Plant | Problem) -> None:
        plant = model.plant if isinstance(model, Problem) else model
        unit = plant.unit
        states = len(unit.z)
        z = ca.SX.sym("z", states)
        v = ca.SX.sym("v", len(unit.v))
        graph = Graph(dict(zip(unit.z + unit.v, z.elements() + v.elements())))
        metered = [unit.to_unit(model.cost)] if isinstance(model, Problem) else []
        rates = graph.column([*formulas(plant), *metered])
        rates[:states] = motion(plant, rates[:states], z, v, graph.slots)
        self.constants = graph.constants
        self._equations = ca.Function("plant", [z, v, graph.slots], [rates])
        self._parameters = list(plant.parameters)
        self._limited = np.flatnonzero(np.isfinite(unit.input_low) | np.isfinite(unit.input_high))
        self._dt = plant.dt
        self._form = (self._equations.serialize(), tuple(self._limited), plant.dt)

    @cached_property
    def quick_constants(self) -> Vectorised:
        """From the values of all the parameters to the constants, in floats."""
        return Vectorised(self._parameters, self.constants)

    def integrator(self, policy: Law, signal: Law, noisy: bool) -> Integrator:
        """The integrator for laws of these forms. Plants that differ only in their constants share it."""
        key = self._form, policy.form, signal.form, noisy, toolchain.compiler()
        return _integrator(
            _Recipe(key, lambda: Integrator(self._system(policy.function, signal.function, noisy), self._dt))
        )

    def _system(self, policy: ca.Function, signal: ca.Function, noisy: bool) -> System:
        z, push, constants = self._equations.sx_in()
        time = ca.SX.sym("t")
        total = ca.SX.sym("total", self._equations.numel_out(0) - z.numel())
        noise = ca.SX.sym("noise", z.numel() * noisy)
        limits = ca.SX.sym("limits", push.numel(), 2)
        policy_weights = policy.sx_in(1)
        signal_weights = ca.SX.sym("signal", signal.numel_in(1))
        v = policy(z + noise if noisy else z, policy_weights) + signal(time, signal_weights) + push
        for k in self._limited:  # not fmin and fmax, which would turn a policy's NaN into a limit
            low, high = limits[k, :].elements()
            v[k] = ca.if_else(v[k] < low, low, ca.if_else(v[k] > high, high, v[k]))
        rate = self._equations(z, v, constants)
        if self._dt:
            rate += ca.vertcat(ca.SX.zeros(z.shape), total)
        shared = ca.vertcat(constants, ca.vec(limits), policy_weights, signal_weights)
        return System(time, ca.vertcat(z, total), ca.vertcat(push, noise), shared, rate, z.numel())
