"""The compiler and the cache, seen from fresh processes."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sympy as sp

import workbench as wb
from workbench.codegen import Law, toolchain
from workbench.experiment import Rig

x, u, k = sp.symbols("x u k")
SOURCE = "int answer(void) { return 42; }"
# Only the toolchain module is loaded, so that the process starts without sympy.
LOAD = f"""
import runpy
print(runpy.run_path({toolchain.__file__!r})["compiler"]().load({SOURCE!r}).answer())
"""


def start(cache, folder):
    environment = os.environ | {"WORKBENCH_CACHE": str(cache), "PYTHONPATH": str(Path(wb.__file__).parents[1])}
    return subprocess.Popen(
        [sys.executable, "-c", LOAD], env=environment, cwd=folder, stdout=subprocess.PIPE, text=True
    )


def answer(process):
    return process.communicate(timeout=120)[0].strip()


def decay(rate=1.0, gain=1.5):
    plant = wb.Plant({x: -k * x + u}, [u], domain={x: (-1, 1)}, parameters={k: rate})
    run = wb.simulate(plant, {u: -gain * x}, initial_states=[1], times=[0, 1])
    assert run.states[0, 1, 0] == pytest.approx(np.exp(-rate - gain), abs=1e-9)
    return run


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a cache's folder"
    monkeypatch.setenv("WORKBENCH_CACHE", str(folder))
    return folder


def test_concurrent_processes_share_one_entry_and_leave_nothing_else(cache, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    assert [answer(process) for process in [start(cache, work) for _ in range(4)]] == ["42"] * 4
    (entry,) = cache.iterdir()
    written = entry.stat().st_mtime_ns
    assert answer(start(cache, work)) == "42"
    assert entry.stat().st_mtime_ns == written
    assert not list(work.iterdir())


@pytest.mark.parametrize("kept", [0, 3000])
def test_a_damaged_entry_is_built_again(cache, tmp_path, kept):
    answer(start(cache, tmp_path))
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:kept])
    assert answer(start(cache, tmp_path)) == "42"
    assert entry.stat().st_size > 3000


@pytest.mark.parametrize("obstacle", ["permissions", "file"])
def test_a_cache_that_cannot_be_written_still_gives_machine_code(cache, obstacle):
    cache.mkdir(mode=0o500) if obstacle == "permissions" else cache.write_text("")
    assert toolchain.compiler().load(SOURCE).answer() == 42


def test_the_key_holds_the_compiler_and_the_processor(cache):
    found = toolchain.compiler()
    for other in (found, toolchain.Compiler(found.command, found.macros + "\n#define __NEWER__ 1")):
        other.load(SOURCE)
    assert len(list(cache.iterdir())) == 2
    assert "__VERSION__" in found.macros


def test_new_weights_and_parameter_values_compile_nothing(cache):
    decay()
    for rate, gain in [(0.3, 2.5), (-1.0, 4.0), (1.0, 0.0001)]:
        decay(rate, gain)
    assert len(list(cache.iterdir())) == 1


def test_no_compiler_is_said_once(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    run = decay()
    decay(2.0)
    assert not Rig(run.plant).is_compiled(Law.of([x], [-1.5 * x]))
    assert caplog.text.count("No working C compiler") == 1


def test_a_compiler_that_fails_is_said_once(cache, monkeypatch, caplog, tmp_path):
    script = tmp_path / "broken cc"
    script.write_text('#!/bin/sh\ncase "$*" in *-dM*) exec cc "$@";; esac\necho math.h: not found >&2; exit 1\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", shlex.quote(str(script)))
    decay()
    decay(2.0)
    assert caplog.text.count("could not build") == 1
    assert "math.h: not found" in caplog.text and "Install gcc" not in caplog.text


def test_a_flag_that_the_compiler_refuses_is_shown(monkeypatch, caplog):
    monkeypatch.setenv("CC", "cc --no-such-flag")
    assert toolchain.compiler() is None
    assert caplog.text.count("--no-such-flag") >= 2 and "Install gcc" not in caplog.text


@pytest.mark.parametrize("setting", [r"tools\bin/my cc", r'"tools\bin/my cc" -g', r"~/tools\bin/cc -g"])
def test_a_path_to_the_compiler_is_taken_as_written(setting, cache, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CC", setting)
    Path(r"tools\bin").mkdir()
    for name in ("my cc", "cc"):
        Path(r"tools\bin", name).symlink_to(shutil.which("cc"))
    assert toolchain.compiler().load(SOURCE).answer() == 42


@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffinite-math-only"])
def test_fast_math_changes_neither_the_code_nor_the_process(flag, cache, monkeypatch):
    monkeypatch.setenv("CC", f"cc {flag}")
    library = toolchain.compiler().load("int is_nan(double x) { return x != x; }")
    assert library.is_nan(ctypes.c_double(np.nan))
    assert (np.array([1e-308]) / 1024 * 1024)[0] > 0.99e-308


def test_a_wrapper_that_forces_fast_math_is_not_used(monkeypatch, caplog, tmp_path):
    script = tmp_path / "cc"
    script.write_text('#!/bin/sh\nexec cc "$@" -ffast-math\n')
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))
    assert toolchain.compiler() is None and "IEEE 754" in caplog.text


def test_a_tilde_in_the_cache_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("WORKBENCH_CACHE", "~/x")
    assert toolchain.cache_folder() == tmp_path / "x"


def test_loading_code_leaves_the_floating_point_mode_alone(cache):
    decay()
    tiny, one = np.array([1e-308]), np.array([1.0])
    assert (tiny / 1024 * 1024)[0] > 0.99e-308
    assert (one + 2.0**-54)[0] == (one - 2.0**-55)[0] == 1.0


@pytest.mark.parametrize("command", ["clang", "cc -mno-avx512f", "cc -mno-avx"])
def test_other_compilers_and_vector_widths(command, monkeypatch):
    monkeypatch.setenv("CC", command)
    if not shutil.which(command.split()[0]) or toolchain.compiler() is None:
        pytest.skip(f"{command} does not work here")
    starts, times = np.linspace(-2, 2, 11), np.linspace(0, 2, 9)
    expected = 2 * np.arctan(np.tan(starts[:, None] / 2) * np.exp(-times))
    for limits in ({}, {u: (-5, 5)}):
        plant = wb.Plant({x: u}, [u], domain={x: (-1, 1)}, input_limits=limits)
        run = wb.simulate(plant, {u: -sp.sin(x)}, initial_states=starts, times=times)
        assert Rig(plant).is_compiled(Law.of([x], [-sp.sin(x)]))
        np.testing.assert_allclose(run.states[..., 0], expected, atol=1e-9)
