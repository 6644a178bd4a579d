"""Examine one policy: deploy it on any hardware, prove what holds, and test the rest."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import sympy as sp

from workbench.assess.deployment import assess_deployment
from workbench.assess.learning import learning_claims
from workbench.assess.log import LogFindings
from workbench.assess.performance import Performance, measure
from workbench.assess.sample_period import sample_and_hold
from workbench.assess.simulator import Simulator
from workbench.claims import Claim
from workbench.errors import InputError
from workbench.export.deploy import check_deployable, design_firmware
from workbench.model import ClosedLoop, Plant, Problem
from workbench.model.hardware import CheckedHardware, Hardware
from workbench.model.requirements import Requirements
from workbench.stages import Stages
from workbench.studies.arguments import checked_requirements
from workbench.studies.guarantees import Guarantees, establish
from workbench.studies.verification import Verification

_ABOUT_LEARNING = ("learning.converged", "learning.fallback", "learning.kept_start")


@dataclass(frozen=True)
class Examination:
    """The settings that `verify` and `certify_controller` share."""

    requirements: Requirements
    seed: int
    time_budget: float | None
    name: str
    description: str
    hardware: CheckedHardware | None = None
    stage: Stages = field(default_factory=Stages)

    @classmethod
    def checked(
        cls,
        plant: Plant,
        hardware: Hardware | None,
        requirements: Requirements | None,
        seed: int,
        time_budget: float | None,
        name: str,
        description: str,
    ) -> Self:
        """Refuse bad settings before any long work."""
        requirements = checked_requirements(plant, requirements, seed, time_budget)
        return cls(requirements, seed, time_budget, name, description).on_hardware(plant, hardware)

    def on_hardware(self, plant: Plant, hardware: Hardware | CheckedHardware | None) -> Self:
        """The same, on hardware that the user declared or that a log showed."""
        if hardware is None:
            return self
        if self.requirements.suboptimality:
            raise InputError(
                "A bound on suboptimality is about the ideal loop, since sensor errors keep a rig's cost growing. "
                "Drop that requirement, or prove it in a run with no hardware and no fit."
            )
        checked = check_deployable(plant, hardware)
        return replace(self, hardware=checked, requirements=self.requirements.tracking(plant, checked.setpoints))

    def about_policy(self, claims: list[Claim]) -> list[Claim]:
        """Claims on how the policy does, marked where the firmware may do otherwise. How it was learned still holds."""
        if not self.hardware:
            return claims
        return [claim if claim.id in _ABOUT_LEARNING else claim.under_ideal_feedback_only() for claim in claims]

    def without_proofs(self, log: LogFindings, claims: list[Claim]) -> Verification:
        """For a log that gave no controller, or that came with no model. Then it is tested on the log's own."""
        plant = log.problem.plant
        learning = log.learning
        loop = ClosedLoop(plant, learning.policy.express() if learning else plant.u_rest)
        simulator = performance = None
        if learning:
            with self.stage("testing the controller"):
                simulator = Simulator(loop, learning.task.rig, learning.policy.law)
                performance = measure(simulator, log.problem, np.random.default_rng([self.seed, 1]))
            claims = [*claims, *performance.claims(), *learning_claims(learning)]
        return Verification(
            name=self.name,
            description=self.description,
            claims=tuple(claims),
            plant=plant,
            problem=log.problem,
            requirements=self.requirements,
            loop=loop,
            simulator=simulator,
            inner_value=learning.value.express()[0] if learning and learning.value else None,
            guarantees=Guarantees.none(loop, "A log alone proves nothing."),
            performance=performance,
            log=log,
            learning=learning,
            settings={"seed": self.seed},
            seconds=self.stage.seconds,
        )

    def examine(
        self,
        ideal: Simulator,
        problem: Problem | None,
        value: sp.Expr | None,
        is_learned: bool,
        lyapunov: sp.Expr | None = None,
        performance: Performance | None = None,
    ) -> Verification:
        """Deploy the policy on any hardware, prove what holds, and test the rest. Only a learned policy is retuned."""
        stage, requirements = self.stage, self.requirements
        proved = ideal
        proof = None
        if self.hardware:
            with stage("designing the firmware"):
                tuned_for = problem if is_learned else None
                deployed, proof = design_firmware(ideal.loop, tuned_for, self.hardware, requirements, self.time_budget)
                proved = Simulator.of(deployed)
        is_brief = is_learned and self.time_budget is None
        guarantees = establish(proved, problem, value, requirements, self.time_budget, stage, lyapunov, is_brief, proof)
        with stage("testing the controller"):
            required = requirements.unit_box(ideal.plant)
            performance = performance or measure(ideal, problem, np.random.default_rng([self.seed, 1]), required)
            sampling = sample_and_hold(ideal.loop, guarantees.region)
            deployment = assess_deployment(proved.loop, guarantees.settling, requirements) if self.hardware else None
        tested = [*(deployment.claims() if deployment else sampling.claims()), *self.about_policy(performance.claims())]
        return Verification(
            name=self.name,
            description=self.description,
            claims=(*guarantees.claims, *tested),
            plant=ideal.plant,
            problem=problem,
            requirements=requirements,
            loop=proved.loop,
            simulator=ideal,
            inner_value=value if guarantees.suboptimality else None,
            guarantees=guarantees,
            performance=performance,
            sampling=sampling,
            deployment=deployment,
            settings={"seed": self.seed, "time_budget": self.time_budget},
            seconds=stage.seconds,
        )
