"""Pick the series that is meant from a folder that holds several."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from petvit.errors import ScanError
from petvit.scans.dicom.series import Series
from petvit.scans.dicom.stack import stack
from petvit.scans.recording import Modality
from petvit.scans.timing import Window, late_frames
from petvit.scans.tracers import PROTOCOLS

_EARLY = re.compile(r"early|perfusion", re.IGNORECASE)
_T1 = re.compile(r"t1|mp[\W_]?rage|spgr|bravo|tfe", re.IGNORECASE)
_NAME_ONE = "give a file of the one that is meant in place of the folder"


@dataclass(frozen=True)
class Wanted:
    modality: Modality | None  # None for a mask
    tracer: str = ""
    window: Window = ()
    frame_of_reference: str = ""  # the PET's, when its CT is wanted


def choose(found: list[Series], wanted: Wanted) -> Series:
    if len({(s.header.get("PatientID"), str(s.header.get("PatientName"))) for s in found}) > 1:
        raise ScanError("the folder holds DICOM of more than one patient; give one patient's")
    candidates = [series for series in found if series.modality == wanted.modality]
    if not candidates:
        others = " and ".join(sorted({series.modality for series in found} - {""})) or "no volume"
        raise ScanError(f"the DICOM files hold {others}, and no {wanted.modality or 'mask'}")
    if wanted.modality == "PET":
        candidates = _late_and_corrected(candidates, wanted)
    elif wanted.modality == "MRI":
        candidates = _best(candidates, lambda s: bool(_T1.search(s.description)))
    else:
        candidates = _best(candidates, lambda s: s.frame_of_reference == wanted.frame_of_reference)
    if len({series.header.get("StudyDate") for series in candidates}) > 1:
        raise ScanError(f"the folder holds {wanted.modality} from several days; give one visit's")
    candidates = _best(candidates, lambda s: "ORIGINAL" in (s.header.get("ImageType") or ()))
    if wanted.modality == "CT":  # any reconstruction shows the skull; take the thinnest
        return max(candidates, key=lambda series: (len(series.planes), -series.number))
    if len(candidates) > 1:
        numbers = ", ".join(map(str, sorted(series.number for series in candidates)))
        raise ScanError(f"{wanted.modality} series {numbers} are equally suitable; {_NAME_ONE}")
    return candidates[0]


def is_described_as_early(series: Series) -> bool:
    return bool(_EARLY.search(series.description))


def _late_and_corrected(candidates: list[Series], wanted: Wanted) -> list[Series]:
    objections = {series: _objection(series, wanted) for series in candidates}
    usable = [series for series, objection in objections.items() if not objection]
    if not usable:
        ordered = sorted(objections.items(), key=lambda item: item[0].number)
        raise ScanError("; ".join(f"DICOM series {s.number}: {text}" for s, text in ordered[:4]))
    usable = _best(usable, lambda series: series.tracer == wanted.tracer)
    if len({series.header.get("StudyDate") for series in usable}) > 1:
        return usable
    low, high = wanted.window or PROTOCOLS[wanted.tracer or "fdg"].window

    def lateness(series: Series) -> int:
        """In minutes: nearness to the window or, without an injection time, the start."""
        if series.start is None or any(other.injection is None for other in usable):
            return round((series.start or 0) / 60)
        first = (series.start - (series.injection or 0)) / 60
        last = first + max((p.start or 0) + p.duration - series.start for p in series.planes) / 60
        return round(min(last, high) - max(first, low))

    return _best(usable, lateness)


def _objection(series: Series, wanted: Wanted) -> str:
    if not series.attenuation_corrected:
        return "it is not corrected for attenuation"
    # Consoles often save FDG for any fluorine tracer, so the image's contrast has to settle that.
    if wanted.tracer and series.tracer not in ("", "fdg", wanted.tracer):
        return f"its tracer is {series.tracer}, not {wanted.tracer}"
    if series.injection is None:
        early = is_described_as_early(series) and not wanted.window
        return "it is described as early-phase PET" if early else ""
    try:
        times = stack(series).times
    except ScanError:
        return ""  # if it is the one meant, its damage is reported, and no other stands in for it
    try:
        if times and wanted.tracer:
            late_frames(times, wanted.tracer, wanted.window)
    except ScanError as error:
        return str(error)
    return ""


def _best(candidates: list[Series], merit: Callable[[Series], int]) -> list[Series]:
    most = max(map(merit, candidates))
    return [series for series in candidates if merit(series) == most]
