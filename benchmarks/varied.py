"""Scans as varied as a real study's: other scanners, poses, fields of view and diseases."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks import heads
from petvit.brain.grid import Grid
from petvit.scans.scan import Scan
from petvit.simulation.heads import Head, Tissue
from petvit.simulation.uptake import paint

KINDS = ["plain"] * 4 + [*heads.AWKWARD, "hot-marrow", "shoulders", "chin-up"]


def with_shoulders(head):
    """The head on 16 cm of neck and shoulders, and the padding that this took."""
    padding = [(0, 0)] * 3
    steps = head.grid.affine[:3, :3]
    across, up = np.abs(steps[0]).argmax(), np.abs(steps[2]).argmax()
    padding[across], padding[up] = (50, 50), (80, 0) if steps[2, up] > 0 else (0, 80)
    shift = np.eye(4)
    shift[:3, 3] = [-before for before, _ in padding]
    tissue = np.pad(head.tissue, padding)
    grid = Grid(tissue.shape, head.grid.affine @ shift)
    points = grid.points()
    stem = points[tissue == Tissue.BRAINSTEM]
    x, y, z = np.moveaxis(points - stem[stem[:, 2].argmin()], -1, 0)
    neck = (np.hypot(x, y) < 58) & (z < 0)
    shoulders = (x / 190) ** 2 + (y / 95) ** 2 + ((z + 200) / 100) ** 2 < 1
    tissue[(neck | shoulders) & (tissue == Tissue.AIR)] = Tissue.SOFT
    return Head(tissue, np.pad(head.vulnerable, padding), grid)


def varied_scan(name, rng, kind, tracer=None, change=None):
    """A scan, its tracer and severity, and the affine of the head's true labels in its world.

    `change` alters the painted activity before it is scanned.
    """
    head, _ = heads.real_head(name)
    labels_affine = head.grid.affine
    tracer = tracer or str(rng.choice(["fdg", "fbb"]))
    tracer = {"severe": "fdg", "flat-head": "fbb", "bright-scalp": "fbb"}.get(kind, tracer)
    severity = rng.uniform(0, 1.4) if tracer == "fbb" else rng.uniform(0, 0.3)
    if kind == "severe":
        severity = rng.uniform(0.4, 0.6)
    if kind == "shoulders":
        head = with_shoulders(head)
    activity = paint(head, tracer, severity, rng)
    brain = (head.tissue >= Tissue.CORTEX) & (head.tissue <= Tissue.BRAINSTEM)
    level = activity[brain].mean()
    if kind in heads.AWKWARD:
        activity = heads.AWKWARD[kind][2](head, activity, rng)
    elif kind == "hot-marrow":
        marrow = (head.tissue == Tissue.SKULL) & ~ndimage.binary_dilation(brain, iterations=2)
        activity[marrow] = level * rng.uniform(1, 1.8)
    if change:
        activity = change(activity).astype(np.float32)

    angles = rng.normal([35 * (kind == "chin-up"), 0, 0], [12, 6, 8])
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    pose[:3, 3] = rng.normal(0, rng.choice([30, 400]), 3)
    spacing = np.array([-1, 1, 0]) * rng.uniform(1.6, 3.3) + [0, 0, rng.uniform(2, 4.3)]
    inside = Grid(brain.shape, pose @ head.grid.affine).points()[brain]
    low = inside.min(axis=0) - rng.uniform([25, 25, 0], 45)
    high = inside.max(axis=0) + np.array([35, 45, rng.uniform(4, 30)])
    if kind == "shoulders":
        low, high = low - [110, 40, 150], high + np.array([110, 30, 0])
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = np.where(spacing > 0, low, high)
    grid = Grid(tuple(np.ceil((high - low) / abs(spacing)).astype(int) + 1), affine)
    clean = grid.smooth(grid.resample(activity, pose @ head.grid.affine, 1), rng.uniform(4, 10))
    grain = grid.smooth(rng.standard_normal(grid.shape, dtype=np.float32), rng.uniform(3, 6))
    # Filtered back-projection leaves noise, of either sign, in the air too.
    variance = (clean + rng.choice([0, 0, 0.3]) * level * (kind != "skull-stripped")) * level
    voxels = clean + rng.uniform(0.03, 0.18) * np.sqrt(variance) * grain / grain.std()
    scan = Scan((voxels * 10 ** rng.uniform(-6, 4)).astype(np.float32), affine)
    return scan, tracer, severity, pose @ labels_affine


def numbered_scan(number):
    """One of the 500 scans that the benchmarks share: its head and kind, then as `varied_scan`."""
    name, kind = heads.head_names()[number % 20], KINDS[number % len(KINDS)]
    return name, kind, *varied_scan(name, np.random.default_rng([3, number]), kind)
