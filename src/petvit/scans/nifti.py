"""NIfTI and Analyze."""

import math
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.spatialimages import SpatialImage
from scipy.io import whosmat

from petvit.errors import ScanError
from petvit.scans.limits import check_nifti_header, check_room
from petvit.scans.recording import Recording
from petvit.scans.sides import HOW_TO_STATE, stated_affine

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}


def open_nifti(source: Path | SpatialImage, orientation: str) -> Recording:
    if isinstance(source, Path):
        check_nifti_header(source)
    # Kept open, a compressed file is not inflated from its start for every frame.
    image = nib.load(source, keep_file_open=True) if isinstance(source, Path) else source
    if not isinstance(image, nib.AnalyzeImage):
        raise ScanError(f"the image is a {type(image).__name__}; convert it to NIfTI")
    if image.get_data_dtype().kind not in "iuf":
        raise ScanError("the voxels are colours or complex numbers, not uptake")
    shape = (*image.shape, 1, 1, 1)[:3]
    longer = [axis for axis, size in enumerate(image.shape[3:]) if size != 1]
    if len(longer) > 1:
        raise ScanError(f"the image is {'x'.join(map(str, image.shape))}, more than a time series")

    def load(frame: int) -> np.ndarray:
        if isinstance(source, Path):
            size = math.prod(map(int, shape)) * image.get_data_dtype().itemsize
            check_room(Path(str(image.file_map["image"].filename)), size)
        index = [frame if axis in longer else 0 for axis in range(len(image.shape) - 3)]
        return np.asarray(image.dataobj[(..., *index)], np.float32)

    recorded = _recorded_affine(image, orientation)
    if recorded is None:
        affine = stated_affine(orientation, shape, (*image.header.get_zooms(), 1, 1))
    else:
        affine, orientation = np.array(recorded, float), ""
    if isinstance(image.header, nib.Nifti1Header):
        affine[:3] *= _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    return Recording((*shape, int(np.prod(image.shape[3:]))), affine, load, orientation)


def _recorded_affine(image: nib.AnalyzeImage, orientation: str) -> np.ndarray | None:
    if not isinstance(image, nib.Nifti1Pair):
        # SPM's `mat` settles the sides. Its older `M` depends on a setting that is not saved.
        name = image.file_map["mat"].filename if "mat" in image.file_map else None
        saved = name and Path(name).is_file() and "mat" in [entry[0] for entry in whosmat(name)]
        return image.affine if saved else None
    header = image.header
    forms = [form for form, code in (header.get_sform(True), header.get_qform(True)) if code]
    if not forms:
        return None
    if np.linalg.det(forms[0]) * np.linalg.det(forms[-1]) >= 0:
        return image.affine
    agreeing = [form for form in forms if "".join(nib.aff2axcodes(form)) == orientation]
    if not agreeing:
        sform, qform = ("".join(nib.aff2axcodes(form)) for form in forms)
        raise ScanError(
            f"the header's sform ({sform}) and qform ({qform}) disagree about left and right; "
            + HOW_TO_STATE
        )
    return agreeing[0]
