"""The public result of `check_signal` and `design_signal`."""

from workbench.assess.probing.noise import GOOD_GAIN
from workbench.export.controller import C_FILES, Controller
from workbench.model.names import listing
from workbench.model.text import assignment
from workbench.report.page import Page, number
from workbench.report.results import Report, reporting
from workbench.report.wording.probing import recording_advice
from workbench.studies import explore as study


class Exploration(Report, study.Exploration):
    """A probing signal, and whether it is safe and rich enough under the model's initial policy."""

    def highlights(self) -> list[str]:
        if self.verdict != "verified":
            return []
        experiment = self.experiment
        hardware = experiment.deployed.hardware
        controller = (
            "the output of the controller.c beside this report" if hardware else "running_policy of result.json"
        )
        lines = [f"Add the signal to {controller}, for {number(experiment.duration)} s."]
        if experiment.setpoints:
            held = assignment(experiment.setpoints, experiment.setpoints.values(), 15)
            lines.append(f"Hold the set point at {held} throughout. The proof covers no other.")
        fit = " --fit" * bool(experiment.fitted)
        lines.append(f"Log the time, the sensors and that sum, and run workbench verify MODEL --data LOG.csv{fit}.")
        plant = experiment.problem.plant
        varying = {*plant.parameter_ranges, *(hardware.disturbances if hardware else ())}
        if exact := [p for p in plant.parameters if p not in varying]:
            lines.append(f"The proof takes {listing(exact)} as exact. To cover other values, declare parameter_ranges.")
        if experiment.sensors.is_declared and (needed := self.duration_for(GOOD_GAIN)):
            lines.append(recording_advice(needed, GOOD_GAIN, experiment.duration))
        return lines

    def page(self) -> Page:
        from workbench.report.exploration import exploration_page

        return exploration_page(self, self.highlights())

    def attachments(self) -> dict[str, str | None]:
        """A check leaves any signal.csv alone, since that may be the file that it checked."""
        experiment = self.experiment
        files: dict[str, str | None] = {} if self.assessment else {"signal.csv": None}
        if self.design:
            files["signal.csv"] = self.design.signal.csv(experiment.problem.plant.u, experiment.duration)
        if experiment.deployed.hardware:
            remark = f"It runs the initial policy of {self.name}, for the experiment in the report beside it."
            code = Controller.of(experiment.exported, None, [remark]).to_c() if self.verdict == "verified" else {}
            files |= {name: code.get(name) for name in C_FILES}
        return files


check_signal = reporting(Exploration, study.check_signal)
design_signal = reporting(Exploration, study.design_signal)
