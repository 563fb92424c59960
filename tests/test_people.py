"""Who is trained on, who is tested, and who is the control."""

import json

import numpy as np
import pandas as pd
import pytest

import petvit
from petvit.preprocessing.fingerprint import shape_points
from petvit.preprocessing.matching import people_by_anatomy


def second_sessions(everyone, count):
    """Later scans of the first people, under other study numbers."""
    later = everyone[everyone["session"] == "2"][:count]
    return later.assign(subject=[f"other-{number}" for number in range(1, count + 1)])


def test_one_person_under_two_names_stays_in_one_fold_and_is_named(
    training, everyone, small, tmp_path
):
    result = petvit.run(pd.concat([training, second_sessions(everyone, 6)]), tmp_path, **small)
    pairs = [[f"sub-00{number}", f"other-{number}"] for number in range(1, 7)]
    folds = result.predictions.set_index("subject")["fold"]
    assert all(folds[first] == folds[second] for first, second in pairs)
    assert json.loads((tmp_path / "metrics.json").read_text())["same_person"] == pairs
    assert "16 people in 5 folds" in str(result)
    for text in (str(result), result.report.read_text()):
        assert "sub-001 = other-1" in text
    assert petvit.compare([tmp_path], tmp_path / "compared").people == 16


def test_an_external_test_leaves_out_a_training_person_under_a_new_name(
    trained, everyone, other_study, quiet, tmp_path
):
    cohort = pd.concat([other_study, second_sessions(everyone, 2)])
    result = petvit.predict(trained.model, cohort, tmp_path, **quiet)
    assert result.trained_on == {"other-1": "same anatomy", "other-2": "same anatomy"}
    assert result.scores["elm"].confusion.sum() == len(other_study)


def test_a_split_column_is_followed_by_default(training, everyone, small, quiet, tmp_path):
    table = training.assign(split=["train"] * 10 + ["Test"] * 6)
    result = petvit.run(table, tmp_path / "run", **small)
    assert list(result.predictions["subject"]) == list(table["subject"][10:])
    assert result.model.sizes.sum() == 10
    updated = petvit.update(
        result.model,
        table[10:].assign(split=["train"] * 2 + ["test"] * 4),
        tmp_path / "more",
        **quiet,
    )
    assert updated.added == 2

    torn = pd.concat([table, second_sessions(everyone, 1).assign(split="test")])
    with pytest.raises(petvit.LeakageError, match=r"(?s)sub-001 = other-1.*two sides"):
        petvit.run(torn, tmp_path / "torn", **small)
    options = small | {"settings": small["settings"] | {"evaluate.repeats": 2}}
    with pytest.raises(petvit.PetvitError, match="would train on its test people"):
        petvit.run(table, tmp_path / "repeated", **options)


def test_z_scores_start_from_the_control_and_the_model_saves_it(
    training, other_study, small, quiet, tmp_path
):
    """Every second person is ill, and half of those are called by a name that sorts first."""
    table = training.assign(label=["well", "DLB", "well", "AD"] * 4)
    options = small | {"settings": small["settings"] | {"evaluate.folds": 2}}
    with pytest.raises(petvit.PetvitError, match="--control"):
        petvit.run(table, tmp_path / "run", **options)
    petvit.run(table, tmp_path / "run", control="Well", **options)
    assert petvit.load_model(tmp_path / "run").control == "well"
    scans = list(other_study["pet"][:2])
    result = petvit.predict(tmp_path / "run", scans, tmp_path / "new", **quiet)
    healthy, ill = result.regions.query("region == 'Precuneus_L'")["z"]
    assert ill < -2 < healthy < 2


def invented_fingerprints(strains, rng):
    grain = rng.integers(256, size=(len(strains), 1024))
    return np.c_[grain, (128 + 10 * strains).clip(0, 255)].astype(np.uint8)


@pytest.mark.parametrize("seed", range(3))
def test_a_trait_that_some_people_share_does_not_make_them_one(seed):
    rng, size = np.random.default_rng(seed), 6 * shape_points().sum()
    own = rng.standard_normal((200, size))
    own[:40] += 0.7 * rng.standard_normal(size)
    repeats = own[[0, 100, 100, 100]]
    strains = np.r_[own, repeats] + 0.3 * rng.standard_normal((204, size))
    names = np.array([f"{number:03}" for number in range(204)])
    found = people_by_anatomy(invented_fingerprints(strains, rng), names, "fbb")
    assert found == [["000", "200"], ["100", "201", "202", "203"]]


def test_matches_between_neighbours_do_not_chain():
    """Each of twelve shapes is much like the next, while the first and the last share nothing."""
    rng = np.random.default_rng(0)
    strains = rng.standard_normal((100, 6 * shape_points().sum()))
    for row in range(1, 12):
        strains[row] = 0.7 * strains[row - 1] + 0.71 * strains[row]
    found = people_by_anatomy(
        invented_fingerprints(strains, rng), np.arange(100).astype(str), "fbb"
    )
    assert 2 <= max(map(len, found)) <= 6
