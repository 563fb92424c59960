import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import petvit
from benchmarks.heads import moved, save
from petvit.estimators.kinds import CLASSIFIERS, NAMES
from petvit.evaluation.metrics import METRICS
from petvit.features.block import ImageBlock
from petvit.features.registry import IMAGE_BLOCKS
from petvit.outcomes import OUTCOMES
from petvit.outcomes.classes import Classes
from petvit.scans.reading import read_scan
from petvit.storage.tables import read_table


def test_the_files_of_a_run_agree_with_each_other(trained):
    predictions = pd.read_csv(trained.folder / "predictions.tsv", sep="\t")
    assert [*predictions][:7] == [
        "subject",
        "session",
        "fold",
        "label",
        "predicted",
        "p_CN",
        "p_AD",
    ]
    assert (predictions["label"] == predictions["predicted"]).mean() > 0.9
    metrics = json.loads((trained.folder / "metrics.json").read_text())
    assert (metrics["positive_class"], metrics["primary"], metrics["simulated"]) == (
        "AD",
        "elm",
        True,
    )
    assert [*metrics["classifiers"]] == ["elm", "knn", "svm", "regional", "voxel"]
    for scores in metrics["classifiers"].values():
        for name in METRICS:
            assert scores[name]["ci95"][0] <= scores[name]["pooled"] <= scores[name]["ci95"][1]
            assert scores[name]["ci95"][0] < scores[name]["ci95"][1]
    by_fold = [rows for _, rows in predictions.groupby("fold")]
    elm = metrics["classifiers"]["elm"]
    assert elm["auc"]["folds"] == [roc_auc_score(r["label"] == "AD", r["p_AD"]) for r in by_fold]
    assert elm["brier"]["folds"] == pytest.approx(
        [((r["p_AD"] - (r["label"] == "AD")) ** 2).mean() for r in by_fold]
    )
    folds = pd.read_csv(trained.folder / "folds.tsv", sep="\t")
    pd.testing.assert_frame_equal(folds, predictions[["subject", "session", "fold"]])
    with np.load(trained.folder / "features.npz") as exported:
        assert list(exported["subject"]) == list(predictions["subject"])
        assert exported["features"].shape == (16, 26 * 49, 32)


def test_the_written_recipe_repeats_the_run(trained, training, quiet, tmp_path):
    again = petvit.run(training, tmp_path, recipe=trained.folder / "recipe.toml", **quiet)
    for name in ("predictions.tsv", "metrics.json", "recipe.toml"):
        assert (again.folder / name).read_text() == (trained.folder / name).read_text()


def test_random_labels_per_person_give_chance_on_real_features(everyone, small, tmp_path):
    subjects, accuracies = everyone["subject"].unique(), []
    for seed in range(6):
        labels = np.random.default_rng(seed).permutation(["CN", "AD"] * 8)
        shuffled = everyone.assign(
            label=everyone["subject"].map(dict(zip(subjects, labels, strict=True)))
        )
        result = petvit.run(shuffled, tmp_path, **small)
        assert (result.predictions.groupby("subject")["fold"].nunique() == 1).all()
        accuracies.append([scores["accuracy"].mean for scores in result.scores.values()])
    assert np.mean(accuracies, axis=0) == pytest.approx([0.5] * 5, abs=0.15)


def test_a_copy_under_another_name_is_refused_before_any_work(training, small, tmp_path):
    training.loc[3, "pet"] = str(shutil.copy(training["pet"][0], tmp_path / "copy.nii.gz"))
    with pytest.raises(petvit.LeakageError, match=r"sub-001 .* and sub-004"):
        petvit.run(training, tmp_path / "out", **small)
    assert not (tmp_path / "out").exists()


def test_a_turned_and_resampled_copy_is_refused_too(training, small, tmp_path):
    copy = moved(read_scan(nib.load(training["pet"][0])), np.random.default_rng(0))
    training.loc[3, "pet"] = str(save(copy, tmp_path / "copy.nii.gz"))
    with pytest.raises(petvit.LeakageError, match=r"sub-001 .* and sub-004"):
        petvit.run(training, tmp_path / "out", **small)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("tracer", ["fdg"] * 15 + ["fbb"], "(?s)mix.*fbb: 1 of the scans, first 002_S_0295"),
        ("label", ["CN"] * 12 + ["AD"] * 4, "AD has 4"),
        ("label", ["CN"] * 16, "two classes"),
        ("label", ["x", "y"] * 8, "--positive"),
    ],
)
def test_unusable_cohorts_are_refused_before_any_work(
    training, small, tmp_path, column, values, message
):
    with pytest.raises(petvit.PetvitError, match=message):
        petvit.run(training.assign(**{column: values}), tmp_path / "out", **small)
    assert not (tmp_path / "out").exists()


def test_failed_scans_are_left_out_and_listed(training, small, tmp_path):
    (tmp_path / "bad.nii.gz").write_text("<html>")
    (tmp_path / "empty").mkdir()
    training.loc[:2, "pet"] = [str(tmp_path / "bad.nii.gz")] * 2 + [str(tmp_path / "empty")]
    result = petvit.run(training, tmp_path / "out", **small)
    assert list(result.failed["subject"]) == ["sub-001", "sub-002", "sub-003"]
    assert list(result.predictions["subject"]) == list(training["subject"][3:])
    for text in (str(result), result.report.read_text()):
        assert "the file is a web page" in text
        assert "the folder holds no DICOM" in text

    before = (result.folder / "predictions.tsv").read_text()
    with pytest.raises(petvit.PetvitError, match=r"(?s)sub-001.*web page.*CN has 3"):
        petvit.run(training[:10], tmp_path / "out", **small)
    assert (result.folder / "predictions.tsv").read_text() == before


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.draws
def test_three_classes_with_awkward_names_stay_text(training, small, tmp_path):
    labels = ["<i>well</i>", "=1+1", "$\\ill$ [red]"]
    subjects = [
        '"><script>x</script>',
        "../../up",
        "a_b",
        "a.b",
        "AB",
        "患者",
        *training["subject"][6:],
    ]
    table = training.assign(subject=subjects, label=(labels * 6)[:16])
    result = petvit.run(table, tmp_path / "out", positive=labels[2], control=labels[0], **small)
    page = Page(result.report)
    assert "i" not in page.tags
    assert result.report.read_text().count("<script") == 1  # petvit's own
    assert all(text in page.text for text in [*labels, *subjects, "Simulated data"])
    assert sum(source.startswith("data:image/webp") for source in page.sources) == 16 + 3 * 4
    assert all(source.startswith(("data:", "#")) for source in page.sources)
    written = read_table(result.folder / "predictions.tsv", ["subject"])
    assert (list(written["subject"]), set(written["positive_class"])) == (subjects, {labels[2]})
    assert "\t=" not in (result.folder / "predictions.tsv").read_text()
    assert len({name.casefold() for name in result.scans["image"]}) == 16
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert petvit.load_model(result.folder).threshold is None


def test_a_new_block_of_features_needs_only_its_registration(
    training, small, tmp_path, monkeypatch
):
    """The mean of each axial slice, read by a logistic regression."""
    slabs = ImageBlock("axial means", lambda scan, *_: scan.volume.mean(axis=(0, 1)), np.ones_like)
    monkeypatch.setitem(IMAGE_BLOCKS, "slabs", slabs)
    monkeypatch.setitem(CLASSIFIERS, "slabs", replace(CLASSIFIERS["regional"], block="slabs"))
    monkeypatch.setitem(NAMES, "slabs", "Slabs")
    result = petvit.run(training, tmp_path, **small)
    assert result.scores["slabs"]["auc"].mean > 0.8
    assert "Slabs" in result.report.read_text()


def test_a_new_outcome_needs_only_its_registration(training, small, tmp_path, monkeypatch):
    class Odd(Classes):
        """Whether a score in the cohort is odd."""

        def stratify(self, cohort, recipe):
            labels = [("even", "odd")[int(entry.columns["score"]) % 2] for entry in cohort]
            relabelled = [replace(e, label=label) for e, label in zip(cohort, labels, strict=True)]
            return relabelled, ("even", "odd"), "even"

    options = small | {"settings": small["settings"] | {"outcome.kind": "odd"}}
    table = training.assign(score=range(16), label=["CN"] * 8 + ["AD"] * 8)
    with pytest.raises(petvit.PetvitError, match=r"outcome\.kind is 'odd'; give class"):
        petvit.run(table, tmp_path, **options)
    monkeypatch.setitem(OUTCOMES, "odd", Odd())
    result = petvit.run(table, tmp_path, **options)
    assert result.scores["elm"]["auc"].mean > 0.9 and "p_odd" in result.predictions
