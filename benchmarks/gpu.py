"""Training and features beside plain loops with a PIL loader. It needs only torch and timm.

    python benchmarks/gpu.py [--backbone NAME] [--device cpu] [--steps N]

Speed does not depend on the weights, so they are random and nothing is downloaded.
"""

import argparse
import copy
import os
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch.nn import functional
from torchvision import transforms as T

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

from petvit.features.devices import choose_device, training_dtype
from petvit.features.slices import Slicer
from petvit.features.tokens import FeatureExtractor
from petvit.training.dino import DinoJob, Head
from petvit.training.loop import Trainer
from petvit.training.process_group import ProcessGroup
from petvit.training.supervised import FinetuneJob

SLICER = Slicer(("axial", "coronal", "sagittal"), 15, 1, 224, (0.0, 1.0))
FINISH = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


def rate(step, slices, options):
    """Slices a second, after some steps that warm up and compile."""
    for total in (max(1, options.steps // 5), options.steps):
        if options.device.type == "cuda":
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(total):
            step()
    if options.device.type == "cuda":
        torch.cuda.synchronize()
    return slices * options.steps / (time.perf_counter() - start)


class Pictures(torch.utils.data.Dataset):
    def __init__(self, bank, views):
        self.slices, self.views = (
            (np.load(bank).reshape(-1, 112, 112) * 255).astype(np.uint8),
            views,
        )

    def __len__(self):
        return 10**6

    def __getitem__(self, number):
        picture = Image.fromarray(self.slices[number % len(self.slices)]).convert("RGB")
        return [view(picture) for view in self.views], number % 2


def batches(bank, views, size, device):
    workers, pinned = min(10, os.cpu_count() - 1), device.type == "cuda"
    for crops, labels in torch.utils.data.DataLoader(
        Pictures(bank, views), size, num_workers=workers, pin_memory=pinned
    ):
        yield [crop.to(device, non_blocking=True) for crop in crops], labels.to(device)


class PlainDino:
    """DINO as it is usually written: a pass per crop size, and a loop over views and tensors."""

    def __init__(self, network, head):
        self.student = torch.nn.Sequential(network, head)
        self.teacher = copy.deepcopy(self.student).eval().requires_grad_(False)
        self.centre, self.optimizer = 0, torch.optim.AdamW(self.student.parameters(), 1e-4)

    def loss(self, views):
        network, head = self.student
        students = head(torch.cat([network(torch.cat(part)) for part in (views[:2], views[2:])]))
        with torch.no_grad():
            outputs = self.teacher(torch.cat(views[:2])).float()
        targets = ((outputs - self.centre) / 0.04).softmax(dim=-1).chunk(2)
        self.centre = 0.9 * self.centre + 0.1 * outputs.mean(dim=0)
        pairs = [
            -(target * functional.log_softmax(student.float() / 0.1, dim=-1)).sum(dim=-1).mean()
            for this, target in enumerate(targets)
            for that, student in enumerate(students.chunk(len(views)))
            if this != that
        ]
        return sum(pairs) / len(pairs)

    def update(self):
        for weights in self.student.parameters():
            torch.nn.utils.clip_grad_norm_(weights, 3)
        self.optimizer.step()
        with torch.no_grad():
            for ours, theirs in zip(
                self.teacher.parameters(), self.student.parameters(), strict=True
            ):
                ours.mul_(0.996).add_(0.004 * theirs)


def plain_step(loss_of, optimizer, update, source, device):
    """Eager, in mixed precision, reading the loss at every step."""
    with torch.autocast(
        device.type, training_dtype(device), training_dtype(device) != torch.float32
    ):
        loss = loss_of(*next(source))
    loss.item()
    optimizer.zero_grad()
    loss.backward()
    update()


def fast_step(job, device):
    trainer, steps = Trainer(job.objective(ProcessGroup(device)).to(device)), count()
    return lambda: trainer.step(next(steps))


def report(title, fast, plain):
    print(f"{title}: {fast:.1f} slices/s, {fast / plain:.2f}x the plain loop's {plain:.1f}")


def dino(shared, options):
    device, size = options.device, options.batch
    settings = {"batch_size": size, "local_crops": 8, "outputs": 65536, "teacher_momentum": 0.996}
    settings |= {"head_epochs": 0, "warmup_epochs": 0} | shared

    objective = DinoJob(drop_path=0, **settings).objective(ProcessGroup(device)).to(device)
    crops = objective.batch(0)
    exact = (
        PlainDino(objective.network, objective.head)
        .loss([v for c in crops for v in c.split(size)])
        .item()
    )
    with torch.autocast(
        device.type, training_dtype(device), training_dtype(device) != torch.float32
    ):
        print(f"DINO loss: {objective(*crops)['loss'].item():.4f}; plain, in float32: {exact:.4f}")
    del objective

    fast = rate(fast_step(DinoJob(drop_path=0.1, **settings), device), size, options)
    network = timm.create_model(
        options.backbone, num_classes=0, dynamic_img_size=True, drop_path_rate=0.1
    )
    plain = PlainDino(network.to(device), Head(network.embed_dim, 65536).to(device))
    flips = [
        T.RandomHorizontalFlip(),
        T.RandomVerticalFlip(),
        T.RandomAffine(0, (0, 0.1), (0.9, 1.1)),
    ]
    kinds = [(224, (0.4, 1))] * 2 + [(96, (0.05, 0.4))] * 8
    views = [T.Compose([T.RandomResizedCrop(*kind), *flips, *FINISH]) for kind in kinds]
    parts = lambda crops, _: plain.loss(crops), plain.optimizer, plain.update
    source = batches(shared["slice_file"], views, size, device)
    report("DINO", fast, rate(lambda: plain_step(*parts, source, device), size, options))


def supervised(shared, options):
    device, size = options.device, options.batch // 2
    settings = {"batch_size": size, "optimizer": "sgd", "dropout": 0.1, "rotations": (-10, 10)}
    settings |= {"balance": True, "truth": (0, 1) * 4, "validation": (0, 1), "severity": (0, 1)}
    job = FinetuneJob(validation_truth=(0, 1), votes=5, **settings | shared)
    fast = rate(fast_step(job, device), size, options)
    network = timm.create_model(options.backbone, num_classes=2, drop_rate=0.1).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 1e-3, momentum=0.9)
    source = batches(
        shared["slice_file"],
        [T.Compose([T.Resize(224), T.RandomRotation(10), *FINISH])],
        size,
        device,
    )

    def loss(crops, labels):
        return functional.cross_entropy(network(crops[0]), labels)

    def update():
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()

    report(
        "Supervised",
        fast,
        rate(lambda: plain_step(loss, optimizer, update, source, device), size, options),
    )


def features(volume, options):
    settings = {"backbone": options.backbone, "pooling": "class", "grid": 7, "channels": 64}
    extractor = FeatureExtractor(SLICER, options.device, pretrained=False, **settings)
    print(f"Features: {rate(lambda: extractor(volume), len(SLICER), options):.1f} slices/s")


def main(folder):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="vit_base_patch16_224")
    parser.add_argument("--device", type=choose_device, default="auto")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch", type=int, default=32, help="DINO's; supervised takes half")
    options = parser.parse_args()
    volumes = functional.interpolate(torch.rand(8, 1, 12, 14, 12), (91, 109, 91), mode="trilinear")[
        :, 0
    ]
    np.save(folder / "bank.npy", np.stack([SLICER.stored(volume) for volume in volumes]))
    shared = {
        "folder": folder,
        "slice_file": folder / "bank.npy",
        "scans": tuple(range(8)),
        "seed": 0,
    }
    shared |= {"backbone": options.backbone, "pretrained": False, "size": 224, "epochs": 300}
    shared["learning_rate"] = 1e-4
    dino(shared, options)
    supervised(shared, options)
    features(volumes[0].numpy(), options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
