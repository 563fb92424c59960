"""Find the head in a scan with a long field of view, such as a whole-body PET."""

import nibabel as nib
import numpy as np
from scipy import ndimage

from petvit.scans.kinetics import block_means
from petvit.scans.recording import Recording

Box = tuple[slice, slice, slice]

_LONGEST_HEAD_SCAN_MM = 400
_REACH_MM = 150  # from the head's centre to the sides of what is kept
_BLOCK_MM = 12
_SLAB_VOXELS = 2**24


def whole(recording: Recording) -> Box:
    x, y, z = (slice(0, size) for size in recording.shape[:3])
    return x, y, z


def slabs(recording: Recording, slices: slice, multiple: int = 1) -> list[slice]:
    """Divide a range of slices into slabs that take little memory, each a `multiple` of slices."""
    step = max(_SLAB_VOXELS // (recording.shape[0] * recording.shape[1] * multiple), 1) * multiple
    return [slice(at, min(at + step, slices.stop)) for at in range(slices.start, slices.stop, step)]


def is_whole_body(recording: Recording) -> bool:
    axis = _long_axis(recording)
    return bool(recording.shape[axis] * recording.spacing[axis] > _LONGEST_HEAD_SCAN_MM)


def head_box(recording: Recording, frame: int) -> Box:
    """The voxels around the head: a ball of uptake with air on nearly every side.

    The liver and the bladder may be far hotter, but they lie inside the trunk.
    """
    blocks = np.maximum(np.rint(_BLOCK_MM / recording.spacing), 1).astype(int)
    pieces = [
        block_means(np.nan_to_num(recording.load(frame, slab), posinf=0, neginf=0), blocks)
        for slab in slabs(recording, whole(recording)[2], blocks[2])
    ]
    rough, spacing = np.concatenate(pieces, axis=2), recording.spacing * blocks
    ranked = np.sort(rough, axis=None)[::-1]

    def level_of_brightest(litres: float) -> float:
        return float(ranked[min(int(litres * 1e6 / spacing.prod()), len(ranked) - 1)])

    # Organs fill a few litres, so the next brightest are muscle, unless there is only a head.
    tissue = max(level_of_brightest(8), 0.1 * level_of_brightest(0.8))
    if not tissue > 0:
        return whole(recording)
    # The body may go on beyond the first and last slices, but not beyond their edges.
    modes = ["nearest" if axis == _long_axis(recording) else "constant" for axis in range(3)]

    def cube_mean(image: np.ndarray, edge_mm: float) -> np.ndarray:
        sizes = 2 * np.rint((edge_mm / spacing - 1) / 2).clip(0).astype(int) + 1
        return ndimage.uniform_filter(image.astype(float), sizes, mode=modes)

    body = rough > 0.3 * tissue
    inner, outer = 180, 300
    around = cube_mean(body, outer) * outer**3 - cube_mean(body, inner) * inner**3
    air = (1 - around / (outer**3 - inner**3)).clip(0, 1)
    score = cube_mean((rough / tissue).clip(0, 2), 110) * air**4
    centre = (np.array(np.unravel_index(score.argmax(), score.shape)) + 0.5) * blocks

    sizes = np.minimum(np.ceil(2 * _REACH_MM / recording.spacing), recording.shape[:3]).astype(int)
    corner = np.clip(np.rint(centre - sizes / 2), 0, recording.shape[:3] - sizes).astype(int)
    x, y, z = (slice(int(at), int(at + size)) for at, size in zip(corner, sizes, strict=True))
    return x, y, z


def _long_axis(recording: Recording) -> int:
    """The stored axis that runs between head and feet."""
    return int(np.argmax(nib.orientations.io_orientation(recording.affine)[:, 0]))
