"""Defaults that have to follow the scan, the reference region or the machine."""

import errno
import json
import shutil
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from filelock import Timeout
from typer.testing import CliRunner

import petvit
from petvit.brain.atlas import aal2, centiloid_voi
from petvit.brain.grid import MNI
from petvit.cli import app
from petvit.preprocessing import pipeline
from petvit.preprocessing.centiloid import why_no_centiloid
from petvit.stages.extract import slicer_for
from petvit.storage import locks
from petvit.storage.folders import claim


@pytest.mark.parametrize("own_mask", [False, True])
def test_the_window_follows_the_reference(own_mask, training, quiet, tmp_path):
    nib.save(MNI.image(centiloid_voi("Pons").astype(np.uint8)), mask := tmp_path / "mask.nii")
    settings = {"preprocess.reference": mask if own_mask else "pons"}
    result = petvit.preprocess(training[:1], tmp_path / "out", settings=settings, **quiet)
    image = nib.load(result.folder / result.scans["image"][0]).get_fdata()
    precuneus = image[aal2().mask("Precuneus")]
    _, high = slicer_for(petvit.load_recipe("suvr", settings), "fdg").window
    assert (precuneus > high).mean() < 0.02 < 0.2 < (precuneus > 1.6).mean()
    assert precuneus.mean() > 0.6 * high


def test_a_window_that_was_set_or_stored_stays():
    pons = petvit.load_recipe(settings={"preprocess.reference": "pons"})
    assert pons.changed({"preprocess.reference": "auto"}) == petvit.load_recipe()
    stored = petvit.load_recipe(
        settings=["preprocess.reference=pons", "slices.fdg_window=[0.3,1.6]"]
    )
    assert stored.changed({"slices.stride": 4}).slices.fdg_window == (0.3, 1.6)


@pytest.mark.parametrize(
    ("tracer", "minutes", "given"),
    [
        ("fbb", (90, 110), True),
        ("fbb", (80, 100), True),
        ("fbb", None, True),
        ("fbb", (47, 67), False),
        ("fbp", (50, 60), True),
        ("fbp", (100, 120), False),
    ],
)
def test_an_equation_holds_near_its_own_window(tracer, minutes, given):
    assert (why_no_centiloid(tracer, False, minutes) == "") == given


def test_no_centiloid_on_an_assumed_tracer_or_at_the_wrong_time(amyloid, small, quiet, tmp_path):
    options = small | {"settings": small["settings"] | {"evaluate.folds": 3}}
    model = petvit.run(amyloid, tmp_path / "run", **options).model
    scan = Path(shutil.copy(amyloid["pet"][0], tmp_path))

    assumed = petvit.predict(model, scan, tmp_path / "new", **quiet)
    assert "fbb, was assumed" in str(assumed)
    assert assumed.scans["centiloid"].isna().all() and len(assumed.predictions) == 1
    assert "Centiloids" not in assumed.report.read_text()
    stated = petvit.predict(model, scan, tmp_path / "new", tracer="fbb", **quiet)
    assert "assumed" not in str(stated) and stated.scans["centiloid"].notna().all()

    times = {"InjectionStart": -50 * 60, "FrameTimesStart": [0], "FrameDuration": [1200]}
    scan.with_name("sub-001_ses-1_pet.json").write_text(json.dumps(times))
    early = petvit.preprocess(scan, tmp_path / "early", tracer="fbb", **quiet)
    assert early.failed.empty and early.scans["centiloid"].isna().all()
    assert "90 to 110 minutes" in early.scans["no_centiloid"][0]


@pytest.mark.parametrize("kind", [RuntimeError, ZeroDivisionError, KeyError, TypeError])
def test_a_programming_error_is_not_blamed_on_the_scan(kind, training, tmp_path, monkeypatch):
    def broken(*_, **__):
        warnings.warn("a library's remark", stacklevel=1)
        raise kind("a slip")

    monkeypatch.setattr(pipeline, "normalise", broken)
    arguments = ["preprocess", training["pet"][0], "--tracer", "fdg", "-o", str(tmp_path)]
    with warnings.catch_warnings(record=True) as shown:
        result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 2 and not shown
    assert kind.__name__ in result.output and "working on sub-001" in result.output
    assert not (tmp_path / "scans.tsv").exists()


def test_what_a_file_browser_leaves_does_not_make_a_folder_used(tmp_path):
    for name in (".DS_Store", "._.DS_Store", "Thumbs.db", "desktop.ini"):
        (tmp_path / name).write_text("its own")
    with claim(tmp_path, "run"):
        assert (tmp_path / ".DS_Store").read_text() == "its own"


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_lock_holds_without_flock(code, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(code, "no flock here")

    monkeypatch.setattr("fcntl.flock", unsupported)
    monkeypatch.setattr(locks, "_LEASE_S", 0.3)
    for _ in range(2):
        with (
            claim(tmp_path, "run"),
            pytest.raises(Timeout),
            locks.locked(tmp_path / ".petvit.lock", wait=False),
        ):
            pass
