"""How large a scan may be. Each limit is checked before the memory is taken."""

import io
import math
from pathlib import Path

import nibabel as nib
from nibabel.openers import ImageOpener
from scipy.io import whosmat

from petvit.errors import ScanError
from petvit.scans.damage import DAMAGED, parsing

MAX_VOXELS = 2**29  # in one frame
MAX_SERIES_VOXELS = 2**33  # in the frames that are used, together
MAX_FRAMES = 1000
MAX_HEADER_MB = 64
MAX_INFLATED_MB = 2000  # of a folder's deflated DICOM files, which are unpacked whole

_MB = 10**6
_MOST_DEFLATION = 1032


def check_voxels(shape: tuple[int, ...], frames: int) -> None:
    """Refuse an image of this 3D `shape` if one frame, or so many `frames`, are too large."""
    for count, limit in ((1, MAX_VOXELS), (frames, MAX_SERIES_VOXELS)):
        if math.prod(map(int, shape)) * count > limit:
            size = "x".join(map(str, [*shape, count] if count > 1 else shape))
            raise ScanError(f"the image is {size}, past the limit of {limit:,} voxels")


def check_nifti_header(path: Path) -> None:
    """Refuse oversized extensions or an SPM `.mat` file, which nibabel would read whole."""
    too_large = ScanError(f"its header is past the limit of {MAX_HEADER_MB} MB")
    matrix = path.with_suffix(".MAT" if path.suffix.isupper() else ".mat")
    beside = path.suffix.casefold() == ".hdr" and matrix.is_file() and matrix.stat().st_size
    with parsing():
        variables = whosmat(matrix) if beside else []
    if sum(8 * math.prod(shape) for _, shape, _ in variables) > MAX_HEADER_MB * _MB:
        raise too_large
    start = _inflated_start(path, 1024)
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        if not kind.may_contain_header(start):
            continue
        with parsing():
            header = kind(start[: kind.sizeof_hdr], check=False)
        if not header["vox_offset"] <= MAX_HEADER_MB * _MB:
            raise too_large
        if any(start[kind.sizeof_hdr :][:1]):  # it has extensions
            content = _inflated_start(path, MAX_HEADER_MB * _MB + 1)
            if header["magic"].item()[1:2] == b"i" and len(content) > MAX_HEADER_MB * _MB:
                raise too_large
            with parsing():
                kind.from_fileobj(io.BytesIO(content), check=False)


def _inflated_start(path: Path, size: int) -> bytes:
    with parsing(), ImageOpener(str(path)) as file:
        return file.read(size)


def check_room(path: Path, size: int) -> None:
    """Refuse a file too small for `size` bytes of voxels, before nibabel allocates them."""
    if size > path.stat().st_size * (_MOST_DEFLATION if path.suffix.casefold() == ".gz" else 1):
        raise ScanError(f"the file is {DAMAGED}")
