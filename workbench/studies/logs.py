"""Read a log, hold the declared model against it, and learn from it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from workbench.assess.performance import measure
from workbench.assess.runs import ClosedLoop
from workbench.errors import InputError
from workbench.learn import Learner, Learning
from workbench.learn.logged.evidence import Evidence, Unusable, gather, widths
from workbench.learn.logged.search import LogSearch
from workbench.learn.task import make_task
from workbench.logs.agreement import compare_model
from workbench.logs.fitted import fitted_problem, relearned
from workbench.logs.log import read_log
from workbench.logs.slips import find_slip
from workbench.model import Plant, Problem
from workbench.model.unmodelled import UnmodelledProblem
from workbench.studies.log_study import LogStudy, Weight
from workbench.studies.study import Stages
from workbench.symbolic.lqr import local_gain


def check_reads_logs(learner: Learner, plant: Plant) -> None:
    """Refuse a learner that needs the rig."""
    if learner.label != (fitting := "lspi" if plant.dt else "off-policy"):
        raise InputError(f"{learner.label} cannot learn from a log with noise. Use the learner {fitting}.")


def study_log(
    declared: Problem | UnmodelledProblem,
    data: Any,
    columns: Mapping[Any, str] | None,
    learner: Learner,
    seed: int,
    name: str,
    stage: Stages,
) -> LogStudy:
    """Read and learn. The declared model has one say in that: whether the inputs were held between rows."""
    problem = declared if isinstance(declared, Problem) else declared.frame
    check_reads_logs(learner, problem.plant)
    with stage("reading the log"):
        record = read_log(problem.plant, data, columns)
    blank = LogStudy(name=name, problem=problem, record=record, settings={"seed": seed}, seconds=stage.seconds)
    study = _on_any_windows(blank, declared is problem, learner, seed, stage)
    if study.evidence and study.agreement and study.agreement.declared.needs_moving_inputs and not study.evidence.lead:
        moving = record.under_continuous_feedback()
        with suppress(Unusable), stage("comparing the model with the log"):
            evidence = gather(problem.plant, moving, widths(problem.plant, moving, learner.window)[0])
            if not compare_model(problem.plant, evidence).declared.explains:
                return study
        other = _on_any_windows(replace(blank, record=moving), True, learner, seed, stage)
        return other if other.agreement and other.agreement.declared.explains else study
    if study.agreement and study.agreement.declared.contradicts:
        with stage("comparing the model with the log"):
            slip = find_slip(problem, record, widths(problem.plant, record, learner.window)[0])
        study = replace(study, agreement=replace(study.agreement, slip=slip))
        if slip and study.unusable:
            return replace(study, unusable=Unusable("format", f"It fits the declared model if {slip}."))
    return study


def _on_any_windows(blank: LogStudy, modelled: bool, learner: Learner, seed: int, stage: Stages) -> LogStudy:
    """Where the log is too noisy or too quiet for the usual windows, try once more with longer ones."""
    failures = []
    for width in widths(blank.plant, blank.record, learner.window):
        study = _learned(blank, modelled, width, learner, seed, stage)
        if study.learning:
            return study
        failures.append(study)
        if study.blame in ("offset", "basis"):
            break
    return failures[0]


def _learned(study: LogStudy, modelled: bool, width: int, learner: Learner, seed: int, stage: Stages) -> LogStudy:
    try:
        with stage("learning"):
            evidence = gather(study.plant, study.record, width)
            study = replace(study, evidence=evidence)
            if not modelled:
                study = replace(study, problem=_stand_in(study.problem, evidence))
        if modelled:
            with stage("comparing the model with the log"):
                study = replace(study, agreement=compare_model(study.plant, evidence))
        with stage("learning"):
            study = _with_controller(study, evidence, learner, seed)
    except Unusable as error:
        return replace(study, unusable=error, agreement=None if error.blame == "sample rate" else study.agreement)
    if modelled or study.learning is None:
        return study
    with stage("testing the controller"):
        learning = study.learning
        loop = ClosedLoop(study.plant, learning.task.rig, learning.policy.express(), learning.policy.law)
        return replace(study, performance=measure(loop, study.problem, np.random.default_rng([seed, 1])))


def _stand_in(frame: Problem, evidence: Evidence) -> Problem:
    try:
        return fitted_problem(frame, evidence.sketch)
    except InputError as error:
        raise Unusable("excitation", f"Judging by the log: {error}") from None


def _with_controller(study: LogStudy, evidence: Evidence, learner: Learner, seed: int) -> LogStudy:
    began, problem, scale = perf_counter(), study.problem, study.plant.unit.scale
    trusted = not (study.agreement and study.agreement.declared.contradicts)
    search = LogSearch(problem, make_task(problem), evidence, learner, seed, trusted)
    best = search.run()
    last = best.attempt.last
    learning = Learning(
        learner=learner,
        task=search.task,
        policy=last.policy,
        value=last.value,
        failure=None,
        attempts=tuple(search.attempts),
        chosen=best.attempt,
        starts=last.points[:0],
        judged_by_start=False,
        survey_seconds=0.0,
        seconds=perf_counter() - began,
    )
    if again := relearned(problem, evidence.sketch, learning, learner, seed):
        learning, last = again, again.shown.last
        found = np.append(last.value.weights, last.policy.weights).tolist()
        weights = tuple(Weight(label, weight, None) for label, weight in zip(again.shown.features.labels(), found))
        gain = local_gain(study.plant, again.policy.express())
        error = search.reference_error(gain)
    else:
        weights = tuple(Weight(label, *pair) for label, pair in search.weights(best).items())
        gain, error = search.gains(best.attempt.features, last.policy.weights), search.gain_error(best)
    return replace(
        study, learning=learning, relearned=bool(again), weights=weights, K=gain / scale, K_error=error / scale
    )
