"""Stack a series' planes into frames."""

import numpy as np
from pydicom.pixels import pixel_array
from pydicom.uid import ImplicitVRLittleEndian, JPEGLSTransferSyntaxes, JPEGTransferSyntaxes

from petvit.errors import ScanError
from petvit.scans.dicom.series import Plane, Series, discreet
from petvit.scans.recording import Recording, Times

_WIDEST_CT_GAP_MM = 12


def stack(series: Series) -> Recording:
    """Planes are placed by position, never by name or number. A tilted gantry gives a shear."""
    first, name = series.planes[0], f"DICOM series {series.number}"
    normal = np.cross(*first.steps)
    heights = np.array([plane.corner @ normal for plane in series.planes]) / np.linalg.norm(normal)
    order = np.argsort(heights)
    slices = [
        sorted((series.planes[at] for at in group), key=lambda plane: plane.rank)
        for group in np.split(order, np.flatnonzero(np.diff(heights[order]) > 0.05) + 1)
    ]
    if len(slices) < 2:
        raise ScanError(f"{name} is a single slice")
    counts = [len(planes) for planes in slices]
    if absent := max(counts) * len(counts) - sum(counts):
        raise ScanError(f"{name} lacks {absent} of its slices in some frames; copy it again")
    levels = np.sort(heights)[:: counts[0]]
    even = _even_levels(levels, series.modality == "CT", name)
    between = np.interp(even, levels, np.arange(len(levels))).round(3)

    def load(frame: int) -> np.ndarray:
        with discreet():
            planes = np.stack([_pixels(planes[frame], name) for planes in slices])
        if even is not levels:
            lower, share = between.astype(int), (between % 1).astype(np.float32)[:, None, None]
            planes = planes[lower] * (1 - share) + planes[np.ceil(between).astype(int)] * share
        return planes.T

    corner = slices[0][0].corner
    affine = np.eye(4)
    affine[:3] = np.c_[*first.steps, (slices[-1][0].corner - corner) / (len(even) - 1), corner]
    return Recording(
        (first.file.Columns, first.file.Rows, len(even), counts[0]),
        np.diag([-1.0, -1, 1, 1]) @ affine,
        load,
        times=_times(series, slices) if series.modality == "PET" else None,
        modality=series.modality,
        attenuation_corrected=series.attenuation_corrected,
        frame_of_reference=series.frame_of_reference,
    )


def _even_levels(levels: np.ndarray, is_ct: bool, name: str) -> np.ndarray:
    """CT is often taken at two spacings, and is put on an even one. Elsewhere a gap is a loss."""
    gaps = np.diff(levels)
    usual = float(np.median(gaps))
    if abs(gaps - usual).max() < 0.1 * usual:
        return levels
    if not is_ct or gaps.max() > _WIDEST_CT_GAP_MM:
        raise ScanError(
            f"{name} has a missing slice: a gap of {gaps.max():.1f} mm after slice "
            f"{gaps.argmax() + 1}, where the rest are {usual:.1f} mm apart; copy it again"
        )
    return np.linspace(levels[0], levels[-1], int(np.ptp(levels) / min(usual, 2.5)) + 1)


def _times(series: Series, slices: list[list[Plane]]) -> Times | None:
    if series.start is None:
        return None
    starts, durations, references = np.array(
        [[(p.start, p.duration, p.numbers[0]) for p in planes] for planes in slices], float
    ).T
    if len(starts) > 1 and not np.ptp(starts, axis=0).any():  # all carry the series' own time
        if not np.ptp(references, axis=0).all():
            return None
        starts = starts + np.cumsum(durations, axis=0) - durations
    injection = series.injection
    return Times(
        starts - (injection or 0), durations, injection is not None, series.decay_corrected
    )


def _pixels(plane: Plane, name: str) -> np.ndarray:
    """Every plane has a scale of its own, which may be far too small for an integer image."""
    meta = plane.file.file_meta
    meta.TransferSyntaxUID = meta.get("TransferSyntaxUID", ImplicitVRLittleEndian)
    try:
        stored = pixel_array(plane.file, index=plane.index)
    except Exception:
        problem = "damaged or cut short; copy it again"
        if meta.TransferSyntaxUID in (*JPEGTransferSyntaxes, *JPEGLSTransferSyntaxes):
            problem = "compressed as JPEG; install petvit[jpeg] or, if you have, copy it again"
        raise ScanError(f"a file of {name} is {problem}") from None
    return stored.astype(np.float32) * np.float32(plane.slope) + np.float32(plane.intercept)
