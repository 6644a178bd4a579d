"""From the judged attempts on a rig to the one controller that is returned."""

from dataclasses import dataclass

from workbench.learn.functions import Function
from workbench.learn.handover import Comparison, Safeguard
from workbench.learn.judge import NO_LOSS, Judge, Score
from workbench.learn.loop import Attempt
from workbench.learn.pruning import plainer_policies
from workbench.learn.task import Task

_SAME_COST = 5e-5  # a richer basis must save this share of the cost for each degree, or else fit far better
_LEAST_CHARGED_DEGREE = 4  # which a declared basis counts as
_FAR_BETTER_FIT = 3.0  # times, which makes for a tighter bound on the cost
_LEAST_SAVING = 1e-4  # for which a fit that is not exact is worth a change of controller, and a hand-over
_PRUNING_SHARE = 0.02  # of its saving, up to _AS_GOOD, that a policy may lose for being easier to prove
_AS_GOOD = 1e-3  # a fit whose cost is this near to the starting policy's has confirmed that policy
_CLEAR_GAIN = 0.05  # from the required starts, which outweighs costing a little more from others
_MOST_SAFEGUARDED = 3  # attempts, as each takes thousands of runs


@dataclass(frozen=True)
class Selection:
    """A controller with its score, the attempt that gives its value, and why learning failed, if it did."""

    controller: Function
    attempt: Attempt | None = None
    score: Score | None = None
    comparison: Comparison | None = None
    failure: str | None = None

    def value_error(self, judge: Judge | None) -> float | None:
        """By what share the attempt's value misses the controller's simulated cost."""
        if judge and self.attempt and self.score:
            return judge.value_error(self.attempt.last.value, self.score)
        return None


def select(task: Task, attempts: list[Attempt], judge: Judge | None, guard: Safeguard | None) -> Selection:
    """The best converged policy that should replace the starting one, or else that one, or the best that is left.

    There is no `guard` when the starting policy does not stabilise the plant.
    """
    converged = [attempt for attempt in attempts if not attempt.failure]
    if judge:
        if best := _best_controller([attempt for attempt in converged if attempt.score], judge.par, guard):
            return best
        confirming = [each for each in converged if each.score and abs(each.score.saving_over(judge.par)) < _AS_GOOD]
        if confirming:
            return Selection(task.start, _preferred(confirming), judge.par)
        if best := _best_controller([each for each in attempts if each.score and each.failure], judge.par, guard):
            return best
    if not converged:
        return Selection(task.start, failure=attempts[0].failure)
    scores = [attempt.score for attempt in converged if attempt.score]
    fault = _fault(min(scores, key=lambda score: score.ratio, default=None))
    return Selection(task.start, failure=f"It converged, but {fault}. Try a richer basis or a smaller domain.")


def _best_controller(attempts: list[Attempt], par: Score, guard: Safeguard | None) -> Selection | None:
    """A hand-over can take away an attempt's gain, so the next is tried for as long as it could still do better."""
    best: Selection | None = None
    waiting = list(attempts)
    for _ in range(min(len(waiting), _MOST_SAFEGUARDED)):
        attempt = _preferred(waiting)
        waiting.remove(attempt)
        if best and _score(attempt).saving_over(_score(best)) <= _AS_GOOD:
            break
        if guard is None:
            return Selection(attempt.last.policy, attempt, attempt.score, failure=attempt.failure)
        found = _safeguarded(attempt, par, guard)
        if found and (best is None or _score(found).saving_over(_score(best)) > 0):
            best = found
    return best


def _safeguarded(attempt: Attempt, par: Score, guard: Safeguard) -> Selection | None:
    """The attempt's policy with its hand-over, if that should replace the starting policy."""
    policy = attempt.last.policy
    least_saving = -NO_LOSS if attempt.exact else _LEAST_SAVING
    if _score(attempt).saving_over(par) < least_saving:
        return None
    if attempt.exact:
        controller, comparison = guard.exact(policy, _score(attempt))
    elif attempt.trusted:
        controller, comparison = guard.within(policy, attempt.trusted)
    else:
        data = attempt.last.points
        controller, comparison = guard.fitted(_plainest(attempt, guard.judge), (data.min(0), data.max(0)))
    score = comparison.score
    saving = score.saving_over(par)
    # Only the required starts can outweigh doing worse elsewhere, which the claims then report.
    reaches_more = score.missed < par.missed
    only_dearer = len(score.required_costs) and not comparison.losses and saving > _CLEAR_GAIN
    if saving >= least_saving and (comparison.no_worse or reaches_more or only_dearer):
        return Selection(controller, attempt, score, comparison, attempt.failure)
    return None


def _plainest(attempt: Attempt, judge: Judge) -> Function:
    """The attempt's policy without terms that cancel each other, if it does as well so."""
    allowed = min(_PRUNING_SHARE * _score(attempt).saving_over(judge.par), _AS_GOOD)
    for policy in plainer_policies(attempt.features, attempt.last.policy, attempt.last.points):
        if judge.score(policy).saving_over(_score(attempt)) > -allowed:
            return policy
    return attempt.last.policy


def _preferred(attempts: list[Attempt]) -> Attempt:
    """The cheapest in closed loop. Between equal costs it is the plainer, unless the richer fits far better."""
    best = attempts[0]
    for attempt in attempts[1:]:
        saving = _score(attempt).saving_over(_score(best))
        pays = saving > _SAME_COST * max(attempt.degree, _LEAST_CHARGED_DEGREE)
        sharper = saving > -NO_LOSS and attempt.residual < best.residual / _FAR_BETTER_FIT
        if pays or sharper:
            best = attempt
    return best


def _score(judged: Attempt | Selection) -> Score:
    assert judged.score, "only what was judged is compared"
    return judged.score


def _fault(score: Score | None) -> str:
    if score is None:
        return "its policy does not stabilise the plant"
    if score.lost:
        return f"its policy fails from {score.lost} starts that the starting policy brings to rest"
    if not score.no_worse:
        return f"its policy costs {max(score.ratio, score.mean):.4g} times as much as the starting one"
    return "no hand-over keeps its policy from losing starts that the starting policy brings to rest"
