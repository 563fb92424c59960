"""What the shipped recipes do, against the two papers' methods."""

import numpy as np
import pytest
import timm
import torch

import petvit
from petvit.estimators.elm import hidden_outputs
from petvit.estimators.fitting import fit_classifiers
from petvit.features.block import Features
from petvit.stages.extract import slicer_for
from petvit.training.dino import DinoJob
from petvit.training.process_group import ProcessGroup
from petvit.training.supervised import FinetuneJob

CPU = ProcessGroup(torch.device("cpu"))
SHAPE = (91, 109, 91)


def slices_shown(recipe, tracer, axis):
    """The number along an axis of each slice that the network is shown at right angles to it."""
    slicer = slicer_for(recipe, tracer)
    low, high = slicer.window
    numbers = torch.from_numpy(np.indices(SHAPE, np.float32)[axis])
    pictures = slicer(low + (high - low) * numbers / 200)
    assert pictures.shape[1:] == (1, 224, 224)
    middles = 200 * pictures[:, 0, 80:140, 80:140].flatten(1)
    return [round(middle[0].item()) for middle in middles if middle.std() < 0.01]


@pytest.fixture
def on_64_slices(backbone, tmp_path):
    """The arguments of a training job on four scans of 16 slices, with a tiny network."""
    np.save(tmp_path / "slices.npy", np.ones((4, 16, 112, 112), np.float16))
    network = {"backbone": str(backbone), "pretrained": True, "seed": 0}
    return network | {
        "folder": tmp_path,
        "slice_file": tmp_path / "slices.npy",
        "scans": (0, 1, 2, 3),
    }


def test_at_stride_one_the_fdg_recipe_shows_201_slices_without_the_outer_15():
    recipe = petvit.load_recipe("dino-elm", {"slices.stride": 1})
    shown = [sorted(slices_shown(recipe, "fdg", axis)) for axis in range(3)]
    assert shown == [list(range(15, length - 15)) for length in SHAPE]
    assert sum(map(len, shown)) == len(slicer_for(recipe, "fdg")) == 201


def test_dino_takes_300_passes_over_two_large_and_eight_small_crops(on_64_slices):
    recipe = petvit.load_recipe("dino-elm", {"pretrain.outputs": 64})
    job = DinoJob(**recipe.pretrain.model_dump(), **on_64_slices, size=recipe.slices.size)
    objective = job.objective(CPU)
    crops = [(len(group), group.shape[-1]) for group in objective.batch(0)]
    assert crops == [(2 * 32, 224), (8 * 32, 96)]
    assert len(objective.rates["network"]) * 32 == 300 * 64
    assert objective.rates["network"].max() == pytest.approx(1e-4)


def test_the_elm_is_the_pseudoinverse_of_300_nodes_on_single_slices():
    y, settings = np.arange(40) % 2, petvit.load_recipe("dino-elm").classifier
    tokens = np.random.default_rng(0).normal(size=(40, 20, 30)) + y[:, None, None]
    [elm] = fit_classifiers(["elm"], Features(network=tokens), y, np.arange(40), settings, 0)
    slices = elm.projection(tokens).reshape(40 * 20, -1)
    hidden = hidden_outputs(slices, elm.decision_function.weights, elm.decision_function.biases)
    assert hidden.shape == (800, 300)
    targets = 2 * np.eye(2)[y.repeat(20)] - 1
    np.testing.assert_allclose(
        elm.decision_function(slices), hidden @ np.linalg.pinv(hidden) @ targets, atol=1e-4
    )


@pytest.mark.parametrize("name", ["slice-vote", "slice-vote-vgg19-augmented"])
def test_axial_slices_31_to_58_vote_and_six_make_a_scan_abnormal(name):
    recipe = petvit.load_recipe(name)
    assert slices_shown(recipe, "fbb", axis=2) == list(range(31, 59))
    assert len(slicer_for(recipe, "fbb")) == 28

    vote = petvit.SliceVote(recipe.classifier.votes, ["normal", "abnormal"])
    slices = np.eye(2)[[[0] * abnormal + [1] * (28 - abnormal) for abnormal in (5, 6)]]
    assert list(vote.fit(None, ["abnormal", "normal"]).predict(slices)) == ["normal", "abnormal"]


@pytest.mark.parametrize(
    ("name", "copies"), [("slice-vote-vgg19", 1), ("slice-vote-vgg19-augmented", 7)]
)
def test_vgg19_sees_each_slice_once_an_epoch_or_with_six_turned_copies(on_64_slices, name, copies):
    recipe = petvit.load_recipe(name)
    with torch.device("meta"):
        network = timm.create_model(recipe.encoder.backbone)
    assert sum(weights.ndim > 1 for weights in network.parameters()) == 19

    labels = {"truth": (0, 1, 0, 1), "validation": (0, 1), "validation_truth": (0, 1)}
    job = FinetuneJob(
        **recipe.finetune.model_dump(), **on_64_slices, **labels, size=32, severity=(0, 1), votes=5
    )
    objective = job.objective(CPU)
    assert len(objective.batch(0)[0]) == 16
    assert objective.epoch_steps * 16 == 64 * copies
