"""Logs of plants under feedback and binary probing, simulated without the package, and ways to examine them."""

import math

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.signal
import sympy as sp

import workbench as wb
from workbench.assess.log_claims import log_claims
from workbench.learn.learner import choose
from workbench.report.wording import worded
from workbench.studies.logs import examine_log

START = np.array([[-3.67, -5.81, -43.63, -9.66]])


def cart_pole_matrices(cart=1.0, length=0.5, bob=0.1, gravity=9.81):
    tip = (cart + bob) * gravity / (cart * length)
    a = [[0, 1, 0, 0], [0, 0, -bob * gravity / cart, 0], [0, 0, 0, 1], [0, 0, tip, 0]]
    return np.array(a), np.array([[0], [1 / cart], [0], [-1 / (cart * length)]])


def cart_pole(cart=1.0, length=0.5):
    mass, pole = sp.symbols("M l")
    a, b = cart_pole_matrices(mass, pole)
    names = {"states": ["p", "v", "th", "w"], "inputs": ["u"]}
    plant = wb.linear_plant(a, b, domain=1, parameters={mass: cart, pole: length}, **names)
    return wb.Problem(plant, wb.quadratic_cost(plant))


def riccati(a, b, discrete=False):
    """P and K for unit weights."""
    q, r = np.eye(len(a)), np.eye(b.shape[1])
    if discrete:
        p = scipy.linalg.solve_discrete_are(a, b, q, r)
        return p, np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
    p = scipy.linalg.solve_continuous_are(a, b, q, r)
    return p, b.T @ p


def binary(rows, inputs, hold, seed=0):
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (rows // hold + 1, inputs))
    return np.repeat(signs, hold, axis=0)[:rows]


def linear_log(a, b, gain, probe, step, discrete=False):
    """Columns t, states and inputs, from rest under u = probe - gain x, held over each step."""
    if not discrete:
        a, b = scipy.signal.cont2discrete((a, b, np.eye(len(a)), 0 * b), step)[:2]
    poles, modes = np.linalg.eig(a - b @ gain)
    pushes = np.linalg.solve(modes, b) @ probe.T
    states = (modes @ [scipy.signal.lfilter([0, 1], [1, -pole], push) for pole, push in zip(poles, pushes)]).real.T
    return np.column_stack([step * np.arange(len(probe)), states, probe - states @ gain.T])


def cart_pole_log(rows=6000, step=0.005, seed=0, **parameters):
    return linear_log(*cart_pole_matrices(**parameters), START, binary(rows, 1, round(0.5 / step), seed), step)


def nonlinear_log(rates, policy, probe, times, size):
    """One Runge-Kutta step from each time to the next."""
    x, rows = np.zeros(size), []
    for time, h, push in zip(times, np.diff(times), probe):
        u = policy(x) + push
        rows.append([time, *x, *u])
        slopes = [np.zeros(size)]
        for share in (0, 0.5, 0.5, 1):
            slopes.append(np.array(rates(x + share * h * slopes[-1], u)))
        x = x + h * np.array([1, 2, 2, 1]) @ slopes[1:] / 6
    return np.array(rows)


def noisy(log, share, states, seed=0):
    result, measured = log.copy(), log[:, 1 : 1 + states]
    result[:, 1 : 1 + states] += share * measured.std(0) * np.random.default_rng(seed).normal(size=measured.shape)
    return result


def examined(problem, data, **options):
    """What the log shows, without the proofs."""
    return examine_log(problem, data, choose(None, problem.plant.time), **options)


def claims_of(log, hardware=None):
    return {claim.id: worded(claim) for claim in log_claims(log, hardware)}


def said(log):
    return " ".join(f"{claim.statement}. {claim.evidence} {claim.remedy}" for claim in claims_of(log).values())


def rig_log(rates, feedback, probe, step, noise, delay=0, substeps=1, seed=0):
    """One input, computed from noisy readings at each row. It acts `delay` substeps later. `noise` is by state."""
    errors = np.random.default_rng(seed).normal(size=(len(probe), len(noise))) * noise
    x, rows, queue, h = np.zeros(len(noise)), [], [0.0] * delay, step / substeps
    for k, (push, error) in enumerate(zip(probe.ravel(), errors)):
        rows.append([k * step, *(x + error), feedback(x + error) + push])
        for _ in range(substeps):
            queue.append(rows[-1][-1])
            u = queue.pop(0)
            k1 = np.array(rates(x, u))
            k2 = np.array(rates(x + h / 2 * k1, u))
            k3 = np.array(rates(x + h / 2 * k2, u))
            x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + np.array(rates(x + h * k3, u)))
    return np.array(rows)


def pendulum(gravity=12.0, drive=3.0, centre=0.0, **options):
    x, v, u, a, b = sp.symbols("x v u a b")
    options = {"domain": {x: (centre - 0.6, centre + 0.6), v: (-2, 2)}, "equilibrium": {x: centre}} | options
    plant = wb.Plant({x: v, v: a * sp.sin(x - centre) + b * u}, [u], parameters={a: gravity, b: drive}, **options)
    return wb.Problem(plant, (x - centre) ** 2 + v**2 + u**2)


PENDULUM_GAIN = riccati(np.array([[0, 1], [12, 0]]), np.array([[0], [3]]))[1]


def pendulum_log(delay=0, load=0.0, friction=0.0, rows=1500, substeps=1, seed=0):
    def rates(x, u):
        return x[1], 12 * math.sin(x[0]) + 3 * (u + load) - friction * math.tanh(x[1] / 0.02)

    def feedback(x):
        return -8 * x[0] - 2 * x[1] - load

    log = rig_log(rates, feedback, 0.8 * binary(rows, 1, 20, seed), 0.01, [3e-4, 2e-3], delay, substeps, seed)
    return pd.DataFrame(log, columns=list("txvu"))
