"""Left and right, for files that do not record them. petvit asks, and never guesses."""

from collections.abc import Sequence

import nibabel as nib
import numpy as np

from petvit.errors import PetvitError, ScanError

HOW_TO_STATE = (
    "state where its three voxel axes point, such as LAS (radiological) or RAS (neurological), "
    "with --orientation or an orientation column"
)
_NAMES = {"RADIOLOGICAL": "LAS", "NEUROLOGICAL": "RAS"}


def orientation_named(text: str) -> str:
    """The three axis letters, such as LAS, that a user's text means; empty for empty text."""
    letters = _NAMES.get(text.strip().upper(), text.strip().upper())
    if letters and sorted(letters.translate(str.maketrans("LPI", "RAS"))) != ["A", "R", "S"]:
        raise PetvitError(
            f"the orientation is {text!r}; give one letter of each of L/R, A/P and S/I, such as LAS"
        )
    return letters


def stated_affine(letters: str, shape: Sequence[int], spacing: Sequence[float]) -> np.ndarray:
    """The affine of axes that point as stated, with the origin at the centre of the image."""
    if not letters:
        raise ScanError(f"the file does not record left and right; {HOW_TO_STATE}")
    matrix = _directions(letters) * np.abs(spacing[:3])
    return nib.affines.from_matvec(matrix, -matrix @ (np.array(shape[:3]) - 1) / 2)


def check_against_header(letters: str, affine: np.ndarray, sides_only: bool = False) -> None:
    """Refuse letters that contradict the affine that a file records."""
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    agreement = (directions * _directions(letters)).sum(axis=0)
    if sides_only:
        agreement = agreement[[letter in "LR" for letter in letters]]
    recorded = "".join(nib.aff2axcodes(affine))
    if recorded != letters and agreement.min() < 0.5:
        raise ScanError(
            f"the stated sides ({letters}) contradict the header ({recorded}); state no "
            "orientation for this scan or, if its header is wrong, correct the header"
        )


def check_stated(letters: str, fitted: np.ndarray) -> None:
    """Refuse letters that the anatomy contradicts, given the affine from MNI space to the scan.

    A brain shows its front and top but not its left. If either of those was stated wrongly, the
    fit has turned the head over, and may have swapped its sides.
    """
    if not letters or np.diag(fitted[:3, :3] / np.linalg.norm(fitted[:3, :3], axis=0)).min() > 0.4:
        return
    axes = nib.affines.from_matvec(np.linalg.inv(fitted[:3, :3]) @ _directions(letters))
    seen = "".join(nib.aff2axcodes(axes)).replace("R", "L")
    raise ScanError(
        f"the orientation {letters} does not fit the anatomy, which shows {seen} or "
        f"{seen.replace('L', 'R')}; state which of these it is"
    )


def _directions(letters: str) -> np.ndarray:
    """A column per stored axis: its direction in RAS."""
    axes, signs = nib.orientations.axcodes2ornt(letters).T
    return np.eye(3)[:, axes.astype(int)] * signs
