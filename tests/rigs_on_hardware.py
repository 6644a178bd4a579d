"""Small deployed loops that several test files share, and the exported C as a Python object."""

import ctypes
import subprocess
from functools import cache

import numpy as np
import sympy as sp

import workbench as wb

x, v, u, load, gust = sp.symbols("x v u load gust")
STRICT = ["-O1", "-Wall", "-Wextra", "-pedantic", "-Werror"]
POLICY = {u: 0.3 - 6 * (x - 1) - 4 * v}


@cache
def mass():
    """A mass on a spring that rests away from zero, with a limit that no float holds exactly."""
    return wb.Plant(
        {x: v, v: u - 0.3 * x - load + gust},
        [u],
        domain={x: (-1, 3), v: (-2, 2)},
        parameters={load: 0, gust: 0},
        parameter_ranges={load: (-0.2, 0.2)},
        equilibrium={x: 1, u: 0.3},
        input_limits={u: (-1.1, 1.7)},
    )


def encoder(precision="double"):
    """It needs every part: an estimator, a predictor over two and a half periods, and integral action."""
    return wb.Hardware(0.04, 0.1, {x: 0.001}, {gust: (-0.02, 0.02)}, {x: (0, 2)}, precision)


@cache
def positioner(precision="double"):
    return wb.Controller(mass(), POLICY, hardware=encoder(precision))


class Compiled:
    """controller.c with one state of its own."""

    def __init__(self, controller, folder, *flags):
        source = controller.write_c(folder)
        command = ["cc", "-std=c99", *STRICT, *flags, "-shared", "-fPIC", source, "-o", folder / "c.so", "-lm"]
        subprocess.run(command, check=True)
        self.library = ctypes.CDLL(str(folder / "c.so"))
        hardware = controller.loop.hardware
        self._type = ctypes.c_float if hardware and hardware.precision == "float" else ctypes.c_double
        self._inputs = len(controller.plant.u)
        self._state = (ctypes.c_double * 200)()

    def _array(self, values):
        return None if values is None else (self._type * len(values))(*values)

    def start(self, y):
        self.library.controller_start(self._state, self._array(y))

    def step(self, y, setpoint=None):
        applied = self._array([9] * self._inputs)
        status = self.library.controller_step(self._state, self._array(y), self._array(setpoint), applied)
        return np.array(applied, float), status

    def input(self, state):
        applied = self._array([9] * self._inputs)
        self.library.controller_input(self._array(state), applied)
        return np.array(applied, float)
