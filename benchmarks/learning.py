"""Example 2 of Lee, Park and Choi, beside a plain scipy script of the same algorithm at the same accuracy."""

import time
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp

from workbench.learn import learn
from workbench.model.file import load

MODELS = Path(__file__).parent.parent / "models"
ACTORS = {
    1: lambda x1, x2: np.array([x1 * np.cos(2 * x1), x1, x2 * np.cos(2 * x1), x2]),
    2: lambda x1, x2: np.append(x1 ** np.arange(1, 8), x2 * x1 ** np.arange(7)),
}


def script(case, tolerance):
    """Integral Q-learning I as people write it: one `solve_ivp` call a window, with the integrals as extra states."""
    actor, x, weights = ACTORS[case], np.zeros(2), None
    size = len(actor(0.0, 0.0))

    def rates(_, state, probe):
        x1, x2 = state[:2]
        h, psi = np.cos(2 * x1) + 2, actor(x1, x2)
        mu = -h * (x1 / 2 + x2) if weights is None else weights[3:] @ psi
        motion = [-x1 + x2, -(x1 + x2) / 2 + x2 * h**2 / 2 + h * (mu + probe)]
        return np.concatenate([motion, [x1**2 + x2**2 + mu**2], 2 * probe * psi])

    for _ in range(6):
        rows, costs = [], []
        for window in range(40):
            start, probe = np.append(x, np.zeros(size + 1)), 1.0 if window < 20 else -1.0
            end = solve_ivp(rates, (0, 0.025), start, args=(probe,), rtol=tolerance, atol=tolerance / 1000).y[:, -1]
            rows.append([end[0] ** 2 - x[0] ** 2, end[0] * end[1] - x[0] * x[1], end[1] ** 2 - x[1] ** 2, *end[3:]])
            costs.append(-end[2])
            x = end[:2]
        sizes = np.linalg.norm(rows, axis=0)
        weights = np.linalg.lstsq(rows / sizes, costs)[0] / sizes
    return weights[:3]


def fastest(call, repeats):
    """The least CPU time of a call, and its result."""
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        result = call()
        seconds.append(time.process_time() - began)
    return min(seconds), result


def error(weights):
    return abs(weights - [0.5, 0, 1]).max()


def main():
    print("| Case | scipy script | Weight error | workbench | Weight error | Ratio |\n|---|---|---|---|---|---|")
    for case in ACTORS:
        model = load(MODELS / f"lee_example_2_case_{case}.py")
        ours, learning = fastest(lambda model=model: learn(model.problem, model.learner(None)), 20)
        mine = error(learning.value.weights)
        for tolerance in 10.0 ** -np.arange(6, 14):  # the loosest that comes within three times our error
            theirs, weights = fastest(lambda case=case, tolerance=tolerance: script(case, tolerance), 3)
            if error(weights) <= 3 * mine:
                break
        cells = [f"{1000 * theirs:.0f} ms", f"{error(weights):.0e}", f"{1000 * ours:.1f} ms", f"{mine:.0e}"]
        print(f"| {case} | {' | '.join(cells)} | {theirs / ours:.0f} |")


if __name__ == "__main__":
    main()
