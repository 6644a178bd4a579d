import base64
import json
import os
import re
import shutil
import subprocess
from functools import cache
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import sympy as sp
from examples import model
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.certify.inner_box import inner_box
from workbench.codegen import Law
from workbench.report.charts import COLOURS, bars, chart
from workbench.report.mathml import typeset
from workbench.report.page import Equations, Page, Section, Table, number, percentage, rounded
from workbench.report.planes import planes

HOSTILE = '</title><script>alert("$x^{")</script>'


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@cache
def hostile_report():
    a, b, c, force = (sp.Symbol(f"{HOSTILE}{k}") for k in "abcu")
    rates = {a: b, b: sp.Piecewise((a, a > 0.5), (2 * a**2 * sp.sign(a), True)) / 9 + force, c: a - c}
    plant = wb.Plant(rates, [force], domain=dict.fromkeys(rates, (-1, 1)), input_limits={force: (-3, 3)})
    problem = wb.Problem(plant, a**2 + b**2 + c**2 + force**2)
    return wb.verify(problem, wb.OffPolicy(degree=4), name=HOSTILE, description=HOSTILE, time_budget=0.3).page().html()


def test_users_text_stays_text_and_nothing_is_fetched():
    tags = Tags(hostile_report())
    assert HOSTILE in tags.text
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in tags.found}
    images = [attributes["src"] for tag, attributes in tags.found if tag == "img"]
    assert len(images) >= 8 and all(source.startswith("data:") for source in images)
    for source in images:
        drawing = ElementTree.fromstring(base64.b64decode(source.split(",")[1]))
        assert not any(element.tag.endswith("script") for element in drawing.iter())


def test_the_papers_report_has_its_figures_and_table():
    file = model("lee_example_2_case_2")
    text = Tags(wb.verify(file.problem, file.learner(None)).page().html()).text
    for words in (
        "Critic weights",
        "Actor weights",
        "x1 while learning",
        "less exact value",
        "less exact u",
        "-0.666667",
    ):
        assert words in text


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (percentage(2.7, 2), "270%"),
        (number(123456.0), "123500"),
        (number(1e100), "1e100"),
        (number(-1.5e-7), "-1.5e-7"),
    ],
)
def test_numbers_take_an_exponent_only_when_they_need_one(shown, expected):
    assert shown == expected


def test_only_a_bar_that_is_cut_off_is_marked():
    blocks = []
    with chart(blocks, "", "", "") as axes:
        bars(axes, {"short": 1, "long": 270}, COLOURS, cap=8)
        assert [(bar.get_width(), bool(bar.get_hatch())) for bar in axes.patches] == [(1, False), (8, True)]
    assert blocks[0].svg.count("cut off") == 1 and "270, cut off" in blocks[0].svg


def test_a_matrix_is_labelled_and_loses_only_rounding():
    table = Table.of_matrix("P", [[1e9, 1e-16], [1e-16, 1e-9]], "ab", "ab")
    assert (table.header, table.rows) == (["P", "a", "b"], [["a", 1e9, 0], ["b", 0, 1e-9]])


def test_a_written_page_links_the_files_beside_it(tmp_path):
    x, u = sp.symbols("x u")
    report = wb.certify_controller(wb.Plant({x: u}, [u], domain={x: (-1, 1)}), {u: -x}).write(tmp_path)
    links = {attributes["href"] for tag, attributes in Tags(report.read_text(encoding="utf-8")).found if tag == "a"}
    assert links == {path.name for path in tmp_path.glob("[!.]*")} - {"report.html"} and "controller.c" in links


@given(st.floats(1e-200, 1e200))
def test_bounds_are_rounded_outward(bound):
    assert (
        0.9999 * bound <= float(rounded(bound, up=False)) <= bound <= float(rounded(bound, up=True)) <= 1.0001 * bound
    )


def awkward_page():
    x, spin, roll = sp.symbols("x spin roll")
    long = sum((k + 1.2345) * spin**k * sp.sin(roll) for k in range(12))
    nested = sp.Max(-3, sp.Min(3, x * sp.tanh(long) / (1 + long**2)), evaluate=False)
    names = sp.symbols("a_long_name:12")
    wide = Table.of_matrix("K", np.full((1, 12), -1.2345e-5), [x], names, "A caption that goes on and on. " * 9)
    return Page("awkward", "test", [Section("All", [Equations([(x, 3 * 2**x), (x, nested)]), wide])]).html()


PROBE = """<script>
const measure = frame => {
  const page = frame.contentDocument, root = page.documentElement;
  const all = selector => [...page.querySelectorAll(selector)];
  const style = element => frame.contentWindow.getComputedStyle(element);
  const clipped = all("body *").filter(e => style(e).overflowX == "auto" && e.scrollWidth > e.clientWidth + 1);
  const [three, two] = all("mn").map(number => number.getBoundingClientRect());
  return {
    overflow: root.scrollWidth - root.clientWidth,
    broken: [...page.images].filter(image => !image.naturalWidth).length,
    clipped: clipped.length,
    without_cue: clipped.filter(e => !style(e).backgroundImage.includes("gradient")).length,
    clipped_text: clipped.filter(e => e.matches(".right") || e.querySelector(".caption")).length,
    gap: two.left - three.right,
  };
};
onload = () => { document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(measure)) };
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser_pages_fit_their_width_equations_wrap_and_every_chart_shows(tmp_path):
    (tmp_path / "awkward.html").write_text(awkward_page(), encoding="utf-8")
    (tmp_path / "report.html").write_text(hostile_report(), encoding="utf-8")
    frames = [(name, width) for name in ("awkward", "report") for width in (390, 1280)]
    shown = "".join(f'<iframe src="{name}.html" style="border:0;width:{width}px"></iframe>' for name, width in frames)
    (tmp_path / "probe.html").write_text(PROBE + shown)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "probe.html").as_uri()]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    found = json.loads(re.search("<body>(.*)</body>", output, re.DOTALL)[1])
    assert [(page["overflow"], page["broken"], page["without_cue"]) for page in found] == [(0, 0, 0)] * 4
    for page in found[:2]:
        assert (page["clipped"], page["clipped_text"]) == (1, 0)  # the wide table alone
        assert page["gap"] > 4  # pixels between the 3 and the 2 of 3 * 2**x


def test_a_sign_that_leaves_a_function_joins_the_sign_of_its_term():
    x, y = sp.symbols("x y")
    shown = Tags(typeset(x + sp.Rational(21, 10) * sp.tanh(-x / 70 + y / 30 + sp.Rational(1, 11), evaluate=False))).text
    assert "+−" not in shown and "−−" not in shown


def test_the_first_screen_gives_the_proved_box_and_the_record_one_in_the_region():
    x, v, u = sp.symbols("x v u")
    plant = wb.Plant({x: v, v: x - 1000 + u}, [u], domain={x: (999.99, 1000.03), v: (-2, 2)}, equilibrium={x: 1000})
    result = wb.verify(wb.Problem(plant, (x - 1000) ** 2 + v**2 + u**2), time_budget=0.5)
    box = result.to_dict()["proved_starts"]
    heights = [result.region.lyapunov.subs({x: a, v: b}) / result.region.level for a in box["x"] for b in box["v"]]
    assert 0.8 < max(heights) <= 1 and box["x"][0] < 1000 < box["x"][1]
    opening = Tags(result.page().html().split('<table class="claims"')[0]).text
    low, high = result.settling.starts[x]
    assert f"{low} to {high}" in opening and "Assumptions" in opening and "controller.c" in opening
    assert f"x from {low} to {high}" in repr(result)


def test_the_picture_and_the_box_stop_at_a_pass_to_another_piece():
    x = sp.Symbol("x")
    plant = wb.Plant({x: -x}, domain={x: (-1, 1)})
    y = 1000 * plant.x[0]
    function = 3 * y**2 + 2 * y**3 + y**4 / 100  # rises just above 1 near y = -1, then falls far below zero
    outline = planes(plant)[0].outline(Law.of(plant.unit.z, [plant.unit.to_unit(function)]), 1.0)
    assert -1e-3 < outline.min() < -7e-4
    assert -1e-3 < inner_box(plant, function, 1.0)[plant.x[0]][0] < -7e-4


def test_a_page_on_which_nothing_is_proved_does_not_say_verified():
    x = sp.Symbol("x")
    result = wb.sweep(wb.Plant({x: -x}, domain={x: (-1, 1)}), runs=2)
    assert result.verdict == "verified" and not re.search(r"(?<!\.)verified", Tags(result.page().html()).text)
