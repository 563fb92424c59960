"""One route and one reference region per study, and scans that the user leaves out."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import petvit
from benchmarks.anatomy import ct_of
from benchmarks.heads import save
from petvit.brain.atlas import centiloid_voi
from petvit.brain.grid import MNI, Grid, read_image
from petvit.brain.tissues import brain_mask
from petvit.cli import app
from petvit.scans.scan import Scan
from petvit.simulation.heads import Head


def ball(centre, radius=12):
    return MNI.image((np.linalg.norm(MNI.points() - centre, axis=-1) < radius).astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "voi"),
    [("Whole cerebellum", "WhlCbl"), ("cerebellar-gray", "CerebGry"), ("pons", "Pons")],
)
def test_the_reference_region_has_a_mean_of_one(training, quiet, tmp_path, name, voi):
    settings = {"preprocess.reference": name}
    result = petvit.preprocess(training[:1], tmp_path, settings=settings, **quiet)
    image, _ = read_image(result.folder / result.scans["image"][0])
    assert image[centiloid_voi(voi)].mean() == pytest.approx(1, abs=1e-5)
    assert abs(image[brain_mask()].mean() - 1) > 0.01


def test_unusable_reference_masks(training, quiet, tmp_path):
    def attempt(image):
        image.to_filename(tmp_path / "mask.nii")
        settings = {"preprocess.reference": tmp_path / "mask.nii"}
        return petvit.preprocess(table, tmp_path / "out", settings=settings, **quiet)

    table = training[:1]
    with pytest.raises(petvit.PetvitError, match="give a mask in MNI space"):
        attempt(ball([70, 70, 70]))
    with pytest.raises(petvit.PetvitError, match="give a single region"):
        attempt(MNI.image(np.arange(91, dtype=np.uint8) * brain_mask()))
    with pytest.raises(petvit.PetvitError, match="give one of auto, global"):
        petvit.load_recipe(settings=["preprocess.reference=cerebelum"])

    level = attempt(ball([-20, -10, 30])).scans["reference_level"][0]
    assert attempt(ball([-45, -20, 5])).scans["reference_level"][0] > 1.2 * level
    image = nib.load(table["pet"][0])
    top = np.flatnonzero(image.get_fdata().max(axis=(0, 1)) > 0.6 * image.get_fdata().max())[-1]
    table = table.assign(pet=[image.slicer[:, :, : top - 2]])
    assert (
        "of the reference region is in" in attempt(ball([-8, -30, 74], 5)).failed["reason"].item()
    )


@pytest.fixture(scope="module")
def with_ct(simulated, everyone, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("ct"), np.random.default_rng(0)
    table = everyone[:16:2].assign(ct="")
    for row in table.index:
        tissue, affine = read_image(simulated.cohort.parent / simulated.truth["tissues"][row])
        head = Head(tissue.astype(np.uint8), tissue < 0, Grid(tissue.shape, affine))
        table.loc[row, "ct"] = str(save(ct_of(head, rng), folder / f"{row}.nii.gz"))
    return table


def test_a_ct_drives_the_warp_to_much_the_same_result(with_ct, trained, quiet, tmp_path):
    result = petvit.preprocess(with_ct[:1], tmp_path, settings=["preprocess.route=ct"], **quiet)
    by_ct, by_pet = (r.regional_means.iloc[0, 2:].astype(float) for r in (result, trained))
    assert 0 < np.median(abs(by_ct / by_pet - 1)) < 0.03


@pytest.mark.slow
def test_a_model_keeps_its_route_and_its_mask(with_ct, small, quiet, tmp_path):
    ball([0, -60, -35]).to_filename(tmp_path / "mask.nii.gz")
    settings = {"preprocess.route": "ct", "preprocess.reference": tmp_path / "mask.nii.gz"}
    settings |= small["settings"] | {"evaluate.folds": 2}
    study = petvit.run(with_ct, tmp_path / "run", settings=settings, **quiet)
    assert study.failed.empty
    shutil.move(study.folder / "model", tmp_path / "moved")
    (tmp_path / "mask.nii.gz").unlink()

    pet, ct = with_ct["pet"][0], with_ct["ct"][0]
    with pytest.raises(petvit.PetvitError, match=r"model was trained with(.|\n)*no CT is given"):
        petvit.predict(tmp_path / "moved", pet, tmp_path / "new")
    arguments = ["predict", tmp_path / "moved", pet, "--ct", ct, "-o", tmp_path / "new"]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    means = pd.read_csv(tmp_path / "new/regional_means.tsv", sep="\t")
    np.testing.assert_allclose(
        means.iloc[0, 2:].astype(float), study.regional_means.iloc[0, 2:].astype(float), 1e-3
    )
    assert pd.read_csv(tmp_path / "new/predictions.tsv", sep="\t")["in_training"].item()


def test_missing_images_are_listed_with_the_setting_that_does_without(with_ct, tmp_path):
    table = with_ct.assign(ct=["gone.nii", "n/a", *with_ct["ct"][2:]])
    settings = ["preprocess.route=CT", "preprocess.pvc=true"]
    with pytest.raises(petvit.PetvitError) as error:
        petvit.run(table, tmp_path, settings=settings)
    for words in ("preprocess.route=pet and preprocess.pvc=false", "gone.nii does not", "no CT is"):
        assert words in str(error.value)
    with pytest.raises(petvit.PetvitError, match="2 scans but 1 of --t1"):
        petvit.preprocess(list(table["pet"][:2]), tmp_path, t1="a.nii")
    with pytest.raises(petvit.PetvitError, match="give the table a ct column"):
        petvit.preprocess(table, tmp_path, ct="a.nii")


def test_images_that_the_recipe_does_not_use_change_nothing(training, trained, quiet, tmp_path):
    result = petvit.preprocess(training[:2].assign(t1=["gone.nii", ""]), tmp_path, **quiet)
    pd.testing.assert_frame_equal(result.regional_means, trained.regional_means[:2])
    assert "The T1 images were not used" in str(result)


@pytest.mark.parametrize(
    ("column", "value", "advice"),
    [("space", "MNI", "all in native space"), ("smoothed_mm", "12", "smoothing_mm=12")],
)
def test_processing_that_goes_with_the_label_is_refused(training, tmp_path, column, value, advice):
    table = training.assign(**{column: np.where(training["label"] == "AD", value, "")})
    with pytest.raises(petvit.LeakageError, match=f"8 of 8 AD, 0 of 8 CN .*{advice}"):
        petvit.run(table, tmp_path)


def test_the_exclude_column_and_failures_by_class(training, small, tmp_path):
    save(Scan(np.zeros((30, 30, 30), np.float32), np.diag([4, 4, 4, 1])), tmp_path / "empty.nii.gz")
    table = training.assign(exclude=["yes", "<b>moved</b>", "no", "FALSE", "0", *[""] * 11])
    table.loc[0, "pet"], table.loc[3, "pet"] = "gone.nii", str(tmp_path / "empty.nii.gz")
    result = petvit.run(table, tmp_path / "run", **small)
    assert list(result.excluded["subject"]) == ["sub-001", "sub-002"]
    assert list(result.failed["subject"]) == ["sub-004"]
    assert len(result.predictions) == result.model.subjects.people == 13
    page = result.report.read_text()
    assert "exclude column: &lt;b&gt;moved" in page
    for text in (page, str(result)):
        assert "Failures by class: AD 1 of 7, CN 0 of 7." in text
    assert petvit.predict(result.model, table[:3], tmp_path / "new", **small).failed.empty
