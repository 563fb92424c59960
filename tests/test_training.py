"""The objectives and the loop, on a tiny network and made-up slices."""

import copy
import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from sklearn.base import clone
from torchvision.transforms import functional

import petvit
from petvit.features import devices
from petvit.features.backbone import load_backbone, load_classifier
from petvit.features.views import cut, random_views, turned_views
from petvit.training import dino, loop, packed, supervised
from petvit.training.checkpoints import load_checkpoint
from petvit.training.packed import class_tokens
from petvit.training.process_group import ProcessGroup

CPU = ProcessGroup(torch.device("cpu"))


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    """Twelve scans of four slices. Every third is ill: the left of each of its slices is dim."""
    slices = np.random.default_rng(0).random((12, 4, 7, 7)).repeat(16, 2).repeat(16, 3) / 2 + 0.5
    slices[::3, :, :, :56] -= 0.5
    path = tmp_path_factory.mktemp("bank") / "bank.npy"
    np.save(path, slices.astype(np.float16))
    return path


@pytest.fixture
def jobs(bank, backbone, tmp_path):
    recipe = petvit.load_recipe()
    shared = {"folder": tmp_path, "slice_file": bank, "backbone": str(backbone), "pretrained": True}
    shared |= {"size": 32, "seed": 0, "epochs": 5, "batch_size": 8, "scans": tuple(range(8))}
    return {
        "dino": dino.DinoJob(**recipe.pretrain.model_dump() | shared | {"outputs": 256}),
        "supervised": supervised.FinetuneJob(
            **recipe.finetune.model_dump() | shared,
            truth=(1, 0, 0, 1, 0, 0, 1, 0),
            validation=(8, 9, 10, 11),
            validation_truth=(0, 1, 0, 0),
            severity=(0, 1),
            votes=1,
        ),
    }


def history(job):
    return json.loads((job.folder / "network/history.json").read_text())


def weights(job):
    return load_file(job.folder / "network/model.safetensors")


def test_the_loss_its_gradients_and_the_centre_are_lightlys(jobs, monkeypatch):
    monkeypatch.setenv("LIGHTLY_DID_VERSION_CHECK", "True")  # or importing it would go online
    from lightly.loss import DINOLoss

    torch.manual_seed(0)
    ours = replace(jobs["dino"], drop_path=0).objective(CPU)
    plain = copy.deepcopy(ours)
    theirs = DINOLoss(256, warmup_teacher_temp=0.04, teacher_temp=0.04, center_momentum=0.9)
    for step in range(3):
        crops = ours.batch(step)
        views = [view for group in crops for view in group.split(8)]
        assert [view.shape[-1] for view in views] == [32] * 2 + [16] * 8
        teacher = [plain.teacher_head(plain.teacher(view)) for view in views[:2]]
        expected = theirs(teacher, [plain.head(plain.network(view)) for view in views])
        loss = ours(*crops)["loss"]
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(ours.centre, theirs.center.ravel())
        (loss + expected).backward()
    for mine, reference in zip(ours.parameters(), plain.parameters(), strict=True):
        if mine.requires_grad:
            assert (mine.grad - reference.grad).norm() <= 1e-3 * reference.grad.norm() + 1e-6


def test_the_fast_path_gives_the_plain_loss_within_bfloat16(jobs):
    objective = replace(jobs["dino"], drop_path=0).objective(CPU)
    crops = objective.batch(0)
    plain = copy.deepcopy(objective)(*crops)["loss"].item()
    with torch.autocast("cpu", torch.bfloat16):
        assert objective(*crops)["loss"].item() == pytest.approx(plain, rel=4e-3)


@pytest.mark.parametrize("kind", ["dino", "supervised"])
def test_what_a_gpu_compiles_is_one_graph_with_the_same_loss(jobs, kind, monkeypatch):
    objective = jobs[kind].objective(CPU)
    batch, losses = objective.batch(0), []
    whole = partial(torch.compile, backend="eager", fullgraph=True)
    for patched in (False, True):
        if patched:
            monkeypatch.setattr(torch, "compile", whole)
            for module in (packed, supervised):
                monkeypatch.setattr(
                    module,
                    "compiled",
                    lambda f, _: devices.compiled.__wrapped__(f, torch.device("cuda")),
                )
        torch.manual_seed(0)
        losses.append(copy.deepcopy(objective)(*batch)["loss"])
    torch.testing.assert_close(*losses)


def test_drop_path_drops_whole_crops_at_its_rate(backbone):
    torch.manual_seed(0)
    network, crops = load_backbone(str(backbone)), [torch.ones(4000, 3, 32, 32)]
    _, counts = (
        class_tokens(network, crops, 0.25).round(decimals=3)[:, 0].unique(return_counts=True)
    )
    shares = np.sort(counts.numpy())[-4:] / 4000  # the second block's two branches, kept or not
    np.testing.assert_allclose(shares, [1 / 16, 3 / 16, 3 / 16, 9 / 16], atol=0.025)


def test_the_published_schedules_follow_the_heads_warm_up(jobs):
    objective = replace(jobs["dino"], epochs=300).objective(CPU)
    rates, epoch = objective.rates, objective.epoch_steps
    assert not rates["network"][:epoch].any() and not rates["last"][:epoch].any()
    assert (rates["head"][:epoch] == 1e-4).all()
    assert rates["network"][6 * epoch] == pytest.approx(5e-5, rel=0.05)
    assert (rates["network"].max(), rates["network"][11 * epoch]) == (1e-4, 1e-4)
    assert rates["network"][-1] == pytest.approx(1e-6, rel=0.01)
    np.testing.assert_allclose(objective.decays[[0, 600, -1]], [0.04, 0.22, 0.4], atol=1e-4)
    np.testing.assert_allclose(objective.momenta[[0, 600, -1]], [0.996, 0.998, 1], atol=1e-6)


def test_the_head_moves_first_and_the_teacher_follows_the_student(jobs):
    trainer = loop.Trainer(objective := replace(jobs["dino"], learning_rate=0.01).objective(CPU))
    start, head = objective.network.cls_token.clone(), objective.head.mlp[0].weight.clone()
    for step in range(4):
        trainer.step(step)
    assert torch.equal(objective.network.cls_token, start)
    assert not torch.equal(objective.head.mlp[0].weight, head)
    trainer.step(10)
    moved, followed = (net.cls_token - start for net in (objective.network, objective.teacher))
    assert moved.abs().mean() > 1e-3
    torch.testing.assert_close(followed, moved * (1 - objective.momenta[10]), atol=1e-8, rtol=1e-3)


def test_views_are_torchvisions_crops_flips_and_turns():
    picture = torch.nn.functional.interpolate(torch.rand(1, 1, 5, 5), (112, 112), mode="bicubic")
    view = np.array([[[[-0.5, 0, 0.25], [0, 0.25, -0.5]]]])
    expected = functional.resized_crop(picture, 14, 42, 28, 56, [64, 64], antialias=False).flip(-1)
    inner = np.s_[..., 2:-2, 2:-2]
    torch.testing.assert_close(cut(picture, view, 64)[inner], expected[inner], atol=1e-4, rtol=0)
    turned = functional.rotate(picture, 15, functional.InterpolationMode.BILINEAR)
    torch.testing.assert_close(
        cut(picture, turned_views(np.array([15])), 112), turned, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("area", [dino.GLOBAL_AREA, dino.LOCAL_AREA])
def test_crops_cover_their_share_and_are_flipped_both_ways(area):
    views = random_views(np.random.default_rng(0), (2, 2000), area).reshape(-1, 2, 3)
    shares = abs(np.linalg.det(views[:, :, :2]))
    assert 0.81 * area[0] <= shares.min() < area[0] < area[1] < shares.max() <= 1.21 * area[1]
    np.testing.assert_allclose((views[:, [0, 1], [0, 1]] < 0).mean(axis=0), 0.5, atol=0.03)


@pytest.mark.parametrize("kind", ["dino", "supervised"])
@pytest.mark.parametrize("damaged", ["", "cut short", "one bit", "no checksum"])
def test_a_killed_run_resumes_to_the_same_result(jobs, once, kind, damaged, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_EVERY_S", 0)
    killed, seen = jobs[kind], []

    def uninterrupted(folder):
        loop.train(job := replace(killed, folder=folder), CPU)
        return job

    def kill(step, _):
        seen.append(step)
        if len(seen) == 11:
            raise KeyboardInterrupt

    whole = once(f"uninterrupted-{kind}", uninterrupted)
    with pytest.raises(KeyboardInterrupt):
        loop.train(killed, CPU, kill)
    checkpoint = killed.folder / "checkpoint.safetensors"
    content = checkpoint.read_bytes()
    changed = {
        "cut short": content[:-9],
        "one bit": content[:-1] + bytes([content[-1] ^ 1]),
        "no checksum": content.replace(b'"crc32"', b'"other"', 1),  # as 0.2 saved it
    }
    checkpoint.write_bytes(changed.get(damaged, content))
    loop.train(killed, CPU, kill)
    assert seen[11] == (
        1 if damaged in ("cut short", "one bit") else 11
    )  # in the middle of an epoch
    torch.testing.assert_close(weights(killed), weights(whole), atol=0, rtol=0)
    assert history(killed) == history(whole)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "no longer a finite"), (0, "collapsed")])
def test_a_fault_stops_training_and_keeps_the_last_good_checkpoint(jobs, value, cause, monkeypatch):
    batch, job = dino.Dino.batch, replace(jobs["dino"], drop_path=0)

    def spoilt(self, step):
        return tuple(crops * (value if step >= 4 else 1) for crops in batch(self, step))

    monkeypatch.setattr(dino.Dino, "batch", spoilt)
    with pytest.raises(petvit.PetvitError, match=f"by step 8, because .*{cause}.* of step 4,"):
        loop.train(job, CPU)
    assert not (job.folder / "network").exists()
    objective = job.objective(CPU)
    assert (
        load_checkpoint(
            job.folder / "checkpoint.safetensors", objective, objective.optimizer()
        ).step
        == 4
    )
    assert load_backbone(str(job.folder / "last-good"))(torch.ones(1, 3, 32, 32)).isfinite().all()


def test_float16_scales_its_loss_and_learns_alike(jobs, monkeypatch):
    job = replace(jobs["supervised"], learning_rate=0.01)
    half = replace(job, folder=job.folder / "half")
    loop.train(job, CPU)
    for module in (devices, loop):
        monkeypatch.setattr(module, "training_dtype", lambda _: torch.float16)
    assert loop.Trainer(half.objective(CPU)).scaler.get_scale() > 1
    loop.train(half, CPU)
    assert history(half)[-1]["loss"] == pytest.approx(history(job)[-1]["loss"], rel=0.05)
    assert history(half)[-1]["loss"] < 0.9 * np.log(2)


def test_running_out_of_memory_gets_advice(jobs, monkeypatch):
    monkeypatch.setattr(dino.Dino, "batch", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(petvit.PetvitError, match=r"memory ran out with batches of 8 .*batch_size"):
        loop.train(jobs["dino"], CPU)


def test_classes_are_balanced_at_seven_to_one_and_rotations_add_copies(jobs):
    job = replace(jobs["supervised"], truth=(1,) + (0,) * 7, rotations=(-5, 5))
    for balance, share in ((True, 1 / 2), (False, 1 / 8)):
        objective = replace(job, balance=balance).objective(CPU)
        assert objective.epoch_steps == 8 * 4 * 3 / 8
        truth = torch.cat([objective.batch(step)[1] for step in range(objective.epoch_steps)])
        assert truth.float().mean() == share


def test_the_epoch_is_chosen_by_validation_people(jobs):
    right = replace(jobs["supervised"], learning_rate=0.02, epochs=8)
    wrong = replace(right, folder=right.folder / "wrong", validation_truth=(1, 0, 1, 1))
    for job in (right, wrong):
        loop.train(job, CPU)
        rows = history(job)
        best = max(rows, key=lambda r: (r["validation_balanced_accuracy"], -r["validation_loss"]))
        assert [row for row in rows if row["best"]][-1] == best
        assert (best["epoch"] > 5) == (job is right)
    assert [r["loss"] for r in history(right)] == [r["loss"] for r in history(wrong)]
    assert weights(right)["head.weight"].norm() > 2 * weights(wrong)["head.weight"].norm()


def test_every_shipped_recipe_names_weights_that_timm_has():
    from petvit.recipe import _SHIPPED

    backbones = {petvit.load_recipe(path).encoder.backbone for path in _SHIPPED.glob("*.toml")}
    assert len(backbones) == 9
    assert backbones <= set(timm.list_pretrained())


@pytest.mark.parametrize(
    "name", ["vgg19", "vit_small_patch8_224", "vit_small_patch32_224", "resnet18"]
)
def test_other_architectures_learn_from_an_explicit_random_start(jobs, name):
    job = replace(jobs["supervised"], backbone=name, pretrained=False, dropout=0.1, batch_size=4)
    objective = job.objective(CPU)
    pictures, truth = objective.batch(0)
    objective(pictures, truth)["loss"].backward()
    assert objective.network.get_classifier().weight.grad.abs().sum() > 0
    assert objective.network(pictures).shape == (4, 2)


def test_a_size_that_the_network_cannot_take_is_named(backbone):
    with pytest.raises(petvit.PetvitError, match=r"cannot take slices\.size=40"):
        load_classifier(str(backbone), 2, 40)


@given(st.integers(0, 14), st.integers(0, 14))
def test_the_vote_is_the_papers(ad, mci):
    slices = np.eye(3)[[0] * ad + [2] * mci + [1] * (28 - ad - mci)][None] * 0.7 + 0.1
    vote = clone(petvit.SliceVote(severity=["HC", "MCI", "AD"])).fit(None, ["AD", "HC", "MCI"])
    assert vote.predict(slices) == ["AD" if ad > 5 else "MCI" if mci > 5 else "HC"]
    assert vote.predict_proba(slices)[0, 0] == pytest.approx(0.1 + 0.7 * ad / 28)
