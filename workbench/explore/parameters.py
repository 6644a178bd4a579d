"""The error of the parameters that are fitted to a noisy log, by Fisher's information.

The fit minimises the errors of a Kalman filter's predictions. Their slopes s in the parameters follow
s[k+1] = (A - L C) s[k] + df/dp, and the information is the sum of (C s)' S^-1 (C s), with S the errors' covariance.
Here A is the plant's matrix at rest, and L and S are those of the steady filter. That is enough to steer a design.

A rig has friction that the model lacks. So the design is made as if that were fitted too, and some of it were random.
It then moves the plant hard, and at several speeds, at which friction cannot pass for a parameter.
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
# Of the largest rate in the domain. A design for an exact model relies on faint, slow drifts, which friction swamps.
_FRICTION = 0.01
_SLIDING = 0.01  # of the domain: the speed from which dry friction has its full size


def parameter_sizes(plant: Plant, parameters: Sequence[sp.Symbol]) -> np.ndarray:
    """What each error is measured against: the declared value, or one where that is zero."""
    return np.array([abs(float(plant.parameters[p])) or 1.0 for p in parameters])


def _friction_sizes(plant: Plant, parameters: Sequence[sp.Symbol], push: np.ndarray) -> np.ndarray:
    """In each rate where an input or a fitted parameter acts. The other equations, such as x' = v, are exact."""
    linear = plant.unit.linearisation
    largest = abs(plant.time.motion_matrix(linear.a)).sum(1) + abs(linear.b) @ push
    is_physical = [not rate.free_symbols.isdisjoint([*parameters, *plant.u]) for rate in plant.rates]
    return np.asarray(_FRICTION * largest * is_physical)


@dataclass(frozen=True)
class ParameterModel:
    """The error is the geometric mean of the relative standard deviations along the covariance's axes: D-optimality.

    Attributes:
        regressor: state by state, df/dp for `count` parameters in units of their sizes, and then for dry frictions.
        disturbance: the variance that what the model lacks adds to each state, in a second or in a step.
    """

    plant: Plant
    regressor: Regressor
    count: int
    sensors: Sensors
    disturbance: np.ndarray

    @classmethod
    def of(
        cls, plant: Plant, parameters: Sequence[sp.Symbol], policy: Law, sensors: Sensors, push: np.ndarray
    ) -> "ParameterModel":
        """For an experiment under this policy. `push` is the size of a large input."""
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
        sizes = _friction_sizes(source, parameters, push)
        frictions = ca.diag(sizes / PRIOR * z / ca.sqrt(z**2 + _SLIDING**2))[:, np.flatnonzero(sizes).tolist()]
        step = plant.time.tick / source.time.tick  # from the source's rates to this plant's
        driven = step * ca.densify(ca.vec(ca.horzcat(slopes, frictions).T))
        constants = ca.vertcat(*slots), np.concatenate([law.weights, policy.weights])
        regressor = Regressor.of(z, e, ca.SX(0, 1), driven, *constants, list)
        # The same size again acts as a random force, which changes about once in the quickest time constant.
        lasting = 1 / source.time.fastest_rate(np.linalg.eigvals(source.unit.linearisation.a)) / source.time.tick
        return cls(plant, regressor, len(parameters), sensors, sizes**2 * lasting * step)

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
        drifts = _DISTURBANCE / steps**2 + model.disturbance * grid.length / size
        doubt = scipy.linalg.solve_discrete_are(a.T, c.T, np.diag(drifts), noise)
        errors = c @ doubt @ c.T + noise
        closed = a - a @ doubt @ c.T @ np.linalg.solve(errors, c)
        self._filter = LinearRecurrence(np.broadcast_to(closed, (steps, *a.shape)))
        self._whitener = np.linalg.solve(np.linalg.cholesky(size * errors), c)
        self._deviations = model.sensors.deviations(path.states)[measured] + 1e-300

    def __call__(self, path: Path) -> tuple[float, Slopes]:
        model = self._model
        grid = self._grid
        driven = grid.increments(model.regressor, path).reshape(len(path.levels), grid.loop.states, -1)
        count = model.count
        measured = model.sensors.measured
        growth = (model.sensors.deviations(path.states)[measured] + 1e-300) / self._deviations  # where it is a share
        whitener = self._whitener / growth[:, None]
        slopes = whitener @ self._filter.forward(driven)
        rows = slopes.reshape(-1, slopes.shape[2])
        information = rows.T @ rows + np.eye(rows.shape[1]) / PRIOR**2
        # What is left for the parameters is the Schur complement, whose determinant is the ratio of these two.
        of_frictions = information[count:, count:]
        inverse = np.linalg.inv(information)
        inverse[count:, count:] -= np.linalg.inv(of_frictions)
        by_slopes = -slopes @ inverse / count
        by_driven = self._filter.backward(whitener.T @ by_slopes)
        found = grid.slopes(model.regressor, path, by_driven.reshape(len(driven), -1))
        by_logarithms = np.zeros(len(measured))
        by_logarithms[measured] = -(by_slopes * slopes).sum((0, 2)) / 2
        by_states = model.sensors.pulled_back(path.states, by_logarithms)
        error = (np.linalg.slogdet(of_frictions)[1] - np.linalg.slogdet(information)[1]) / (2 * count)
        return float(error), Slopes(found.levels, found.states + by_states, found.means)
