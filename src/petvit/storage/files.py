"""Bytes, text, JSON and NIfTI, written atomically."""

import gzip
import json
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from petvit.storage.atomic import replacing


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def nifti_gz(image: nib.Nifti1Image) -> bytes:
    """The content of a `.nii.gz` file; the same image always gives the same bytes."""
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def compact_nifti_gz(image: nib.Nifti1Image) -> bytes:
    """The same, as 16-bit integers with a scale. Zero stays zero."""
    voxels = np.asarray(image.dataobj)
    scale = float(max(voxels.max(), -voxels.min())) / 2000 or 1.0  # finer steps only compress worse
    stored = nib.Nifti1Image(
        np.rint(voxels / scale).astype(np.int16), None, image.header, dtype="i2"
    )
    stored.header.set_slope_inter(scale, 0)
    return nifti_gz(stored)
