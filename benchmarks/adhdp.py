"""ADHDP on the mass-spring, beside the same networks trained by `scipy.optimize.least_squares` on finite differences.

Only the trainer differs: the batch, the objectives, the first weights, the step limits and the loop are the same.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

import workbench as wb
from workbench.learn import learn
from workbench.learn.marquardt import Trained
from workbench.model.file import load

MODEL = load(Path(__file__).parent.parent / "models" / "zhao_mass_spring.py")
SETTINGS = {**MODEL.get("settings"), "critic_units": 8, "iterations": None}
STARTS, OPTIMA = np.array([[1, -1], [0.5, 0.5]]), np.array([36.706785, 24.797510])  # by direct optimisation
GOAL = 0.002  # the excess cost that both must reach
SEEDS = 5


class Differenced(wb.ADHDP):
    """scipy's default method, which is its quickest here. `ftol` matches our rule for too little progress."""

    def train(self, objective, weights, steps):
        def residuals(point):
            return np.concatenate([*(term(point)[0] for term in objective.terms), objective.penalty**0.5 * point])

        found = least_squares(residuals, weights, ftol=1e-4, max_nfev=steps)
        return Trained(found.x, float(np.linalg.norm(found.fun[: -len(weights)])))


def excess(learning, policy):
    return (learning.task.rig.settle(policy.law, STARTS, 200).costs / OPTIMA - 1).max()


def timed(learner, seed):
    began = time.process_time()
    learning = learn(MODEL.problem, learner, seed)
    return time.process_time() - began, learning


def to_goal(learner, seed):
    """The CPU time up to the first iteration whose policy is within the goal, or else of the whole run."""
    marks, step = [], type(learner).step

    class Marked(type(learner)):
        def step(self, trial, policy):
            update = step(self, trial, policy)
            marks.append((time.process_time() - began, update.policy))
            return update

    began = time.process_time()
    whole, learning = timed(Marked(**SETTINGS), seed)
    reached = [seconds for seconds, policy in marks if excess(learning, policy) <= GOAL]
    return (reached or [whole])[0], bool(reached), whole, excess(learning, learning.policy)


def beside_scipy():
    print(f"| Trainer | Time to within {GOAL:.1%} | Seeds that got there | Whole run | Worst excess | Ratio |")
    print("|---|---|---|---|---|---|")
    ours = None
    trainers = {"workbench": wb.ADHDP(**SETTINGS), "scipy": Differenced(**SETTINGS)}
    for name, learner in trainers.items():
        seconds, reached, whole, last = np.array([to_goal(learner, seed) for seed in range(SEEDS)]).T
        ours = ours or seconds.mean()
        cells = [f"{seconds.mean():.2f} s", f"{reached.sum():.0f} of {SEEDS}", f"{whole.mean():.2f} s"]
        print(f"| {name} | {' | '.join(cells)} | {last.max():.3%} | {seconds.mean() / ours:.1f} |")


def scaling():
    print("\n| Transitions | Time | For each transition | Excess |\n|---|---|---|---|")
    for count in (1000, 10_000, 100_000):
        seconds, learning = timed(replace(wb.ADHDP(**SETTINGS), transitions=count), 0)
        cells = [f"{seconds:.2f} s", f"{1e6 * seconds / count:.0f} µs", f"{excess(learning, learning.policy):.3%}"]
        print(f"| {count} | {' | '.join(cells)} |")


def seeds():
    found = [learn(MODEL.problem, wb.ADHDP(**SETTINGS), seed) for seed in range(20)]
    worst = max(excess(learning, learning.policy) for learning in found)
    print(f"\n{sum(each.converged for each in found)} of 20 seeds converged, and the worst excess was {worst:.3%}.")


if __name__ == "__main__":
    with threadpool_limits(1):
        timed(wb.ADHDP(**SETTINGS), 0)  # compiles the rig
        beside_scipy()
        scaling()
        seeds()
