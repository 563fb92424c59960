"""Time every command, cold, and its function in a warm process: python -m benchmarks.commands."""

import tempfile
from itertools import count
from pathlib import Path

import numpy as np

import petvit
from benchmarks import files, heads
from benchmarks.timing import command, timed
from petvit.brain.grid import Grid
from petvit.storage.tables import read_table, write_table

SHORT_DINO = ["pretrain.epochs=1", "encoder.backbone=vit_small_patch16_224.dino"]


def large_dicom(folder, number):
    """256x256x200 voxels of 1.2 mm, in six noisy frames between which the head moves."""
    rng, shape = np.random.default_rng([33, number]), np.array([256, 256, 200])
    scan = heads.scan_head(heads.head_names()[-number - 1], rng, "fbb", 0.5)[0]
    affine = np.diag([1.2, 1.2, 1.2, 1])
    affine[:3, 3] = scan.grid.points().mean(axis=(0, 1, 2)) - 0.6 * (shape - 1)
    frames = []
    for _ in range(6):
        moved = affine.copy()
        moved[:3, 3] += rng.normal(0, 1, 3)
        voxels = Grid(tuple(shape), moved).resample(scan.voxels, scan.affine, 1)
        frames.append(voxels * (1 + 0.3 * rng.standard_normal(shape, np.float32)))
    files.write_dicom(folder, frames, affine, [(90 + 3 * n, 93 + 3 * n) for n in range(6)])
    return folder


def main(folder):
    numbers = count()

    def both(title, name, *inputs, **options):
        """Returns the function's result. Neither call finds the other's work."""
        suffix = ".tsv" * (name == "cohort")
        first, second = (folder / f"{next(numbers)}{suffix}" for _ in range(2))
        words = [word for given in inputs for word in (given if type(given) is list else [given])]
        for key, value in options.items():
            words += [f"--set={v}" for v in value] if key == "settings" else [f"--{key}={value}"]
        seconds, peak = command(name, *words, "-o", first)
        quiet = {} if name in ("cohort", "weights") else {"progress": False}
        function = getattr(petvit, name)
        warm, result = timed(lambda output: function(*inputs, output, **options, **quiet), second)
        print(
            f"{name}, {title}: {seconds:.1f} s, peak {peak:.1f} GB; in Python {warm:.1f} s",
            flush=True,
        )
        return result

    for words in (
        ["--help"],
        ["run"],
        ["demo", "--set", "a.b=1"],
        ["cohort", ".", "-o", "a.tsv", "--dates=x"],
    ):
        seconds = command(*words, status=0 if "--help" in words else 2)[0]
        print(f"petvit {' '.join(words)}: {seconds:.2f} s")
    both("ViT-B, already downloaded", "weights")
    both("10 people", "demo", people=10)
    both("2 people", "simulate", people=2, tracer="fbb", seed=32)
    made = both("70 people", "simulate", people=70, tracer="fbb", seed=33)
    table, parts = read_table(made.cohort, ["pet"]), {"10": slice(10), "40": slice(40)}
    for name, rows in (parts | {"1": slice(40, 41), "30": slice(40, 70)}).items():
        write_table(made.cohort.with_name(f"{name}.tsv"), table[rows])
    one, ten, thirty, forty = (made.cohort.with_name(f"{n}.tsv") for n in (1, 10, 30, 40))
    small, study = both("10 scans", "run", ten).folder, both("40 scans", "run", forty).folder
    dicom = [large_dicom(folder / "dicom" / str(number), number) for number in range(4)]
    both("4 large DICOM studies", "cohort", folder / "dicom", tracer="fbb")
    for title, scans in (
        ("1 scan", one),
        ("1 large DICOM", dicom[:1]),
        ("4 large DICOM", dicom),
        ("30 scans", thirty),
    ):
        assert both(title, "preprocess", scans).failed.empty
        both(title, "predict", study, scans)
    both("1 scan", "update", study, one)
    both("30 scans", "update", study, thirty)
    both("2 runs", "compare", [small, study])
    both("an epoch of ViT-S on 10 scans", "pretrain", ten, settings=SHORT_DINO)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
