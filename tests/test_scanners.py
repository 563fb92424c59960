"""Scanners that go with the labels, and scans that a model cannot judge."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import petvit
from benchmarks import heads
from petvit.estimators.fitting import fit_classifiers
from petvit.estimators.scanners import SCANNER, group_by_scanner, scanner_signs, without_offsets
from petvit.estimators.validation import predict_out_of_fold
from petvit.evaluation.folds import assign_folds
from petvit.evaluation.scores import Predictions, score, score_within
from petvit.evaluation.splits import split_people
from petvit.features.block import Features
from petvit.features.deviation import GRID, cells
from petvit.features.voxels import voxel_points
from petvit.model.outliers import OutlierCheck
from petvit.model.scanners import TrainingScanners
from petvit.preprocessing.coverage import mark_padding
from petvit.scans.reading import read_scan
from petvit.scans.scan import Scan
from petvit.study.scanners import check_scanners

Y, PEOPLE, NO_SITES = np.arange(80) % 2, np.arange(80), pd.Series([""] * 80)


def qc_metrics(resolutions, noise=0.08):
    return [{"resolution_mm": mm, "noise": noise, "scatter": None} for mm in resolutions]


def on_old_scanner(share):
    """That share of the patients, and the rest of the controls."""
    return (share * 80 > PEOPLE) == Y


@pytest.mark.parametrize(("share", "verdict"), [(1, None), (0.97, None), (0.8, True), (0.5, False)])
def test_scanners_are_refused_flagged_or_passed(share, verdict):
    measured = qc_metrics(
        5 + 3 * on_old_scanner(share) + np.random.default_rng(0).normal(0, 0.3, 80)
    )
    split = split_people(np.array(["CN", "AD"])[Y], PEOPLE, 0 * Y, 5, 0)
    if verdict is None:
        with pytest.raises(petvit.PetvitError, match=r"resolution is [78]\.\d mm in AD, [45]\.\d"):
            check_scanners(NO_SITES, measured, split)
    else:
        assert bool(check_scanners(NO_SITES, measured, split).signs) == verdict


def test_what_disease_does_to_the_estimates_on_one_scanner_is_no_sign():
    measured = qc_metrics(6 + 0.5 * Y + np.random.default_rng(0).normal(0, 0.1, 80))
    assert group_by_scanner(scanner_signs(NO_SITES, measured), Y, PEOPLE, 0.05).p is None


def test_scanners_that_are_dealt_at_random_are_seldom_flagged():
    flagged = []
    for rng in map(np.random.default_rng, range(100)):
        sites = pd.Series(rng.integers(12, size=80).astype(str))
        signs = scanner_signs(sites, qc_metrics(rng.uniform(4, 9, 80)))
        flagged.append(bool(group_by_scanner(signs, Y, PEOPLE, 0.05).signs))
    assert np.mean(flagged) <= 0.08


def test_offsets_leave_the_difference_that_the_classes_have_within_scanners():
    old = on_old_scanner(0.8)
    X = without_offsets(np.c_[Y, old, Y + 5 * old].astype(float), Y, old)
    np.testing.assert_allclose(
        X[Y == 1].mean(axis=0) - X[Y == 0].mean(axis=0), [1, 0, 1], atol=1e-9
    )


def test_a_scanner_that_partly_predicts_the_label_does_not_help_a_classifier():
    old, settings = on_old_scanner(0.85), petvit.load_recipe().classifier
    fit = partial(fit_classifiers, ["regional"], settings=settings, seed=0)
    aucs = []
    for rng in map(np.random.default_rng, range(8)):
        blind = Features(regional=rng.normal(size=(80, 30)) + old[:, None] * rng.normal(0, 0.5, 30))
        told = Features(blind | {SCANNER: scanner_signs(NO_SITES, qc_metrics(5 + 3 * old))})
        for scans in (blind, told):
            folds = assign_folds(Y, PEOPLE, 5, 0)
            found = predict_out_of_fold(lambda _, s=scans: s, Y, PEOPLE, folds, fit)[0]["regional"]
            aucs.append(score(found)["auc"].mean)
    assert np.mean(aucs[::2]) > 0.72 and np.mean(aucs[1::2]) < 0.6


def test_a_few_people_on_the_other_scanner_do_not_save_a_large_study():
    labels = np.repeat(["CN", "AD"], 500)
    split = split_people(labels, np.arange(1000), np.zeros(1000), 5, 0)
    with pytest.raises(petvit.PetvitError, match="scanned too differently"):
        check_scanners(pd.Series(["A"] * 503 + ["B"] * 497), [{}] * 1000, split)


def test_an_update_with_only_patients_from_a_new_scanner_is_refused():
    def signs(mm):
        return scanner_signs(NO_SITES[:20], qc_metrics([mm] * 20))

    trained = TrainingScanners.of(signs(5), Y[:20])
    assert len(trained.joined(signs(8), Y[:20]).joined(signs(5), np.ones(20, int)).y) == 60
    with pytest.raises(petvit.PetvitError, match="the scanner would predict the label"):
        trained.joined(signs(8), np.ones(20, int))


def test_noise_that_was_cut_off_at_zero_is_not_taken_for_padding(training):
    scan = read_scan(Path(training["pet"][0]))
    bright = np.quantile(scan.voxels, 0.95)
    noise = np.random.default_rng(0).normal(0, 0.5, scan.voxels.shape) * np.sqrt(
        scan.voxels * bright
    )
    noisy = Scan((scan.voxels + noise).clip(0).astype(np.float32), scan.affine)
    assert np.isfinite(mark_padding(noisy, bright).voxels[scan.voxels > 0.3 * bright]).mean() > 0.99


def test_scores_within_scanners_ignore_the_scanner():
    old = on_old_scanner(0.8)
    predictions = Predictions(Y, old.astype(int), np.eye(2)[old.astype(int)], PEOPLE, 0 * Y)
    assert score(predictions)["auc"].mean == pytest.approx(0.8)
    within = score_within(predictions, old.astype(int))
    assert (within["auc"].mean, within["balanced_accuracy"].mean) == pytest.approx((0.5, 0.5))


def test_a_study_whose_classes_differ_in_resolution_or_site_is_refused(training, small, tmp_path):
    with pytest.raises(petvit.PetvitError, match="the site is North for 100% of AD"):
        sites = np.where(training["label"] == "AD", "North", "South")
        petvit.run(training.assign(site=sites), tmp_path / "out", **small)
    table = training[:10].copy()
    for row in table.index[table["label"] == "AD"]:
        scan = read_scan(Path(table["pet"][row]))
        blurred = Scan(scan.grid.smooth(scan.voxels, 8), scan.affine)
        table.loc[row, "pet"] = str(heads.save(blurred, tmp_path / f"{row}.nii.gz"))
    with pytest.raises(petvit.PetvitError, match="AD and CN were scanned too differently"):
        petvit.run(table, tmp_path / "out", **small)


def maps(rng, centre, losses, noise=0.08):
    """Deviation maps with a deficit of each size around `centre`, in both hemispheres."""
    points = GRID.points()[cells()]
    points[:, 0] = abs(points[:, 0])
    pattern = np.exp(-((points - centre) ** 2).sum(axis=1) / 900)
    fields = [GRID.smooth(rng.normal(0, 0.4, GRID.shape), 18)[cells()] for _ in losses]
    signs = scanner_signs(NO_SITES[: len(losses)], qc_metrics([6] * len(losses), noise))
    return Features(
        deviation=np.array(fields) - np.outer(losses, pattern),
        voxels=np.ones((len(losses), voxel_points().sum())),
        scanner=signs,
    )


def test_only_patterns_of_no_trained_kind_are_withheld():
    rng, parietal, occipital = np.random.default_rng(0), (45, -55, 35), (15, -90, 0)
    check = OutlierCheck.fit(maps(rng, parietal, 0.15 * Y[:40]), Y[:40], PEOPLE[:40], 0)

    def reasons(scans):
        return [check.reason(scans.take([row])) for row in range(len(scans["voxels"]))]

    assert sum(map(bool, reasons(maps(rng, parietal, 0.15 * Y)))) <= 1
    assert not any(reasons(maps(rng, parietal, [0.7] * 5)))
    for reason in reasons(maps(rng, occipital, [0.5] * 5)):
        assert "too low" in reason and any(
            n in reason for n in ("Calcarine", "Occipital", "Lingual")
        )
    assert "its noise is 60%" in reasons(maps(rng, parietal, [0], noise=0.6))[0]
