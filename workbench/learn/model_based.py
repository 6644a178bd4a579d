"""Policy iteration with the whole model known."""

from dataclasses import replace

import numpy as np

from workbench.learn.functions import Function
from workbench.learn.learner import Learner
from workbench.learn.regression import solve
from workbench.learn.trial import Trial, Update
from workbench.numerics.rays import level_crossing


class IAPI(Learner):
    """Invariantly admissible policy iteration: r(z, mu) + grad V . (f + g mu) = 0 on a region that each step updates.

    The first region is the domain, and the next is the largest level set of the new value inside the last. It is held
    as a distance along the ray through each site. The region guides the fit and is sampled, so it proves nothing.
    """

    name = "ia-pi"
    needs = ("f", "g")
    probes = False

    def step(self, trial: Trial, policy: Function) -> Update:
        task = trial.task
        sites = trial.sites
        reach = task.reach(sites.points)
        rays = sites.points / reach[:, None]
        edge = trial.memory.get("edge", np.ones(len(rays)))
        shrink = np.minimum(1, edge / np.minimum(reach, 1)) / np.maximum(reach, 1)
        points = sites.points * shrink[:, None]
        weights = sites.weights / shrink**2
        mu = policy(points)
        rates = trial.features.slopes(points, task.drift(points) + task.driven(points, mu))
        costs = task.running_cost(points, mu)
        fit = solve(weights[:, None] * rates, -weights * costs, trial.features.value_labels, sites.emphasis)
        update = trial.improved(fit, points)
        level = float(update.value(rays * edge[:, None]).min())
        if level > 0:
            edge = trial.memory["edge"] = edge * level_crossing(update.value.law, rays * edge[:, None], level)
        return replace(update, notes={"region level": level, "region share": float((edge ** rays.shape[1]).mean())})
