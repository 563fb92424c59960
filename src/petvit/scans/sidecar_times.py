"""The frame times in a BIDS sidecar, as converters and people really write them."""

from typing import Any

import numpy as np

from petvit.errors import ScanError
from petvit.scans.clocks import overlap, separate_starts
from petvit.scans.recording import Times
from petvit.scans.timing import SAME_TIME_S

_HOUR = 3600
_LONGEST_FRAME_S, _LONGEST_DELAY_S = 3 * _HOUR, 8 * _HOUR
_IN_SECONDS = "give FrameTimesStart, FrameDuration and InjectionStart in seconds"


def sidecar_times(fields: dict[str, Any], frames: int) -> Times | None:
    """The times of an image with so many frames, or None if the sidecar has none for it."""
    starts, durations = _numbers(fields, "FrameTimesStart"), _numbers(fields, "FrameDuration")
    if starts is None and "FrameReferenceTime" in fields and frames > 1:
        starts = np.zeros(frames)
    if starts is None or durations is None:
        return None
    if frames == 1 and len(starts) == len(durations) > 1:  # averaged, beside the frames' sidecar
        return None
    starts, durations = _one_per_frame(starts, durations, frames)
    if not (durations > 0).all():
        return None

    if frames > 1 and np.ptp(starts) == 0:
        start_unit = duration_unit = 1e-3 if _are_milliseconds(durations) else 1.0
        references = _numbers(fields, "FrameReferenceTime")
        if references is not None and len(references) != frames:
            references = None
        separate = separate_starts(durations * duration_unit, references)
        if separate is None:
            return None
        starts = starts + separate / start_unit
    else:
        start_unit, duration_unit = _units(starts, durations)
    starts, durations = starts * start_unit, durations * duration_unit

    injection = _moment(fields, "InjectionStart", start_unit)
    # Where TimeZero is not the scan's start, frames at zero were counted from ScanStart instead.
    is_from_zero = abs(starts.min()) <= SAME_TIME_S and (injection or 0) >= -SAME_TIME_S
    if is_from_zero and isinstance(fields.get("ScanStart"), int | float):
        scan_start = _moment(fields, "ScanStart", start_unit) or 0
        if scan_start - starts.min() > SAME_TIME_S:
            starts = starts + scan_start
    if injection is not None and abs(starts.min() - injection) > _LONGEST_DELAY_S:
        injection = None
    return Times(
        (starts - (injection or 0))[:, None],
        durations[:, None],
        since_injection=injection is not None,
        decay_corrected=str(fields.get("ImageDecayCorrected")).casefold() != "false",
    )


def _numbers(fields: dict[str, Any], name: str) -> np.ndarray | None:
    if name not in fields:
        return None
    try:
        numbers = np.array(fields[name], float).ravel()
    except (ValueError, TypeError, OverflowError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise ScanError(f"the times in its sidecar are not numbers; correct {name}")
    return numbers if len(numbers) else None


def _one_per_frame(
    starts: np.ndarray, durations: np.ndarray, frames: int
) -> tuple[np.ndarray, np.ndarray]:
    mismatch = ScanError(
        f"its sidecar has {len(starts)} frame starts and {len(durations)} durations, "
        f"but the image has {frames} frames"
    )
    if len(durations) not in (1, frames):
        raise mismatch
    durations = np.broadcast_to(durations, frames)
    if len(starts) == frames + 1:
        if np.isclose(starts[-1] - starts[-2], durations[-1], atol=1):  # the last frame's end
            starts = starts[:-1]
        elif starts[0] == 0 and np.allclose(np.diff(starts[1:]), durations[:-1], atol=1):
            starts = starts[1:]
    if len(starts) != frames:
        raise mismatch
    if frames > 2 and (durations[:-1] == starts[1:]).all() and overlap(starts, durations):
        durations = durations - starts  # they were the frames' ends
    return starts, durations


def _are_milliseconds(durations: np.ndarray) -> bool:
    return bool(durations.max() > _LONGEST_FRAME_S or durations.sum() > _LONGEST_DELAY_S)


def _units(starts: np.ndarray, durations: np.ndarray) -> tuple[float, float]:
    """The units of the starts and of the durations, in seconds: 1 or 0.001 each."""
    if len(starts) == 1:
        unit = 1e-3 if _are_milliseconds(durations) else 1.0
        if starts[0] == 0:  # zero shows no unit, so take the standard seconds
            return 1.0, unit
        return (1e-3 if abs(starts[0]) > 24 * _HOUR else unit), unit
    for start_unit, duration_unit in ((1, 1), (1e-3, 1), (1, 1e-3), (1e-3, 1e-3)):
        seconds, lengths = starts * start_unit, durations * duration_unit
        is_possible = np.ptp(seconds) <= _LONGEST_DELAY_S and lengths.max() <= _LONGEST_FRAME_S
        if is_possible and lengths.sum() > np.ptp(seconds) / 30 and not overlap(seconds, lengths):
            return start_unit, duration_unit
    raise ScanError(f"the frames' starts and durations in its sidecar do not fit; {_IN_SECONDS}")


def _moment(fields: dict[str, Any], name: str, unit: float) -> float | None:
    """A single time in seconds, given the unit of the frames' starts."""
    numbers = _numbers(fields, name)
    if numbers is None:
        return None
    moment = float(numbers[0])
    if abs(moment) > 24 * _HOUR:
        return moment / 1000
    if unit != 1 and SAME_TIME_S < abs(moment) <= _LONGEST_DELAY_S:
        raise ScanError(
            f"its sidecar has frame times in milliseconds, and {name} could be in either unit; "
            + _IN_SECONDS
        )
    return moment * unit
