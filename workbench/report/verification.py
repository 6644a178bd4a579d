"""The page of a verification."""

from collections.abc import Iterator
from typing import Any

from workbench.assess.performance import Residual
from workbench.model.modes import pole_text
from workbench.model.names import listing
from workbench.report.discrete import iterates_section
from workbench.report.explore_safety import safety_section
from workbench.report.hardware import hardware_assumptions, hardware_sections
from workbench.report.learning import learning_section, truth_section
from workbench.report.logs import log_sections
from workbench.report.model import model_assumptions, model_section, run_section
from workbench.report.network import network_blocks
from workbench.report.opening import box_table, conditions_note, highlights, leading_claims, summary
from workbench.report.page import Block, Equations, Page, Section, Table, number, unused_name
from workbench.report.performance import performance_section, residual_section
from workbench.report.region import region_section, witness_section
from workbench.report.results.verification import Verification
from workbench.report.settling import settling_section


def verification_page(result: Verification) -> Page:
    """The verdict and the claims, then the proofs, the model, the controller and the evidence."""
    sections = [witness_section(witness) for witness in result.guarantees.witnesses]
    sections += _proof_sections(result)
    sections += hardware_sections(result.deployment) if result.deployment else []
    sections += (
        [model_section(result.plant, result.problem, result.description, result.loop)] if result.has_model else []
    )
    sections += [_controller_section(result)] if result.simulator else []
    sections += log_sections(result.log) if result.log else []
    sections += _evidence_sections(result)
    sections += [run_section(result.settings, result.seconds)]
    table = box_table(result)
    return Page(
        result.name,
        "verification report",
        sections,
        result.verdict,
        summary=summary(result, result.claims),
        claims=result.claims,
        assumptions=_assumptions(result),
        highlights=[*leading_claims(result.claims), *highlights(result, result.claims)],
        next_steps=_next_steps(result),
        opening=[table] if table else [],
        plant=result.plant,
    )


def _proof_sections(result: Verification) -> Iterator[Section]:
    settling, paths = result.settling, result.guarantees.paths
    if settling and settling.tube and paths:
        yield settling_section(settling, settling.tube, paths)
    if result.simulator and any(claim.id == "region" for claim in result.claims):
        required = result.requirements.box(result.plant)
        starts = required or (list(settling.starts.values()) if settling and settling.starts else None)
        yield region_section(result.simulator, result.guarantees, starts, "required" if required else "proved")


def _evidence_sections(result: Verification) -> Iterator[Section]:
    plant, learning, performance = result.plant, result.learning, result.performance
    if not (performance and result.simulator):
        return
    if learning and not (result.log and result.log.learning):
        yield learning_section(plant, learning)
    if learning and result.iterates:
        yield iterates_section(plant, learning, result.iterates, performance.examples[0])
    if learning and result.exact:
        yield truth_section(plant, learning, result.exact)
    yield performance_section(plant, performance)
    if result.problem and learning and learning.value:
        yield residual_section(Residual(result.problem, result.simulator, learning.value.law), performance)
    if result.safety:
        yield safety_section(result.safety)


def _assumptions(result: Verification) -> list[str]:
    has_proofs = any(claim.status == "proved" for claim in result.claims)
    loop = result.loop
    items = model_assumptions(result.plant, has_proofs, ideal=not loop.hardware)
    if result.log and result.log.is_fitted:
        items[0] = "The plant follows the equations as fitted to the log. No claim covers what the fit leaves out."
    if loop.hardware:
        items[1:1] = [*conditions_note(loop), *hardware_assumptions(loop)]
    return items


def _next_steps(result: Verification) -> list[str]:
    """For a verified controller: what stands between this report and a rig."""
    if result.verdict != "verified":
        is_fitted = result.log and result.log.is_fitted and result.simulator
        advice = "The ranges are the fit's error bars. To narrow them, probe harder or record longer."
        return [advice] if is_fitted else []
    plant, steps = result.plant, []
    if not result.requirements.starts:
        steps.append("If your starts are not in the proved box, give them as requirements in the model file.")
    if plant.parameters and not plant.parameter_ranges:
        steps.append("If a parameter is uncertain, give it a range in parameter_ranges.")
    if hardware := result.loop.hardware:
        period = number(float(hardware.period), 15)
        steps.append(f"Run controller_test.c on the target, and then call controller_step every {period} s.")
    elif plant.u:
        steps.append("Declare the rig's hardware in the model file, to have controller.c itself proved.")
    return steps


def _controller_section(result: Verification) -> Section:
    plant, value = result.plant, result.inner_value
    v, k, p, d = (unused_name(letter, plant) for letter in "VKPd")
    laws: list[tuple[Any, Any]] = list(zip(plant.u, result.loop.policy))
    blocks: list[Block] = [Equations(laws if value is None else [*laws, (f"value {v}", value)])]
    if result.learning and result.learning.details:
        blocks = network_blocks(result.learning.details.network)
        value = None
    if plant.u:
        quadratic = "" if value is None else f" and {v} = {d}′{p}{d}"
        whose = "the ideal feedback, before the firmware's own tuning," if result.loop.hardware else "the feedback"
        blocks.append(f"Near rest, with {d} the states' distance from it, {whose} is −{k}{d}{quadratic}:")
        blocks.append(Table.of_matrix(k, result.K, plant.u, plant.x))
        blocks += [] if value is None else [Table.of_matrix(p, result.P, plant.x, plant.x)]
    poles = sorted((pole for pole in result.loop.poles if pole.imag >= 0), key=lambda pole: -pole.real)
    blocks.append(f"Poles of the ideal loop at the equilibrium: {listing(map(pole_text, poles))}.")
    return Section("Controller" if plant.u else "Near rest", blocks)
