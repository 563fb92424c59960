"""Bytes, text, JSON and NIfTI, written atomically."""

import gzip
import json
from pathlib import Path
from typing import Any

import nibabel as nib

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
