from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petvit
from petvit.cohorts.labels import order_classes, severity_order
from petvit.evaluation.splits import given_split, split_people, within_cap

# The florbetaben paper's 150 people, by class and plaque load.
COUNTS = {"AD": (10, 5, 35), "MCI": (30, 10, 10), "HC": (48, 2, 0)}
LABELS, BAPL = np.array(
    [
        (name, str(score))
        for name, sizes in COUNTS.items()
        for score, n in enumerate(sizes)
        for _ in range(n)
    ]
).T
PEOPLE = np.arange(150).astype(str)


@given(st.integers(0, 1000))
def test_six_two_two_is_stratified_by_label_and_plaque_load(seed):
    split = split_people(LABELS, PEOPLE, BAPL, (6, 2, 2), seed)
    for role, share in (("train", 0.6), ("validation", 0.2), ("test", 0.2)):
        chosen = split.roles == role
        assert set(Counter(LABELS[chosen]).values()) == {50 * share}
        for name, sizes in COUNTS.items():
            found = np.bincount(BAPL[chosen & (name == LABELS)].astype(int), minlength=3)
            np.testing.assert_allclose(found, np.array(sizes) * share, atol=1)
    assert not (split.train(split.count) & (split.roles == "test")).any()


@given(st.integers(0, 1000), st.sampled_from([3, (6, 2, 2)]))
def test_nobody_has_two_roles_whatever_the_order_of_the_rows(seed, parts):
    rng = np.random.default_rng(seed)
    people = np.r_[np.arange(24), rng.integers(24, size=20)].astype(str)
    labels, strata = np.r_[[0, 1] * 12, rng.integers(2, size=20)], rng.integers(3, size=44)
    split, order = split_people(labels, people, strata, parts, seed), rng.permutation(44)
    shuffled = split_people(labels[order], people[order], strata[order], parts, seed)
    for fold in range(split.count):
        known, validation = split.train(fold), split.validation(fold)
        sides = [set(people[mask]) for mask in (known & ~validation, validation, ~known)]
        assert all(sides) and sum(map(len, sides)) == 24
        assert (shuffled.validation(fold) == validation[order]).all()
    assert (shuffled.folds == split.folds[:, order]).all()


def test_the_cap_keeps_each_stratums_share():
    kept = within_cap(LABELS, PEOPLE, BAPL, 10, 0)
    assert Counter(LABELS[kept]) == dict.fromkeys(COUNTS, 10)
    assert Counter(BAPL[kept & (LABELS == "AD")]) == {"0": 2, "1": 1, "2": 7}
    assert (kept != within_cap(LABELS, PEOPLE, BAPL, 10, 1)).any()
    assert within_cap(LABELS, PEOPLE, BAPL, 0, 0).all()


def test_a_split_of_ones_own_is_checked():
    roles = np.array(["train", "train", "test"] * 50)
    assert given_split(LABELS, PEOPLE, BAPL, roles, 0).validation(0).sum() == pytest.approx(
        25, abs=2
    )
    with pytest.raises(petvit.LeakageError, match="two sides"):
        given_split(LABELS, np.r_[["2"], PEOPLE[1:]], BAPL, roles, 0)
    with pytest.raises(petvit.PetvitError, match="no test scan is HC"):
        given_split(LABELS, PEOPLE, BAPL, np.where(LABELS == "HC", "train", roles), 0)


@pytest.mark.parametrize(
    ("names", "positive"),
    [
        ("HC MCI AD", ""),
        ("HC MCI AD", "HC"),
        ("HC MCI AD", "MCI"),
        ("normal odd", "normal"),
        ("b a", "a"),
        ("HC FTD AD", ""),
        ("HC FTD AD", "HC"),
    ],
)
def test_the_vote_follows_severity_whichever_class_is_positive(names, positive):
    classes, control = order_classes(names.split(), positive)
    assert [classes[number] for number in severity_order(classes, control)] == names.split()
