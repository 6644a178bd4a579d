"""The page of a verification."""

import sympy as sp

from workbench.assess.performance import Residual
from workbench.model.modes import pole_text
from workbench.model.names import listing
from workbench.report.discrete import iterates_section
from workbench.report.explore_safety import safety_section
from workbench.report.learning import learning_section, truth_section
from workbench.report.logs import log_sections
from workbench.report.model import model_assumptions, model_section, run_section
from workbench.report.page import Block, Equations, Page, Section, number
from workbench.report.performance import performance_section, residual_section
from workbench.report.region import region_section, witness_section
from workbench.report.results.verification import Verification

_SHOWN_MATRIX = 8


def verification_page(result: Verification) -> Page:
    """The verdict and claims, then the region, the model, the controller and the evidence."""
    plant, loop, learning, problem = result.plant, result.loop, result.learning, result.problem
    sections = [witness_section(loop, witness) for witness in result.guarantees.witnesses]
    sections += [region_section(loop, result.guarantees, result.proved_starts)]
    sections += [model_section(plant, problem, result.description), _controller(result)]
    if learning:
        sections += log_sections(result.log) if result.log else [learning_section(plant, learning)]
        if result.iterates:
            sections.append(iterates_section(plant, learning, result.iterates, result.performance.examples[0]))
        if result.truth and learning.shown.iterations:
            sections.append(truth_section(plant, learning, result.truth))
    sections.append(performance_section(plant, result.performance))
    if problem and learning and learning.value:
        sections.append(residual_section(Residual(problem, loop, learning.value.law), result.performance))
    sections += [safety_section(result.safety)] if result.safety else []
    sections.append(run_section(result.settings, result.seconds))
    opening = (_summary(result), result.claims, model_assumptions(plant), result.highlights(), _next_steps(result))
    return Page(result.name, "verification report", sections, result.verdict, *opening)


def _next_steps(result: Verification) -> list[str]:
    """For a verified controller: what stands between this report and a rig."""
    if result.verdict != "verified":
        return []
    plant, steps = result.plant, []
    if not result.guarantees.box:
        steps.append("Check that your starts are covered. To have that proved, add requirements to the model file.")
    if plant.parameters and not plant.parameter_ranges:
        steps.append("If a parameter is uncertain, give it a range in parameter_ranges.")
    if plant.u:
        pace = f" every {number(plant.dt, 15)} s" if plant.dt else ""
        if period := result.sampling.period:
            pace = f" several times faster than every {number(period)} s"
        steps.append(f"On a rig, run controller.c{pace}. The command writes it beside this report.")
    return steps


def _summary(result: Verification) -> str:
    failing = [claim for claim in result.claims if claim.required and not claim.holds]
    if not failing:
        source = "Learning converged, and the" if result.learning else "The"
        if result.plant.approximate:
            return f"{source} region shown below is proved for the step model, and tested on the sampled plant itself."
        return f"{source} closed loop is proved to come to rest from every start in the region shown below."
    worst = min(failing, key=lambda claim: claim.status != "refuted")
    return f"A required claim is {worst.status}: “{worst.statement}”."


def _controller(result: Verification) -> Section:
    plant, value = result.plant, result.inner_value
    blocks: list[Block] = [
        Equations([*zip(plant.u, result.loop.policy), *([] if value is None else [("value V", value)])])
    ]
    if plant.u and len(plant.x) <= _SHOWN_MATRIX:
        matrices = [
            (name, sp.Matrix(matrix)) for name, matrix in (("K", result.K), ("P", result.P)) if matrix is not None
        ]
        quadratic = "" if value is None else " and V = d′Pd"
        blocks += [
            f"Near rest, with d the states' distance from it, the feedback is −Kd{quadratic}:",
            Equations(matrices),
        ]
    poles = sorted((pole for pole in result.loop.poles if pole.imag >= 0), key=lambda pole: -pole.real)
    blocks.append(f"Closed-loop poles at the equilibrium: {listing(map(pole_text, poles))}.")
    return Section("Controller" if plant.u else "Near rest", blocks)
