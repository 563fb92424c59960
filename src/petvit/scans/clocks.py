"""Recover when each frame starts, for files that give all frames the same start."""

import numpy as np

_LONGEST_SCAN_S = 8 * 3600


def back_to_back(durations: np.ndarray) -> np.ndarray:
    """The starts of frames that follow each other without a pause, the first at zero."""
    return np.cumsum(durations) - durations


def separate_starts(durations: np.ndarray, references: np.ndarray | None) -> np.ndarray | None:
    """Each frame's start after the first one's, in seconds, or None if that cannot be told.

    `durations` are in seconds. `references` are DICOM's frame reference times, which may mark a
    frame's start, middle or end, in seconds or milliseconds. The reading that leaves no overlap and
    the fewest pauses is taken, and among equals that by which the first frame starts at zero.
    Without reference times, the frames follow each other in their stored order.
    """
    if references is None or np.ptp(references) == 0:
        return back_to_back(durations)
    order = np.argsort(references, kind="stable")
    lengths = durations[order]
    # The moment of average activity, which some scanners give, is a little before the middle.
    tolerance = 0.05 * np.maximum(lengths[1:], lengths[:-1]) + 0.5
    readings = []
    for unit in (1, 1e-3):
        for share in (0, 0.5, 1):
            pauses = np.diff(references[order] * unit - share * lengths) - lengths[:-1]
            pauses[abs(pauses) <= tolerance] = 0
            if (pauses >= 0).all() and pauses.sum() < _LONGEST_SCAN_S:
                is_offset = abs(references.min() * unit - share * lengths[0]) > lengths[0] / 4
                readings.append(((np.count_nonzero(pauses), is_offset, pauses.sum()), pauses))
    if not readings:
        return None
    _, pauses = min(readings, key=lambda reading: reading[0])
    starts = np.empty(len(order))
    starts[order] = np.r_[0, np.cumsum(lengths[:-1] + pauses)]
    return starts


def overlap(starts: np.ndarray, durations: np.ndarray) -> bool:
    """Whether some frame starts before the one ahead of it is half over."""
    order = np.argsort(starts, kind="stable")
    return bool((np.diff(starts[order]) < durations[order][:-1] / 2).any())
