import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import petvit
from benchmarks.heads import moved, save
from petvit.scans.reading import read_scan


@pytest.mark.parametrize("primary", ["elm", "knn", "svm", "regional"])
def test_any_primary_classifier_is_saved_whole(
    primary, training, other_study, backbone, quiet, tmp_path
):
    own = shutil.copytree(backbone, tmp_path / "weights")
    settings = {"encoder.backbone": own, "classifier.primary": primary}
    run = petvit.run(training, tmp_path / "run", settings=settings, **quiet)
    np.testing.assert_array_equal(
        run.predictions["p_AD"], run.scores[primary].predictions.probabilities[:, 1]
    )
    in_memory = petvit.predict(run.model, other_study, tmp_path / "a", **quiet).predictions
    shutil.rmtree(own)
    saved = petvit.predict(
        shutil.move(run.folder / "model", tmp_path / "m"), other_study, tmp_path / "b", **quiet
    )
    pd.testing.assert_frame_equal(saved.predictions, in_memory, atol=1e-5)
    assert list(saved.predictions["predicted"]) == list(other_study["label"])


def test_a_model_holds_no_pickle_name_or_path(trained, backbone):
    files = [path for path in (trained.folder / "model").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors"}
    content = b"".join(path.read_bytes() for path in files)
    for text in ("sub-0", "S_0295", ".nii", str(backbone.parent)):
        assert text.encode() not in content


@pytest.mark.draws
def test_an_external_test_leaves_out_and_names_training_people(
    trained, everyone, other_study, quiet, tmp_path
):
    pet = everyone.set_index(["subject", "session"])["pet"]
    turned = save(
        moved(read_scan(nib.load(pet["sub-005", "1"])), np.random.default_rng(0)),
        tmp_path / "t.nii.gz",
    )
    known = pd.DataFrame(
        [
            ("renamed", "1", turned, "CN"),
            ("renamed", "2", pet["sub-005", "2"], "CN"),
            ("sub-ADNI002S0295", "2", pet["sub-016", "2"], "ad"),
            ("SUB-007", "2", pet["sub-007", "2"], "CN"),
        ],
        columns=["subject", "session", "pet", "label"],
    )
    result = petvit.predict(
        trained.folder, pd.concat([other_study, known]), tmp_path / "out", **quiet
    )
    assert result.trained_on == {
        "renamed": "same scan",
        "sub-ADNI002S0295": "same ADNI identifier",
        "SUB-007": "same name and anatomy",
    }
    assert result.namesakes == list(other_study["subject"])
    assert list(result.predictions["in_training"]) == [False] * 4 + [True] * 4
    metrics = json.loads((result.folder / "metrics.json").read_text())
    assert (metrics["scans"], metrics["trained_on"]) == (4, result.trained_on)
    assert metrics["classifiers"]["elm"]["confusion"] == [[2, 0], [0, 2]]
    for text in (str(result), result.report.read_text()):
        assert "renamed (same scan)" in text
        assert "Training prevalence: CN 50.0%, AD 50.0%" in text


@pytest.mark.draws
def test_scores_cover_only_labelled_scans_and_none_stay_behind(
    trained, other_study, quiet, tmp_path
):
    result = petvit.predict(
        trained.folder, other_study.assign(label=["CN", "", "", ""]), tmp_path, **quiet
    )
    assert (result.scores["elm"]["specificity"].mean, result.scores["elm"]["auc"].mean) == (1, None)
    result = petvit.predict(trained.folder, nib.load(other_study["pet"][1]), tmp_path, **quiet)
    assert list(result.predictions["predicted"]) == ["AD"]
    assert not result.scores
    assert not (tmp_path / "metrics.json").exists()


def test_what_does_not_match_the_model_is_refused(
    trained, other_study, make_backbone, backbone, quiet, tmp_path
):
    def predict(table=other_study, **options):
        return petvit.predict(trained.folder, table, tmp_path, **quiet, **options)

    with pytest.raises(petvit.PetvitError, match="tracer is fbb, but the model's is fdg"):
        predict(other_study.assign(tracer="florbetaben"))
    with pytest.raises(petvit.PetvitError, match="'MCI' is not one of CN, AD"):
        predict(other_study.assign(label="MCI"))
    with pytest.raises(petvit.PetvitError, match=r"slices\.stride cannot be set"):
        predict(settings=["slices.stride=2"])
    with pytest.raises(petvit.PetvitError, match="not those that the model was trained with"):
        predict(settings={"encoder.backbone": make_backbone(1)})
    with pytest.raises(petvit.LeakageError, match="two subject names"):
        predict(other_study.assign(pet=other_study["pet"][0]))
    assert len(predict(settings={"encoder.backbone": backbone}).predictions) == 4


def test_amyloid_passed_off_as_fdg_gets_no_probability(trained, amyloid, quiet, tmp_path):
    result = petvit.predict(trained.folder, amyloid["pet"][0], tmp_path / "out", **quiet)
    assert "check the tracer" in result.failed["reason"][0]
    assert pd.read_csv(result.folder / "predictions.tsv", sep="\t").empty


def test_a_damaged_or_newer_model_is_explained(trained, tmp_path):
    folder = shutil.copytree(trained.folder / "model", tmp_path / "model")
    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(-100, 2)
        file.write(b"damage")
    with pytest.raises(petvit.PetvitError, match=r"damaged.*checksum"):
        petvit.load_model(folder)
    (folder / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(petvit.PetvitError, match=r"format 99.*upgrade"):
        petvit.load_model(folder)
    with pytest.raises(petvit.PetvitError, match="is not a model"):
        petvit.load_model(folder / "backbone")
