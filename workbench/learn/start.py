"""TRANSITION: use `Method.check_suits` and `OnlineSource`."""


def check_suits(problem, learner):
    learner.check_suits(problem)


def trajectories(problem, task, learner, rng):
    from workbench.learn.sources import OnlineSource

    return OnlineSource(problem, task, learner, rng).recorder
