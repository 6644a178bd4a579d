"""Run a model file, and turn whatever goes wrong in it into a message that shows the user's own line."""

import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench import progress
from workbench.errors import InputError, printable
from workbench.model.plant import Plant
from workbench.model.problem import Problem
from workbench.model.unmodelled import NEEDS_LOG, UnmodelledProblem


@dataclass(frozen=True)
class ModelFile:
    """The top-level names that a model file defined."""

    path: Path
    variables: dict[str, Any]

    @property
    def problem(self) -> Problem:
        """The file's `problem`."""
        problem = self.variables.get("problem")
        if isinstance(problem, UnmodelledProblem):
            raise InputError(f"{self.path}: {NEEDS_LOG}")
        if not isinstance(problem, Problem):
            found = (
                "does not define `problem`" if problem is None else f"defines `problem` as a {type(problem).__name__}"
            )
            raise InputError(f"{self.path} {found}. End it with: problem = wb.Problem(plant, cost=...)")
        return problem

    @property
    def problem_or_unmodelled(self) -> Problem | UnmodelledProblem:
        """The file's `problem`, with or without equations."""
        problem = self.get("problem")
        return problem if isinstance(problem, UnmodelledProblem) else self.problem

    @property
    def problem_or_plant(self) -> Problem | Plant:
        """The file's `problem`, or its `plant` if it has no cost."""
        plant = self.get("plant")
        return plant if isinstance(plant, Plant) and self.get("problem") is None else self.problem

    @property
    def heading(self) -> dict[str, str]:
        """The name and the docstring, for a report."""
        return {"name": printable(self.path.stem), "description": str(self.get("__doc__") or "")}

    def get(self, name: str) -> Any:
        """An optional variable, or None."""
        return self.variables.get(name)

    def say_hardware_is_unused(self) -> None:
        """For a command that studies the ideal loop, so that its result is not read as one about the firmware."""
        if self.get("hardware") is not None:
            progress.notice("The hardware is not used here: this command studies the ideal loop.")

    def learner(self, name: str | None) -> Any:
        """The file's `learner`. Given a name, the file's learner of that name with its settings, or else the name."""
        listed = self.get("learners") or []
        own = [self.get("learner"), *(listed.values() if isinstance(listed, Mapping) else listed)]
        return own[0] if name is None else next((each for each in own if getattr(each, "name", None) == name), name)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Show the user's line for an error in their own code, such as a learner, that runs after loading."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if not _frames(self.path, error):
                raise
            with _located(self.path):
                raise


def _frames(path: Path, error: BaseException) -> list[traceback.FrameSummary]:
    return [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]


def load(path: Path) -> ModelFile:
    """Run a Python file. Like a script, it can import the files beside it."""
    if not path.is_file():
        meant = f"Did you mean {path}.py?" if Path(f"{path}.py").is_file() else "Check the path."
        raise InputError(f"There is no model file at {path}. {meant} To start one, run `workbench new NAME`.")
    if path.suffix.lower() in (".csv", ".tsv", ".ipynb", ".json"):
        raise InputError(
            f"{path} is not a model, which is a Python file that defines `problem`. Name the model first, and give a "
            "log with --data or a signal with --signal."
        )
    folder = str(path.resolve().parent)
    wrote_bytecode = sys.dont_write_bytecode
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    try:
        with _located(path):
            return ModelFile(path, runpy.run_path(str(path), run_name="model"))
    finally:
        sys.path.remove(folder)
        sys.dont_write_bytecode = wrote_bytecode


@contextmanager
def _located(path: Path) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        place = f"{error.filename or path}, line {error.lineno or 1}"
        raise InputError(
            f"{place}:\n    {(error.text or '').strip()}\nThis is not valid Python: {error.msg}."
        ) from None
    except (Exception, SystemExit) as error:
        frames = _frames(path, error)
        place = f"{path}, line {frames[-1].lineno}:\n    {frames[-1].line}" if frames else f"{path}:"
        raise InputError(f"{place}\n{_cause(error)}") from None


def _cause(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    message = f"{type(error).__name__}: {error}"
    if "Cannot convert expression to float" in message or "loop of ufunc" in message:
        return f"{message}. Use sympy's functions on symbols, as in sympy.sin, and not those of math or numpy."
    if "truth value of Relational" in message:
        return f"{message}. Use sympy.Piecewise, Min or Max on symbols, and not Python's if, min or max."
    if "operand type(s) for ^" in message:
        return f"{message}. Write a power as x**2."
    if isinstance(error, RecursionError):
        return f"{message}. A function calls itself without end, or an expression is nested too deeply."
    if isinstance(error, NameError):
        return f"{message}. Import it, or create it with sympy.symbols."
    return message
