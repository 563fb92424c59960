"""Lesions and severe disease. Each function gives the factor by which a head's uptake changes."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from benchmarks import heads
from petvit.simulation.heads import Tissue, smooth_noise


@dataclass(frozen=True, eq=False)
class Brain:
    """A real head, with RAS millimetres from its cerebellum's midline and its thalamus."""

    tissue: np.ndarray
    labels: np.ndarray
    points: np.ndarray
    side: int  # of one-sided changes: -1 is left
    rng: np.random.Generator

    @classmethod
    def of(cls, name, side, rng):
        head, labels = heads.real_head(name)
        points = head.grid.points()
        origin = points[np.isin(labels, heads.STRUCTURES["thalamus"])].mean(axis=0)
        origin[0] = points[np.isin(labels, heads.STRUCTURES["cerebellum"])][:, 0].mean()
        return cls(head.tissue, labels, points - origin, side, rng)

    def part(self, structure):
        return np.isin(self.labels, heads.STRUCTURES[structure])

    @property
    def cerebrum(self):
        return np.isin(self.tissue, [Tissue.CORTEX, Tissue.DEEP_GREY, Tissue.WHITE])

    @property
    def half(self):
        return self.side * self.points[..., 0] > 0

    def nearest(self, within, centre, ml):
        """The millilitres of a mask that lie nearest to a point."""
        distance = np.linalg.norm(self.points - np.float32(centre), axis=-1)
        return within & (distance <= np.sort(distance[within])[int(ml * 1000 / 8)])

    def infarct(self, mask):
        return np.where(mask, self.rng.uniform(0.05, 0.25), 1)


def _cerebellar(brain, side, ml):
    cerebellum = brain.part("cerebellum")
    offset = brain.rng.uniform([15, -20, -20], [40, 10, 10]) * [side, 1, 1]
    return brain.nearest(cerebellum, brain.points[cerebellum].mean(axis=0) + offset, ml)


def cerebellar_infarct(brain):
    return brain.infarct(_cerebellar(brain, brain.side, brain.rng.uniform(15, 30)))


def cerebellar_hemisphere(brain):
    return brain.infarct(brain.part("cerebellum") & brain.half)


def midline_infarct(brain):
    return brain.infarct(_cerebellar(brain, 0, brain.rng.uniform(15, 30)))


def infarcts_on_both_sides(brain):
    one = _cerebellar(brain, 1, brain.rng.uniform(10, 20))
    return brain.infarct(one | _cerebellar(brain, -1, brain.rng.uniform(10, 20)))


def pontine_infarct(brain):
    stem = brain.part("brainstem")
    centre = brain.points[stem].mean(axis=0) + np.array([6 * brain.side, 4, 0])
    return brain.infarct(brain.nearest(stem, centre, brain.rng.uniform(4, 7)))


def stroke(brain):
    """Of 120 to 350 ml, about the middle cerebral artery."""
    centre = [50 * brain.side, brain.rng.uniform(-25, 25), 15]
    ml = brain.rng.uniform(120, 350)
    return brain.infarct(brain.nearest(brain.cerebrum & brain.half, centre, ml))


def tumour(brain):
    """Where a tumour of 10 to 60 ml lies."""
    centre = brain.rng.uniform([20, -45, 5], [45, 45, 35]) * [brain.side, 1, 1]
    return brain.nearest(brain.cerebrum, centre, brain.rng.uniform(10, 60))


def lopsided(brain):
    """One hemisphere's grey matter is 30 to 50% lower, with diaschisis across the cerebellum."""
    grey = np.isin(brain.tissue, [Tissue.CORTEX, Tissue.DEEP_GREY])
    crossed = np.where(brain.part("cerebellum") & ~brain.half, brain.rng.uniform(0.75, 0.9), 1)
    return np.where(grey & brain.half, brain.rng.uniform(0.5, 0.7), crossed)


def patchy(brain):
    patches = smooth_noise(brain.tissue.shape, 14, brain.rng) > 0.3
    return np.where(patches & (brain.tissue == Tissue.CORTEX), brain.rng.uniform(0.4, 0.6), 1)


def frontotemporal(brain):
    """The front of the cerebrum is 35 to 60% lower, and more so on one side."""
    front = brain.cerebrum & (brain.points[..., 1] > 12)
    return np.where(front, brain.rng.uniform(0.4, 0.65) * np.where(brain.half, 0.85, 1), 1)


def large_ventricles(brain):
    """Ventricles 6 to 10 mm wider all round, in white matter that is 25% lower near them."""
    mm = ndimage.distance_transform_edt(~brain.part("ventricles"), sampling=2)
    mm -= brain.rng.uniform(6, 10)
    white = brain.tissue == Tissue.WHITE
    return np.select([brain.cerebrum & (mm < 0), white & (mm < 8)], [0.04, 0.75], 1)


def cerebellar_atrophy(brain):
    """The cerebellum has lost most of its outer 2 mm, and a tenth of its uptake."""
    cerebellum = brain.part("cerebellum")
    surface = cerebellum & ~ndimage.binary_erosion(cerebellum | brain.part("brainstem"))
    return np.select([surface, cerebellum], [0.4, 0.9], 1)


def hot_neighbours(brain):
    """Venous sinuses, eyes and salivary glands, as a mask."""
    inside = (brain.tissue > Tissue.AIR) & (brain.tissue < Tissue.CSF)
    mm = ndimage.distance_transform_edt(~inside, sampling=2)
    x, y, z = np.moveaxis(brain.points, -1, 0)
    tentorium = np.quantile(z[brain.part("cerebellum")], 0.7)
    sinuses = ((abs(x) < 5) & (z > tentorium)) | (brain.half & (abs(z - tentorium) < 5) & (y < -40))
    eyes = np.linalg.norm([abs(x) - 32, y - 70, z + 35], axis=0) < 12
    glands = np.linalg.norm([abs(x) - 55, y - 5, z + 75], axis=0) < 15
    return (sinuses & (mm > 0) & (mm < 7)) | ((eyes | glands) & (mm > 5))
