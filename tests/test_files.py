import os
import shutil
import threading
from pathlib import Path

import pytest
from examples import ROOT
from hypothesis import given
from hypothesis import strategies as st

from workbench.errors import InputError
from workbench.files import check_writable, write_together


def contents(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir() if path.is_file()}


def released(study, tmp_path):
    return Path(shutil.copytree(ROOT / "tests/released" / study, tmp_path / study, copy_function=shutil.copy))


NAMES = st.sampled_from(["controller.c", "signal.csv", "other"])


@given(st.lists(st.tuples(st.sampled_from(["write", "remove", "edit", "delete"]), st.sets(NAMES, min_size=1))))
def test_whatever_happens_the_users_files_stay_and_ours_are_replaced(tmp_path_factory, steps):
    folder, expected = tmp_path_factory.mktemp("out"), {}
    for number, (action, names) in enumerate(steps):
        theirs = {name for name in names if expected.get(name, "").startswith("theirs")}
        if action == "edit":
            for name in names:
                expected[name] = f"theirs {number}"
                (folder / name).write_text(expected[name])
        elif action == "delete":
            for name in names & expected.keys():
                (folder / name).unlink()
                del expected[name]
        elif action == "remove":
            write_together(folder, dict.fromkeys(names))
            expected = {name: text for name, text in expected.items() if name not in names - theirs}
        elif theirs:
            with pytest.raises(InputError, match=min(theirs)):
                write_together(folder, dict.fromkeys(names, "ours"))
        else:
            write_together(folder, dict.fromkeys(names, f"ours {number}"))
            expected |= dict.fromkeys(names, f"ours {number}")
        assert contents(folder) == expected


@pytest.mark.parametrize("make", [Path.mkdir, lambda path: path.symlink_to("nowhere")])
def test_a_folder_or_a_link_is_the_users(tmp_path, make):
    make(tmp_path / "a")
    with pytest.raises(InputError, match="did not write"):
        write_together(tmp_path, {"a": "ours"})
    assert os.listdir(tmp_path) == ["a"]


def test_an_edit_while_the_files_are_staged_is_kept(tmp_path):
    def lines():
        (tmp_path / "a").write_text("theirs")
        yield "ours"

    with pytest.raises(InputError):
        write_together(tmp_path, {"a": lines(), "b": "ours"})
    assert contents(tmp_path) == {"a": "theirs"}


@pytest.mark.parametrize("study", ["verify", "explore", "sweep"])
def test_files_of_the_first_release_are_replaced_and_copies_kept(study, tmp_path):
    folder = released(study, tmp_path)
    (folder / "runs.sqlite").unlink(missing_ok=True)
    before = contents(folder)
    for _ in range(2):
        write_together(folder, dict.fromkeys(before, "new"))
    assert set(contents(folder).values()) == {"new"}
    assert [contents(copies) for copies in folder.glob("earlier-*")] == [before]


@pytest.mark.parametrize(
    ("study", "name", "edit", "seconds_later"),
    [
        ("verify", "controller.c", lambda text: text + "/* mine */\n", 0),
        ("verify", "controller.h", lambda text: "/* mine */\n" + text, 0),
        ("verify", "controller.c", lambda text: text.replace("a0=", "a0=2*"), 60),
        ("verify", "signal.csv", lambda _: "t,u\n0,1\n", 0),
        ("explore", "signal.csv", lambda text: text + "4,1\n", 60),
    ],
)
def test_an_edited_file_of_the_first_release_is_the_users(study, name, edit, seconds_later, tmp_path):
    path = released(study, tmp_path) / name
    path.write_text(edit(contents(path.parent).get(name)))
    os.utime(path, (0, path.stat().st_mtime + seconds_later))
    with pytest.raises(InputError, match=name):
        check_writable(path.parent, [name])


@pytest.mark.parametrize(("stop", "left"), [(KeyboardInterrupt, {"a": "new", "b": "new"}), (SystemExit, None)])
def test_a_stop_between_two_moves_disowns_nothing_and_an_interrupt_mixes_nothing(stop, left, tmp_path, monkeypatch):
    write_together(tmp_path, {"a": "old", "b": "old", "c": "old"})
    replace = Path.replace

    def stopped(source, target):
        replace(source, target)
        if target.name == "a":
            raise stop

    monkeypatch.setattr(Path, "replace", stopped)
    with pytest.raises(stop):
        write_together(tmp_path, {"a": "new", "b": "new", "c": None})
    check_writable(tmp_path, ["a", "b", "c"])
    assert left is None or contents(tmp_path) == left


def test_two_runs_never_mix_their_files(tmp_path, monkeypatch):
    rival = threading.Thread(target=write_together, args=(tmp_path, {"a": "second", "b": "second"}))
    replace = Path.replace

    def overtaken(source, target):
        replace(source, target)
        if target.name == "a" and rival.ident is None:
            rival.start()
            rival.join(0.3)

    monkeypatch.setattr(Path, "replace", overtaken)
    write_together(tmp_path, {"a": "first", "b": "first"})
    rival.join()
    assert contents(tmp_path) == {"a": "second", "b": "second"}
