"""Principal components, exact and randomised, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.feature_selection import f_classif

from petvit.estimators import projection
from petvit.estimators.projection import PrincipalComponents

TRUTH = np.arange(300) % 2
TRAIN = np.arange(300) % 5 > 0


@pytest.fixture(params=["exact", "randomised"])
def inputs(request, monkeypatch):
    monkeypatch.setattr(projection, "MOST_EXACT", 1000 if request.param == "exact" else 50)
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(300, 12)) * 0.7 ** np.arange(12) + 0.3 * TRUTH[:, None]
    values = 5 + signal @ rng.normal(size=(12, 600)) + 0.02 * rng.normal(size=(300, 600))
    return values.astype(np.float16)[:, :, None]


def test_a_split_is_the_weighted_pca_of_its_training_rows(inputs):
    flat = inputs[..., 0].astype(float)
    f = f_classif(flat[TRAIN], TRUTH[TRAIN])[0]
    weighted = flat * np.sqrt(f / (f + TRAIN.sum() - 2))
    expected = PCA(8, svd_solver="full").fit(weighted[TRAIN]).transform(weighted)
    expected /= np.sqrt(expected[TRAIN].var(axis=0).sum())
    found = PrincipalComponents(inputs, 8, TRUTH).split(TRAIN)[:, 0]
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=2e-3)


def test_neither_order_nor_held_out_rows_play_a_part(inputs):
    whole, order = PrincipalComponents(inputs, 8, TRUTH), np.random.default_rng(1).permutation(300)

    shuffled = PrincipalComponents(inputs[order], 8, TRUTH[order])
    np.testing.assert_allclose(shuffled.projection(inputs), whole.projection(inputs), atol=1e-3)
    alone = PrincipalComponents(inputs[TRAIN], 8, TRUTH[TRAIN])
    np.testing.assert_allclose(whole.split(TRAIN), alone.projection(inputs), atol=1e-3)
