"""Stack a series' planes into frames."""

import hashlib
from collections import Counter

import numpy as np

from petvit.errors import ScanError
from petvit.scans.clocks import separate_starts
from petvit.scans.dicom.pixels import read_pixels
from petvit.scans.dicom.series import Plane, Series
from petvit.scans.limits import check_voxels
from petvit.scans.recording import Recording, Times

_WIDEST_CT_GAP_MM = 12
_PLANES_AT_ONCE = 256


def stack(series: Series) -> Recording:
    """Arrange a series' planes into frames by position and time. A tilted gantry gives a shear."""
    first, header = series.planes[0], series.header
    name = f"DICOM series {header.number}"
    normal = np.cross(*first.steps)
    if not np.linalg.norm(normal) > 0:
        raise ScanError("the header's orientation matrix is not valid")
    heights = np.array([plane.corner @ normal for plane in series.planes]) / np.linalg.norm(normal)
    order = np.argsort(heights)
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > 0.05) + 1)
    if len(groups) < 2:
        raise ScanError(f"{name} is a single slice")
    check_voxels((*first.source.shape, len(groups)), 1)
    slices = [sorted((series.planes[at] for at in group), key=lambda p: p.rank) for group in groups]
    slices = _without_copies(slices, name)
    counts = [len(planes) for planes in slices]
    if absent := max(counts) * len(counts) - sum(counts):
        raise ScanError(f"{name} lacks {absent} of its slices in some frames; copy it again")
    levels = heights[[group[0] for group in groups]]
    even = _even_levels(levels, header.modality == "CT", name)
    between = np.interp(even, levels, np.arange(len(levels))).round(3)
    is_mapped = _is_scaled_by_mapping(series.planes, name)

    def load(frame: int, wanted: slice) -> np.ndarray:
        places = np.arange(len(levels))[wanted] if even is levels else between[wanted]
        low, high = int(places[0]), int(np.ceil(places[-1]))
        values = _values([planes[frame] for planes in slices[low : high + 1]], is_mapped, name)
        if even is not levels:
            lower, upper = places.astype(int) - low, np.ceil(places).astype(int) - low
            share = (places % 1).astype(np.float32)[:, None, None]
            values = values[lower] * (1 - share) + values[upper] * share
        return values.T

    corner = slices[0][0].corner
    affine = np.eye(4)
    affine[:3] = np.c_[*first.steps, (slices[-1][0].corner - corner) / (len(even) - 1), corner]
    return Recording(
        (*first.source.shape, len(even), counts[0]),
        np.diag([-1.0, -1, 1, 1]) @ affine,
        load,
        times=_times(series, slices) if header.modality == "PET" else None,
        modality=header.modality,
        attenuation_corrected=header.attenuation_corrected,
        frame_of_reference=header.frame_of_reference,
        label=header.label,
    )


def _without_copies(slices: list[list[Plane]], name: str) -> list[list[Plane]]:
    """Drop planes that were sent twice: those with another's position, times and pixels."""
    doubtful = []
    for planes in slices:
        moments = Counter((plane.start, plane.reference) for plane in planes)
        doubtful += [plane for plane in planes if moments[plane.start, plane.reference] > 1]
    contents = {}
    for at in range(0, len(doubtful), _PLANES_AT_ONCE):
        some = doubtful[at : at + _PLANES_AT_ONCE]
        stored = read_pixels([(plane.source, plane.index) for plane in some], name)
        for plane, pixels in zip(some, stored, strict=True):
            contents[plane] = hashlib.sha256(pixels.tobytes()).digest(), plane.rescale

    def originals(planes: list[Plane]) -> set[Plane]:
        return {*{(p.start, p.reference, contents.get(p)): p for p in reversed(planes)}.values()}

    # A blank slice is the same in every frame, so the other slices tell how many frames there are.
    frames = max(len(originals(planes)) for planes in slices)
    kept = []
    for planes in slices:
        firsts = originals(planes)
        copies = [plane for plane in planes if plane not in firsts]
        needed = firsts | {*copies[: frames - len(firsts)]}
        if len({(plane.start, plane.reference) for plane in planes}) > 1:
            needed = firsts  # a copy cannot stand in for a plane of another time
        kept.append([plane for plane in planes if plane in needed])
    return kept


def _even_levels(levels: np.ndarray, is_ct: bool, name: str) -> np.ndarray:
    """Evenly spaced slice positions in mm. A CT may be uneven; otherwise a gap is a lost slice."""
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
        [[(p.start, p.duration, p.reference) for p in planes] for planes in slices], float
    ).T
    if len(starts) > 1 and not np.ptp(starts, axis=0).any():  # all carry the series' own time
        if len({plane.rank for plane in slices[0]}) < len(starts):
            return None  # not even their order is known
        separate = separate_starts(np.median(durations, axis=1), np.median(references, axis=1))
        if separate is None:
            return None
        starts = starts + separate[:, None]
    delay = series.delay
    origin = 0 if delay is None else series.start - delay
    return Times(starts - origin, durations, delay is not None, series.header.decay_corrected)


def _is_scaled_by_mapping(planes: list[Plane], name: str) -> bool:
    """Whether the scales are in the real-world mappings, and the rescale is a filler."""
    rescales, mappings = {p.rescale for p in planes}, {p.mapping for p in planes}
    if len(rescales) > 1 or mappings == {None} or (rescales != {(1, 0)} and len(mappings) == 1):
        return False
    if any(mapping is None or np.isnan(mapping[0]) for mapping in mappings):
        raise ScanError(f"{name} has no linear scale for some of its slices; convert it to NIfTI")
    return True


def _values(planes: list[Plane], is_mapped: bool, name: str) -> np.ndarray:
    """The planes' scaled values as float32 (planes, rows, columns). Each has its own scale."""
    values = np.array(read_pixels([(p.source, p.index) for p in planes], name), np.float32)
    scales = np.array([p.mapping if is_mapped else p.rescale for p in planes], np.float32)
    values *= scales[:, :1, None]
    values += scales[:, 1:, None]
    return values
