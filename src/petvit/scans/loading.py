"""Load a recording's voxels a few slices at a time, so that a large scan takes little memory."""

import math

import nibabel as nib
import numpy as np

from petvit.errors import ScanError
from petvit.scans.cropping import Box, head_box, is_whole_body, slabs, whole
from petvit.scans.limits import check_voxels
from petvit.scans.recording import Recording
from petvit.scans.scan import Scan, runs_of

_HELD_VOXELS = 2**27  # in all the frames that are kept in memory
_HELD_FRAMES = 60
_BLOCKS = 12  # of neighbouring frames, when there are too many to hold


def check_size(recording: Recording, frames: int) -> None:
    """Refuse a recording with too many voxels in so many `frames`, or an impossible extent."""
    check_voxels(recording.shape[:3], frames)
    extent = recording.spacing * recording.shape[:3]
    if extent.min() < 60 or extent.max() > 2500:
        raise ScanError(
            f"the field of view is {' x '.join(f'{mm:.3g}' for mm in extent)} mm, which cannot be "
            "a head; check the voxel size in the header"
        )


def box_to_load(recording: Recording, used: np.ndarray) -> Box:
    """All of a PET's voxels or, if it shows the whole body or is too large to hold, the head's."""
    check_size(recording, len(used))
    if is_whole_body(recording) or math.prod(recording.shape[:3]) * len(used) > _HELD_VOXELS:
        return head_box(recording, int(used[len(used) // 2]))
    return whole(recording)


def blocks_to_load(box: Box, weights: np.ndarray) -> list[np.ndarray]:
    """Group frames, by their indices in `weights`, into blocks that fit in memory when summed.

    Usually each frame is a block of its own.
    """
    room = max(_HELD_VOXELS // math.prod(side.stop - side.start for side in box), 1)
    if len(weights) <= min(room, _HELD_FRAMES):
        return [np.array([at]) for at in range(len(weights))]
    return runs_of(weights, min(room, _BLOCKS))


def load_scan(recording: Recording, box: Box, factors: dict[int, np.ndarray]) -> Scan:
    """The sum of some frames, each times its factor, which may differ from slice to slice.

    The axes are put in RAS order, so that storage order changes no result.
    """
    shape = tuple(side.stop - side.start for side in box)
    affine = recording.affine @ nib.affines.from_matvec(np.eye(3), [side.start for side in box])
    order = nib.orientations.io_orientation(affine)
    voxels = np.zeros([shape[axis] for axis in np.argsort(order[:, 0])], np.float32)
    back = nib.orientations.ornt_transform(nib.orientations.axcodes2ornt("RAS"), order)
    as_stored = nib.orientations.apply_orientation(voxels, back)  # a view
    for frame in sorted(factors):
        by_slice = np.broadcast_to(factors[frame].astype(np.float32), recording.shape[2])
        for slab in slabs(recording, box[2]):
            values = recording.load(frame, slab)[box[:2]]
            target = as_stored[..., slab.start - box[2].start : slab.stop - box[2].start]
            for row in range(shape[1]):  # a plane at a time stays in the processor's cache
                target[:, row] += values[:, row] * by_slice[slab]
    if not np.isfinite([voxels.min(), voxels.max()]).all():
        voxels[np.isinf(voxels)] = np.nan
    return Scan(voxels, affine @ nib.orientations.inv_ornt_aff(order, shape), recording.stated)


def check_not_empty(scan: Scan, name: str = "the image") -> None:
    if not np.nanmin(scan.voxels) < np.nanmax(scan.voxels) > 0:
        raise ScanError(f"{name} is empty: its voxels show nothing")
