"""Read a log, and either learn from it and hold the declared model against it, or fit that model to it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.assess.log import LogFindings
from workbench.errors import InputError
from workbench.export.deploy import check_deployable
from workbench.learn import Iterative, Method
from workbench.learn.logged import check_reads_logs, learn_from_log
from workbench.logs.agreement import Misfit, compare_model
from workbench.logs.fit import fit_log
from workbench.logs.fit.unknowns import chosen_parameters
from workbench.logs.gain import check_gain, check_vague, fitted_gain
from workbench.logs.prepared import PreparedLog, prepare
from workbench.logs.problems import fitted_problem, loaded_frame, measured_hardware, measured_problem, states_to_keep
from workbench.logs.reading import read_log
from workbench.logs.unusable import MOST_UNEXPLAINED, UnusableLog
from workbench.model import Problem
from workbench.model.hardware import CheckedHardware
from workbench.stages import Stages


def examine_log(
    problem: Problem,
    data: Any,
    learner: Method,
    *,
    modelled: bool = True,
    columns: Mapping[Any, Any] | None = None,
    fit: Any = False,
    hardware: CheckedHardware | None = None,
    regulated: Sequence[Any] = (),
    seed: int = 0,
    stage: Stages | None = None,
) -> LogFindings:
    """Unless the problem is `modelled`, its dynamics are only a stand-in.

    A fit keeps the resting values of the `regulated` states, and of those with set points, if it can. The other
    arguments are those of `verify`.
    """
    plant = problem.plant
    if fit is not False and not modelled:
        raise InputError(
            "The problem has no equations, so it has nothing to fit. Declare a wb.Plant, or leave out fit."
        )
    parameters = chosen_parameters(plant, True if fit is False else fit, hardware.disturbances if hardware else ())
    iterative = check_reads_logs(learner, problem) if fit is False else None
    stage = stage or Stages()
    with stage("reading the log"):
        recording = read_log(plant, data, columns, every_state=fit is False)
    found = LogFindings(
        declared=plant, modelled=modelled, problem=problem, recording=recording, is_fitted=not iterative
    )
    study = _LogStudy(found, parameters, hardware, stage)
    try:
        if iterative:
            study.learn(iterative, seed)
        else:
            study.fit(states_to_keep(problem, [*(hardware.setpoints if hardware else ()), *regulated]))
    except UnusableLog as error:
        reason = UnusableLog("format", "oversized", {"columns": recording.oversized}) if recording.oversized else error
        misfit = None if reason.blame == "sample rate" else study.found.misfit  # so slow a log refutes nothing
        return replace(study.found, unusable=reason.claim, misfit=misfit)
    return study.found


class _LogStudy:
    """`found` grows step by step, so that it is there to report when a step finds the log unusable."""

    def __init__(
        self, found: LogFindings, parameters: tuple[Any, ...], hardware: CheckedHardware | None, stage: Stages
    ) -> None:
        self.found = found
        self._parameters = parameters
        self._hardware = hardware
        self._stage = stage

    def _add(self, **findings: Any) -> None:
        self.found = replace(self.found, **findings)

    def fit(self, keep: Sequence[Any]) -> None:
        """Fit the declared model, and declare it again at the fitted values."""
        plant = self.found.declared
        with self._stage("fitting the model to the log"):
            fit = fit_log(plant, self.found.recording, self._parameters)
            self._add(fit=fit)
            unexplained = np.fmin(fit.seen.unexplained, fit.unseen.unexplained)
            if unexplained.max() > MOST_UNEXPLAINED:
                figures = {"column": list(fit.noise)[unexplained.argmax()], "share": float(unexplained.max())}
                raise UnusableLog("model", "poor fit", figures)
            if fit.parameters and len(fit.undetermined) == len(fit.parameters):
                raise UnusableLog("excitation", "undetermined", {"parameters": fit.undetermined})
            problem = fitted_problem(self.found.problem, fit, keep)
            hardware = None if self._hardware else measured_hardware(plant, fit)
            try:
                gain, error = fitted_gain(problem, fit, keep)
                if hardware:
                    check_deployable(problem.plant, hardware)
            except InputError as refusal:
                raise UnusableLog("model", "refused", {"reason": str(refusal)}) from None
            unit = problem.plant.unit
            check_gain(plant.time, unit.linearisation, gain * unit.scale, error * unit.scale, (0, 0))
            if not fit.explains:  # then the log bears out no declared value that it leaves open
                check_vague(problem, fit, gain * unit.scale)
            self._add(problem=problem, hardware=hardware, K=gain, K_error=error)

    def learn(self, learner: Iterative, seed: int) -> None:
        """Learn with no model. Any declared one is only held against the log."""
        plant = self.found.declared
        with self._stage("learning"):
            prepared = self._accept(prepare(plant, self.found.recording, learner.window))
        if self.found.modelled:
            with self._stage("comparing the model with the log"):
                prepared = self._compare(prepared, learner.window)
        if self.found.recording.oversized and self.found.misfit and self.found.misfit.contradicts:
            raise UnusableLog("format", "oversized")
        with self._stage("learning"):
            problem = self._with_loads()
            learned = learn_from_log(problem, prepared, learner, seed, self.found.modelled and plant.is_linear)
            # Declared hardware gets firmware that is designed for its delay, and proved with it.
            is_deployed = self._hardware and self.found.modelled
            delay = (0.0, 0.0) if is_deployed else (max(prepared.delay.value, 0), prepared.delay.error)
            scale = plant.unit.scale
            check_gain(plant.time, learned.prepared.linearisation(), learned.K * scale, learned.K_error * scale, delay)
        problem = problem if self.found.modelled else learned.problem
        self._add(problem=problem, learned=learned, K=learned.K, K_error=learned.K_error)

    def _accept(self, prepared: PreparedLog) -> PreparedLog:
        self._add(prepared=prepared, offsets=prepared.named(prepared.clear_offsets, self.found.declared))
        return prepared

    def _compare(self, prepared: PreparedLog, window: float | None) -> PreparedLog:
        """A model that fails is fitted. That also shows whether the inputs were held, whatever values were declared."""
        plant = self.found.declared
        misfit = compare_model(plant, prepared)
        if not misfit.explains and (self._parameters or misfit.needs_moving_inputs):
            with suppress(UnusableLog, InputError):
                fit = fit_log(plant, self.found.recording, self._parameters)
                if fit.continuous_feedback:
                    prepared = self._accept(prepare(plant, fit.log, window))
                    misfit = compare_model(plant, prepared)
                if fit.parameters and not misfit.explains:
                    self._add(fit=fit)
                    self._add(refitted=compare_model(plant, prepared, self.found.fitted_parameters))
        if prepared.offsets.any():
            misfit = self._judge_offsets(prepared, misfit)
        self._add(misfit=misfit)
        return prepared

    def _judge_offsets(self, prepared: PreparedLog, misfit: Misfit) -> Misfit:
        """A model that explains the log tells even a slight offset from one that the plant's curvature feigns."""
        plant = self.found.declared
        as_recorded = compare_model(plant, prepared, as_recorded=True)
        if as_recorded.explains and as_recorded.fits_as_well_as(misfit):
            self._add(offsets={})
            return as_recorded
        if misfit.explains:
            is_input = np.arange(len(prepared.offsets)) >= len(plant.x)
            self._add(offsets=prepared.named(np.where(is_input, prepared.offsets, prepared.clear_offsets), plant))
        return misfit

    def _with_loads(self) -> Problem:
        found = self.found
        if not found.loads:
            return found.problem
        return (measured_problem if found.modelled else loaded_frame)(found.problem, found.loads)
