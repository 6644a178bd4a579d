"""The public call: check the settings, plan the sweep, and do the runs that are not saved yet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench import progress
from workbench.assess.runs import ClosedLoop
from workbench.codegen.threads import cores
from workbench.errors import InputError, positive, whole
from workbench.experiment import Rig
from workbench.learn import Learner, learn
from workbench.learn.learner import choose
from workbench.model import Plant, Problem
from workbench.model.requirements import Requirements
from workbench.studies.arguments import checked_requirements
from workbench.studies.learning import learner_settings, learning_claims
from workbench.studies.logs import check_reads_logs
from workbench.studies.study import Claim, Stages
from workbench.studies.sweep import pool
from workbench.studies.sweep.plan import Plan, check_exam, read_noise, read_ranges, set_exam
from workbench.studies.sweep.result import Replay, Sweep
from workbench.studies.sweep.store import Store
from workbench.symbolic.lqr import lqr

MAX_RUNS = 10_000_000
_CHUNK_SAMPLES = 500_000  # of a fixed controller in one chunk: about a tenth of a second
_WORTH_WORKERS = 20  # such chunks, as a worker takes about a second to start


def sweep(
    model: Plant | Problem,
    policy: Any = None,
    *,
    parameters: Mapping[Any, Any] | None = None,
    noise: Any = 0.0,
    runs: int | None = None,
    relearn: bool = False,
    learner: Learner | type[Learner] | str | None = None,
    requirements: Requirements | None = None,
    starts: int = 16,
    duration: float | None = None,
    band: float | None = None,
    success: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: Any = None,
    folder: str | Path | None = None,
    fresh: bool = False,
    replay: int | None = None,
    name: str = "sweep",
    description: str = "",
    command: str | None = None,
) -> Sweep | Replay:
    """Test one controller, or learn a new one, under many draws of the parameters, the noise and the starts.

    A run succeeds if all its starts stay in the domain, and within `band` of rest for the last fifth of `duration`.

    Args:
        policy: input -> expression. Default: learned once, on the declared plant.
        parameters: parameter -> (low, high) to draw from, or one value. Default: the plant's `parameter_ranges`.
        noise: one level or several: the sensors' standard deviation, as a share of half the width of the domain.
        runs: each has its own seed. Default: 1000, or 100 with `relearn`.
        relearn: learn again in every run.
        requirements: its `starts` are the box to draw from. Default: half the domain, or less if that is too far.
        starts: how many each run draws.
        duration: of each test, in seconds. Default: four times what the declared loop needs to settle.
        band: a share of the way to the domain's edge. Default: a tenth of the box of starts.
        success: the share of runs that must succeed, with 95% confidence. Default: every run must.
        workers: local processes. Default: all cores, unless the sweep is short. Results do not depend on it.
        scheduler: a Dask scheduler's address, or a Client, to run on instead.
        folder: where runs are saved as they finish, so that the same call resumes. With `fresh`, it starts over.
        replay: do just the run of this number, and keep its trajectories.
        name, description, command: the report's title, a text to show with the model, and the command line.
    """
    plant, problem = _check_model(model, policy, relearn, learner)
    ranges, levels = read_ranges(plant, parameters), read_noise(noise)
    runs = whole((100 if relearn else 1000) if runs is None else runs, "runs", 1, MAX_RUNS)
    requirements, stage = checked_requirements(plant, requirements, seed, None), Stages()
    _check_numbers(starts, success, replay)
    check_exam(duration, band)
    _check_workers(workers, scheduler)
    method = choose(learner, bool(plant.dt)) if problem and policy is None else None
    if relearn and method and any(levels):
        check_reads_logs(method, plant)
    with stage("preparing the sweep"):
        loop, origin = _declared_loop(model, plant, policy, method, relearn, seed)
        exam = set_exam(loop, requirements, starts, duration, band)
    plan = Plan(model, None if relearn else loop.law, method if relearn else None, ranges, levels, exam, seed)
    settings = {"seed": seed, "runs": runs, "relearn": relearn} | (learner_settings(method) if method else {})
    shared: dict[str, Any] = {"name": name, "description": description, "plan": plan, "origin": origin}
    shared |= {"controller": None if relearn else loop.policy, "settings": settings, "seconds": stage.seconds}
    if replay is not None:
        with stage("replaying"):
            trace = pool.unpack(pool.pack(plan))(replay)
        return Replay(record=trace.record, states=trace.states, **shared)
    store = Store(None if folder is None else Path(folder), plan, runs, fresh)
    with stage("sweeping"):
        resumed = _fill(store, plan, workers, scheduler)
    return Sweep(store=store, required=success, resumed=resumed, command=command, **shared)


def _check_model(model: Any, policy: Any, relearn: bool, learner: Any) -> tuple[Plant, Problem | None]:
    if not isinstance(model, Plant | Problem):
        raise InputError(f"sweep needs a Plant or a Problem, and got a {type(model).__name__}.")
    if policy is not None and (relearn or learner is not None):
        raise InputError("A sweep tests the given policy or learns one, and not both. Leave one of them out.")
    if isinstance(model, Problem):
        return model.plant, model
    if relearn or learner is not None or (model.u and policy is None):
        raise InputError("Learning needs a cost. Declare a Problem, or give a policy to test.")
    return model, None


def _check_numbers(starts: int, success: float | None, replay: int | None) -> None:
    whole(starts, "starts", 1, 100_000)
    if replay is not None:
        whole(replay, "replay", 0, MAX_RUNS - 1)
    if success is not None and positive(success, "success") >= 1:
        raise InputError(f"success is a share below 1, such as 0.95, and it is {success}. Leave it out to require all.")


def _check_workers(workers: int | None, scheduler: Any) -> None:
    if workers is not None:
        whole(workers, "workers", 1, 512)
    if scheduler is None:
        return
    if not (hasattr(scheduler, "nthreads") or (isinstance(scheduler, str) and scheduler.strip())):
        raise InputError(f"scheduler must be an address such as tcp://HOST:8786 or a Client, and it is {scheduler!r}.")
    if workers is not None:
        raise InputError("A scheduler has its own workers. Leave out workers, or the scheduler.")


def _declared_loop(
    model: Plant | Problem, plant: Plant, policy: Any, learner: Learner | None, relearn: bool, seed: int
) -> tuple[ClosedLoop, tuple[Claim, ...]]:
    """The loop that sets the test, and what is claimed of its learning. For relearning it is LQR."""
    if not (learner and isinstance(model, Problem)):
        return ClosedLoop.of(plant, Rig(model), plant.adopt_policy(policy, "policy")), ()
    if relearn:
        return ClosedLoop.of(plant, Rig(model), lqr(model).policy), ()
    learning = learn(model, learner, seed)
    loop = ClosedLoop(plant, learning.task.rig, learning.policy.express(), learning.policy.law)
    return loop, tuple(learning_claims(learning)[:1])


def _fill(store: Store, plan: Plan, workers: int | None, scheduler: Any) -> int:
    """Do the missing runs, and return how many were there already."""
    gaps = store.gaps()
    done = resumed = store.count - sum(map(len, gaps))
    size = 1 if plan.learner else max(1, _CHUNK_SAMPLES // (plan.exam.starts * max(plan.exam.samples, 400)))
    short = store.count - done < (2 if plan.learner else _WORTH_WORKERS * size)
    chunks = (gap[k : k + size] for gap in gaps for k in range(0, len(gap), size))
    for records in pool.finished(plan, chunks, workers or (1 if short else cores()), scheduler) if gaps else ():
        store.add(records)
        done += len(records)
        progress.report(f"sweeping: {done} of {store.count} runs done")
    return resumed
