"""A picture of a scan's registration: three planes, with the template's outlines on top."""

import io
from functools import cache

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from petvit.brain.tissues import surroundings, tissues

_ZOOM = 2
_BRAIN, _VENTRICLES = (255, 150, 0), (0, 170, 255)


def registration_picture(pet: np.ndarray, anatomy: np.ndarray | None = None) -> bytes:
    """A WebP picture of a PET on the MNI grid, above any T1 or CT. Left is shown on the left."""
    rows = [_row(pet / max(float(np.quantile(pet[tissues().brain], 0.99)), 1e-30))]
    if anatomy is not None:  # cut close to the skull, since an MRI or CT would show the face
        rows.append(_row(anatomy * (surroundings(0)[1] < 10)))
    picture = Image.fromarray(np.concatenate(rows))
    draw, width = ImageDraw.Draw(picture), pet.shape[0] * _ZOOM
    for left in (0, width):
        draw.text((left + 4, 2), "L", fill="white", font_size=13)
        draw.text((left + width - 13, 2), "R", fill="white", font_size=13)
    content = io.BytesIO()
    # Two rows are compressed harder, so that the report of 500 scans stays under 20 MB.
    quality, effort = (75, 1) if anatomy is None else (50, 4)
    picture.save(content, "WEBP", quality=quality, method=effort)
    return content.getvalue()


def _row(warped: np.ndarray) -> np.ndarray:
    grey = _panels(warped).clip(0, 1) * 255
    pixels = np.repeat(grey[..., None], 3, axis=2).astype(np.uint8)
    for outline, colour in zip(_outlines(), (_BRAIN, _VENTRICLES), strict=True):
        pixels[outline] = colour
    return pixels


def _panels(volume: np.ndarray) -> np.ndarray:
    """Axial at z = 14, coronal at y = -22 and sagittal at x = -6 mm, side by side."""
    planes = [volume[::-1, :, 43], volume[::-1, 52], volume[48]]
    height = max(plane.shape[1] for plane in planes)
    padded = [np.pad(p, [(0, 0), ((height - p.shape[1]) // 2,) * 2]) for p in planes]
    return ndimage.zoom(np.concatenate(padded).T[::-1].astype(np.float32), _ZOOM, order=1)


@cache
def _outlines() -> list[np.ndarray]:
    masks = (_panels(part) > 0.5 for part in (tissues().brain, tissues().ventricles))
    return [mask & ~ndimage.binary_erosion(mask, np.ones((3, 3))) for mask in masks]
