"""Head motion between frames."""

from dataclasses import dataclass

import nibabel as nib
import numpy as np
import torch

from petvit.errors import ScanError
from petvit.preprocessing.registration.image import Sampler, blurred, brightness, reduce
from petvit.preprocessing.registration.rigid import fit_rigid
from petvit.preprocessing.registration.warp import Warp
from petvit.scans.scan import Frames, Scan

_BLUR_MM = 8


@dataclass(frozen=True, eq=False)
class Realigned:
    """Frames, and for each the rigid matrix from the first frame's millimetres to its own."""

    frames: Frames
    matrices: list[np.ndarray]

    def average(self, points: np.ndarray) -> np.ndarray:
        """The mean over time at points (..., 3) of the first frame; NaN where no frame saw them."""
        total, time = torch.zeros(2, *points.shape[:-1])
        for scan, weight, matrix in zip(
            self.frames.scans, self.frames.weights, self.matrices, strict=True
        ):
            moved = Scan(scan.filled().voxels, np.linalg.inv(matrix) @ scan.affine)
            (values,), seen = Sampler.of(moved.voxels[None], moved.grid)(torch.from_numpy(points))
            total += weight * seen * values
            time += weight * seen
        return (total / time).numpy()

    def mean(self) -> Scan:
        """For fitting only. The output comes from the frames themselves, resampled once."""
        first = self.frames.scans[0]
        if len(self.matrices) == 1:
            return first
        grid = reduce(first, 2.6).grid
        return Scan(self.average(grid.points()), grid.affine, first.stated)

    def figures(self, warp: Warp) -> dict[str, float | None]:
        """The frames used, and the farthest that the brain lay, on average, from where it began."""
        brain, (start, end) = warp.in_brain(), self.frames.minutes or (None, None)
        moves = [nib.affines.apply_affine(matrix, brain) - brain for matrix in self.matrices]
        motion = max(float(np.linalg.norm(move, axis=1).mean()) for move in moves)
        return {"frames": len(moves), "start_min": start, "end_min": end, "motion_mm": motion}


def realign(frames: Frames) -> Realigned:
    """Align every frame with the first, each starting from where the one before it lay."""
    matrices = [np.eye(4)]
    if len(frames.scans) == 1:
        return Realigned(frames, matrices)
    bright = brightness(frames.scans[-1])
    rough = [reduce(Scan(s.filled().voxels / bright, s.affine), 3.5) for s in frames.scans]
    grid = rough[0].grid
    step = max(1, round(4.5 / grid.spacing.mean()))
    # Blur is one-sided at the ends of the field of view, which do not move with the head.
    inner = np.zeros(grid.shape, bool)
    inner[tuple(slice(n, -n) for n in np.ceil(_BLUR_MM / grid.spacing).astype(int))] = True
    head = (inner & (grid.smooth(rough[-1].voxels, 16) > 0.2))[::step, ::step, ::step]
    points = grid.every(step).points()[head]
    first = grid.smooth(rough[0].voxels, _BLUR_MM)[::step, ::step, ::step][head]
    for number, scan in enumerate(rough[1:], start=2):
        # The square lets contrast change a little with time without pulling on the position.
        fit = fit_rigid(
            points, np.c_[first, first**2], blurred(scan, _BLUR_MM, slopes=True), matrices[-1]
        )
        if fit.explained < 0.6:
            raise ScanError(
                f"frame {number} of the {len(rough)} that are used does not look like the first; "
                "if early frames are among them, give frame and injection times in a BIDS sidecar"
            )
        matrices.append(fit.matrix)
    return Realigned(frames, matrices)
