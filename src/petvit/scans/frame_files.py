"""A PET whose frames are stored as a NIfTI, Analyze or ECAT file each."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from petvit.errors import ScanError
from petvit.scans.clocks import overlap
from petvit.scans.recording import Recording, Times
from petvit.tracers import tracer_in

_ADNI = re.compile(r"(ADNI_\d{3}_S_\d+_PT_.*?)_(?:\d{12,}_)?(\d+)_(S\d+_I\d+)")
_FRAME_WORDS = ("frame", "frames", "frm", "fr", "f", "vol", "volume", "dyn", "dynamic")
_NEUTRAL_WORDS = ("", "pet", "img", "image")
_FEWEST_UNNAMED = 4  # fewer files with a bare number are more likely visits than frames


def frame_order(names: Sequence[str], allow_bare: bool = True) -> list[int]:
    """The indices that sort file names by frame number; empty if the files are not frames.

    The names must differ in one number only, which must not count people, visits or scans. A bare
    number, as in `pet_1`, could count either, and is accepted only with `allow_bare`.
    """
    adni = [match for name in names if (match := _ADNI.fullmatch(name))]
    if len(adni) == len(names) and len({match.group(1, 3) for match in adni}) == 1:
        return sorted(range(len(names)), key=lambda at: (int(adni[at][2]), names[at]))
    pieces = [re.split(r"(\d+)", name.casefold()) for name in names]
    if len({len(each) for each in pieces}) > 1:
        return []
    varying = [at for at, column in enumerate(zip(*pieces, strict=True)) if len(set(column)) > 1]
    if len(varying) != 1 or varying[0] % 2 == 0:
        return []
    numbers = [int(each[varying[0]]) for each in pieces]
    before = "".join(pieces[0][: varying[0]])
    word = re.split(r"[\W_]", before.rstrip("-_. "))[-1]
    from_zero, from_one = (list(range(first, first + len(names))) for first in (0, 1))
    is_counted = len(names) >= _FEWEST_UNNAMED and sorted(numbers) in (from_zero, from_one)
    is_split = before.endswith("_") and all(len(p[varying[0]]) == 5 for p in pieces)  # by SPM
    is_neutral = is_split or (allow_bare and (word in _NEUTRAL_WORDS or bool(tracer_in(word))))
    is_named = word.lstrip("0123456789") in _FRAME_WORDS or word.endswith("frame")
    if len(set(numbers)) == len(names) and (is_named or (is_counted and is_neutral)):
        return sorted(range(len(names)), key=numbers.__getitem__)
    return []


def join_frames(parts: Sequence[Recording], names: Sequence[str]) -> Recording:
    """One recording from those of its frames, in order, and the names of their files."""
    first = parts[0]
    for part in parts:
        same_grid = part.shape == (*first.shape[:3], 1) and np.allclose(
            part.affine, first.affine, atol=0.01
        )
        if not same_grid or (part.modality, part.label) != (first.modality, first.label):
            raise ScanError(
                f"the folder's {len(parts)} numbered images differ in grid, modality or tracer, so "
                "they are not frames of one scan; give one of them"
            )
    times = _joined_times([part.times for part in parts])
    if times is None and not frame_order(names, allow_bare=False):
        raise ScanError(
            f"the folder's {len(parts)} numbered images may be visits or frames; give one of them "
            "or, if they are frames of one scan, name them frame1, frame2 and so on"
        )
    return replace(
        first,
        shape=(*first.shape[:3], len(parts)),
        load=lambda frame, slices: parts[frame].load(0, slices),
        times=times,
        attenuation_corrected=all(part.attenuation_corrected for part in parts),
        presumed_frames=times is None,
    )


def _joined_times(each: Sequence[Times | None]) -> Times | None:
    known = [times for times in each if times]
    if not known:
        return None
    if len(known) < len(each) or len({times.since_injection for times in known}) > 1:
        raise ScanError("only some of the folder's frames have times; give all of them, or none")
    starts = np.concatenate([times.starts for times in known])
    durations = np.concatenate([times.durations for times in known])
    if not starts.any():  # each file counts from its own start
        return None
    if overlap(starts[:, 0], durations[:, 0]):
        raise ScanError(
            "the times of the folder's numbered images overlap, so they are not frames of one "
            "scan; give one of them"
        )
    return replace(known[0], starts=starts, durations=durations)
