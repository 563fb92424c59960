import json
from functools import cache
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import petvit
from benchmarks.anatomy import ct_of
from benchmarks.heads import moved, positions_by_itk
from petvit.brain.atlas import aal2, centiloid_voi
from petvit.brain.grid import MNI, read_image
from petvit.brain.tissues import brain_mask, surroundings, tissues
from petvit.errors import ScanError
from petvit.preprocessing.centiloid import centiloid_metrics
from petvit.preprocessing.fingerprint import same_scan
from petvit.preprocessing.pipeline import normalise
from petvit.scans.reading import read_pet, read_scan
from petvit.scans.scan import Scan
from petvit.simulation.heads import Tissue, invent_head
from petvit.simulation.scanner import acquire
from petvit.simulation.uptake import paint

SETTINGS = petvit.load_recipe().preprocess


@pytest.fixture(scope="module")
def head():
    return invent_head(np.random.default_rng(0))


def take(head, tracer, severity=0.0, scale=1.0):
    rng = np.random.default_rng(1)
    return acquire(head, paint(head, tracer, severity, rng) * scale, rng)


@pytest.fixture(scope="module")
def usual(head):
    """Gives the result for the head's healthy scan with a tracer, which is fitted only once."""
    return cache(lambda tracer: normalise(take(head, tracer).scan, tracer, SETTINGS))


def as_image(scan):
    return scan.grid.image(scan.voxels, "scanner")


def regional(result):
    return result.suvr.regional


def test_left_stays_left_in_all_48_axis_orders_and_flips(head, tmp_path):
    lesion = np.linalg.norm(head.grid.points() - [-44, -56, 34], axis=-1) < 22  # x < 0 is left
    scan = take(head, "fdg", scale=np.where(lesion, 0.4, 1)).scan
    paths = []
    for number, (order, flips) in enumerate(
        product(permutations(range(3)), product([1, -1], repeat=3))
    ):
        voxels = scan.voxels.transpose(order)[tuple(slice(None, None, flip) for flip in flips)]
        affine = scan.affine[:, [*order, 3]]
        affine[:, 3] += affine[:, :3] @ ((np.array(voxels.shape) - 1) * (np.array(flips) < 0))
        paths.append(tmp_path / f"{number}.nii")
        nib.Nifti1Image(voxels.astype(np.int16), affine * [*flips, 1]).to_filename(paths[-1])
    assert len({nib.aff2axcodes(nib.load(path).affine) for path in paths}) == 48

    [first], *others = (read_pet(path, "fdg").scans for path in paths)
    for [other] in others:
        np.testing.assert_array_equal(other.voxels, first.voxels)
        np.testing.assert_allclose(other.affine, first.affine, atol=1e-4)

    # All are read as the same scan, so one of each axis order is enough for the rest of the way.
    result = petvit.preprocess(paths[::9], tmp_path / "out", tracer="fdg", progress=False)
    means = result.regional_means
    assert len(means) == 6
    assert (means["Angular_L"] < 0.7 * means["Angular_R"]).all()
    assert (means.iloc[:, 2:].std() < 0.002).all()
    for name in result.scans["image"]:
        image = nib.as_closest_canonical(nib.load(result.folder / name)).get_fdata()
        left, right = image[21, 33, 55], image[69, 33, 55]  # x = -48 and 48
        assert left < 0.7 * right


def test_outputs_and_the_transform_as_simpleitk_applies_it(training, quiet, tmp_path):
    plain = petvit.preprocess(training[:1], tmp_path, recipe="suvr", **quiet)  # not harmonised
    row = plain.scans.iloc[0]
    image = nib.load(plain.folder / row["image"])
    assert image.shape == (91, 109, 91)
    assert image.affine.tolist() == [[-2, 0, 0, 90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]]
    ours = image.get_fdata()
    assert ours[brain_mask()].mean() == pytest.approx(1, abs=1e-5)
    assert not ours[~brain_mask()].any()
    sidecar = json.loads((plain.folder / row["image"].replace(".nii.gz", ".json")).read_text())
    assert sidecar["Space"] == "MNI152NLin2009aSym"

    field = sitk.ReadImage(plain.folder / row["transform"], sitk.sitkVectorFloat64)
    grid = sitk.ReadImage(plain.folder / row["image"])
    pet = sitk.ReadImage(training["pet"][0], sitk.sitkFloat32)
    warped = sitk.Resample(pet, grid, sitk.DisplacementFieldTransform(field))
    stripped = warped * sitk.Cast(grid != 0, sitk.sitkFloat32)
    theirs = sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(stripped, 8 / 2.3548)).T[
        brain_mask()
    ]
    np.testing.assert_allclose(ours[brain_mask()], theirs / theirs.mean(), atol=0.015)

    thalamus = ours[aal2().mask("Thalamus_L") & brain_mask()].mean()
    table = pd.read_csv(plain.folder / "regional_means.tsv", sep="\t")
    assert table["Thalamus_L"][0] == pytest.approx(thalamus, rel=1e-5)


def test_simulated_tissues_land_on_the_atlas(trained, simulated):
    labels, affine = read_image(simulated.cohort.parent / simulated.truth["tissues"][0])
    positions = positions_by_itk(trained.folder / trained.scans["transform"][0])
    indices = np.rint(Scan(labels, affine).grid.indices(positions[centiloid_voi("CerebGry")]))
    assert (labels[tuple(indices.astype(int).T)] == Tissue.CEREBELLAR_GREY).mean() > 0.85


@pytest.mark.parametrize("tracer", ["fdg", "fbb"])
def test_any_pose_and_unit_give_the_same_result(head, usual, tracer, trained):
    scan = take(head, tracer).scan
    turned = moved(Scan(scan.voxels * 1e-9, scan.affine), np.random.default_rng(0))
    first, second = usual(tracer), normalise(turned, tracer, SETTINGS)
    np.testing.assert_allclose(regional(second), regional(first), rtol=0.03)
    prints = (r.fingerprint[None] for r in (first, second))
    assert same_scan(*prints, trained.model.subjects.fingerprints)


def test_amyloid_is_divided_by_the_cerebellum_and_follows_its_load(head, usual):
    results = [usual("fbb")]
    results += [normalise(take(head, "fbb", load).scan, "fbb", SETTINGS) for load in (0.5, 1)]
    for result in results:
        assert result.suvr.volume[centiloid_voi("WhlCbl")].mean() == pytest.approx(1, abs=1e-5)
    low, middle, high = (result.qc_metrics["cortical_suvr"] for result in results)
    assert high - low > 0.4
    assert middle == pytest.approx((low + high) / 2, abs=0.03)
    assert results[2].qc_metrics["centiloid"] == pytest.approx(153.4 * high - 154.9)


@pytest.mark.parametrize("tracer", ["fdg", "fbb"])
def test_a_scan_gets_only_what_it_still_needs(head, usual, tracer):
    scan = take(head, tracer).scan
    sharp = usual(tracer)
    in_mni = normalise(Scan(MNI.smooth(sharp.warped, 6), MNI.affine), tracer, SETTINGS, 6, True)
    np.testing.assert_allclose(in_mni.warp.positions(), MNI.points(), atol=1e-3)
    as_adni = normalise(Scan(scan.grid.smooth(scan.voxels, 8), scan.affine), tracer, SETTINGS, 8)
    for result in (in_mni, as_adni):
        np.testing.assert_allclose(regional(result), regional(sharp), rtol=0.035)
        assert abs(result.suvr.volume - sharp.suvr.volume)[brain_mask()].mean() < 0.015


def test_a_blurred_strongly_positive_average_in_mni_space_keeps_its_suvr():
    t = tissues()
    uptake = 2.5 * t.cortex + 2.1 * (t.white + t.cerebellar_white + t.brainstem + t.deep_grey)
    uptake += t.cerebellar_grey + 0.5 * (~t.brain & (surroundings(0)[1] < 14))
    average = MNI.smooth(uptake, 12)
    result = normalise(moved(Scan(average, MNI.affine), np.random.default_rng(0)), "fbb", SETTINGS)
    true = centiloid_metrics(average, "fbb")["cortical_suvr"]
    assert result.qc_metrics["cortical_suvr"] == pytest.approx(true, rel=0.03)


def test_nans_around_the_head_and_negative_voxels_change_little(head, usual):
    scan = take(head, "fdg").scan
    air = scan.voxels < 0.02 * scan.voxels.max()
    streaks = np.random.default_rng(0).normal(0, 0.03 * scan.voxels.max(), air.shape)
    clean = regional(usual("fdg"))
    for voxels in (np.where(air, np.nan, scan.voxels), scan.voxels + streaks.astype(np.float32)):
        result = normalise(Scan(voxels, scan.affine), "fdg", SETTINGS)
        np.testing.assert_allclose(regional(result), clean, rtol=0.03)


def test_the_sform_wins_over_a_qform_that_is_only_turned_or_shifted(head):
    scan = take(head, "fdg").scan
    image = as_image(scan)
    image.set_qform(np.diag([-1.0, -1, 1, 1]) @ scan.affine, 1)
    np.testing.assert_allclose(read_scan(image).affine, read_scan(as_image(scan)).affine)


def test_a_ct_given_as_the_pet_is_refused_as_such(head):
    with pytest.raises(ScanError, match="a CT, not PET"):
        normalise(ct_of(head, np.random.default_rng(0)), "fdg", SETTINGS)


@pytest.mark.parametrize("tilt", [0, 0.3])
def test_a_padded_cut_through_the_cerebellum_is_harmless_or_refused(head, usual, tilt):
    taken = take(head, "fbb")
    scan, points = taken.scan, taken.scan.grid.points()
    tissue = scan.grid.resample(head.tissue, taken.pose @ head.grid.affine, order=0)
    height = points[..., 2] - tilt * points[..., 1]
    height -= height[tissue == Tissue.CEREBELLAR_GREY].min()
    whole = usual("fbb")
    shaved, cut = (
        normalise(Scan(scan.voxels * (height > mm), scan.affine), "fbb", SETTINGS) for mm in (5, 30)
    )
    assert shaved.qc_metrics["cortical_suvr"] == pytest.approx(
        whole.qc_metrics["cortical_suvr"], rel=0.02
    )
    assert "of the cerebellum is in the field of view" in cut.qc_failure
    assert cut.suvr is None


def test_an_enclosed_lesion_without_uptake_is_not_filled_in(head):
    taken = take(head, "fdg")
    centre = (taken.pose @ [-22, 20, 25, 1])[:3]
    lesion = np.linalg.norm(taken.scan.grid.points() - centre, axis=-1) < 15
    result = normalise(Scan(taken.scan.voxels * ~lesion, taken.scan.affine), "fdg", SETTINGS)
    assert result.suvr.volume[tuple(MNI.indices(np.array([-24, 22, 28])).astype(int))] < 0.1


def test_failed_scans_get_a_reason_and_no_image_while_the_rest_go_on(head, tmp_path):
    fdg, amyloid = take(head, "fdg").scan, take(head, "fbb", 1).scan
    noise = np.random.default_rng(0).random(fdg.voxels.shape, np.float32)
    points = fdg.grid.points()
    ball = np.linalg.norm((points - points.mean(axis=(0, 1, 2))) / [70, 85, 62], axis=-1) < 1
    cases = [
        (fdg, "fdg", "^$"),
        (Scan(noise, fdg.affine), "fdg", "no brain|not look like a brain"),
        (Scan(ball * (1 + noise), fdg.affine), "fdg", "not look like a brain"),
        (Scan(fdg.voxels[:, :, :55], fdg.affine), "fdg", "of the brain is in the field of view"),
        (Scan(fdg.voxels, np.diag([0.6, 0.6, 0.6, 1]) @ fdg.affine), "fdg", "voxel size|a brain"),
        (amyloid, "fdg", "contrast is not that of fdg"),
        (fdg, "fbp", "contrast is not that of fbp"),
    ]
    table = pd.DataFrame(
        [{"subject": n, "pet": as_image(c[0]), "tracer": c[1]} for n, c in enumerate(cases)]
    )
    result = petvit.preprocess(table, tmp_path, progress=False)
    assert list(result.scans["status"]) == ["ok"] + ["failed"] * 6
    for (_, _, cause), reason in zip(cases, result.scans["reason"], strict=True):
        assert pd.Series(reason).str.contains(cause).all(), reason
    assert (
        len(list(tmp_path.glob("derivatives/**/*_pet.nii.gz"))) == len(result.regional_means) == 1
    )


def test_changed_content_or_settings_never_reuse_old_work(training, tmp_path):
    path = tmp_path / "scan.nii.gz"

    def means(source, **options):
        as_image(read_scan(nib.load(source))).to_filename(path)
        result = petvit.preprocess(path, tmp_path / "out", tracer="fdg", progress=False, **options)
        return result.regional_means["Angular_L"][0]

    first = means(training["pet"][0])
    written = {file: file.stat().st_mtime_ns for file in (tmp_path / "out/cache").iterdir()}
    assert means(training["pet"][0]) == first
    assert written == {file: file.stat().st_mtime_ns for file in (tmp_path / "out/cache").iterdir()}
    assert means(training["pet"][1]) != first
    assert means(training["pet"][0], settings={"preprocess.smoothing_mm": 4}) != first


def test_an_output_never_replaces_an_input(training, quiet, tmp_path):
    table = training[:1]
    result = petvit.preprocess(table, tmp_path, **quiet)
    with pytest.raises(petvit.PetvitError, match="could overwrite the input"):
        petvit.preprocess(
            table.assign(pet=result.folder / result.scans["image"][0]), result.folder, **quiet
        )
