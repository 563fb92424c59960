"""Sort DICOM files into series of image planes, without reading their pixels."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.valuerep import DA, DT, TM

from petvit.scans.limits import check_deflated
from petvit.scans.tracers import tracer_in

_MODALITIES = {"PT": "PET", "MR": "MRI", "CT": "CT"}
_UNCORRECTED = re.compile(r"(?<![a-z])(nac|no[nt]?[\W_]?(ac|attn)|uncorr\w*)(?![a-z])", re.I)
_DAY = 86_400
_SILENCE = RLock()  # it holds for all threads, so one must not end another's


@dataclass(frozen=True, eq=False)
class Plane:
    """One slice at one time: a classic file, or a frame of an enhanced one. Positions are LPS."""

    file: Dataset
    index: int
    corner: np.ndarray
    steps: np.ndarray  # (2, 3), to the next column and to the next row
    slope: float
    intercept: float
    start: float | None  # seconds, on the scanner's clock
    duration: float
    numbers: tuple[float, ...]  # its reference time, and counters that rise with time

    @property
    def rank(self) -> tuple[float, ...]:
        """Orders the planes of one position in time."""
        return self.start or 0, *self.numbers


@dataclass(frozen=True, eq=False)
class Series:
    planes: list[Plane]

    @property
    def header(self) -> Dataset:
        return self.planes[0].file

    @property
    def number(self) -> int:
        return int(self.header.get("SeriesNumber") or 0)

    @property
    def modality(self) -> str:
        return _MODALITIES.get(self.header.get("Modality"), "")

    @property
    def frame_of_reference(self) -> str:
        return str(self.header.get("FrameOfReferenceUID", ""))

    @property
    def description(self) -> str:
        """For telling series apart. It must not be shown."""
        return str(self.header.get("SeriesDescription", ""))

    @property
    def attenuation_corrected(self) -> bool:
        if corrections := self.header.get("CorrectedImage"):
            return "ATTN" in corrections
        stated = self.header.get("AttenuationCorrected")
        return stated == "YES" if stated else not _UNCORRECTED.search(self.description)

    @property
    def decay_corrected(self) -> bool:
        stated = self.header.get("DecayCorrection") or self.header.get("DecayCorrected")
        return stated not in ("NONE", "NO") or "DECY" in (self.header.get("CorrectedImage") or ())

    @property
    def tracer(self) -> str:
        codes = self._dose.get("RadiopharmaceuticalCodeSequence") or []
        names = [self._dose.get("Radiopharmaceutical"), *(c.get("CodeMeaning") for c in codes)]
        return tracer_in(" ".join(map(str, names)))

    @cached_property
    def start(self) -> float | None:
        starts = [plane.start for plane in self.planes if plane.start is not None]
        return min(starts) if len(starts) == len(self.planes) else None

    @property
    def injection(self) -> float | None:
        """On the scanner's clock. Only times of day are compared: anonymisers shift dates."""
        time = _clock(None, self._dose.get("RadiopharmaceuticalStartTime"))
        if time is None:
            time = _moment(self._dose.get("RadiopharmaceuticalStartDateTime"))
        if time is None or time % _DAY == 0 or self.start is None:
            return None
        delay = (self.start - time + 900) % _DAY - 900  # a scan may start before the injection
        return self.start - delay if delay < 6 * 3600 else None

    @property
    def _dose(self) -> Dataset:
        return (self.header.get("RadiopharmaceuticalInformationSequence") or [Dataset()])[0]


@contextmanager
def discreet() -> Iterator[None]:
    """Silence pydicom, whose complaints quote the values that they are about."""
    logger = logging.getLogger("pydicom")
    with _SILENCE, warnings.catch_warnings(action="ignore"):
        disabled, logger.disabled = logger.disabled, True
        try:
            yield
        finally:
            logger.disabled = disabled


def read_series(files: Sequence[Path]) -> list[Series]:
    """The series that are volumes. Reports, screen captures, scouts and copies are passed over."""
    check_deflated(files)
    found: dict[tuple[object, ...], dict[object, Plane]] = defaultdict(dict)
    for path in files:
        try:
            file = pydicom.dcmread(path, defer_size=2048, force=True)
            kinds = {*(file.get("ImageType") or ()), *(file.get("SeriesType") or ())}
            if kinds & {"LOCALIZER", "REPROJECTION", "MIP"} or file.SamplesPerPixel != 1:
                continue
            for plane in planes_of(file):
                key = file.get("SeriesInstanceUID"), file.Rows, file.Columns
                slant = np.round(plane.steps.ravel(), 2) + 0.0
                instance = file.get("SOPInstanceUID"), plane.corner.tobytes(), plane.rank
                found[*key, *slant][instance] = plane
        except Exception:  # not an image, or cut short; `stack` finds the gap if it leaves one
            continue
    return [
        Series(_past_midnight([*planes.values()])) for planes in found.values() if len(planes) > 3
    ]


def _past_midnight(planes: list[Plane]) -> list[Plane]:
    """Where the date is absent or does not change, the clock falls back by a day at midnight."""
    latest = max(plane.start or 0 for plane in planes)
    return [
        replace(p, start=p.start + _DAY)
        if p.start is not None and p.start < latest - _DAY / 2
        else p
        for p in planes
    ]


def planes_of(file: Dataset) -> Iterator[Plane]:
    shared = file.get("SharedFunctionalGroupsSequence") or []
    for index, own in enumerate(file.get("PerFrameFunctionalGroupsSequence") or [Dataset()]):
        yield _plane(file, index, [*([own] if own else []), *shared])


def _plane(file: Dataset, index: int, groups: list[Dataset]) -> Plane:
    def value(sequence: str, keyword: str) -> Any:
        """An enhanced file keeps in functional groups what a classic one keeps at the top."""
        items = (item for group in groups for item in group.get(f"{sequence}Sequence") or ())
        return next((item for item in items if keyword in item), file).get(keyword)

    cosines = np.reshape(value("PlaneOrientation", "ImageOrientationPatient"), (2, 3))
    spacing = np.array(value("PixelMeasures", "PixelSpacing"), float)[::-1, None]
    start = _moment(value("FrameContent", "FrameAcquisitionDateTime"))
    if start is None:
        start = _clock(file.get("AcquisitionDate"), file.get("AcquisitionTime"))
    duration = value("FrameContent", "FrameAcquisitionDuration") or file.get("ActualFrameDuration")
    slope = value("PixelValueTransformation", "RescaleSlope")
    numbers = [file.get("FrameReferenceTime"), value("FrameContent", "TemporalPositionIndex")]
    return Plane(
        file,
        index,
        corner=np.array(value("PlanePosition", "ImagePositionPatient"), float).reshape(3),
        steps=cosines.astype(float) * spacing,
        slope=1.0 if slope is None else float(slope),
        intercept=float(value("PixelValueTransformation", "RescaleIntercept") or 0),
        start=start,
        duration=float(duration or 0) / 1000,
        numbers=tuple(float(n or 0) for n in (*numbers, file.get("ImageIndex"), index)),
    )


def _clock(day: str | None, time: str | None) -> float | None:
    """Seconds since the calendar began, or None for a time that is absent or garbled."""
    try:
        return _seconds(datetime.combine(DA(day) or date.min, TM(str(time).replace(":", ""))))
    except (ValueError, TypeError):
        return None


def _moment(text: str | None) -> float | None:
    try:
        return _seconds(DT(text)) if text and len(text) > 8 else None
    except ValueError:
        return None


def _seconds(moment: datetime) -> float:
    return (moment.replace(tzinfo=None) - datetime.min).total_seconds()
