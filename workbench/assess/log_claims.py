"""What can be claimed of a log. None of it is a proof."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.assess.log import LogFindings
from workbench.claims import Claim, Status
from workbench.logs.agreement import Misfit
from workbench.logs.fit import ParameterFit
from workbench.logs.gain import tolerates
from workbench.model.hardware import CheckedHardware

_SAME_DELAY = 0.1  # of a row: the rule of integration alone can feign this much


def log_claims(log: LogFindings, declared_hardware: CheckedHardware | None) -> list[Claim]:
    """The verdict follows those that say whether the model which is proved is that of the rig."""
    claims = [log.unusable or _usable(log)]
    if log.is_fitted and log.fit:
        claims += _fit_claims(log, log.fit)
    if log.misfit:
        claims.append(_model_claim(log, log.misfit))
    if not log.unusable:
        claims += _delay_claims(log, declared_hardware)
        claims += _offset_claims(log)
    if not (log.modelled or log.unusable):
        claims.append(Claim("log.no_model", "undecided", required=True))
    return claims


def is_borne_out(claims: list[Claim]) -> bool:
    """Whether the log's claims let those about the model stand for the rig."""
    return all(claim.holds for claim in claims if claim.id in ("log.model", "log.fit"))


def _usable(log: LogFindings) -> Claim:
    assert log.K is not None and log.K_error is not None
    figures = {
        "steps": log.recording.steps,
        "gain_error": float(np.linalg.norm(log.K_error) / (np.linalg.norm(log.K) + 1e-300)),
        "notes": list(log.notes),
        "lead": max(-log.timing.value / log.recording.period, 0) if log.timing else 0,
    }
    return Claim("log.usable", "tested", figures, required=True)


def _model_claim(log: LogFindings, misfit: Misfit) -> Claim:
    worst = np.argmax(misfit.certain if misfit.contradicts else misfit.left if misfit.explains else misfit.excess)
    figures = {
        "state": log.declared.x[worst].name,
        "left": float(misfit.left[worst]),
        "noise": float(misfit.noise[worst]),
        "moving_inputs": misfit.needs_moving_inputs,
        "with_offsets": bool(log.offsets),
        "parameters": log.fitted_parameters,
        "refit_explains": bool(log.refitted and log.refitted.explains),
    }
    status: Status = "tested" if misfit.explains else "refuted" if misfit.contradicts else "undecided"
    return Claim("log.model", status, figures, required=True)


def _fit_claims(log: LogFindings, fit: ParameterFit) -> Iterator[Claim]:
    shares = np.nan_to_num(np.maximum(fit.seen.unexplained, fit.unseen.unexplained), nan=np.inf)
    worst = shares.argmax()
    figures = {
        "state": list(fit.noise)[worst],
        "seen": float(fit.seen.unexplained[worst]),
        "unseen": float(fit.unseen.unexplained[worst]),
        "horizon": fit.horizon * log.period,
    }
    yield Claim("log.fit", "tested" if fit.explains else "undecided", figures, required=True)
    if determined := {each.name: [each.fitted, each.error] for each in fit.parameters if each.error}:
        yield Claim("log.parameters", "tested", {"parameters": determined})
    if fit.undetermined:
        yield Claim("log.undetermined", "undecided", {"parameters": fit.undetermined})


def _delay_claims(log: LogFindings, declared: CheckedHardware | None) -> Iterator[Claim]:
    delay = log.delay or 0.0
    error = log.delay_error or 0.0
    figures: dict[str, Any] = {"delay": delay, "error": error}
    if declared:
        longer = delay - error > float(declared.delay) + _SAME_DELAY * log.period
        figures |= {"declared": float(declared.delay)}
        yield Claim("log.hardware", "refuted" if longer else "tested", figures, required=True)
    elif log.is_fitted and log.K is not None:
        plant = log.problem.plant
        gain = log.K * plant.unit.scale
        is_close = tolerates(plant.time, plant.unit.linearisation, gain, 0 * gain, error / plant.time.tick)
        yield Claim(
            "log.measured_hardware", "tested" if is_close else "undecided", figures | _hardware(log), required=True
        )
    elif delay:
        yield Claim("log.delay", "tested", figures, required=True)


def _hardware(log: LogFindings) -> dict[str, Any]:
    assert log.hardware and log.fit
    return {"period": log.hardware.period, "sensors": log.fit.sensor_errors}


def _offset_claims(log: LogFindings) -> Iterator[Claim]:
    inputs = [u.name for u in log.declared.u]
    if log.loads:
        lookalikes = [log.declared.x[k].name for k in log.prepared.lookalikes] if log.prepared else None
        yield Claim("log.load", "tested", {"loads": log.loads, "inputs": inputs, "lookalikes": lookalikes})
    if on_states := {name: offset for name, offset in log.offsets.items() if name not in inputs}:
        yield Claim("log.offset", "undecided", {"offsets": on_states}, required=True)
