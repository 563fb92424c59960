"""A repeated command redoes what has changed, and nothing else."""

import os
import re
import shutil
from collections import Counter
from dataclasses import fields, is_dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from processes import contents, entries

import petvit
from petvit.cohorts.cohort import Entry
from petvit.cohorts.reading import read_cohort
from petvit.execution.workspace import Workspace
from petvit.outcomes import classes
from petvit.outputs import summaries
from petvit.stages import explain, extract, hashing, preprocess, preprocess_scan
from petvit.storage import files


@pytest.fixture
def work(monkeypatch):
    """Counts the slow calls that this process makes."""
    counts = Counter()

    def count(owner, name):
        function = getattr(owner, name)

        def counted(*arguments, **options):
            counts[name] += 1
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    count(preprocess, "preprocess_scan")
    count(extract.Encoder, "__call__")
    count(classes, "fit_classifiers")
    count(hashing, "digest")
    count(explain, "volume_contributions")
    monkeypatch.setattr(files, "_SETTLED_NS", 2 * 10**7)
    return counts


@pytest.fixture
def study(trained, training, small, tmp_path):
    """Runs in a folder whose cache starts with the preprocessing and features of 12 scans."""
    workspace = Workspace(tmp_path / "out", "run", 1, False, small["cache"])
    cohort = read_cohort(training[:12])
    scans = preprocess.Preprocessing(cohort, trained.model.recipe.preprocess, workspace).scans()
    extract.extract_features(
        scans, extract.Encoder.of(trained.model.recipe, "fdg", "auto"), workspace
    )
    (tmp_path / "out/cache").mkdir(parents=True)
    (tmp_path / "out/.petvit").write_text("run")
    for name in workspace.cache.used:
        shutil.copy(small["cache"] / name, tmp_path / "out/cache")

    def run(table=training[:12], **changes):
        settings = small["settings"] | {k.replace("_", ".", 1): v for k, v in changes.items()}
        return petvit.run(table, tmp_path / "out", settings=settings, progress=False)

    return run


def times(folder):
    return {file: file.stat().st_mtime_ns for file in contents(folder)}


def assert_same(ours, theirs):
    assert type(ours) is type(theirs) or isinstance(ours, float)
    if isinstance(ours, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, check_column_type=False)
    elif is_dataclass(ours):
        for field in fields(ours):
            assert_same(getattr(ours, field.name), getattr(theirs, field.name))
    elif isinstance(ours, dict):
        assert [*ours] == [*theirs]
        for key in ours:
            assert_same(ours[key], theirs[key])
    else:
        np.testing.assert_equal(ours, theirs)


def test_an_unchanged_rerun_reads_no_scan_and_returns_the_same(study, training, work):
    table = training[:12].assign(site=["a", "a", "b"] * 4, age=range(60, 72))
    first = study(table)
    before = times(first.folder)
    work.clear()
    assert_same(first, again := study(table))
    assert not work and times(first.folder) == before
    assert str(again) == str(first)

    (first.folder / "predictions.tsv").write_text("edited")
    Path(first.folder, first.scans["image"][0]).unlink()
    study(table)
    assert set(times(first.folder)) == set(before)
    assert len(pd.read_csv(first.folder / "predictions.tsv", sep="\t")) == 12
    for change in ({"age": range(70, 82)}, {"label": ["AD", "CN"] * 6}):
        work.clear()
        study(table := table.assign(**change))
        assert set(work) == {"fit_classifiers"}


def test_more_scans_or_another_classifier_redo_only_their_part(study, training, work):
    before = times(study().folder)
    work.clear()
    folder = study(training[:14]).folder
    assert (work["preprocess_scan"], work["__call__"], work["digest"]) == (2, 2, 2)
    work.clear()
    assert study(training[:14], classifier_primary="svm").model.classifier.name == "svm"
    assert set(work) == {"fit_classifiers"}
    for file, written in before.items():
        if file.name.startswith("sub-"):
            assert (file.stat().st_mtime_ns == written) != ("evidence" in file.name)
    work.clear()
    study(training[:14], slices_stride=20)
    assert (work["preprocess_scan"], work["__call__"]) == (0, 14)
    assert len(entries(folder)) == 6 * 14  # each scan's image, three blocks and two strides


def test_damaged_entries_are_rebuilt(study, work):
    first = study()
    holding = {name: file for file in entries(first.folder) for name in np.load(file)}
    features, regional, large = (holding[name] for name in ("features", "array", "image"))
    sound = {file: dict(np.load(file)) for file in (features, regional, large)}
    for file in (features, regional):
        file.write_bytes(b"")
    with large.open("r+b") as file:
        file.seek(500_000)
        file.write(b"damage")
    for file in first.folder.glob(".petvit.json"):
        file.write_text("[1")
    work.clear()
    pd.testing.assert_frame_equal(study().predictions, first.predictions, atol=1e-6)
    assert (work["preprocess_scan"], work["__call__"]) == (1, 1)
    np.testing.assert_equal({file: dict(np.load(file)) for file in sound}, sound)


def test_refits_to_shuffled_labels_are_kept(study, work):
    first = study(evaluate_permutations=3, evaluate_folds=2)
    fits = 2 + 1  # the folds and the final model
    assert work["fit_classifiers"] == fits + 3 * 2
    first.report.unlink()
    assert (
        study(evaluate_permutations=3, evaluate_folds=2).review.permutation
        == first.review.permutation
    )
    assert work["fit_classifiers"] == 2 * fits + 3 * 2


def test_evidence_that_needs_the_network_is_kept(study, work):
    first = study(encoder_pooling="class")
    first.report.unlink()
    pd.testing.assert_frame_equal(study(encoder_pooling="class").regions, first.regions)
    assert work["volume_contributions"] == 12


def test_fits_past_a_page_go_to_further_pages(study, training, monkeypatch):
    monkeypatch.setattr(summaries, "_FITS_PER_PAGE", 5)
    result = study()
    pages = [result.report, *sorted(result.folder.glob("fits/*"))]
    shown = [re.findall(r'alt="The fit of (\S+)', page.read_text()) for page in pages]
    assert [*map(len, shown)] == [5, 5, 2]
    assert [name for names in shown for name in names] == [
        *result.scans.sort_values("fit")["subject"]
    ]
    assert 'href="fits/3.html"' in result.report.read_text()
    assert [page.name for page in study(training[:10]).folder.glob("fits/*")] == ["2.html"]


def test_a_file_changed_under_its_old_size_and_time_is_noticed(training, work, tmp_path):
    for number in range(2):
        nib.load(training["pet"][number]).to_filename(tmp_path / f"{number}.nii")
    path, options = tmp_path / "0.nii", {"tracer": "fdg", "progress": False}
    first, old = petvit.preprocess(path, tmp_path / "out", **options), path.stat()
    path.write_bytes((tmp_path / "1.nii").read_bytes())
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert path.stat().st_size == old.st_size
    second = petvit.preprocess(path, tmp_path / "out", **options)
    assert not second.regional_means.equals(first.regional_means)


def test_a_file_that_changes_while_it_is_read_is_not_kept(training, tmp_path, monkeypatch):
    path, read = Path(shutil.copy(training["pet"][0], tmp_path)), preprocess_scan.read_images

    def replaced(*arguments):
        shutil.copy(training["pet"][1], path)
        return read(*arguments)

    monkeypatch.setattr(preprocess_scan, "read_images", replaced)
    with pytest.raises(petvit.PetvitError, match="changed during the run"):
        petvit.preprocess(path, tmp_path / "out", tracer="fdg", progress=False)
    assert not entries(tmp_path / "out")


def test_a_failure_that_was_not_the_scans_is_tried_again(training, quiet, tmp_path, monkeypatch):
    def no_memory(*_):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(preprocess_scan, "read_images", no_memory)
        assert "memory ran out" in str(petvit.preprocess(training[:1], tmp_path, progress=False))
    assert petvit.preprocess(training[:1], tmp_path, progress=False).failed.empty


def test_only_petvits_own_files_are_replaced_or_removed(study, training):
    folder = study(training[:12].assign(site=["a", "a", "b"] * 4)).folder
    own = [folder / n for n in ("figures/roc-final.svg", "tables/mine.tsv", "model/notes.txt")]
    for file in own:
        file.write_text("mine")
    assert (folder / "tables/sites.tsv").exists()
    study()
    assert not (folder / "tables/sites.tsv").exists()
    assert [file.read_text() for file in own] == ["mine"] * 3

    training[:12].to_csv(folder / "folds.tsv", sep="\t")
    before = contents(folder)
    with pytest.raises(petvit.PetvitError, match=r"would overwrite the input .*folds\.tsv"):
        study(folder / "folds.tsv")
    assert contents(folder) == before


def test_the_keys_by_which_checkpoints_are_found_stay_the_same(tmp_path):
    (tmp_path / "a.nii").write_text("scan")
    settings = preprocess_scan.key_parts(petvit.load_recipe("suvr").preprocess)
    assert (
        preprocess_scan.scan_key(Entry("a", "", tmp_path / "a.nii", "fdg"), settings)[:32]
        == "8d8d6803e1b32947df303be746802785"
    )
