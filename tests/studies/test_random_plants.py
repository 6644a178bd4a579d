"""Verify random plants, and replay every proved claim from the text of result.json with sympy and scipy alone.

Of every four plants, one has a parameter range and one has hardware. Set WORKBENCH_TEST_PLANTS to try more than the
usual few.
"""

import os

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import workbench as wb

TERMS = [
    lambda a, b: a * b,
    lambda a, b: a**2 * b,
    lambda a, b: sp.sin(2 * a) - 2 * a,
    lambda a, b: (1 - sp.cos(a)) * (1 + b),
    lambda a, b: a * sp.Abs(a),
    lambda a, b: sp.tanh(3 * a) * b,
    lambda a, b: a * (sp.exp(b) - 1),
    lambda a, b: a**2 / (2 + b),
    lambda a, b: sp.Max(a - 0.4, 0),
]
DRIVE = sp.Symbol("drive")  # multiplies the inputs


class Replay:
    """A random problem in units from 1e-6 to 1e6, away from the origin, and at times limited or discrete."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        n, m, self.dt = rng.choice([1, 2, 2, 2, 3, 3, 4]), rng.choice([1, 1, 2]), rng.choice([None, None, None, 0.2])
        self.ranges = {DRIVE: (0.9, 1.1)} if seed % 4 == 1 or seed % 8 == 7 else {}
        self.x, self.u = sp.symbols(f"x:{n}"), sp.symbols(f"u:{m}")
        sizes, rests = [sp.Integer(10) ** int(k) for k in rng.integers(-6, 7, n)], rng.integers(-1, 2, n)
        z = [x / size - int(rest) for x, size, rest in zip(self.x, sizes, rests)]

        def some(spread=1.0):
            return sp.Rational(round(100 * rng.normal() * spread) or 1, 100)

        def pick():
            return z[rng.integers(n)]

        rates = [
            sum(some(0.7) * each for each in z)
            + some(0.6) * TERMS[rng.integers(len(TERMS))](pick(), pick())
            + DRIVE * sum(some() * (1 + some(0.2) * pick()) * u for u in self.u)
            for _ in z
        ]
        self.rates = [x + self.dt * s * r if self.dt else s * r for x, s, r in zip(self.x, sizes, rates)]
        self.cost = sum(abs(some()) * each**2 + each**2 / 5 for each in [*z, *self.u])
        self.size, self.rest = np.array(sizes, float), np.array(sizes, float) * rests
        self.low, self.high = -rng.uniform(0.5, 1.5, n), rng.uniform(0.5, 1.5, n)
        self.limit = rng.choice([np.inf, np.inf, 1.5])
        ends = zip(self.rest + self.size * self.low, self.rest + self.size * self.high)
        plant = wb.Plant(
            dict(zip(self.x, self.rates)),
            self.u,
            domain=dict(zip(self.x, ends)),
            equilibrium={x: size * int(rest) for x, size, rest in zip(self.x, sizes, rests)},
            input_limits=dict.fromkeys(self.u, (-self.limit, self.limit)),
            dt=self.dt,
            parameters={DRIVE: 1},
            parameter_ranges=self.ranges,
        )
        self.problem = wb.Problem(plant, self.cost)
        self._motion = sp.lambdify([self.x, self.u, DRIVE], [*self.rates, self.cost])
        self.hardware = None
        if seed % 4 == 3:
            period = self.dt or 0.05
            delay = period * rng.choice([0, 1] if self.dt else [0, 0.5, 1])
            errors = {x: float(size) * 1e-4 for x, size in list(zip(self.x, sizes))[: max(n - rng.integers(2), 1)]}
            self.hardware = wb.Hardware(period=period, delay=delay, sensors=errors)

    def drives(self, count):
        """For each run, an end of the range."""
        return self.rng.choice(self.ranges.get(DRIVE, [1]), count)

    def motion(self, z, inputs, drives):
        """The rates or the next state, scaled, and the running cost."""
        *rates, cost = self._motion(self.rest[:, None] + self.size[:, None] * z, inputs, drives)
        return (np.array(rates) - (self.rest[:, None] if self.dt else 0)) / self.size[:, None], cost

    def function(self, *texts):
        """Of scaled points, with one column a point."""
        function = sp.lambdify([self.x], [sp.sympify(text) for text in texts], cse=True)
        return lambda z: np.array(np.broadcast_arrays(z[0], *function(self.rest[:, None] + self.size[:, None] * z))[1:])

    def inside(self, z):
        return (self.low[:, None] - 1e-9 <= z).all() and (z <= self.high[:, None] + 1e-9).all()

    def boundary(self, function, level, count=24):
        """Just inside where rays first meet the level. All of it must lie in the domain."""
        rays = self.rng.normal(size=(len(self.x), count))
        rays *= 4 / np.linalg.norm(rays, axis=0)
        shares, inner = np.append(0, np.geomspace(1e-7, 1, 600)), np.zeros(count)
        for _ in range(2):
            radii = inner + shares[:, None] * (1 if not inner.any() else 0.03 * inner)
            with np.errstate(all="ignore"):
                below = np.array([function(rays * radius)[0] <= level for radius in radii])
            inner = radii[np.cumprod(below, axis=0).sum(0) - 1, np.arange(count)]
        assert self.inside(rays * inner)
        return rays * inner

    def follow(self, control, starts, end, drives=None):
        """The states at 40 times, the last of them `end`, and the total costs."""
        drives = self.drives(starts.shape[1]) if drives is None else drives

        def motion(t, z):
            return self.motion(z, control(t, z), drives)

        if self.dt:
            path, total = [starts], 0
            for step in range(int(np.ceil(end / self.dt))):
                following, cost = motion(step * self.dt, path[-1])
                path, total = [*path, following], total + cost
            return path, total
        shape, first = (len(starts) + 1, -1), np.vstack([starts, 0 * starts[0]]).ravel()
        times = np.append(0, np.geomspace(end / 1000, end, 39))
        run = solve_ivp(
            lambda t, s: np.vstack(motion(t, s.reshape(shape)[:-1])).ravel(),
            (0, end),
            first,
            t_eval=times,
            rtol=1e-8,
            atol=1e-13,
        )
        return [state.reshape(shape)[:-1] for state in run.y.T], run.y[:, -1].reshape(shape)[-1]

    def deploy(self, controller, starts, end):
        """The states every half period until `end`, with each sensor error at an end of its bound."""
        period, errors = self.hardware.period, np.array(list(self.hardware.sensors.values()))
        drives, signs = self.drives(starts.shape[1]), self.rng.choice([-1, 1], (starts.shape[1], len(errors)))
        halves = 1 if self.dt else 2
        waiting = [np.zeros((len(self.u), starts.shape[1]))] * round(halves * self.hardware.delay / period)
        path, state = [starts], None
        for _ in range(int(np.ceil(end / period))):
            signs = np.where(self.rng.random(signs.shape) < 0.1, -signs, signs)
            y = (self.rest + self.size * path[-1].T)[:, : len(errors)] + signs * errors
            state = controller.start(y) if state is None else state
            inputs, status = controller.step(state, y)
            assert not status.any()
            waiting += [inputs.T] * halves
            for _ in range(halves):
                path.append(self.hold(path[-1], waiting.pop(0), drives, period / 2))
        return path

    def hold(self, z, inputs, drives, seconds):
        """The state after one step of a discrete plant, or after these seconds."""
        if self.dt:
            return self.motion(z, inputs, drives)[0]
        run = solve_ivp(
            lambda _, s: self.motion(s.reshape(z.shape), inputs, drives)[0].ravel(),
            (0, seconds),
            z.ravel(),
            rtol=1e-9,
            atol=1e-11,
        )
        return run.y[:, -1].reshape(z.shape)


@pytest.mark.parametrize("seed", range(int(os.environ.get("WORKBENCH_TEST_PLANTS", "4"))))
def test_every_proved_claim_replays(seed):
    case = Replay(seed)
    result = wb.verify(case.problem, hardware=case.hardware)
    record = result.to_dict()
    proofs = [key for key in ("settling", "region", "suboptimality", "exploration") if record[key]]
    print("verdict", record["verdict"], *proofs)
    assert record["verdict"] != "verified" or record["settling"]
    assert not any("failed_replay" in claim["figures"] for claim in record["claims"])
    policy = case.function(*record["policy"].values())

    if settling := record["settling"]:
        low, high = (np.array(list(settling["starts"].values())).T - case.rest) / case.size
        starts = np.where(case.rng.random((len(low), 24)) < 0.5, low[:, None], high[:, None])
        end = settling["after"] or 10
        if case.hardware:
            path = case.deploy(result.controller, starts, end)
        else:
            path, _ = case.follow(lambda _, z: policy(z), starts, end)
        assert all(map(case.inside, path))
        assert (abs(path[-1]).max(1) <= np.array(list(settling["accuracy"].values())) / case.size + 1e-7).all()

    if region := record["region"]:
        lyapunov = case.function(region["lyapunov"])
        path, _ = case.follow(lambda _, z: policy(z), case.boundary(lyapunov, region["level"]), 10)
        heights = np.array([lyapunov(z)[0] for z in path]) / region["level"]
        assert (
            all(map(case.inside, path)) and (np.diff(heights, axis=0) < 1e-9).all() and (heights[-1] < heights[0]).all()
        )
        assert all((abs(policy(z)) <= case.limit).all() for z in path)

    if gap := record["suboptimality"]:
        starts = case.boundary(case.function(record["value"]), gap["level"])[:, :3]
        _, costs = case.follow(lambda _, z: policy(z), starts, 40, drives=1)
        best = wb.optimise_trajectories(case.problem, case.rest + case.size * starts.T)
        assert (costs <= (1 + gap["bound"] + 1e-6) * np.array([path.cost for path in best])).all()

    if probing := record["exploration"]:
        lyapunov, running = case.function(probing["lyapunov"]), case.function(*probing["policy"].values())
        starts = case.boundary(lyapunov, probing["level"])
        pushes = case.rng.normal(size=(len(case.u), starts.shape[1]))
        pushes *= probing["amplitude"] / np.linalg.norm(pushes, axis=0)
        path, _ = case.follow(lambda t, z: running(z) + pushes * np.tanh(20 * np.cos(t)), starts, 6)
        assert all((lyapunov(z) <= probing["level"] * (1 + 1e-6)).all() and case.inside(z) for z in path)
