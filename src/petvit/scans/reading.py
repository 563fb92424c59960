"""The one gate through which an image becomes a `Scan`."""

import hashlib
import json
import re
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError, SpatialImage

from petvit.errors import ScanError
from petvit.scans.scan import Scan

Source = Path | SpatialImage

MAX_VOXELS = 2**28
_NIFTI = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
_UNREADABLE = (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError)
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def read_scan(source: Source) -> Scan:
    """Read a 3D NIfTI. Its axes are put in RAS order, so storage order changes no result."""
    try:
        image = _open(source)
        affine = _affine(image)
        voxels = image.get_fdata(dtype=np.float32, caching="unchanged").reshape(image.shape[:3])
    except _UNREADABLE as error:
        cause = str(error).replace(str(source), "it").splitlines()[0]
        raise ScanError(f"the file is damaged, incomplete or not NIfTI ({cause})") from error
    order = nib.orientations.io_orientation(affine)
    affine = affine @ nib.orientations.inv_ornt_aff(order, voxels.shape)
    voxels = np.array(nib.orientations.apply_orientation(voxels, order), order="C")
    finite = np.isfinite(voxels)
    voxels[~finite] = np.nan
    if not (voxels > 0).any() or np.nanmin(voxels) == np.nanmax(voxels):
        raise ScanError("the image is empty: its voxels show no uptake")
    return Scan(voxels, affine)


def is_readable(source: Source) -> bool:
    try:
        read_scan(source)
    except ScanError:
        return False
    return True


def digest(source: Source) -> str:
    """A hash of a file's bytes, or of an image in memory."""
    if isinstance(source, Path):
        if not source.is_file():
            return hashlib.sha256(bytes(source)).hexdigest()
        with source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    content = hashlib.sha256(np.asarray(source.affine).tobytes() + bytes(source.header.binaryblock))  # type: ignore[attr-defined]
    content.update(np.asarray(source.dataobj).tobytes())
    return content.hexdigest()


def stem(path: Path) -> str:
    return _NIFTI.sub("", path.name)


def recorded_tracer(path: Path) -> str | None:
    """The tracer that a BIDS sidecar or file name gives."""
    try:
        return str(json.loads(path.with_name(stem(path) + ".json").read_bytes())["TracerName"])
    except (OSError, ValueError, LookupError, TypeError):
        entity = re.search(r"(?:^|_)trc-([A-Za-z0-9]+)", path.name)
        return entity[1] if entity else None


def _open(source: Source) -> nib.Nifti1Pair:
    """The image with its header checked, before any voxel is read."""
    advice = "convert it to NIfTI (.nii or .nii.gz), with dcm2niix if it is DICOM or ECAT"
    if isinstance(source, Path) and not _NIFTI.search(source.name):
        raise ScanError(f"the scan is {'a folder' if source.is_dir() else 'not NIfTI'}; {advice}")
    image = nib.load(source) if isinstance(source, Path) else source
    if not isinstance(image, nib.Nifti1Pair):
        raise ScanError(f"the scan is a {type(image).__name__}; {advice}")
    size = "x".join(map(str, image.shape))
    if any(n != 1 for n in image.shape[3:]):
        raise ScanError(f"the image is {size}; average its frames into one 3D image")
    if len(image.shape) < 3 or min(image.shape[:3]) < 8:
        raise ScanError(f"the image is {size}, too few slices for a brain")
    if np.prod(image.shape, dtype=float) > MAX_VOXELS:
        raise ScanError(f"the image is {size}, past the limit of {MAX_VOXELS:,} voxels")
    if image.get_data_dtype().kind not in "iuf":
        raise ScanError("the voxels are colours or complex numbers, not uptake")
    return image


def _affine(image: nib.Nifti1Pair) -> np.ndarray:
    """From indices to RAS millimetres. Anything that leaves the sides in doubt is refused."""
    header = image.header
    forms = [form for form, code in (header.get_sform(True), header.get_qform(True)) if code]
    if not forms:
        raise ScanError("the header does not record left and right: its qform and sform are unset")
    affine = np.array(image.affine, float)
    affine[:3] *= _MM_PER_UNIT.get(header.get_xyzt_units()[0], 1.0)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-12:
        raise ScanError("the header's orientation matrix is not valid")
    if np.linalg.det(forms[0]) * np.linalg.det(forms[-1]) < 0:
        raise ScanError(
            "the header's qform and sform disagree about left and right; unset the wrong one"
        )
    extent = np.linalg.norm(affine[:3, :3], axis=0) * image.shape[:3]
    if extent.min() < 60 or extent.max() > 2500:
        raise ScanError(
            f"the field of view is {' x '.join(f'{mm:.3g}' for mm in extent)} mm, which cannot be "
            "a head; check the voxel size in the header"
        )
    return affine
