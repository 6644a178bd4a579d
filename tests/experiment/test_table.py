import gzip

import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from workbench import InputError
from workbench.experiment.table import read_table
from workbench.experiment.table.reader import Range

CLEAN = "t,theta,u\n0,1.5,-2\n0.5,1250.25,3\n1,-0.125,4\n"
TIMES, VALUES = [0, 0.5, 1], [[1.5, -2], [1250.25, 3], [-0.125, 4]]
NAMES = ["theta", "u"]


def read(folder, text, names=NAMES, **options):
    (folder / "log.csv").write_bytes(text.encode())
    return read_table(folder / "log.csv", names, states=["theta"], **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "# " + CLEAN.replace(",", "   "),
        CLEAN.replace("\n", ",\n") + ",,,\n",
        CLEAN.replace("-", "−"),
        CLEAN.replace(",", ";").replace(".", ",", 3),
        '\ufeffBench "run, 7\r\n\r\n' + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n").upper(),
        "sep=;\nU;note;Time (s);theta [rad]\n-2;a, b;0;1.5\n\n  \n3;;0.5;1250.25\n4;c;1;-0.125",
        "t,theta,u\nms,rad,N\n0,1.5,-2\n500,1250.25,3\n1000,-0.125,4\n",
        "t,theta,u\n2024-01-01 09:00:00,1.5,-2\n2024-01-01 09:00:00.5,1250.25,3\n2024-01-01 09:00:01,-0.125,4\n",
        CLEAN.replace("\n1,", "\n0.5,1250.25,3\n1,"),
        CLEAN.replace("\n0.5,", "\n0.5,1250.25,-2\n0.5,"),
        CLEAN + "1.",
        CLEAN + "1.5,-",
        CLEAN + "\nTotal,3,4\nDone.\n",
        "__time,theta,u\n0,1.5,\n0,,-2\n0.5,,3\n0.5,1250.25,\n1,-0.125,\n1,,4\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    table = read(tmp_path, text)
    assert (table.times.tolist(), table.values.tolist()) == (TIMES, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\n" + CLEAN.replace("theta", "angle"), "row 2: there is no column theta.*theta=angle"),
        (CLEAN.replace("\n0.5,1250.25", "\n\n0.5,#REF!"), "row 4, column theta: '#REF!' is not a number"),
        (CLEAN.replace("3\n", "inf\n"), "row 3, column u"),
        (CLEAN.replace("1250", "1,250"), "row 3, column 4: the row has more cells"),
        (CLEAN.replace("1250", "1,250,000"), "row 3, column 4: the row has more cells"),
        (CLEAN.replace("1.5", "1,5,0"), "row 2, column 4: the row has more cells"),
        ("t;theta;u\n0;1,5;2\n1;1.250;3\n", "row 3, column theta: '1.250'"),
        ("t;theta;u\n0;1.250;2\n0,5;1;3\n", "row 2, column theta: '1.250'"),
        (CLEAN.replace("\n1,", "\n0.25,"), "row 4, column t: time runs backwards"),
        (CLEAN.replace("\n1,", "\n0.5,"), "row 4, column t: time stays"),
        ("t,theta,u,u\n0,1,2,3\n", "columns 3, 4 could each be u"),
        ("t,theta,u\n0,1,\n1,2,\n", "column u: it is empty"),
        ("t,theta,u\n0,1,2,7,\n1,2,3,8,\n", "row 2, column 4: the row has more cells"),
        (CLEAN.replace("t,", "t [ticks],"), "'ticks' is not a known unit of time"),
        (CLEAN.replace("theta", "theta (counts)"), "column theta: the unit 'counts' is not known"),
        ("t,theta,u\n45356.375,1,2\n45356.37501,1,2\n", "may be a spreadsheet's date"),
        ("t,theta,u\n", "no data"),
        ("0,1,2\n", "no header"),
        ("", "is empty"),
    ],
)
def test_refusals_name_the_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_an_empty_cell_stays_a_gap(tmp_path):
    table = read(tmp_path, CLEAN.replace("1250.25", ""))
    assert [table.place(*cell) for cell in table.empty_cells()] == [f"{tmp_path / 'log.csv'}, row 3, column theta"]


def test_names_that_differ_only_in_case_and_other_headings(tmp_path):
    table = read(tmp_path, "T,Force,t\n300,1,0\n", ["T", "u"], columns={"u": "force"})
    assert (table.times.tolist(), table.values.tolist()) == ([0], [[300, 1]])
    with pytest.raises(InputError, match="no column v"):
        read(tmp_path, "t,V\n0,1\n", ["V", "v"])


def test_frames_and_arrays():
    array = np.column_stack([TIMES, VALUES])
    frame = pd.DataFrame(array, columns=["t", "THETA", "u"])
    clocked = frame.drop(columns="t").set_index(pd.to_datetime(TIMES, unit="s"))
    for source in (array, frame, frame.set_index("t"), frame.to_dict("list"), frame.to_records(index=False), clocked):
        table = read_table(source, NAMES)
        assert (table.times.tolist(), table.values.tolist()) == (TIMES, VALUES)
    with pytest.raises(InputError, match="needs a column for each of t, theta, u"):
        read_table(array[:, :2], NAMES)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from([",.", ";,", ";.", "\t,", "|."]))
def test_numbers_survive_any_punctuation(tmp_path_factory, numbers, marks):
    text = "t,u\n" + "".join(f"{k},{number!r}\n" for k, number in enumerate(numbers))
    table = read(tmp_path_factory.mktemp("csv"), text.translate(str.maketrans(",.", marks)), ["u"])
    assert table.values[:, 0] == pytest.approx(numbers, rel=1e-11, abs=1e-300)


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Time (milliseconds)", "0|500|1000"),
        ("TIME [MS]", "0|500|1000"),
        ("time_us", "0|5e5|1e6"),
        ("t/ms", "0|500|1000"),
        ("TimeUS", "0|5e5|1e6"),
        ("timeMs", "0|500|1000"),
        ("t{ms}", "0|500|1000"),
        ("millis", "0|500|1000"),
        ("Time", "0 sec|0.5 sec|1 sec"),
        ("Time", "23:59:59.5|00:00:00|00:00:00.500"),
        ("Time", "00:00.0|00:00.5|00:01.0"),
        ("Time", "0 days 00:00:00|0 days 00:00:00.500000|0 days 00:00:01"),
        ("Time", "02-Jan-2024 09:00:00|02-Jan-2024 09:00:00.500|02-Jan-2024 09:00:01"),
        ("Time", "5 Mar 2024 09:00:00|5 Mar 2024 09:00:00.5|5 Mar 2024 09:00:01"),
        ("Time", "01/02/2024 23:59:59.5|02/02/2024 00:00:00|02/02/2024 00:00:00.5"),
        ("Time", "1/2/2024 11:59:59.5 PM|1/3/2024 12:00:00 AM|1/3/2024 12:00:00.5 AM"),
    ],
)
def test_times_become_seconds(tmp_path, heading, cells):
    text = f"{heading},u\n" + "".join(f"{cell},1\n" for cell in cells.split("|"))
    assert read(tmp_path, text, ["u"]).times == pytest.approx(TIMES)
    assert read(tmp_path, text, ["u"], columns={"t": heading}).times == pytest.approx(TIMES)


@pytest.mark.parametrize(
    ("heading", "column", "factor"),
    [
        ("theta [deg/s]", None, np.pi / 180),
        ("THETA (RPM)", None, np.pi / 30),
        ("theta_mm", None, 1e-3),
        ("theta [N*cm/s^2]", None, 1e-2),
        ("theta (degC)", None, 1),
        ("Angle [deg]", "Angle [deg]", np.pi / 180),
        ("Angle", "angle [deg]", np.pi / 180),
        ("theta", "[deg]", np.pi / 180),
        ("Angle [counts]", "Angle*-2*pi/2048", -np.pi / 1024),
        ("theta [deg]", 2, 2),
        ("/joint/position[0]", "/joint/position[0]", 1),
    ],
)
def test_units_and_factors(tmp_path, heading, column, factor):
    table = read(tmp_path, CLEAN.replace("theta", heading), columns=column and {"theta": column})
    assert table.values == pytest.approx(np.array(VALUES) * [factor, 1])


@pytest.mark.parametrize(
    ("unit", "bounds"), [("mm", (-2000, 2000)), ("%", (0, 1)), ("degC", (270, 300)), ("cm", (2, 400, 200))]
)
def test_a_unit_that_the_range_contradicts_is_refused(tmp_path, unit, bounds):
    with pytest.raises(InputError, match="the declared range"):
        read(tmp_path, f"t,u [{unit}]\n0,20\n1,25\n2,90\n", ["u"], ranges={"u": Range(*bounds)})


@pytest.mark.parametrize(
    ("unit", "expected", "values"),
    [
        ("cm", Range(0, 100, 30), [20, 25, 90]),
        ("cm", Range(0, 1, 0.3), [0.2, 0.25, 0.9]),
        ("%", Range(0, 1, 0.3), [0.2, 0.25, 0.9]),
        ("degC", Range(270, 400, 300), [293.15, 298.15, 363.15]),
    ],
)
def test_the_resting_value_tells_the_model_s_unit(tmp_path, unit, expected, values):
    table = read(tmp_path, f"t,u [{unit}]\n0,20\n1,25\n2,90\n", ["u"], ranges={"u": expected})
    assert table.values[:, 0] == pytest.approx(values) and unit in table.notes[0]


@pytest.mark.parametrize("word", ["NA", "-nan", "#N/A", "null"])
def test_words_for_a_gap(tmp_path, word):
    assert read(tmp_path, CLEAN.replace("1250.25", word)).empty_cells().tolist() == [[1, 1]]


WRITERS = {
    "log.xlsx": lambda frame, path: frame.to_excel(path, startrow=2),
    "log.parquet": lambda frame, path: frame.to_parquet(path),
    "log.npz": lambda frame, path: np.savez(path, rate=2.0, **frame),
    "log.mat": lambda frame, path: scipy.io.savemat(path, {"run": frame.to_dict("list")}),
    "log.csv.gz": lambda frame, path: path.write_bytes(gzip.compress(CLEAN.encode())),
    "log.txt": lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_kinds_of_file(tmp_path, name):
    WRITERS[name](pd.DataFrame(np.column_stack([TIMES, VALUES]), columns=["t", *NAMES]), tmp_path / name)
    table = read_table(tmp_path / name, NAMES)
    assert (table.times.tolist(), table.values.tolist()) == (TIMES, VALUES)
    (tmp_path / name).write_bytes(b"\1\2 damaged")
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name, NAMES)


def test_columns_that_may_be_absent(tmp_path):
    table = read(tmp_path, "k,u\n1,5\n2,6\n", step=0.1, optional=["theta"])
    assert (table.names, table.times.tolist(), table.values.tolist()) == (("t", "u"), [0, 0.1], [[5], [6]])


def test_a_huge_file_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.experiment.table.sources.MAX_VALUES", 8)
    with pytest.raises(InputError, match="the limit is 8"):
        read(tmp_path, CLEAN.replace("1.5", '"'))
