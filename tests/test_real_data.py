"""Accuracy on anatomy that is not the template's, and on real PET. Needs the public test data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import petvit
from benchmarks import heads
from benchmarks.heads import mean_dice
from petvit.brain.grid import read_image
from petvit.preprocessing.fingerprint import same_scan
from petvit.preprocessing.matching import could_be_one_brain, people_by_anatomy
from petvit.preprocessing.pipeline import normalise
from petvit.scans.reading import read_scan


def test_registration_on_the_heads_that_were_never_tuned_on(data):
    rng, settings, scores = np.random.default_rng(0), petvit.load_recipe().preprocess, []
    for name in filter(heads.held_out, heads.head_names()):
        for tracer, severity in heads.KINDS.values():
            scan, *truth = heads.scan_head(name, rng, tracer, severity)
            result = normalise(scan, tracer, settings)
            assert result.qc_failure is None
            scores.append(mean_dice(truth, result.warp.positions()))
    assert np.mean(scores) >= 0.75
    assert min(scores) >= 0.68


def test_hard_scans_fit_and_the_cut_off_cerebellum_is_refused(data, tmp_path):
    table = pd.read_csv(data / "hard-scans/cohort.tsv", sep="\t")
    result = petvit.preprocess(data / "hard-scans/cohort.tsv", tmp_path, progress=False)
    assert list(result.failed["subject"]) == ["cerebellum-cut-off-IXI329"]
    assert "cerebellum" in result.failed["reason"].item()
    for row in result.scans.drop(result.failed.index).itertuples():
        truth = read_image(data / "hard-scans" / table["true_labels"][row.Index])
        assert mean_dice(truth, heads.positions_by_itk(tmp_path / row.transform)) >= 0.67


def test_a_later_amyloid_scan_is_known_by_its_anatomy(data):
    rng, settings = np.random.default_rng(0), petvit.load_recipe().preprocess

    def taken(name, load):
        return normalise(heads.scan_head(name, rng, "fbb", load)[0], "fbb", settings).fingerprint

    loads = dict(zip(heads.head_names(), np.linspace(0, 1, 10), strict=False))
    first, later = (np.array([taken(n, x + rise) for n, x in loads.items()]) for rise in (0, 0.15))
    pairs = np.ones((10, 10), bool)
    np.testing.assert_array_equal(could_be_one_brain(later, first, pairs), np.eye(10))
    names = np.array([f"{session} {number}" for session in "ab" for number in range(10)])
    found = people_by_anatomy(np.r_[first, later], names, "fbb")
    assert found == [[f"a {number}", f"b {number}"] for number in range(10)]
    assert not same_scan(later, first, first).any()


def test_a_t1_and_a_ct_are_not_taken_for_fdg(data, tmp_path):
    images = [data / "heads/IXI132_T1w.nii.gz", data / "ct-template/scct.nii.gz"]
    assert len(petvit.preprocess(images, tmp_path, tracer="fdg", progress=False).failed) == 2


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    return petvit.run(heads.write_cohort(folder, seed=1), folder / "run", progress=False)


def test_a_nine_percent_deficit_on_120_scans(study):
    assert study.failed.empty
    auc = {name: scores["auc"].mean for name, scores in study.scores.items()}
    assert auc["elm"] >= 0.85
    assert auc["elm"] >= auc["regional"] - 0.02


def in_two_poses(path, folder):
    return [
        path,
        heads.save(heads.moved(read_scan(path), np.random.default_rng(0)), folder / "moved.nii.gz"),
    ]


def test_real_fdg_gets_the_same_answer_in_any_pose(study, data, tmp_path):
    scans = in_two_poses(data / "group-pet/fdg.nii.gz", tmp_path)
    checked = petvit.predict(study.folder, scans, tmp_path / "checked", progress=False)
    assert checked.failed["reason"].str.contains("matches none").sum() == 2  # it is not simulated
    unchecked = replace(study.model, outlier_check=None)
    result = petvit.predict(unchecked, scans, tmp_path / "out", progress=False)
    as_it_is, moved = result.predictions["p_AD"]
    assert moved == pytest.approx(as_it_is, abs=0.05)
    assert not result.trained_on


def test_real_florbetaben_of_normal_people_is_negative_in_any_pose(data, tmp_path):
    scans = in_two_poses(data / "group-pet/florbetaben.nii.gz", tmp_path)
    result = petvit.preprocess(scans, tmp_path / "out", tracer="fbb", progress=False)
    as_it_is, moved = result.scans["centiloid"]
    assert as_it_is < 30
    np.testing.assert_allclose(*result.regional_means.iloc[:, 2:].to_numpy(), rtol=0.03)
    assert moved == pytest.approx(as_it_is, abs=3)
