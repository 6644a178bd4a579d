"""The error of the parameters that are fitted to a noisy log, by Fisher's information.

The fit minimises the errors of a Kalman filter's predictions. Their slopes s in the parameters follow
s[k+1] = (A - L C) s[k] + df/dp, and the information is the sum of (C s)' S^-1 (C s), with S the errors' covariance.
Here A is the plant's matrix at rest, and L and S are those of the steady filter. That is enough to steer a design.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import casadi as ca
import numpy as np
import scipy.linalg
import sympy as sp

from workbench.codegen import Law
from workbench.experiment.motion import motion_law
from workbench.explore.grid import GridModel, LinearRecurrence, Path, Slopes
from workbench.explore.noise import Measure, Prediction, Sensors
from workbench.explore.regressor import Regressor
from workbench.model import Plant

# A standard deviation, in sizes of a parameter. It keeps a combination that no log can show from taking over.
PRIOR = 3.0
# The variance that disturbances add over the whole log, in units of a sensor's. The fit finds none in a clean
# simulation, and with exactly none an integrator's filter would never forget.
_DISTURBANCE = 1.0


def parameter_sizes(plant: Plant, parameters: Sequence[sp.Symbol]) -> np.ndarray:
    """What each error is measured against: the declared value, or one where that is zero."""
    return np.array([abs(float(plant.parameters[p])) or 1.0 for p in parameters])


@dataclass(frozen=True)
class ParameterModel:
    """The error is the geometric mean of the relative standard deviations along the covariance's axes: D-optimality.

    `regressor` gives df/dp, state by state, for parameters in units of their sizes.
    """

    plant: Plant
    regressor: Regressor
    sensors: Sensors

    @classmethod
    def of(cls, plant: Plant, parameters: Sequence[sp.Symbol], policy: Law, sensors: Sensors) -> "ParameterModel":
        """For an experiment under this policy."""
        unit = plant.unit
        source = plant.source or plant  # a sampled plant's own step is right only at the declared values
        law = motion_law(source, parameters)
        z = ca.SX.sym("z", len(unit.z))
        e = ca.SX.sym("e", len(unit.v))
        changes = ca.SX.sym("changes", len(parameters))
        slots = [ca.SX.sym("constants", len(each.weights)) for each in (law, policy)]
        declared = np.array([plant.parameters[p] for p in parameters], float)
        values = declared + parameter_sizes(plant, parameters) * changes
        rates = law.function(ca.vertcat(z, policy.function(z, slots[1]) + e, values), slots[0])
        slopes = ca.substitute(ca.jacobian(rates, changes), changes, ca.SX.zeros(len(parameters)))
        driven = ca.densify(ca.vec(slopes.T)) * (plant.dt if plant.source else 1)
        constants = ca.vertcat(*slots), np.concatenate([law.weights, policy.weights])
        return cls(plant, Regressor.of(z, e, ca.SX(0, 1), driven, *constants, list), sensors)

    def predict(self, grid: GridModel, path: Path) -> Prediction:
        """For one path."""
        return Prediction(float(np.exp(self.near(grid, path)(path)[0])))

    screen = predict

    def near(self, grid: GridModel, path: Path) -> Measure:
        """Under the filter that suits this path."""
        return _ParameterError(self, grid, path)


class _ParameterError:
    def __init__(self, model: ParameterModel, grid: GridModel, path: Path) -> None:
        self._model = model
        self._grid = grid
        steps = len(path.levels)
        a = model.plant.unit.linearisation.a
        a = a if grid.is_discrete else scipy.linalg.expm(grid.step * a)
        variances = model.sensors.on_grid(path.states, grid.step)
        measured = model.sensors.measured
        size = variances[measured].max() or 1.0
        noise = np.diag(np.maximum(variances[measured] / size, 1e-8))
        c = np.eye(len(a))[measured]
        doubt = scipy.linalg.solve_discrete_are(a.T, c.T, _DISTURBANCE / steps**2 * np.eye(len(a)), noise)
        errors = c @ doubt @ c.T + noise
        closed = a - a @ doubt @ c.T @ np.linalg.solve(errors, c)
        self._filter = LinearRecurrence(np.broadcast_to(closed, (steps, *a.shape)))
        self._whitener = np.linalg.solve(np.linalg.cholesky(size * errors), c)
        self._deviations = model.sensors.deviations(path.states)[measured] + 1e-300

    def __call__(self, path: Path) -> tuple[float, Slopes]:
        model, grid = self._model, self._grid
        driven = grid.increments(model.regressor, path).reshape(len(path.levels), grid.loop.states, -1)
        count = driven.shape[2]
        measured = model.sensors.measured
        growth = (model.sensors.deviations(path.states)[measured] + 1e-300) / self._deviations  # where it is a share
        whitener = self._whitener / growth[:, None]
        slopes = whitener @ self._filter.forward(driven)
        rows = slopes.reshape(-1, count)
        information = rows.T @ rows + np.eye(count) / PRIOR**2
        by_slopes = -slopes @ np.linalg.inv(information) / count
        by_driven = self._filter.backward(whitener.T @ by_slopes)
        found = grid.slopes(model.regressor, path, by_driven.reshape(len(driven), -1))
        by_logarithms = np.zeros(len(measured))
        by_logarithms[measured] = -(by_slopes * slopes).sum((0, 2)) / 2
        by_states = model.sensors.pulled_back(path.states, by_logarithms)
        error = -np.linalg.slogdet(information)[1] / (2 * count)
        return float(error), Slopes(found.levels, found.states + by_states, found.means)
