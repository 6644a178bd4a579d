"""Find the C compiler, and turn generated C into a loaded library through a cache that is keyed by content."""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import platformdirs

from workbench import progress

# These follow the user's flags, and so undo any fast-math among them. It drops the tests for NaN, and a library that
# is linked with it makes the whole process flush subnormal numbers to zero.
_ARITHMETIC = ("-O1", "-fno-fast-math", "-fno-unsafe-math-optimizations", "-fno-finite-math-only", "-fno-math-errno")
_NOT_IEEE = ("#define __FAST_MATH__ 1", "#define __FINITE_MATH_ONLY__ 1", "#define __GCC_IEC_559 0")
_FLAGS = (*_ARITHMETIC, "-fPIC", "-shared", "-w", "-pipe", "-fno-asynchronous-unwind-tables")
# The process has loaded the C library already, and reading it again would be half of the linker's time.
_WITH_GLIBC = ("-nostdlib", "-lmvec")
_LINES_SHOWN = 8  # of a compiler's complaint: its first errors name the cause
_DIGEST = hashlib.sha256().digest_size
_FAILED: set[Compiler] = set()


class CompileError(Exception):
    """The compiler could not build a library."""


@dataclass(frozen=True)
class Compiler:
    """A working compiler. Its predefined macros name its version and the processor's instruction sets."""

    command: tuple[str, ...]
    macros: str

    @property
    def width(self) -> int:
        """Doubles in one vector register."""
        return 8 if "__AVX512F__" in self.macros else 4 if "__AVX2__" in self.macros else 2

    @property
    def vector_maths(self) -> tuple[int, ...]:
        """The version of glibc's vector maths library, or () without one."""
        name, version = platform.libc_ver()
        usable = name == "glibc" and "__x86_64__" in self.macros
        return tuple(map(int, version.split(".")[:2])) if usable else ()

    def load(self, source: str, flags: tuple[str, ...] = ()) -> ctypes.CDLL:
        """The library for this source, compiled only if the cache has no intact copy."""
        options = (*_FLAGS, *flags, *(_WITH_GLIBC if self.vector_maths else ()), "-lm")
        key = hashlib.sha256(repr((self, options, source)).encode()).hexdigest()[:40]
        return _loaded(self, source, options, cache_folder() / f"{key}.so")


def cache_folder() -> Path:
    """Where compiled code is kept: `WORKBENCH_CACHE`, else the user's cache folder."""
    folder = os.environ.get("WORKBENCH_CACHE") or platformdirs.user_cache_dir("adp-workbench")
    return Path(os.path.expanduser(folder)).absolute()


def compiler() -> Compiler | None:
    """The compiler named by `CC`, else `cc`. None, said once, if it does not work."""
    return _probe(os.environ.get("CC") or "cc")


@cache
def _probe(setting: str) -> Compiler | None:
    try:
        command = _command(setting)
        try:
            return _identified((*command, "-march=native"))
        except CompileError:  # some processors have no such tuning
            return _identified(command)
    except FileNotFoundError:
        _interpret(f"No working C compiler was found (tried {setting})", "Install gcc or clang, or name one in CC.")
    except (CompileError, ValueError) as error:
        _interpret(f"The C compiler {setting} cannot be used", f"Check CC. The cause:\n{_first_lines(error)}")
    return None


def _command(setting: str) -> tuple[str, ...]:
    """A program's path, or a program and its flags. Quotes group words, and a backslash is part of a path."""
    words = shlex.shlex(setting, posix=True)
    words.whitespace_split = True
    words.escape = words.commenters = ""
    program, *flags = [setting] if shutil.which(setting) else words
    path = shutil.which(os.path.expanduser(program))
    if path is None:
        raise FileNotFoundError(program)
    return (os.path.abspath(path), *flags)  # it runs in another folder


def _identified(command: tuple[str, ...]) -> Compiler:
    macros = _run([*command, *_ARITHMETIC, "-E", "-dM", "-x", "c", "-"], tempfile.gettempdir()).splitlines()
    if set(macros) & set(_NOT_IEEE):
        raise CompileError("Its flags, such as -ffast-math, give up IEEE 754 arithmetic, which results rest on.")
    return Compiler(command, "\n".join(sorted(macros)))


def report_failure(compiler: Compiler, error: CompileError) -> None:
    """Say, once for each compiler, that it could not build a library, and what it printed."""
    if compiler not in _FAILED:
        _FAILED.add(compiler)
        reason = f"The C compiler {compiler.command[0]} could not build the generated code"
        _interpret(reason, f"The cause:\n{_first_lines(error)}")


def _interpret(reason: str, advice: str) -> None:
    progress.notice(f"{reason}, so CasADi's slower interpreter runs instead. {advice}")


def _first_lines(error: Exception) -> str:
    return "\n".join(f"    {line}" for line in str(error).splitlines()[:_LINES_SHOWN])


def _run(command: list[str], folder: str) -> str:
    try:
        done = subprocess.run(command, cwd=folder, input="", capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise CompileError(str(error)) from None
    if done.returncode:
        raise CompileError(done.stderr.strip() or f"exit status {done.returncode}")
    return done.stdout


@cache
def _loaded(compiler: Compiler, source: str, options: tuple[str, ...], path: Path) -> ctypes.CDLL:
    """Entries end in their own checksum, as loading a damaged library would crash the process."""
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[:-_DIGEST]).digest() == stored[-_DIGEST:]:
            return ctypes.CDLL(str(path))
    progress.report("compiling")
    with tempfile.TemporaryDirectory(prefix="workbench-") as scratch:
        built = Path(scratch, path.name)
        Path(scratch, "kernel.c").write_text(source, encoding="utf-8")
        _run([*compiler.command, "kernel.c", "-o", built.name, *options], scratch)
        try:
            return ctypes.CDLL(str(_store(built, path)))
        except OSError as error:
            raise CompileError(str(error)) from None


def _store(built: Path, path: Path) -> Path:
    """Put a library in the cache in one step, and return where to load it from. The cache may be read-only."""
    library = built.read_bytes()
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            staged = Path(staging, path.name)
            staged.write_bytes(library + hashlib.sha256(library).digest())
            staged.replace(path)
    except OSError:
        return built
    return path
