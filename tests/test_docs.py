"""Run the manual's Python examples, a page at a time, on the pendulum and beside a log of it."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from examples import ROOT, model

import workbench as wb

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pendulum_log():
    names, times = model("pendulum").variables, np.arange(0, 12, 0.002)
    states, torques, state = [], [], np.zeros(2)
    for probe in np.repeat(np.random.default_rng(0).choice([-0.5, 0.5], 60), 100):
        states.append(state)
        torques.append(-10 * state[0] - 2.5 * state[1] + probe)
        middle = state + 0.001 * np.array([state[1], 19.62 * np.sin(state[0]) + 4 * torques[-1]])
        state = state + 0.002 * np.array([middle[1], 19.62 * np.sin(middle[0]) + 4 * torques[-1]])
    columns = ["t", *(str(names[name]) for name in ("theta", "omega", "torque"))]
    return pd.DataFrame(np.column_stack([times, states, torques]), columns=columns)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "models", "models")
    frame = pendulum_log().assign(Angle=lambda log: log.theta)
    frame.to_csv("run1.csv", index=False)
    names = {**model("pendulum").variables, "np": np, "sp": sp, "frame": frame}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    results = [value for value in names.values() if isinstance(value, wb.Verification)]
    verdicts = [result.verdict for result in results if result.log is None or result.log.modelled]
    assert set(verdicts) <= {"verified"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text(encoding="utf-8")
    linked = [page.parent / target for target in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    named = [ROOT / path for path in re.findall(r"\b(?:models|benchmarks)/\w+\.py", text)]
    assert [path for path in linked + named if not path.exists()] == []
    assert set(re.findall(r"\bwb\.(\w+)", text)) <= set(wb.__all__)
