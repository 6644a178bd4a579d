"""The commands for one model file. Their docstrings are the help text."""

import shlex
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import workbench as wb
from workbench.cli.running import headings, run_study
from workbench.cli.terminal import say, watching
from workbench.errors import InputError

Repeated = Annotated[list[str] | None, Parameter(consume_multiple=True, negative="", allow_leading_hyphen=False)]


def new(name: str, /) -> None:
    """Write a commented model file that verifies as it stands.

    Args:
        name: The file to write. `.py` is added if it is missing.
    """
    path = Path(name if name.endswith(".py") else f"{name}.py")
    if path.stem in ("workbench", "sympy", "numpy", "scipy", "casadi", ".py"):
        raise InputError(f"Python would mistake {path} for a library that it needs. Choose another name.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(resources.files("workbench.cli").joinpath("new_model.txt").read_bytes())
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}. Choose another name.") from None
    say(f"Wrote {path}. Next: workbench verify {shlex.quote(str(path))}")


def derive(
    model: Path,
    /,
    *,
    degree: int | None = None,
    series: int | None = None,
    start: Annotated[list[str] | None, Parameter(negative="", allow_leading_hyphen=True)] = None,
) -> None:
    """Print f, g, the linearisation, LQR, the bases, the HJB equation and any exact solution.

    Args:
        model: The model file.
        degree: The degree of the value basis to show.
        series: Also solve the HJB equation as a power series up to this degree.
        start: Also optimise a trajectory from this state, such as `0.5,-1`. It may be given several times.
    """
    with watching():
        from workbench.model.file import load

        starts = [state.split(",") for state in start] if start else None
        file = load(model)
        file.say_hardware_is_unused()
        derivation = repr(wb.derive(file.problem, degree=degree, series=series, starts=starts))
    say(str(derivation))


def verify(
    model: Path,
    /,
    *,
    learner: str | None = None,
    degree: int | None = None,
    data: Repeated = None,
    column: Repeated = None,
    fit: Repeated = None,
    out: Path | None = None,
    seed: int = 0,
    time_budget: float | None = None,
    time_limit: float | None = None,
) -> int:
    """Learn a controller, prove where it works, and write a report.

    Args:
        model: The model file. It defines `problem`, and may define `learner`, `requirements` and `hardware`.
        learner: The learner's name. Default: the file's `learner`, else `off-policy` or `lspi`, then `trajectories`.
        degree: Of the polynomial value basis. Default: the learner's, else the degree that does best.
        data: CSV, .xlsx, .parquet, .npz or .mat logs to learn from, in place of simulated experiments.
        column: `NAME=HEADING`, for each state, input or `t` whose column in the logs has another heading. Put
            `[unit]` or `*factor` after it if needed.
        fit: Fit the declared parameters to the logs, then design and prove on the fitted plant. Names after it, such
            as `m l`, choose the parameters.
        out: The folder for report.html and result.json. Default: `reports/<model name>`.
        seed: The same seed gives the same result.
        time_budget: The seconds that each proof may take.
        time_limit: The seconds that the whole study may take. Default: no limit.
    """

    def method(file: Any) -> Any:
        from workbench.learn.learner import choose

        if degree is None:
            return file.learner(learner)
        problem = file.problem_or_unmodelled
        chosen = choose(file.learner(learner), getattr(problem, "frame", problem).plant.time)
        settings: dict[str, Any] = {"degree": degree}  # a learner that has no degree refuses it
        return replace(chosen, **settings)

    return run_study(
        model,
        out,
        lambda file: wb.verify(
            file.problem_or_unmodelled,
            method(file),
            data=data,
            columns=headings(column),
            **fit_option(fit),
            requirements=file.get("requirements"),
            hardware=file.get("hardware"),
            seed=seed,
            time_budget=time_budget,
            **file.heading,
        ),
        writes=c_file_names(),
        time_limit=time_limit,
    )


def certify(
    model: Path,
    /,
    *,
    out: Path | None = None,
    seed: int = 0,
    time_budget: float | None = None,
    time_limit: float | None = None,
) -> int:
    """Prove and test a controller of your own, with no learning.

    Args:
        model: The model file. It defines `problem` or just `plant`, and may define `policy`, `lyapunov`,
            `requirements` and `hardware`.
        out: The folder for report.html and result.json. Default: `reports/<model name>/certify`.
        seed: The same seed gives the same result.
        time_budget: The seconds that each proof may take.
        time_limit: The seconds that the whole study may take. Default: no limit.
    """
    return run_study(
        model,
        out,
        lambda file: wb.certify_controller(
            file.problem_or_plant,
            file.get("policy"),
            lyapunov=file.get("lyapunov"),
            requirements=file.get("requirements"),
            hardware=file.get("hardware"),
            seed=seed,
            time_budget=time_budget,
            **file.heading,
        ),
        inside="certify",
        writes=c_file_names(),
        time_limit=time_limit,
    )


def compare(
    model: Path, /, *, learner: Repeated = None, out: Path | None = None, seed: int = 0, time_limit: float | None = None
) -> int:
    """Run several learners on one model, and report them side by side.

    Args:
        model: The model file. It may list `learners`, and give a `shown_state`.
        learner: The learners' names. Default: the file's `learners`, else all that suit the plant.
        out: The folder for report.html and result.json. Default: `reports/<model name>/compare`.
        seed: The same seed gives the same result.
        time_limit: The seconds that the whole study may take. Default: no limit.
    """
    return run_study(
        model,
        out,
        lambda file: wb.compare(
            file.problem,
            list(map(file.learner, learner)) if learner else file.get("learners"),
            shown_state=file.get("shown_state"),
            requirements=file.get("requirements"),
            seed=seed,
            **file.heading,
        ),
        inside="compare",
        is_ideal=True,
        time_limit=time_limit,
    )


def track(
    model: Path,
    /,
    *,
    change: Repeated = None,
    learner: str | None = None,
    updates: int = 30,
    out: Path | None = None,
    seed: int = 0,
    time_limit: float | None = None,
) -> int:
    """Learn online on a discrete plant, and follow a parameter that changes during the run.

    Args:
        model: The model file. It may define `change` and `learner`.
        change: The parameters' new values, such as `m=2`. Default: the file's `change`.
        learner: The learner's name. Default: the file's `learner`, else `lspi`.
        updates: How often the policy is updated. The change comes after a third of them.
        out: The folder for report.html and result.json. Default: `reports/<model name>/track`.
        seed: The same seed gives the same result.
        time_limit: The seconds that the whole study may take. Default: no limit.
    """
    try:
        values = {name.strip(): float(value) for name, _, value in (pair.partition("=") for pair in change or ())}
    except ValueError:
        raise InputError(f"--change takes NAME=NUMBER, such as m=2, and got {' '.join(change or ())!r}.") from None
    return run_study(
        model,
        out,
        lambda file: wb.track(
            file.problem,
            values or file.get("change"),
            file.learner(learner),
            updates=updates,
            seed=seed,
            **file.heading,
        ),
        inside="track",
        is_ideal=True,
        time_limit=time_limit,
    )


def fit_option(words: Repeated) -> dict[str, Any]:
    """A bare `--fit` fits every parameter, and `--fit ""` none of them: only the delay and the loads."""
    if words is None:
        return {}
    return {"fit": [name for word in words for name in word.split(",") if name] if words else True}


def c_file_names() -> tuple[str, ...]:
    from workbench.export.controller import C_FILES

    return C_FILES
