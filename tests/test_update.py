import shutil
from dataclasses import replace

import numpy as np
import pytest

import petvit
from petvit.brain.grid import read_image
from petvit.estimators import fitting
from petvit.estimators.elm import hidden_outputs
from petvit.estimators.fitting import by_part
from petvit.features.block import Features
from petvit.features.deviation import deviation


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "encoder.pooling": "class",
            "classifier": {"unit": "slice", "weigh_tokens": False, "nodes": 40, "ridge": 0},
        },
    ],
)
def test_two_updates_equal_one_fit_on_everything(
    training, small, quiet, tmp_path, settings, monkeypatch
):
    monkeypatch.setattr(fitting, "_SCANNER_ALPHA", 0)  # the reference fit has no scanner offsets
    options = small | {"settings": small["settings"] | settings}
    old = petvit.run(training[:10], tmp_path / "old", **options)
    before = {path: path.read_bytes() for path in (old.folder / "model").rglob("*.*")}
    order = [*range(10), 11, 13, 15, 10]  # so that the classes' weights change
    first = petvit.update(old.folder, training.loc[order[10:13]], tmp_path / "1", **quiet)
    assert before == {path: path.read_bytes() for path in before}
    shutil.rmtree(old.folder)
    new = petvit.update(first.folder, training.loc[order[13:]], tmp_path / "2", **quiet).model
    assert (new.sizes.tolist(), new.added, new.subjects.people) == ([6, 8], 4, 14)
    assert new.threshold == old.model.threshold

    every = petvit.preprocess(training, tmp_path / "all", features=True, **options)
    images = (read_image(every.folder / name)[0] for name in every.scans["image"])
    scans, fitted = Features(np.load(every.folder / "features.npz")), old.model.classifier
    scans["network"] = scans["features"]
    scans["deviation"] = np.float16([deviation(i, "fdg", new.recipe.preprocess) for i in images])
    features = scans.joined(fitted.blocks)
    inputs, truth = by_part(fitted.projection(features[order]), np.array(order) % 2)
    root = np.sqrt(len(truth) / (2 * np.bincount(truth)))[truth, None]
    hidden = (
        hidden_outputs(inputs, fitted.decision_function.weights, fitted.decision_function.biases)
        * root
    )
    penalty = np.sqrt(fitted.decision_function.ridge) * np.eye(hidden.shape[1])
    targets = np.r_[(2 * np.eye(2)[truth] - 1) * root, np.zeros((len(penalty), 2))]
    output = np.linalg.lstsq(np.r_[hidden, penalty], targets)[0]
    whole = replace(fitted, decision_function=replace(fitted.decision_function, output=output))
    np.testing.assert_allclose(
        new.classifier.probabilities(scans), whole.probabilities(scans), atol=1e-5
    )
    assert abs(whole.probabilities(scans) - fitted.probabilities(scans)).max() > 1e-3
    np.testing.assert_allclose(
        new.normative.baseline(0)[0], features[:11:2].mean(axis=0, dtype=float), atol=1e-4
    )


def test_what_update_refuses_and_that_it_claims_no_scores(trained, everyone, quiet, tmp_path):
    with pytest.raises(petvit.LeakageError, match=r"already in the model(.|\n)*renamed"):
        petvit.update(trained.folder, everyone[:1].assign(subject="renamed"), tmp_path, **quiet)
    with pytest.raises(petvit.PetvitError, match="'MCI' is not one of"):
        petvit.update(trained.folder, everyone[1:2].assign(label="MCI"), tmp_path, **quiet)
    with pytest.raises(petvit.PetvitError, match="would overwrite the model"):
        petvit.update(trained.model, everyone[1:2], trained.folder, **quiet)
    with pytest.raises(petvit.PetvitError, match="only an ELM"):
        petvit.update(replace(trained.model, statistics=None), everyone[1:2], tmp_path, **quiet)

    result = petvit.update(trained.folder, everyone[1:2], tmp_path, **quiet)  # a second session
    assert result.model.subjects.people == trained.model.subjects.people
    assert not (tmp_path / "metrics.json").exists()
    for text in (str(result), result.report.read_text()):
        assert "has not been tested" in text and "AUC" not in text
