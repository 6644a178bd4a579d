"""Run a model file, and turn whatever goes wrong in it into a message that shows the user's own line."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.model.problem import Problem


@dataclass(frozen=True)
class ModelFile:
    """The top-level names that a model file defined."""

    path: Path
    variables: dict[str, Any]

    @property
    def problem(self) -> Problem:
        """The file's `problem`."""
        problem = self.variables.get("problem")
        if not isinstance(problem, Problem):
            found = (
                "does not define `problem`" if problem is None else f"defines `problem` as a {type(problem).__name__}"
            )
            raise InputError(f"{self.path} {found}. End it with: problem = wb.Problem(plant, cost=...)")
        return problem


def load(path: Path) -> ModelFile:
    """Run a Python file. Like a script, it can import the files beside it."""
    if not path.is_file():
        raise InputError(f"There is no model file at {path}. Check the path, or start one with `workbench new NAME`.")
    folder, wrote_bytecode = str(path.resolve().parent), sys.dont_write_bytecode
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
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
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
    if isinstance(error, NameError):
        return f"{message}. Import it, or create it with sympy.symbols."
    return message
