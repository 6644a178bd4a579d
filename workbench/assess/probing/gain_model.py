"""The equations that a log is learned by, around LQR's weights, as functions that signal design can differentiate."""

from itertools import combinations_with_replacement

import casadi as ca
import numpy as np
import scipy.linalg
import sympy as sp

from workbench.codegen import Law
from workbench.experiment.laws import policy_law, state_law
from workbench.experiment.motion import motion_law
from workbench.explore.gain_error import GainModel
from workbench.explore.noise import Sensors
from workbench.explore.regressor import Regressor
from workbench.learn.equations import curvature_terms
from workbench.learn.functions import Features
from workbench.learn.logged.source import slopes_at_rest
from workbench.learn.task import Task
from workbench.logs.curvature import Curvature
from workbench.model import Problem
from workbench.model.expressions import decimal, substitute_all
from workbench.symbolic.bases import Bases
from workbench.symbolic.lqr import lqr


def gain_model(problem: Problem, task: Task, features: Features | None, sensors: Sensors) -> GainModel | None:
    """For a log of the experiment under the task's starting policy. None if the optimal gain at rest is zero.

    `features` are those that the learner is held to. With none, it measures the gain as `logged.rest_gain` does.
    """
    plant = problem.plant
    is_open = features is None
    features = _on_a_log(problem, features)
    optimum = lqr(problem)
    linear = plant.unit.linearisation
    curvature = task.r + plant.time.input_terms(linear.a, linear.b, optimum.p)[0]
    errors = np.linalg.inv(curvature) @ _pull_errors(problem, features)  # of shape (weights, inputs, states)
    size = np.linalg.norm(optimum.k / plant.unit.scale)
    if not (size > 0 and errors.any()):
        return None
    # From starts spread evenly over the domain, a gain error D adds the trace of D' (R + H) D times this Gramian.
    starts = np.diag((task.high**2 + task.high * task.low + task.low**2) / 3)
    gramian = plant.time.lyapunov((linear.a - linear.b @ optimum.k).T, starts)
    costs = _root(curvature) @ errors @ _root(gramian) / np.sqrt(np.trace(optimum.p @ starts))
    gains = errors / plant.unit.scale / size
    gain_readout, cost_readout = (each.reshape(len(errors), -1).T for each in (gains, costs))
    regressor = _regressor(problem, task, features, is_open)
    columns = Curvature.of(plant.time, linear, optimum.p)
    columns = columns if is_open else columns.without_candidates()
    return GainModel(regressor, gain_readout, cost_readout, plant.time, linear.a, optimum.p, sensors, columns)


def _on_a_log(problem: Problem, features: Features | None) -> Features:
    """A log's bases come from the motion that it shows. At degree 2 that is linear, and has no known symmetry."""
    if features and features.bases.degree != 2:
        return features
    unit = problem.plant.unit
    states = tuple(map(unit.from_unit, unit.z))
    value = tuple(first * second for first, second in combinations_with_replacement(states, 2))
    owner = tuple(j for j in range(len(unit.v)) for _ in states)
    return Features(problem, Bases(value, states * len(unit.v), owner, 2))


def _root(matrix: np.ndarray) -> np.ndarray:
    values, axes = scipy.linalg.eigh(matrix)
    return np.asarray(axes * np.sqrt(abs(values)) @ axes.T)


def _pull_errors(problem: Problem, features: Features) -> np.ndarray:
    """What each weight adds to S + H K, where pull = S z near rest. That is -(R + H) times the gain's error."""
    k = lqr(problem).k
    inputs, states = k.shape
    actor = np.eye(inputs)[list(features.owner)][:, :, None] * slopes_at_rest(features)[:, None, :]
    curvature = []
    for i, j in zip(*np.triu_indices(inputs if problem.plant.dt else 0)):
        entry = np.zeros((inputs, inputs))
        entry[i, j] = entry[j, i] = 1
        curvature.append(entry @ k)
    value = np.zeros((features.phi.size, *k.shape))
    offsets = np.zeros((states, *k.shape))
    return np.concatenate([value, actor, np.reshape(curvature, (-1, *k.shape)), offsets])


def _greedy_policy(problem: Problem) -> tuple[sp.Expr, ...]:
    """What a learner makes of LQR's weights: LQR itself, unless the inputs' cost is not quadratic."""
    optimum = lqr(problem)
    unit = problem.plant.unit
    if problem.plant.dt:
        return optimum.policy
    slopes = 2 * unit.linearisation.b.T @ optimum.p
    return problem.input_cost.feedback(
        [unit.from_unit(sp.Add(*map(sp.Mul, map(decimal, row), unit.z))) for row in slopes]
    )


def _evaluated_laws(problem: Problem, is_open: bool) -> tuple[Law, Law]:
    """The policy that the equations evaluate at LQR's weights, and the running cost under it."""
    plant = problem.plant
    if not is_open:
        policy = _greedy_policy(problem)
        (cost,) = substitute_all([problem.cost], dict(zip(plant.u, policy)))
        return policy_law(plant, policy), state_law(plant, [cost])
    k = lqr(problem).k
    cost = problem.input_cost
    charge = problem.q - 2 * cost.n @ k + k.T @ cost.r @ k
    z = ca.SX.sym("z", len(charge))
    gain = ca.SX.sym("gain", *k.shape)
    form = ca.SX.sym("form", *charge.shape)
    return (
        Law.build(z, ca.vec(gain), -gain @ z, k.ravel("F")),
        Law.build(z, ca.vec(form), ca.bilin(form, z, z), charge.ravel("F")),
    )


def _regressor(problem: Problem, task: Task, features: Features, is_open: bool) -> Regressor:
    """The columns of the value, the actor, Q's curvature in discrete time and the offsets, and last the defect.

    With V = z' P z, the defect is the change of V on the plant less that on its linearisation, plus the Hamiltonian of
    the linearisation under LQR. Both are zero for a linear plant with a quadratic cost and no input at its limit.
    With `is_open` the policy is not clipped and the cost is its quadratic part, so the second is always zero.
    """
    plant = problem.plant
    unit = plant.unit
    p = lqr(problem).p
    z = ca.SX.sym("z", len(unit.z))
    e = ca.SX.sym("e", len(unit.v))
    laws = [features.phi, features.psi, task.start.law, *_evaluated_laws(problem, is_open)]
    slots = [ca.SX.sym("constants", len(law.weights)) for law in laws]
    phi, psi, running, mu, charge = (law.function(z, own) for law, own in zip(laws, slots))
    v = running + e
    columns = [0 * phi, 2 * psi * ca.vertcat(ca.SX(0, 1), *((v - mu)[j] for j in features.owner))]
    applied, optimal = (ca.DM(unit.linearisation.a) @ z + ca.DM(unit.linearisation.b) @ each for each in (v, mu))
    if plant.dt:
        columns += curvature_terms(mu, v, len(unit.v))
        stored = ca.bilin(p, z, z)
        defect = ca.bilin(p, optimal, optimal) - ca.bilin(p, applied, applied) + charge
    else:  # as an integral, since a change of V less a quadrature would leave the quadrature's error
        motion = motion_law(plant)
        laws.append(motion)
        slots.append(ca.SX.sym("constants", len(motion.weights)))
        stored = ca.SX(0)
        defect = 2 * ca.bilin(p, z, motion.function(ca.vertcat(z, v), slots[-1]) - applied + optimal) + charge
    driven = ca.vertcat(*columns, z, defect)
    stored = ca.vertcat(phi, ca.SX.zeros(driven.numel() - phi.numel() - 1), stored)
    weights = np.concatenate([law.weights for law in laws])
    return Regressor.of(z, e, stored, driven, ca.vertcat(*slots), weights, features.labels)
