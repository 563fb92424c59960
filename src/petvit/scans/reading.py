"""The one gate through which a file, a folder or an image becomes a `Scan`."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.wrapstruct import WrapStructError
from scipy.io.matlab import MatReadError

from petvit.errors import ScanError
from petvit.scans.dicom.choice import Wanted, choose
from petvit.scans.dicom.series import Series, discreet, read_series
from petvit.scans.dicom.stack import stack
from petvit.scans.ecat import open_ecat
from petvit.scans.formats import Stored, locate
from petvit.scans.limits import MAX_FRAMES, check_voxels
from petvit.scans.nifti import open_nifti
from petvit.scans.recording import Modality, Recording
from petvit.scans.scan import Frames, Scan
from petvit.scans.sidecar import read_sidecar, with_sidecar
from petvit.scans.timing import Window, decay_factors, late_frames

Source = Path | SpatialImage

_UNREADABLE = (
    *(OSError, EOFError, ValueError, TypeError, KeyError, zlib.error),
    *(ImageFileError, HeaderDataError, WrapStructError, MatReadError),
)


def read_pet(source: Source, tracer: str, orientation: str = "", window: Window = ()) -> Frames:
    """The frames that show late uptake. `orientation` serves a file that does not record it."""
    with readable():
        recording = _open(source, Wanted("PET", tracer, window), orientation)
        times, count = recording.times, recording.shape[3]
        if not recording.attenuation_corrected:
            raise ScanError("the PET is not corrected for attenuation; give the corrected image")
        if times is None or not (times.durations > 0).all():
            scans = _scans(recording, np.arange(count), np.ones(count))
            return Frames(scans, (1 / count,) * count, None, recording.frame_of_reference)
        used = late_frames(times, tracer, window)
        start, end = (minutes[used] for minutes in times.minutes)
        return Frames(
            _scans(recording, used, decay_factors(times, tracer)),
            tuple((end - start) / (end - start).sum()),
            (float(start.min()), float(end.max())) if times.since_injection else None,
            recording.frame_of_reference,
        )


def read_scan(
    source: Source, modality: Modality | None = "PET", orientation: str = "", taken_with: str = ""
) -> Scan:
    """A 3D image. Of several CTs in a folder, it is one in the frame of reference `taken_with`."""
    with readable():
        recording = _open(source, Wanted(modality, frame_of_reference=taken_with), orientation)
        if recording.shape[3] != 1:
            raise ScanError(f"the image has {recording.shape[3]} volumes; give a single one")
        return _scans(recording, np.arange(1), np.ones(1))[0]


def pet_series(stored: Stored, tracer: str = "") -> Series:
    """The DICOM series that would be read."""
    return _series(stored, Wanted("PET", tracer))


@contextmanager
def readable() -> Iterator[None]:
    """For code that parses files. Only one thread at a time gets in."""
    with reasons(), discreet():
        yield


@contextmanager
def reasons() -> Iterator[None]:
    """Turn a reader's error into a reason. Its own text is left out: a path may name a patient."""
    try:
        yield
    except PermissionError:
        raise ScanError("there is no permission to read it") from None
    except _UNREADABLE:
        raise ScanError("the file is damaged or cut short; copy or download it again") from None


def _series(stored: Stored, wanted: Wanted) -> Series:
    found = read_series(stored.files)
    if not stored.path.is_dir():
        found = [s for s in found if any(Path(p.file.filename) == stored.path for p in s.planes)]
    return choose(found, wanted)


def _open(source: Source, wanted: Wanted, orientation: str) -> Recording:
    """The image with its header checked, before any voxel is read."""
    if not isinstance(source, Path):
        recording = open_nifti(source, orientation)
    elif (stored := locate(source)).kind == "dicom":
        recording = stack(_series(stored, wanted))
    else:
        reader = open_ecat if stored.kind == "ecat" else open_nifti
        recording = with_sidecar(reader(stored.path, orientation), read_sidecar(stored.path))
    if wanted.modality and recording.modality not in (None, wanted.modality):
        raise ScanError(f"its name or header says {recording.modality}, not {wanted.modality}")
    *shape, count = recording.shape
    if min(shape) < 8 or count < 1:
        raise ScanError(f"the image is {'x'.join(map(str, shape))}, too few slices for a brain")
    if count > MAX_FRAMES:
        raise ScanError(f"the image has {count:,} frames, past the limit of {MAX_FRAMES:,}")
    if not np.isfinite(recording.affine).all() or abs(np.linalg.det(recording.affine)) < 1e-12:
        raise ScanError("the header's orientation matrix is not valid")
    return recording


def _scans(recording: Recording, used: np.ndarray, factors: np.ndarray) -> tuple[Scan, ...]:
    """Some frames, with their axes in RAS order, so that storage order changes no result."""
    shape = recording.shape[:3]
    check_voxels(shape, len(used))
    extent = np.linalg.norm(recording.affine[:3, :3], axis=0) * shape
    if extent.min() < 60 or extent.max() > 2500:
        raise ScanError(
            f"the field of view is {' x '.join(f'{mm:.3g}' for mm in extent)} mm, which cannot be "
            "a head; check the voxel size in the header"
        )
    order = nib.orientations.io_orientation(recording.affine)
    affine = recording.affine @ nib.orientations.inv_ornt_aff(order, shape)
    scans = {}
    for frame in sorted(used.tolist()):
        stored = recording.load(frame)
        if (factors[frame] != 1).any():
            stored = stored * factors[frame].astype(np.float32)
        voxels = _contiguous(nib.orientations.apply_orientation(stored, order))
        if not np.isfinite(ends := [voxels.min(), voxels.max()]).all():
            voxels[np.isinf(voxels)] = np.nan
            ends = [np.nanmin(voxels), np.nanmax(voxels)]
        if not ends[0] < ends[1] > 0:
            which = f"frame {frame + 1}" if len(used) > 1 else "the image"
            raise ScanError(f"{which} is empty: its voxels show nothing")
        scans[frame] = Scan(voxels, affine, recording.stated)
    return tuple(scans[frame] for frame in used)


def _contiguous(turned: np.ndarray) -> np.ndarray:
    """A copy, made a plane at a time so that the work stays in the processor's cache."""
    voxels = np.empty(turned.shape, np.float32)
    for row in range(turned.shape[1]):
        voxels[:, row] = turned[:, row].copy(order="K")
    return voxels
