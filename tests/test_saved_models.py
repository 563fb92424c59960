"""A model saved in each released format must keep giving the same answers."""

import hashlib
from pathlib import Path

import numpy as np
import pytest

import petvit
from petvit.brain.grid import MNI
from petvit.classifiers.fitting import Measurements
from petvit.preprocessing import fingerprint
from petvit.workflows.measuring import extractor_for

FORMAT_1, FORMAT_2 = (Path(__file__).parent / "models" / f"format-{n}" for n in (1, 2))


def test_format_1_gives_the_probability_that_it_gave_when_saved():
    model = petvit.load_model(FORMAT_1)
    extractor = extractor_for(model.recipe, model.tracer, "cpu")
    assert extractor.weights == model.backbone_digest
    volume = 1.2 * (np.linalg.norm((MNI.points() - [4, -18, 10]) / [68, 85, 64], axis=-1) < 1)
    p = model.classifier.probabilities(Measurements(extractor(volume)[None], np.empty(0)))
    assert p[0, 1] == pytest.approx(0.5973, abs=0.002)


def test_format_1_predicts_and_still_knows_its_people(tmp_path):
    made = petvit.simulate(tmp_path / "scans", people=2, effect=0.3, seed=7, progress=False)
    result = petvit.predict(FORMAT_1, made.cohort, tmp_path / "out", progress=False)
    assert list(result.predictions["predicted"]) == ["CN", "AD"]
    assert list(result.trained_on) == ["sub-001", "sub-002"]


def test_format_1_keeps_the_preprocessing_that_it_was_trained_with():
    settings = petvit.load_model(FORMAT_1).recipe.preprocess
    assert not settings.undo_smoothing and not settings.tie_white_matter


def test_fingerprints_are_taken_at_the_voxels_of_format_1():
    voxels = fingerprint._voxels().astype("<i8").tobytes()
    assert hashlib.sha256(voxels).hexdigest()[:16] == "31661dbebe1ed78d"


def test_format_2_gives_the_answers_that_it_gave_when_saved(tmp_path):
    made = petvit.simulate(tmp_path / "scans", people=2, effect=0.3, seed=8, progress=False)
    result = petvit.predict(FORMAT_2, made.cohort, tmp_path / "out", progress=False)
    assert list(result.predictions["p_AD"]) == pytest.approx([0.117, 0.794], abs=0.01)
    assert not result.trained_on
    regions = result.regions.set_index(["subject", "region"]).loc["sub-002", "Temporal_Mid_L"]
    assert list(regions[["evidence", "z"]]) == pytest.approx([0.107, -5.66], rel=0.05)
