"""The estimate of a scan's resolution, and the harmonising that rests on it."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from benchmarks import population, resolution
from petvit.brain.grid import Grid
from petvit.brain.tissues import brain_mask
from petvit.preprocessing.pipeline import normalise
from petvit.preprocessing.resolution import estimate_resolution
from petvit.preprocessing.scatter import residual_scatter
from petvit.recipe import load_recipe
from petvit.scans.reading import read_scan
from petvit.scans.scan import Scan
from petvit.simulation.heads import Tissue, invent_head
from petvit.simulation.scanner import acquire
from petvit.simulation.uptake import paint

SETTINGS = load_recipe().preprocess
PLAIN = load_recipe(settings={"preprocess.harmonise": False}).preprocess


@pytest.fixture(scope="module")
def person():
    """An invented head, its FDG uptake, and the warp to the head's own space."""
    rng = np.random.default_rng(0)
    head = invent_head(rng)
    activity = paint(head, "fdg", 0, rng)
    taken = acquire(head, activity, rng)
    warp = normalise(taken.scan, "fdg", PLAIN).warp.then(np.linalg.inv(taken.pose))
    return head, activity, warp


def scanned(person, fwhm_mm, spacing=(2.1, 2.1, 2.1), noise=0.06, grain_mm=4, scatter=0):
    """A scan in the head's own space."""
    head, activity, _ = person
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = -115, -140, -85
    grid = Grid(tuple(np.rint(np.array([230, 245, 200]) / spacing).astype(int)), affine)
    true = grid.resample(activity, head.grid.affine, order=1)
    clean = (1 - scatter) * population._blur(true, spacing, fwhm_mm)
    clean += scatter * population._blur(true, spacing, 70)
    grain = grid.smooth(np.random.default_rng(1).standard_normal(grid.shape, np.float32), grain_mm)
    level = activity[(head.tissue > Tissue.AIR) & (head.tissue < Tissue.CSF)].mean()
    return Scan((clean + noise * np.sqrt(clean * level) * grain / grain.std()), affine)


def estimated(scan, warp):
    return estimate_resolution(scan, warp, np.nan_to_num(warp.resample(scan)))


def difference(first, second):
    return np.sqrt(np.mean((first.suvr.volume - second.suvr.volume)[brain_mask()] ** 2))


@pytest.mark.parametrize(
    ("fwhm_mm", "options"),
    [
        (4.5, {"spacing": (1.1, 1.1, 2)}),
        (6, {"noise": 0.2, "grain_mm": 0}),
        (6, {"noise": 0}),
        (7, {"grain_mm": 7}),
        (8.5, {"spacing": (2.6, 2.6, 3.4), "scatter": 0.15}),
    ],
)
def test_resolution_is_found_under_any_noise_and_voxel_size(person, fwhm_mm, options):
    found = estimated(scanned(person, fwhm_mm, **options), person[2])
    assert found.qc_metrics()["resolution_mm"] == pytest.approx(fwhm_mm, abs=0.7)


def test_white_noise_on_top_of_blotchy_noise_is_not_taken_for_detail(person):
    scan = scanned(person, 7, noise=0.09)
    white = np.random.default_rng(2).normal(0, 0.05, scan.voxels.shape).astype(np.float32)
    found = estimated(replace(scan, voxels=scan.voxels + white), person[2])
    assert found.qc_metrics()["resolution_mm"] == pytest.approx(7, abs=0.7)


def test_the_scanners_axis_is_found_however_the_voxels_are_stored(person):
    scan = scanned(person, (5, 5, 8))
    turned = Scan(scan.voxels.transpose(2, 0, 1).copy(), scan.affine[:, [2, 0, 1, 3]])
    assert estimated(scan, person[2]).fwhm_mm == pytest.approx([5, 5, 8], abs=0.9)
    assert estimated(turned, person[2]).fwhm_mm == pytest.approx([8, 5, 5], abs=0.9)


def test_the_edge_of_a_mask_is_not_taken_for_sharpness(person):
    head, _, warp = person
    scan = scanned(person, 8)
    inside = ((head.tissue > Tissue.AIR) & (head.tissue < Tissue.SKULL)).astype(np.float32)
    stripped = replace(scan, voxels=scan.voxels * scan.grid.resample(inside, head.grid.affine, 0))
    assert estimated(stripped, warp).fwhm_mm == pytest.approx(
        estimated(scan, warp).fwhm_mm, abs=0.6
    )
    assert residual_scatter(stripped, warp) is None


def test_noise_its_grain_and_scatter_are_found(person):
    scan = scanned(person, 6, noise=0.1, grain_mm=4, scatter=0.12)
    found = estimated(scan, person[2])
    assert found.noise == pytest.approx(0.1, rel=0.2)
    assert found.grain_mm == pytest.approx(4, abs=0.3)
    assert residual_scatter(scan, person[2]) == pytest.approx(0.12, abs=0.03)


def test_harmonising_brings_two_scanners_together(person):
    scans = scanned(person, 4.5, noise=0.03), scanned(person, 8.5, (2.6, 2.6, 3.3), noise=0.03)
    plain, harmonised = (
        difference(*(normalise(scan, "fdg", settings) for scan in scans))
        for settings in (PLAIN, SETTINGS)
    )
    assert harmonised < 0.7 * plain


def test_earlier_smoothing_is_counted_once_whether_or_not_it_is_given(person):
    sharp = scanned(person, 5.5)
    smoothed = Scan(sharp.grid.smooth(sharp.voxels, 6), sharp.affine)
    given, left_out = (normalise(smoothed, "fdg", SETTINGS, mm) for mm in (6, 0))
    assert given.qc_metrics["resolution_mm"] == pytest.approx(np.hypot(5.5, 6), abs=0.7)
    original, unaware = normalise(sharp, "fdg", SETTINGS), normalise(smoothed, "fdg", PLAIN)
    assert max(difference(original, given), difference(given, left_out)) < difference(
        original, unaware
    )


def test_harmonising_leaves_the_centiloid_alone(person):
    head, _, _ = person
    scan = scanned((head, paint(head, "fbb", 0.5, np.random.default_rng(0)), None), 8)
    plain, harmonised = (normalise(scan, "fbb", settings) for settings in (PLAIN, SETTINGS))
    assert harmonised.qc_metrics["centiloid"] == plain.qc_metrics["centiloid"]
    assert difference(plain, harmonised) > 0.01


def test_only_the_default_recipe_harmonises_and_not_an_older_runs_copy_of_it(tmp_path):
    assert SETTINGS.harmonises
    for name in ("dino-elm", "slice-vote", "supervised-vit-s"):
        assert not load_recipe(name, {"preprocess.pvc": False}).preprocess.harmonises
    path = tmp_path / "recipe.toml"
    path.write_text(load_recipe().to_toml().replace("harmonise = true\n", ""))
    assert "harmonise" not in load_recipe(path).preprocess.identity()
    path.write_text("[preprocess]\nsmoothing_mm = 6")
    assert load_recipe(path).preprocess.harmonises


@pytest.mark.parametrize("scanner", ["sharp", "old"])
def test_severe_disease_and_a_high_load_on_real_heads(data, scanner):
    for name, state in product(resolution.held_out_names()[:2], ["severe", "positive"]):
        result = resolution.normalised(name, state, scanner)
        truth = resolution.true_mm(scanner)
        assert result.qc_metrics["resolution_mm"] == pytest.approx(truth, abs=0.7)


@pytest.mark.parametrize(("name", "tracer"), [("fdg", "fdg"), ("florbetaben", "fbb")])
def test_real_group_means_are_blurrier_than_a_scanner(data, name, tracer):
    result = normalise(read_scan(data / f"group-pet/{name}.nii.gz"), tracer, SETTINGS)
    assert 7 < result.qc_metrics["resolution_mm"] < 16
    assert np.isfinite(result.suvr.volume).all()
