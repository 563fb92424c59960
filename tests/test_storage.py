import os
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petvit import PetvitError
from petvit.storage.atomic import replacing
from petvit.storage.cache import Cache
from petvit.storage.files import write_text
from petvit.storage.folders import claim
from petvit.storage.staging import StagingFolder
from petvit.storage.tables import read_table, write_table

CLEAN = [{"subject": "007", "label": "Démence"}, {"subject": "Müller", "label": "CN"}]
TEXT = "subject,label\n007,Démence\nMüller,CN\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("cp1252"),
        TEXT.replace(",", "\t").encode("utf-16"),
        TEXT.replace(",", ";").replace("\n", "\r\n").encode(),
        TEXT.replace(",", " , ").replace("\n", "\r").encode(),
        ("Study of 2020, all sites\n\n" + TEXT.replace("\n", "\n,\n\n")).encode(),
        TEXT.replace("subject,label", '"Subject", LABEL ').replace("\n", ",,\n").encode(),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    assert read_table(tmp_path / "t.csv", ["subject", "label"]).to_dict("records") == CLEAN


def test_a_workbook_whose_table_is_on_a_later_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about")
        pd.DataFrame(CLEAN).to_excel(book, sheet_name="scans", index=False, startrow=2)
    assert read_table(tmp_path / "t.xlsx", ["subject"]).to_dict("index") == dict(
        enumerate(CLEAN, 4)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;label\n1;CN\n", "no column named subject; its columns: id, label"),
        ("subject,label,Label\n1,CN,AD\n", "more than one column named label"),
        ("subject,label\n1,CN\n2,AD, early\n", "row 3: 3 cells under 2 headers"),
        ('subject,label\n1,"CN\n2,AD\n3,CN\n', "row 2: .* quote"),
        ("", "no column named subject or label"),
    ],
)
def test_ambiguous_tables_get_a_message(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(PetvitError, match=message):
        read_table(tmp_path / "t.csv", ["subject", "label"])


@given(st.lists(st.text("=+-@'\",;\t aé1", min_size=1).map(str.strip).filter(bool), min_size=1))
def test_written_text_is_no_formula_and_reads_back(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("table") / "t.tsv"
    write_table(path, pd.DataFrame({"subject": names, "n": -1.5}))
    assert list(read_table(path, ["subject", "n"])["subject"]) == names
    for cell in pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)["subject"]:
        assert cell[0] not in "=+-@" or cell[1:].isdigit()


@pytest.mark.parametrize("is_folder", [False, True])
def test_an_interrupted_write_keeps_the_old_content(tmp_path, is_folder):
    target = tmp_path / "out"
    file = target / "a" if is_folder else target
    file.parent.mkdir(exist_ok=True)
    file.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as new:
        new.mkdir() if is_folder else new.write_text("new")
        raise KeyboardInterrupt
    assert file.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_a_damaged_cache_entry_counts_as_missing(tmp_path):
    cache = Cache(tmp_path)
    cache.put("k", {"a": np.arange(40), "b": "text"})
    sound = cache.get("k")
    assert sound["a"].sum() == 780
    content = (tmp_path / "k.npz").read_bytes()
    for at in range(len(content)):
        (tmp_path / "k.npz").write_bytes(content[:at])
        assert cache.get("k") is None
        for bit in (1, 64):  # some bytes, such as the date, do not matter
            flipped = content[:at] + bytes([content[at] ^ bit]) + content[at + 1 :]
            (tmp_path / "k.npz").write_bytes(flipped)
            if (found := cache.get("k")) is not None:
                np.testing.assert_equal(found, sound)


def test_only_long_abandoned_partial_files_are_swept(tmp_path):
    old, recent, other = (tmp_path / f".{name}.partial" for name in ("a" * 32, "b" * 32, "mine"))
    for file in (old, recent, other):
        file.touch()
    for file in (old, other):
        os.utime(file, (0, 0))
    Cache(tmp_path).sweep()
    assert set(tmp_path.iterdir()) == {recent, other}


def test_ctrl_c_while_results_are_moved_leaves_them_all_new(tmp_path, monkeypatch):
    def write(text):
        with (staging := StagingFolder(tmp_path)).writing([]):
            for name in ("a", "b", "folder/c"):
                write_text(staging / name, text)

    def interrupted(*paths):
        monkeypatch.undo()
        shutil.move(*paths)
        raise KeyboardInterrupt

    write("old")
    monkeypatch.setattr(shutil, "move", interrupted)
    write("new")
    assert [(tmp_path / name).read_text() for name in ("a", "b", "folder/c")] == ["new"] * 3


def test_only_empty_or_own_folders_are_written_to(tmp_path):
    with claim(tmp_path / "out", "run"):  # noqa: SIM117
        with pytest.raises(PetvitError, match="another petvit"), claim(tmp_path / "out", "run"):
            pass
    with (
        pytest.raises(PetvitError, match="results of `petvit run`"),
        claim(tmp_path / "out", "predict"),
    ):
        pass
    with pytest.raises(PetvitError, match="did not make"), claim(tmp_path, "run"):
        pass
    with claim(tmp_path / "out", "run") as folder:
        assert folder == tmp_path / "out"
