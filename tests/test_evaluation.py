import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from petvit import PetvitError
from petvit.evaluation.folds import assign_folds
from petvit.evaluation.metrics import weighted_metrics
from petvit.evaluation.scores import Predictions, probability_text, score

seeds = st.integers(0, 10_000)


@pytest.mark.parametrize(
    ("table_5", "table_4"),
    [
        ([[6, 4], [2, 18]], [0.8000, 0.6000, 0.7500, 0.6667]),
        ([[1, 9], [0, 20]], [0.7000, 0.1000, 1.0000, 0.1818]),
        ([[6, 4], [4, 16]], [0.7333, 0.6000, 0.6000, 0.6000]),
        ([[1, 9], [1, 19]], [0.6667, 0.1000, 0.5000, 0.1667]),
    ],
)
def test_the_florbetaben_papers_table_4_follows_from_its_table_5(table_5, table_4):
    """Its first class, normal, is its positive one; ours is the last."""
    truth, predicted = (np.repeat(c, np.ravel(table_5)) for c in ([1, 1, 0, 0], [1, 0, 1, 0]))
    scores = score(Predictions(truth, predicted, np.eye(2)[predicted], np.arange(30), np.zeros(30)))
    ours = [scores[name].pooled for name in ("accuracy", "recall", "precision", "f1")]
    assert ours == pytest.approx(table_4, abs=5e-5)
    assert scores.confusion[::-1, ::-1].tolist() == table_5


@given(seeds, st.integers(2, 4))
def test_metrics_match_scikit_learn(seed, classes):
    rng = np.random.default_rng(seed)
    truth, predicted = np.arange(24) % classes, rng.integers(classes, size=24)
    p = rng.integers(1, 4, (24, classes)).astype(float)  # with many ties
    p /= p.sum(axis=1, keepdims=True)
    weights = rng.integers(1, 4, 24)
    ours = weighted_metrics(truth, predicted, p, weights[None])

    truth, predicted, p = (np.repeat(a, weights, axis=0) for a in (truth, predicted, p))
    average, scores = ("binary", p[:, 1]) if classes == 2 else ("macro", p)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, predicted, average=average, zero_division=0
    )
    of_each = [(truth == c, predicted == c) for c in ([1] if classes == 2 else range(classes))]
    scored = score(Predictions(truth, predicted, p, np.arange(len(p)), np.arange(len(p)) % 3))
    assert {name: scored[name].pooled for name in ours} == pytest.approx(
        {name: value[0] for name, value in ours.items()}
    )
    assert {name: value[0] for name, value in ours.items()} == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
            "sensitivity": recall,
            "specificity": np.mean([metrics.recall_score(~a, ~b) for a, b in of_each]),
            "precision": precision,
            "recall": recall,
            "f1": f1,
            "auc": metrics.roc_auc_score(truth, scores, multi_class="ovr"),
            "brier": metrics.brier_score_loss(truth, scores),
        }
    )


def noisy_outcomes(rng, people, copies=1):
    truth = np.arange(people) % 2
    p = 1 / (1 + np.exp(-rng.normal(truth - 0.5, 1)))
    columns = (
        truth,
        (p > 0.5).astype(int),
        np.c_[1 - p, p],
        np.arange(people),
        np.arange(people) % 5,
    )
    return Predictions(*(np.repeat(column, copies, axis=0) for column in columns))


def test_more_scans_of_the_same_people_do_not_narrow_the_interval():
    once, often = (score(noisy_outcomes(np.random.default_rng(0), 60, n)) for n in (1, 8))
    for metric in ("auc", "sensitivity", "f1", "brier", "lr_positive", "calibration_slope"):
        assert often[metric].ci95 == pytest.approx(once[metric].ci95, abs=1e-3)
    assert once["auc"].sd == pytest.approx(np.std(once["auc"].folds, ddof=1))


def test_metrics_that_need_a_missing_class_are_none():
    truth = np.ones(4, int)
    scores = score(Predictions(truth, truth, np.eye(2)[truth], np.arange(4), truth))
    assert (scores["sensitivity"].mean, scores["auc"].mean, scores["specificity"].mean) == (
        1,
        None,
        None,
    )
    for metric in ("precision", "f1"):  # without controls, no call could be a false alarm
        assert (scores[metric].pooled, scores[metric].mean) == (None, None)


def test_a_printed_probability_shows_its_side_of_the_threshold():
    printed = [probability_text(p, 0.0036) for p in (0.5, 0.0041, 0.00359)]
    assert printed == ["0.500", "0.0041", "0.00359"]
    assert probability_text(0.0041, None) == "0.004"


@given(seeds, st.integers(2, 3), st.integers(5, 12))
def test_folds_keep_people_whole_hold_every_class_and_ignore_row_order(seed, classes, size):
    rng = np.random.default_rng(seed)
    people = np.repeat(np.arange(classes * size), rng.integers(1, 5, classes * size))
    labels = people % classes
    converts = (np.diff(people, prepend=-1) == 0) & (rng.random(len(people)) < 0.2)
    labels[converts] = classes - 1
    folds = assign_folds(labels, people, 5, seed)
    assert all(len(set(folds[people == person])) == 1 for person in people)
    assert all(len(set(labels[folds == fold])) == classes for fold in range(5))
    order = rng.permutation(len(people))
    np.testing.assert_array_equal(assign_folds(labels[order], people[order], 5, seed), folds[order])


def test_folds_are_stratified_and_follow_the_seed():
    labels = np.repeat([0, 1], [70, 10])
    first, second = (assign_folds(labels, np.arange(80), 5, seed) for seed in (0, 1))
    assert np.bincount(2 * first + labels).tolist() == [14, 2] * 5
    assert (first != second).mean() > 0.5


def test_a_class_is_counted_in_people():
    with pytest.raises(PetvitError, match="AD has 2"):
        assign_folds(np.repeat(["CN", "AD"], 10), np.r_[np.arange(10), [10, 11] * 5], 5, 0)
