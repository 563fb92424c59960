"""A map as seen on each hemisphere from the side and from the midline.

As in stereotactic surface projections, each point of the template's surface shows what lies under
it along the normal. The template is symmetric, so one look-up serves both hemispheres.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from petvit.brain.grid import MNI
from petvit.brain.tissues import brain_mask, t1_template

SURFACES = ("Left lateral", "Left medial", "Right medial", "Right lateral")

_DEPTHS = np.arange(1, 6)  # voxels under the surface: 2 to 10 mm
_TISSUE = 0.55  # the template's brightness at the edge of grey matter
_HEMISPHERE = 44  # planes of the grid, from its edge to 4 mm short of the midline
_FRAME = np.s_[8:102, 0:80]  # the part of a sagittal plane that holds the brain


@dataclass(frozen=True, eq=False)
class _Surface:
    """The right hemisphere from one side. Pixels run from back to front and from bottom to top.

    Attributes:
        voxels: The indices of the voxels under each pixel, shaped (3, depths, y, z).
        depth: How far behind the viewer's edge of the grid the surface lies, in voxels.
        seen: A mask of the pixels that show the brain.
    """

    voxels: np.ndarray
    depth: np.ndarray
    seen: np.ndarray


def surface_values(volume: np.ndarray) -> dict[str, np.ndarray]:
    """Return a picture of each of the `SURFACES`: a `volume`'s mean 2 to 10 mm under each point."""
    pictures = {}
    for name in SURFACES:
        voxels = tuple(_surface("medial" in name).voxels)
        inside = brain_mask()[voxels]
        under = (volume[::-1] if "Left" in name else volume)[voxels] * inside
        pictures[name] = _upright(under.sum(axis=0) / inside.sum(axis=0).clip(1), name)
    return pictures


@cache
def surface_shading(zoom: int) -> dict[str, np.ndarray]:
    """Return the light on each of the `SURFACES`, from 0 to 1, with `zoom` pixels to a voxel."""

    def fine(picture: np.ndarray) -> np.ndarray:
        return ndimage.zoom(picture, zoom, order=1, mode="nearest", grid_mode=True)

    def light(surface: _Surface) -> np.ndarray:
        forwards, upwards = np.gradient(surface.depth)
        facing = 1 / np.sqrt(1 + forwards**2 + upwards**2)
        hollow = (surface.depth - ndimage.gaussian_filter(surface.depth, 2)).clip(0, 2) / 2
        outline = fine(ndimage.gaussian_filter(surface.seen.astype(float), 0.7))
        return fine((0.5 + 0.5 * facing) * (1 - 0.3 * hollow)) * (4 * outline - 2).clip(0, 1)

    lights = {medial: light(_surface(medial)) for medial in (False, True)}
    return {name: _upright(lights["medial" in name], name) for name in SURFACES}


def _upright(picture: np.ndarray, name: str) -> np.ndarray:
    """Turn a `picture` (y, z) into rows and columns, as the surface of this `name` is seen."""
    front_is_left = name in ("Left lateral", "Right medial")
    return np.ascontiguousarray((picture[::-1] if front_is_left else picture).T[::-1], np.float32)


@cache
def _surface(medial: bool) -> _Surface:
    half = (t1_template() * brain_mask())[:_HEMISPHERE][:, *_FRAME]
    # Rays run along the first axis, from an empty plane in front of the hemisphere.
    half = np.pad(half[::-1] if medial else half, [(1, 0), (0, 0), (0, 0)])
    solid = half > _TISSUE
    seen = np.asarray(solid.any(axis=0))
    # Pixels beside the brain repeat the nearest that show it, so that its edge does not fade.
    y, z = ndimage.distance_transform_edt(~seen, return_distances=False, return_indices=True)
    first = solid.argmax(axis=0)[y, z]
    before, after = half[first - 1, y, z], half[first, y, z]
    depth = first - (after - _TISSUE) / (after - before)
    depth = ndimage.median_filter(depth, 3)  # single rays slip far down a sulcus
    envelope = ndimage.gaussian_filter(solid.astype(np.float32), 3, mode="constant", truncate=2)
    inwards = np.array([slope[first, y, z] for slope in np.gradient(envelope)])
    inwards[0] = inwards[0].clip(0) + 0.01
    inwards /= np.linalg.norm(inwards, axis=0)
    points = np.stack([depth, y, z])[:, None] + inwards[:, None] * _DEPTHS[:, None, None]
    points[0] = _HEMISPHERE - points[0] if medial else points[0] - 1
    points[1] += _FRAME[0].start
    last = np.array([_HEMISPHERE - 1, MNI.shape[1] - 1, MNI.shape[2] - 1])[:, None, None, None]
    return _Surface(np.rint(points).clip(0, last).astype(int), depth, seen)
