"""Simulated people on real heads: their own variation, several diseases, and several scanners.

Nothing here uses the template or the atlas that petvit analyses with. Disease starts from each
head's own labels, and spreads over their borders.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks import heads
from petvit.brain.grid import FWHM_PER_SIGMA, Grid
from petvit.preprocessing.registration.image import Sampler
from petvit.scans.scan import Scan
from petvit.simulation.heads import Tissue, smooth_noise
from petvit.simulation.uptake import paint

# The right hemisphere's Neuromorphometrics labels; the left one's are one higher.
_CINGULATE, _PARIETAL = [166, 168], [106, 194, 198]
_TEMPORAL, _MEDIAL_TEMPORAL = [132, 154], [31, 47, 116, 170]
_FRONTAL, _MEDIAL_FRONTAL = [142, 190, 204], [100, 124, 140, 146, 152]
_LATERAL_OCCIPITAL, _MEDIAL_OCCIPITAL = [128, 144, 196], [108, 114, 134, 156]

# Each form of disease is a list of (labels, how strongly they are affected).
FORMS = {
    "typical": [(_CINGULATE, 1), (_PARIETAL, 0.9), (_TEMPORAL, 0.7), (_MEDIAL_TEMPORAL, 0.3)],
    "limbic": [(_MEDIAL_TEMPORAL, 1), ([166], 0.9), ([168], 0.4), (_TEMPORAL, 0.5)],
    "posterior": [(_PARIETAL, 1), (_LATERAL_OCCIPITAL, 0.8), (_CINGULATE, 0.7)],
    "frontal": [(_FRONTAL, 0.8), (_PARIETAL, 0.6), (_CINGULATE, 0.6), (_TEMPORAL, 0.4)],
    "semantic": [([202], 1), ([122, 132], 0.8), ([154], 0.5), (_MEDIAL_TEMPORAL, 0.6)],
    "occipital": [(_MEDIAL_OCCIPITAL, 1), (_LATERAL_OCCIPITAL, 1)],
    "ageing": [(_MEDIAL_FRONTAL, 1), ([102, 162, 200], 0.7), (_FRONTAL, 0.5)],
    "early cingulate": [(_CINGULATE, 1), (_MEDIAL_FRONTAL, 0.4)],
    "early frontal": [(_MEDIAL_FRONTAL, 1), (_CINGULATE, 0.4), (_FRONTAL, 0.3)],
    "early temporal": [([122, *_TEMPORAL], 1), (_CINGULATE, 0.4)],
}


@dataclass(frozen=True)
class Scanner:
    """Shares are of the true uptake; `gain` is the change over 7 cm along the axis."""

    fwhm_mm: tuple[float, float, float]
    spacing: tuple[float, float, float]
    noise: float
    scatter: float
    gain: float = 0
    bone: float = 0  # the loss beside the skull, as under an attenuation map that lacks bone


SCANNERS = {
    "sharp": Scanner((4.2, 4.2, 4.6), (2, 2, 2), noise=0.12, scatter=0.02),
    "middle": Scanner((6, 6, 6), (2.1, 2.1, 2.4), noise=0.08, scatter=0.07, gain=-0.03),
    "old": Scanner((8, 8, 9), (2.6, 2.6, 3.3), noise=0.07, scatter=0.14, gain=0.06),
    # Kept out of all tuning.
    "bone": Scanner((5.5, 5.5, 6.5), (2.1, 2.1, 2), noise=0.09, scatter=0.05, bone=0.2),
}


@cache
def names():
    """All 120 heads."""
    return heads.head_names() + heads.people_names()


def held_out(name):
    """Every third head is kept out of all tuning."""
    return names().index(name) % 3 == 1


@cache
def age_of(name):
    """The head's true age, moved into the range of a memory clinic."""
    ages = pd.read_csv(heads.DATA / "people" / "participants.tsv", sep="\t", index_col=0)["age"]
    return round(55 + 0.5 * (ages.get(name, 45) - 20), 1)


def uptake(name, disease, rng, *, severity=None, variation=0.0):
    """One person's true activity on their head's grid.

    `disease` is "healthy", "alzheimer", "one-sided" or a name in `FORMS` for FDG, and "negative" or
    "amyloid" for florbetaben. `severity` is the change at the heart of the disease, as a share.
    Everyone's uptake varies by a slow field of 3%; FDG gets a further one of `variation`.
    """
    head, labels = heads.real_head(name)
    grey = np.isin(head.tissue, [Tissue.CORTEX, Tissue.DEEP_GREY, Tissue.CEREBELLAR_GREY])
    if disease in ("negative", "amyloid"):
        activity = paint(head, "fbb", rng.normal(0.06, 0.04), rng)
        activity[grey] *= 1 + 0.03 * _own_variation(labels, rng)[grey]
        activity[head.tissue == Tissue.WHITE] *= rng.normal(1, 0.06)
        if disease == "amyloid":
            form = rng.choice(["early cingulate", "early frontal", "early temporal"])
            load = rng.lognormal(np.log(0.25), 0.6) if severity is None else severity
            deposits = _pattern(labels, form, rng, rng.normal(0, 0.3), patchiness=0.7)
            diffuse = 0.7 * max(load - 0.3, 0)  # plaque spreads once there is much of it
            cortex = head.tissue == Tissue.CORTEX
            activity[cortex] *= 1 + load * deposits[cortex] + diffuse
        return activity

    activity = paint(head, "fdg", 0, rng)
    decades = (age_of(name) - 67) / 10
    change = variation * _own_variation(labels, rng) - 0.03 * decades * _pattern(labels, "ageing")
    if disease != "healthy":
        form, lean = disease, np.clip(rng.normal(0, 0.35), -0.8, 0.8)
        if disease == "alzheimer":
            form = rng.choice(list(FORMS)[:4], p=[0.5, 0.2, 0.15, 0.15])
        elif disease == "one-sided":
            form, lean = "semantic", 1
        loss = (
            rng.normal(0.09 + 1.3 * variation, 0.025 + 0.7 * variation)
            if severity is None
            else severity
        )
        change -= loss * _pattern(labels, form, rng, lean, patchiness=0.45) / (1 + (lean == 1))
    activity[grey] *= (1 + change[grey]).clip(0.1)
    return activity


def _own_variation(labels, rng):
    """Slow fields of unit variance, of which half is the same in both hemispheres."""
    middle = round(np.flatnonzero((labels == 35).any(axis=(0, 1))).mean())
    mirror = (2 * middle - np.arange(labels.shape[2])).clip(0, labels.shape[2] - 1)
    broad, fine = (
        (smooth_noise(labels.shape, 20, rng) + smooth_noise(labels.shape, 9, rng)) / np.sqrt(2)
        for _ in range(2)
    )
    return (broad + broad[:, :, mirror]) / 2 + fine / np.sqrt(2)


def _pattern(labels, form, rng=None, lean=0, patchiness=0):
    """Where a form of disease strikes, about one at its heart. A `lean` of one is all left."""
    weights = np.zeros(256, np.float32)
    for numbers, weight in FORMS[form]:
        own = weight * (rng.uniform(0.6, 1.4) if rng else 1)
        weights[numbers], weights[np.add(numbers, 1)] = own * (1 - lean), own * (1 + lean)
    cortex = (labels >= 100) | np.isin(labels, [31, 32, 47, 48])
    spread, share = (_blur(image, (2, 2, 2), 14) for image in (weights[labels], cortex))
    pattern = spread / share.clip(0.05)
    if patchiness:
        pattern *= (1 + patchiness * smooth_noise(labels.shape, 10, rng)).clip(0)
    return pattern


def _blur(image, spacing, fwhm_mm):
    """Gaussian blur with a width for each axis, by matrix products."""
    blurred = torch.from_numpy(np.asarray(image, np.float32))
    for size, sigma in zip(image.shape, np.divide(fwhm_mm, spacing) / FWHM_PER_SIGMA, strict=True):
        kernel = ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), sigma, mode="constant")
        blurred = torch.tensordot(blurred, torch.from_numpy(kernel), dims=([0], [0]))
    return blurred.numpy()


def scan(name, activity, scanner, rng):
    """A scan of `activity` in a random pose, and the matrix from the head's world to the scan's."""
    head, _ = heads.real_head(name)
    brain = (head.tissue >= Tissue.CORTEX) & (head.tissue <= Tissue.BRAINSTEM)
    if scanner.bone:
        beside_bone = _blur(head.tissue == Tissue.SKULL, (2, 2, 2), 25)
        activity = activity * (1 - scanner.bone * beside_bone / beside_bone[brain].max())
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", rng.normal(0, [9, 4, 5]), degrees=True).as_matrix()
    centre = (head.grid.affine @ [*np.argwhere(brain).mean(axis=0), 1])[:3]
    pose[:3, 3] = rng.uniform(-8, 8, 3) + np.array([0, -4, 6]) - pose[:3, :3] @ centre

    spacing = np.array(scanner.spacing)
    shape = np.rint(np.array([220, 256, 190]) / spacing).astype(int)
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = -spacing * (shape - 1) / 2
    points = torch.from_numpy(Grid(tuple(shape), affine).points())
    posed = Grid(activity.shape, pose @ head.grid.affine)
    (values,), seen = Sampler.of(activity[None], posed)(points)
    true = (values * seen).numpy()

    scatter = scanner.scatter * rng.uniform(0.7, 1.3)
    clean = (1 - scatter) * _blur(true, spacing, scanner.fwhm_mm)
    clean += scatter * _blur(true, spacing, 70)
    height = points[0, 0, :, 2].numpy() / 70
    clean *= 1 + scanner.gain * (height - 0.7 * height**2)
    grain = _blur(rng.standard_normal(shape, np.float32), spacing, 0.7 * np.array(scanner.fwhm_mm))
    level = activity[brain].mean()
    noisy = (
        clean + scanner.noise * rng.uniform(0.8, 1.2) * np.sqrt(clean * level) * grain / grain.std()
    )
    voxels = noisy.clip(0) * rng.uniform(4000, 12000) / level
    return Scan(voxels.astype(np.float32), affine), pose
