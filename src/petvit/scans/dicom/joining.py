"""Join the series of a PET that a scanner or an archive has stored a frame at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from petvit.scans.clocks import overlap
from petvit.scans.dicom.series import Series, past_midnight

_FRAME_NUMBER = re.compile(r"(?<![a-z])(?:frame|frm|fr)[\W_]*(\d+)", re.IGNORECASE)
_SHORT_FRAME_S = 600
_LONGEST_PAUSE_S, _LONGEST_PAUSE_AFTER_LONG_FRAME_S = 360, 60


def whole_scans(found: list[Series]) -> list[Series]:
    """Merge PET series that are consecutive frames of one reconstruction into one series each."""
    # Two reconstructions overlap in time, and may then be told apart by description or length.
    ways: list[Callable[[Series], Hashable]] = [
        _reconstruction_key,
        lambda series: _FRAME_NUMBER.sub("", series.header.description),
        lambda series: series.planes[0].duration,
    ]
    joined = [series for series in found if series.header.modality != "PET"]
    groups = [[series for series in found if series not in joined]]
    for key in ways:
        parts = [part for group in groups for part in _grouped(group, key)]
        groups = []
        for part in parts:
            if runs := _runs(part):
                joined += map(_joined, runs)
            else:
                groups.append(part)
    return joined + [series for group in groups for series in group]


def _grouped(group: list[Series], key: Callable[[Series], Hashable]) -> list[list[Series]]:
    parts = defaultdict(list)
    for series in group:
        parts[key(series)].append(series)
    return [*parts.values()]


def _reconstruction_key(series: Series) -> Hashable:
    """What all frames of one reconstruction share, even a frame that lacks a slice."""
    header, first = series.header, series.planes[0]
    shared = replace(header, uid="", number=0, description="", injection_clock=None)
    grid = first.source.shape, tuple(first.steps.round(2).ravel())
    normal = np.cross(*first.steps)
    across = tuple(np.cross(first.corner, normal / (np.linalg.norm(normal) or 1)).round(0))
    return shared, header.is_described_as_early, grid, across


def _runs(group: list[Series]) -> list[list[Series]]:
    """The series in runs of frames, in order; none if they cannot be put in order."""
    if len(group) == 1:
        return [group]
    if not _cover_the_same_slices(group):
        return []
    starts = [series.start for series in group]
    if None in starts or len(set(starts)) == 1:
        references = {series.planes[0].reference for series in group}
        if len(references) == len(group) and _references_are_apart(group):
            return [group]
        named = [_FRAME_NUMBER.search(series.header.description) for series in group]
        numbers = {int(match[1]): s for match, s in zip(named, group, strict=True) if match}
        return [[numbers[n] for n in sorted(numbers)]] if len(numbers) == len(group) else []

    group = sorted(group, key=lambda series: series.start or 0)
    spans = np.array([(series.start, series.end) for series in group], float)
    if overlap(spans[:, 0], np.maximum(spans[:, 1] - spans[:, 0], 2)):
        return []
    runs = [[group[0]]]
    for series, (before, after) in zip(group[1:], pairwise(spans), strict=True):
        is_short = max(np.ptp(before), np.ptp(after)) <= _SHORT_FRAME_S
        longest = _LONGEST_PAUSE_S if is_short else _LONGEST_PAUSE_AFTER_LONG_FRAME_S
        if after[0] - before[1] > longest:
            runs.append([])
        runs[-1].append(series)
    return runs


def _cover_the_same_slices(group: list[Series]) -> bool:
    """Whether most positions are shared, as those of two bed positions are not."""
    places = [{tuple(plane.corner.round(1)) for plane in series.planes} for series in group]
    everywhere = set.union(*places)
    return all(len(own) > 0.75 * len(everywhere) for own in places)


def _references_are_apart(group: list[Series]) -> bool:
    references, durations = np.array(
        [(s.planes[0].reference, s.planes[0].duration) for s in group]
    ).T
    return not overlap(references / 1000, np.maximum(durations, 2))


def _joined(run: list[Series]) -> Series:
    if len(run) == 1:
        return run[0]
    planes = [
        replace(plane, counters=(place, *plane.counters))
        for place, series in enumerate(run)
        for plane in series.planes
    ]
    paths = frozenset(path for series in run for path in series.paths)
    return Series(run[0].header, past_midnight(planes), paths)
