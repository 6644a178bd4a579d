"""The sweep command. Its docstring is the help text."""

from __future__ import annotations

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import workbench as wb
from workbench.cli.commands import Repeated
from workbench.cli.folders import model_folder
from workbench.cli.running import run_study
from workbench.errors import InputError

if TYPE_CHECKING:
    from workbench.model.file import ModelFile

Flag = Annotated[bool, Parameter(negative="")]


def sweep(
    model: Path,
    /,
    *,
    vary: Repeated = None,
    noise: Repeated = None,
    runs: Annotated[int | None, Parameter(alias="--seeds")] = None,
    relearn: Flag = False,
    learner: str | None = None,
    starts: int | None = None,
    duration: float | None = None,
    band: float | None = None,
    success: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    out: Path | None = None,
    fresh: Flag = False,
    replay: int | None = None,
    time_limit: float | None = None,
) -> int:
    """Test a controller, or relearn it, over parameter ranges, noise levels and seeds.

    Runs are saved as they finish, so the same command resumes a sweep that was stopped.

    Args:
        model: The model file. Its `policy` is tested if it has one. Otherwise a controller is learned.
            With `hardware`, the controller is tested as deployed.
        vary: Ranges such as `m=0.5:2`, or values such as `m=1.5`. Default: the plant's `parameter_ranges`.
        noise: Sensor noise levels such as `0 0.01`, as shares of half the domain's width.
        runs: How many runs, each with its own seed. Default: 1000, or 100 with `--relearn` or hardware.
        relearn: Learn again in every run.
        learner: The learner's name. Default: as for `verify`.
        starts: How many starts each run tests. Default: 16.
        duration: The seconds that each test lasts. Default: four times what the declared loop needs to settle.
        band: How near to rest a run must end, as a share of the domain. Default: a tenth of the box of starts.
        success: The share of runs that must succeed, such as 0.95. Default: every run must.
        seed: The same seed gives the same result.
        workers: Local processes. Default: all cores, unless the sweep is short.
        scheduler: The address of a Dask scheduler to run on instead.
        out: The folder for the report and the runs. Default: `reports/<model name>/sweep`.
        fresh: Do not reuse saved runs.
        replay: Do just the run of this number, and plot it. Its report goes to `run-<number>` inside the folder.
        time_limit: Stop after this many seconds. The same command then carries on.
    """
    test: dict[str, Any] = {"starts": starts, "duration": duration, "band": band, "seed": seed or None}
    test = {key: value for key, value in test.items() if value is not None}
    study = partial(
        _swept,
        learner=learner,
        relearn=relearn,
        parameters=_ranges(vary) if vary else None,
        noise=_levels(noise or ["0"]),
        runs=runs,
        success=success,
        workers=workers,
        scheduler=scheduler,
        folder=out,
        fresh=fresh,
        replay=replay,
        command=_command(model, relearn, vary, noise, {"learner": learner, **test, "out": out}),
        **test,
    )
    if replay is None:
        return run_study(model, out, study, "sweep", ["runs.csv"], time_limit)
    return run_study(model, out and out / f"run-{replay}", study, f"sweep/run-{replay}", time_limit=time_limit)


def _swept(file: ModelFile, learner: str | None, relearn: bool, folder: Path | None, **settings: Any) -> Any:
    _send_along(file.path.resolve().parent)
    policy = None if relearn or learner else file.get("policy")
    return wb.sweep(
        file.problem_or_plant,
        policy,
        learner=file.learner(learner) if policy is None else None,
        relearn=relearn,
        requirements=file.get("requirements"),
        hardware=file.get("hardware"),
        folder=folder or _default_runs_folder(file.path),
        **settings,
        **file.heading,
    )


def _command(model: Path, relearn: bool, vary: Repeated, noise: Repeated, options: dict[str, Any]) -> str:
    """The command line with all that a run depends on, for a replay."""
    words = ["workbench", "sweep", f"./{model}" if str(model).startswith("-") else str(model)]
    words += ["--relearn"] if relearn else []
    words += ["--vary", *vary] if vary else []
    words += ["--noise", *noise] if noise else []
    words += [f"--{key}={value}" for key, value in options.items() if value is not None]
    return shlex.join(words)


def _default_runs_folder(model: Path) -> Path:
    """Version 0.1 kept the runs in the model's own folder. They resume from there."""
    folder = model_folder(model)
    earlier = (folder / "runs.sqlite").exists() and not (folder / "sweep" / "runs.sqlite").exists()
    return folder if earlier else folder / "sweep"


def _ranges(entries: list[str]) -> dict[str, Any]:
    ranges: dict[str, Any] = {}
    for entry in entries:
        name, _, span = entry.rpartition("=")
        try:
            ends = tuple(map(float, span.split(":")))
        except ValueError:
            ends = ()
        if not name or len(ends) not in (1, 2):
            raise InputError(f"Cannot read --vary {entry}. Write NAME=LOW:HIGH or NAME=VALUE, as in m=0.5:2.")
        if name in ranges:
            raise InputError(f"--vary gives {name} twice. Give it one range.")
        ranges[name] = ends if len(ends) == 2 else ends[0]
    return ranges


def _levels(entries: list[str]) -> list[float]:
    try:
        return [float(w[:-1]) / 100 if w.endswith("%") else float(w) for entry in entries for w in entry.split(",")]
    except ValueError:
        raise InputError(f"Cannot read --noise {' '.join(entries)}. Write levels such as 0 0.01, or 1%.") from None


def _send_along(folder: Path) -> None:
    """Workers cannot import the files beside a model file, so what a learner uses of them is sent whole."""
    import cloudpickle

    for module in list(sys.modules.values()):
        if Path(vars(module).get("__file__") or "").parent == folder:
            cloudpickle.register_pickle_by_value(module)
