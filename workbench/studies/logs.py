"""Learn from a log, and say what it showed about the sensors, the weights and the declared model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np
import sympy as sp

from workbench.errors import InputError
from workbench.experiment.log import Log, read_log
from workbench.learn import Learner, Learning
from workbench.learn.logged.evidence import Evidence, Unusable, gather, widths
from workbench.learn.logged.search import Candidate, LogSearch
from workbench.learn.task import make_task
from workbench.model import Plant, Problem
from workbench.model.expressions import decimal
from workbench.model.names import listing
from workbench.model.text import text
from workbench.model.unmodelled import UnmodelledProblem
from workbench.report.page import Page, number
from workbench.studies.agreement import TOLERANCE, Agreement, compare_model
from workbench.studies.controller import C_FILES, Controller
from workbench.studies.loop import ClosedLoop
from workbench.studies.performance import Performance, measure
from workbench.studies.study import Claim, Stages, Study

_BAR = 1.96  # standard errors in the half-width of a 95% error bar


@dataclass(frozen=True)
class Weight:
    """A learned weight, and the half-width of its 95% error bar."""

    name: str
    value: float
    error: float


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LogStudy(Study):
    """What a log gave. It is the whole result if there is no model or no controller, and otherwise `result.log`.

    Attributes:
        problem: the declared problem or, without a model, the same on dynamics fitted to the log.
        unusable: why there is no controller, if there is none.
        weights: of the value and the actor.
        K, K_error: u - u_rest = -K (x - x_rest) near rest, and the half-width of each entry's error bar:
            95% for noise, widened on a nonlinear plant by a guess at the basis's error.
        agreement: how well the declared model explains the log.
        performance: without a model, how the controller does on the fitted dynamics.
    """

    name: str
    problem: Problem
    record: Log
    evidence: Evidence | None = None
    unusable: Unusable | None = None
    learning: Learning | None = None
    weights: tuple[Weight, ...] = ()
    K: np.ndarray | None = None
    K_error: np.ndarray | None = None
    agreement: Agreement | None = None
    performance: Performance | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def plant(self) -> Plant:
        """Gives the names and the units."""
        return self.problem.plant

    @property
    def blame(self) -> str | None:
        """`excitation`, `noise`, `offset`, `sample rate` or `basis` if there is no controller, and otherwise None."""
        return self.unusable.blame if self.unusable else None

    @cached_property
    def policy(self) -> dict[Any, sp.Expr] | None:
        """Input -> expression, or None."""
        laws = self.learning.policy.express() if self.learning else None
        return dict(zip(self.plant.inputs, map(self.plant.present, laws))) if laws else None

    @cached_property
    def value(self) -> sp.Expr | None:
        """The learned value function, or None."""
        return self.plant.present(self.learning.value.express()[0]) if self.learning and self.learning.value else None

    @cached_property
    def controller(self) -> Controller | None:
        """The policy for other tools, or None."""
        return Controller(self.plant, self.policy, remarks=["Nothing is proved about it."]) if self.policy else None

    @property
    def offsets(self) -> dict[str, float]:
        """By column, what the log reads too high, for those where that is clear."""
        scale = np.append(self.plant.unit.scale, np.ones(len(self.plant.u)))
        found = zip(self.evidence.names, self.evidence.offsets * scale) if self.evidence else ()
        return {name: float(offset) for name, offset in found if offset}

    @property
    def noise(self) -> dict[str, float]:
        """By state, the standard deviation of its sensor's noise."""
        evidence = self.evidence
        return dict(zip(evidence.names, (evidence.sketch.noise * self.plant.unit.scale).tolist())) if evidence else {}

    @property
    def fitted_parameters(self) -> dict[str, float]:
        """The parameter values that fit the log best, if it contradicts the declared ones."""
        return {each.name: each.fitted for each in self.agreement.parameters} if self.agreement else {}

    @cached_property
    def claims(self) -> tuple[Claim, ...]:  # type: ignore[override]
        """On the log's use, its offsets, the declared model and, without one, the tests."""
        claims = [self._support_claim()]
        if self.offsets:
            found = listing(f"{name} by {number(offset, 3)}" for name, offset in self.offsets.items())
            evidence = (
                "They were taken out for learning. The controller expects true values, so correct them on the rig."
            )
            claims.append(Claim(f"The log has constant offsets: it overstates {found}", "tested", evidence))
        if self.agreement:
            claims.append(_agreement_claim(self.plant, self.agreement))
        if self.performance:
            own, count = self.performance.standings[0], len(self.performance.starts)
            evidence = "Simulated on a polynomial model fitted to the log, which is a guess beyond the log's range."
            claims.append(Claim(f"The controller brings {own.settled} of {count} starts to rest", "tested", evidence))
            statement, remedy = "The controller has a proved region", "Declare a wb.Plant to get one."
            claims.append(Claim(statement, "undecided", "A proof needs a model, and none is declared.", True, remedy))
        return tuple(claims)

    def beside(self, modelled: Sequence[Claim]) -> list[Claim]:
        """The log's claims, then these about the declared model, which say so if the log contradicts it."""
        if self.agreement and self.agreement.declared.contradicts:
            modelled = [replace(c, statement=f"{c.statement}, on the declared model only", remedy="") for c in modelled]
        return [*self.claims, *modelled]

    def _support_claim(self) -> Claim:
        statement = "The log supports a controller"
        if self.K is None or self.K_error is None:
            return Claim(statement, "undecided", str(self.unusable), True)
        share = number(100 * np.linalg.norm(self.K_error) / (np.linalg.norm(self.K) + 1e-300), 2)
        evidence = f"From {self.record.steps} steps, the error bars of the gain at rest are {share}% of its size."
        return Claim(statement, "tested", " ".join([evidence, *self.record.notes]), True)

    def summary(self) -> dict[str, Any]:
        """The key `log` of result.json."""
        agreement = self.agreement
        return {
            "sources": self.record.sources,
            "steps": self.record.steps,
            "notes": self.record.notes,
            "blame": self.blame,
            "noise": self.noise,
            "offsets": self.offsets,
            "weights": [asdict(weight) for weight in self.weights],
            "K_error": self.K_error,
            "model": asdict(agreement) | {"contradicted": agreement.declared.contradicts} if agreement else None,
        }

    def findings(self) -> dict[str, Any]:
        learning, plant = self.learning, self.plant
        return {
            "policy": {u.name: text(law) for u, law in zip(plant.u, learning.policy.express())} if learning else None,
            "value": text(learning.value.express()[0]) if learning and learning.value else None,
            **dict.fromkeys(("region", "suboptimality", "exploration")),
            "K": self.K,
            "log": self.summary(),
            "settings": self.settings,
            "seconds": self.seconds,
        }

    def attachments(self) -> dict[str, str | None]:
        return dict.fromkeys(C_FILES)

    def page(self) -> Page:
        from workbench.report.logs import log_page

        return log_page(self)


def _agreement_claim(plant: Plant, agreement: Agreement) -> Claim:
    misfit, statement = agreement.declared, "The declared model explains the log"
    k = int(np.argmax(misfit.excess if misfit.contradicts else misfit.left))
    left, noise = (number(100 * share[k], 2) for share in (np.minimum(misfit.left, 1e6), misfit.noise))
    evidence = f"It leaves {left}% of the motion of {plant.x[k]} unexplained, where sensor noise would leave {noise}%."
    if not misfit.contradicts:
        return Claim(statement, "tested", f"{evidence} No systematic error is above {TOLERANCE:.0%}.", True)
    values = ", ".join(f"{each.name}: {each.fitted:.5g}" for each in agreement.parameters)
    if agreement.refitted is None:
        remedy = "Check the log's units. Then declare the doubtful numbers as parameters, and they will be fitted."
    elif agreement.refitted.contradicts:
        remedy = f"Nor do the best parameters, {{{values}}}. Check the units, and look for a missing term."
    else:
        remedy = f"It does with parameters={{{values}}}. Declare those, and verify again."
    return Claim(statement, "refuted", f"{evidence} So proofs about the model say nothing of the rig.", True, remedy)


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
    """Read and learn. Where the log is too noisy or too quiet for the usual windows, try once more with longer ones."""
    problem = declared if isinstance(declared, Problem) else declared.frame
    check_reads_logs(learner, problem.plant)
    with stage("reading the log"):
        record = read_log(problem.plant, data, columns)
    blank = LogStudy(name=name, problem=problem, record=record, settings={"seed": seed}, seconds=stage.seconds)
    failures = []
    for width in widths(problem.plant, record, learner.window):
        study = _learned(blank, declared, width, learner, seed, stage)
        if study.learning:
            return study
        failures.append(study)
        if study.blame not in ("noise", "excitation"):
            break
    return failures[0]


def _learned(
    study: LogStudy, declared: Problem | UnmodelledProblem, width: int, learner: Learner, seed: int, stage: Stages
) -> LogStudy:
    began = perf_counter()
    try:
        with stage("learning"):
            evidence = gather(study.plant, study.record, width)
            study = replace(study, evidence=evidence)
            if isinstance(declared, UnmodelledProblem):
                study = replace(study, problem=_sketched(declared, evidence))
        if isinstance(declared, Problem):
            with stage("comparing the model with the log"):
                study = replace(study, agreement=compare_model(study.plant, evidence))
        with stage("learning"):
            trusted = not (study.agreement and study.agreement.declared.contradicts)
            search = LogSearch(study.problem, make_task(study.problem), evidence, learner, seed, trusted)
            study = _with_controller(study, search, search.run(), learner, perf_counter() - began)
    except Unusable as error:
        return replace(study, unusable=error)
    if isinstance(declared, Problem) or study.learning is None:
        return study
    with stage("testing the controller"):
        learning = study.learning
        loop = ClosedLoop(study.plant, learning.task.rig, learning.policy.express(), learning.policy.law)
        return replace(study, performance=measure(loop, study.problem, np.random.default_rng([seed, 1])))


def _sketched(declared: UnmodelledProblem, evidence: Evidence) -> Problem:
    """The declaration with the sketch as its dynamics."""
    plant, sketch = declared.frame.plant, evidence.sketch
    unit, rates = plant.unit, []
    terms = [unit.from_unit(sp.Mul(*((unit.z + unit.v)[k] for k in term))) for term in sketch.terms[1:]]
    for x, weights in zip(plant.x, (sketch.weights[1:] * unit.scale).T):
        rates.append(
            sp.Add(x if plant.dt else 0, *(decimal(float(f"{w:.9g}")) * term for w, term in zip(weights, terms)))
        )
    try:
        return declared.modelled(rates)
    except InputError as error:
        raise Unusable("excitation", f"Judging by the log: {error}") from None


def _with_controller(study: LogStudy, search: LogSearch, best: Candidate, learner: Learner, seconds: float) -> LogStudy:
    attempt, last, scale = best.attempt, best.attempt.last, study.plant.unit.scale
    learning = Learning(
        learner=learner,
        task=search.task,
        policy=last.policy,
        value=last.value,
        failure=None,
        attempts=tuple(search.attempts),
        chosen=attempt,
        starts=last.points[:0],
        judged_by_start=False,
        survey_seconds=0.0,
        seconds=seconds,
    )
    found, errors = (
        np.append(last.value.weights, last.policy.weights),
        np.hstack([best.value_draws, best.actor_draws]).std(0),
    )
    gain = search.gains(attempt.features, last.policy.weights)
    return replace(
        study,
        learning=learning,
        weights=tuple(map(Weight, attempt.features.labels(), found.tolist(), (_BAR * errors).tolist())),
        K=gain / scale,
        K_error=(_BAR * best.gains.std(0) + search.basis_error(gain)) / scale,
    )
