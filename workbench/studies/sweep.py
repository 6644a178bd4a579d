"""Repeat a test of a controller, or its learning, over parameters, noise and seeds."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from workbench import deadline
from workbench.assess.escalation import learn_and_measure
from workbench.assess.learning import learner_settings, learning_claims
from workbench.assess.simulator import Simulator
from workbench.assess.sweep import pool, tally
from workbench.assess.sweep.claims import replay_command, run_claim, run_figures, sweep_claims
from workbench.assess.sweep.criterion import check_criterion
from workbench.assess.sweep.defaults import choose_criterion
from workbench.assess.sweep.design import SweepDesign, read_noise, read_ranges
from workbench.assess.sweep.runner import OK, Record
from workbench.assess.sweep.store import Store
from workbench.claims import Claim
from workbench.errors import InputError, positive, whole
from workbench.experiment import Rig
from workbench.export.deploy import check_deployable, deploy
from workbench.learn import Learning, Method
from workbench.learn.learner import choose
from workbench.learn.logged import check_reads_logs
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.hardware import Hardware
from workbench.model.requirements import Requirements
from workbench.stages import Stages
from workbench.studies.arguments import checked_requirements
from workbench.studies.records import model_record, policy_record
from workbench.studies.result import Result
from workbench.symbolic.lqr import lqr

if TYPE_CHECKING:
    import pandas as pd

MAX_RUNS = 10_000_000


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _SweepResult(Result):
    """`controller` holds the inner expressions of a fixed controller."""

    description: str
    design: SweepDesign
    controller: tuple[sp.Expr, ...] | None
    settings: dict[str, Any]
    seconds: dict[str, float]

    def findings(self) -> dict[str, Any]:
        design = self.design
        return {
            "policy": None if self.controller is None else policy_record(design.plant, self.controller),
            **dict.fromkeys(["value", "region", "suboptimality", "exploration"]),
            "ranges": {p.name: ends for p, ends in design.ranges.items()},
            "noise": design.noise,
            "test": design.criterion.figures(),
            "model": model_record(design.plant, design.problem),
            "settings": self.settings,
            "seconds": self.seconds,
        }


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Replay(_SweepResult):
    """One run of a sweep. `states` has shape (starts, times, states), or is None if the run had nothing to test."""

    record: Record
    times: np.ndarray
    states: np.ndarray | None

    def findings(self) -> dict[str, Any]:
        return {"run": run_figures(self.design, self.record), **super().findings()}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Sweep(_SweepResult):
    """Many runs.

    Attributes:
        required: the share of runs that must succeed, or None if all must.
        resumed: how many runs were already saved.
        outcomes: how many runs ended in each way.
        cost: the spread of the runs' mean cost.
        ratio: the same over a reference's: a fixed controller as designed, or a relearned one's starting policy.
        slices: the success rate along each parameter and the noise.
        worst: the worst failure or, if there is none, the run with the highest cost ratio.
        replay: how to run that again.
    """

    store: Store
    required: float | None
    resumed: int
    outcomes: dict[str, int]
    cost: tally.Spread | None
    ratio: tally.Spread | None
    slices: list[tally.Slice]
    worst: Record
    replay: str

    @cached_property
    def success(self) -> tally.Rate:
        """The success rate and its 95% confidence interval. A run that ended in an error is no success."""
        return tally.Rate.of(self.outcomes[OK], self.store.count)

    def runs(self) -> pd.DataFrame:
        """Every run, as one row of a data frame."""
        import pandas as pd

        header, *rows = tally.table(self.design, self.store)
        return pd.DataFrame(rows, columns=header)

    def findings(self) -> dict[str, Any]:
        return {
            "success": asdict(self.success) | {"confidence": tally.CONFIDENCE, "required": self.required},
            "outcomes": self.outcomes,
            "cost": asdict(self.cost) if self.cost else None,
            "ratio": asdict(self.ratio) if self.ratio else None,
            "slices": [asdict(part) for part in self.slices],
            "worst": run_figures(self.design, self.worst),
            "replay": self.replay,
            "resumed": self.resumed,
            **super().findings(),
        }


@deadline.lifted()
def sweep(
    model: Plant | Problem,
    policy: Any = None,
    *,
    parameters: Mapping[Any, Any] | None = None,
    noise: Any = 0.0,
    runs: int | None = None,
    relearn: bool = False,
    learner: Method | type[Method] | str | None = None,
    requirements: Requirements | None = None,
    hardware: Hardware | None = None,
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
    The settings that `workbench sweep --help` describes have the same names here.

    Args:
        policy: input -> expression. Default: learned once, as by `verify`.
        parameters: parameter -> (low, high) to draw from, or one value. Default: the plant's `parameter_ranges`.
        requirements: its `starts` are the box to draw from, and its `accuracy` and `settling_time` stand in for `band`
            and `duration`. Default: half the domain, or less if that is too far.
        hardware: test the controller as deployed, with random set points, sensor errors and disturbances.
        scheduler: a Dask scheduler's address, or a Client, to run on instead.
        folder: where runs are saved as they finish, so that the same call resumes. With `fresh`, it starts over.
        name, description, command: the report's title, a text to show with the model, and the command line.
    """
    plant, problem = _check_model(model, policy, relearn, learner)
    deployment = None if hardware is None else check_deployable(plant, hardware)
    ranges = read_ranges(plant, parameters, deployment)
    levels = read_noise(noise)
    runs = _check_counts(runs, relearn or bool(deployment), success, replay)
    requirements = checked_requirements(plant, requirements, seed, None)
    requirements = requirements.tracking(plant, deployment.setpoints if deployment else ())
    check_criterion(starts, duration, band)
    pool.check_workers(workers, scheduler)
    method = choose(learner, plant.time) if problem and policy is None else None
    if relearn and problem and method and any(levels):
        check_reads_logs(method, problem)
    stage = Stages()
    named = None if learner is None else method
    simulator, learning = _tested_loop(model, policy, named, relearn, seed, requirements, stage, not deployment)
    method = learning.learner if learning else method
    learned = tuple(learning_claims(learning)[:1]) if learning else ()
    with stage("preparing the sweep"):
        deployed = deploy(simulator.loop, problem if method else None, deployment, requirements) if deployment else None
        criterion = choose_criterion(simulator, deployed, requirements, starts, duration, band)
    law = None if relearn else simulator.law
    design = SweepDesign(
        model, law, method if relearn else None, ranges, levels, criterion, seed, requirements, deployed
    )
    settings = {"seed": seed, "runs": runs, "relearn": relearn} | (learner_settings(method) if method else {})
    shared: dict[str, Any] = {"name": name, "description": description, "design": design, "settings": settings}
    shared |= {"controller": None if relearn else simulator.loop.policy, "seconds": stage.seconds}
    if replay is not None:
        with stage("replaying"):
            return _replayed(replay, learned, **shared)
    store = Store(design, runs)
    with stage("sweeping"), nullcontext() if folder is None else store.saved_in(Path(folder), fresh):
        resumed = pool.fill(store, design, workers, scheduler)
    return _summarised(store, learned, success, command, resumed=resumed, **shared)


def _replayed(number: int, learned: tuple[Claim, ...], design: SweepDesign, **rest: Any) -> Replay:
    trace = pool.unpack(pool.pack(design))(number)
    return Replay(
        claims=(*learned, run_claim(design, trace.record)),
        design=design,
        record=trace.record,
        times=trace.motion.times if trace.motion else design.criterion.times,
        states=trace.plant.unit.states(trace.motion.states) if trace.plant and trace.motion else None,
        **rest,
    )


def _summarised(
    store: Store,
    learned: tuple[Claim, ...],
    required: float | None,
    command: str | None,
    design: SweepDesign,
    **rest: Any,
) -> Sweep:
    worst = tally.worst_run(store)
    return Sweep(
        claims=(*learned, *sweep_claims(design, store, required, command)),
        design=design,
        store=store,
        required=required,
        outcomes=tally.count_outcomes(store),
        cost=tally.Spread.of(store, "cost"),
        ratio=tally.Spread.of(store, "ratio"),
        slices=tally.slices(design, store),
        worst=worst,
        replay=replay_command(command, worst.number),
        **rest,
    )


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


def _check_counts(runs: int | None, is_slow: bool, success: float | None, replay: int | None) -> int:
    if replay is not None:
        whole(replay, "replay", 0, MAX_RUNS - 1)
    if success is not None and positive(success, "success") >= 1:
        raise InputError(f"success is a share below 1, such as 0.95, and it is {success}. Leave it out to require all.")
    return whole((100 if is_slow else 1000) if runs is None else runs, "runs", 1, MAX_RUNS)


def _tested_loop(
    model: Plant | Problem,
    policy: Any,
    learner: Method | None,
    relearn: bool,
    seed: int,
    requirements: Requirements,
    stage: Stages,
    is_ideal: bool,
) -> tuple[Simulator, Learning | None]:
    """The loop that sets the test: the user's, the very one that `verify` learns or, for relearning, LQR."""
    plant = model.plant if isinstance(model, Problem) else model
    if policy is not None or not isinstance(model, Problem):
        return Simulator.of(ClosedLoop.declared(plant, policy, "policy"), Rig(model)), None
    if relearn:
        return Simulator.of(ClosedLoop(plant, lqr(model).policy), Rig(model)), None
    winner = learn_and_measure(model, learner, seed, requirements, stage, is_ideal).winner
    return winner.simulator, winner.learning
