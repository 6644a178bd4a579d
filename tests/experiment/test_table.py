import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import InputError
from workbench.experiment.table import read_table

CLEAN = "t,theta,u\n0,1.5,-2\n0.5,1250.25,3\n1,-0.125,4\n"
TIMES, VALUES = [0, 0.5, 1], [[1.5, -2], [1250.25, 3], [-0.125, 4]]
NAMES = ["theta", "u"]


def read(folder, text, names=NAMES, **options):
    (folder / "log.csv").write_bytes(text.encode())
    return read_table(folder / "log.csv", names, **options)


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
