"""Sort DICOM files into series of image planes, keeping only what is needed of each header."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset

from petvit.errors import ScanError
from petvit.scans.damage import parsing
from petvit.scans.dicom.attributes import Attributes, frames_of
from petvit.scans.dicom.deflated import check_deflated
from petvit.scans.dicom.pixels import PixelSource, pixel_source
from petvit.scans.labels import TracerLabel
from petvit.scans.recording import MODALITIES

_UNCORRECTED = re.compile(r"(?<![a-z])(nac|no[nt]?[\W_]?(ac|attn)|uncorr\w*)(?![a-z])", re.I)
_EARLY = re.compile(r"early|perfusion", re.IGNORECASE)
_RECONSTRUCTION = ("ReconstructionMethod", "ConvolutionKernel", "Units", "CorrectedImage")
_DAY = 86_400


@dataclass(frozen=True, eq=False, slots=True)
class Plane:
    """One slice at one time: a classic file, or a frame of an enhanced one. Positions are LPS."""

    source: PixelSource
    index: int  # in its file
    corner: np.ndarray
    steps: np.ndarray  # (2, 3), to the next column and to the next row
    rescale: tuple[float, float]  # slope and intercept
    mapping: tuple[float, float] | None  # the same, by its real-world value mapping
    start: float | None  # seconds, on the scanner's clock
    duration: float
    reference: float  # DICOM's FrameReferenceTime
    counters: tuple[float, ...]  # DICOM's indices that rise with time

    @property
    def rank(self) -> tuple[float, ...]:
        """Orders the planes of one position in time."""
        return self.start or 0, self.reference, *self.counters


@dataclass(frozen=True)
class Header:
    """What the planes of a series share. `patient`, `day` and `description` must not be shown."""

    uid: str
    number: int
    patient: tuple[str, str]  # identifier and name
    day: date | None
    description: str
    modality: str
    frame_of_reference: str
    is_original: bool
    reconstruction: tuple[str, ...]
    attenuation_corrected: bool
    decay_corrected: bool
    label: TracerLabel
    injection_clock: float | None

    @property
    def is_described_as_early(self) -> bool:
        return bool(_EARLY.search(self.description))


@dataclass(frozen=True, eq=False)
class Series:
    header: Header
    planes: list[Plane]
    paths: frozenset[Path] = frozenset()  # its files, duplicates included

    @cached_property
    def start(self) -> float | None:
        starts = [plane.start for plane in self.planes if plane.start is not None]
        return min(starts) if len(starts) == len(self.planes) else None

    @property
    def end(self) -> float:
        return max((plane.start or 0) + plane.duration for plane in self.planes)

    @property
    def delay(self) -> float | None:
        """Seconds from the injection to the start, by times of day: anonymisers shift dates."""
        time = self.header.injection_clock
        if time is None or time % _DAY == 0 or self.start is None:
            return None
        delay = (self.start - time + 900) % _DAY - 900  # a scan may start before the injection
        return delay if delay < 6 * 3600 else None


def read_series(files: Sequence[Path]) -> list[Series]:
    """The series that are volumes. Reports, screen captures, scouts and copies are passed over."""
    check_deflated(files)
    headers: dict[tuple[object, ...], Header] = {}
    found: dict[tuple[object, ...], dict[object, Plane]] = defaultdict(dict)
    paths: dict[tuple[object, ...], set[Path]] = defaultdict(set)
    for path in files:
        with suppress(ScanError):  # no image, or cut short; `stack` finds any gap that it leaves
            for attributes, plane in planes_of(path):
                kinds = {*attributes.words("ImageType"), *attributes.words("SeriesType")}
                if kinds & {"LOCALIZER", "REPROJECTION", "MIP"}:
                    break
                slant = np.round(plane.steps.ravel(), 2) + 0.0  # which turns -0.0 into 0.0
                key = attributes.text("SeriesInstanceUID"), *plane.source.shape, *slant
                if key not in headers:
                    headers[key] = header_of(attributes)
                instance = attributes.text("SOPInstanceUID"), plane.corner.tobytes(), plane.rank
                found[key][instance] = plane
                paths[key].add(path)
    return [
        Series(headers[key], past_midnight([*planes.values()]), frozenset(paths[key]))
        for key, planes in found.items()
        if len(planes) > 3
    ]


def planes_of(path: Path) -> Iterator[tuple[Attributes, Plane]]:
    """The planes of a file of grey images, without their pixels."""
    with parsing():
        file: Dataset = pydicom.dcmread(path, defer_size=2048, force=True)
    if Attributes((file,)).number("SamplesPerPixel") != 1:
        return
    source = pixel_source(path, file)
    for index, attributes in enumerate(frames_of(file)):
        yield attributes, _plane(source, index, attributes)


def past_midnight(planes: list[Plane]) -> list[Plane]:
    """Add a day to planes taken after midnight, for headers whose date does not change."""
    earliest = max(plane.start or 0 for plane in planes) - _DAY / 2
    return [
        p if p.start is None or p.start >= earliest else replace(p, start=p.start + _DAY)
        for p in planes
    ]


def header_of(attributes: Attributes) -> Header:
    description = attributes.text("SeriesDescription")
    corrections = attributes.words("CorrectedImage")
    if corrections:
        attenuation_corrected = "ATTN" in corrections
    elif stated := attributes.text("AttenuationCorrected"):
        attenuation_corrected = stated == "YES"
    else:
        attenuation_corrected = not _UNCORRECTED.search(description)
    decay = attributes.text("DecayCorrection") or attributes.text("DecayCorrected")

    dose = attributes.within("RadiopharmaceuticalInformationSequence")
    code = dose.within("RadiopharmaceuticalCodeSequence").text("CodeMeaning")
    nuclide = dose.within("RadionuclideCodeSequence").text("CodeMeaning")
    injection = dose.clock("RadiopharmaceuticalStartTime")
    if injection is None:
        injection = dose.moment("RadiopharmaceuticalStartDateTime")
    return Header(
        uid=attributes.text("SeriesInstanceUID"),
        number=attributes.counter("SeriesNumber"),
        patient=(attributes.text("PatientID"), attributes.text("PatientName")),
        day=attributes.day("StudyDate"),
        description=description,
        modality=MODALITIES.get(attributes.text("Modality"), ""),
        frame_of_reference=attributes.text("FrameOfReferenceUID"),
        is_original="ORIGINAL" in attributes.words("ImageType"),
        reconstruction=tuple(map(attributes.text, _RECONSTRUCTION)),
        attenuation_corrected=attenuation_corrected,
        decay_corrected=decay not in ("NONE", "NO") or "DECY" in corrections,
        label=TracerLabel.read([dose.text("Radiopharmaceutical"), code], nuclide),
        injection_clock=injection,
    )


def _plane(source: PixelSource, index: int, attributes: Attributes) -> Plane:
    cosines = attributes.numbers("ImageOrientationPatient", 6).reshape(2, 3)
    start = attributes.moment("FrameAcquisitionDateTime")
    if start is None:
        start = attributes.clock("AcquisitionTime", attributes.day("AcquisitionDate"))
    if start is None:
        start = attributes.moment("AcquisitionDateTime")
    number = attributes.number
    real = attributes.within("RealWorldValueMappingSequence")
    mapping = real.number("RealWorldValueSlope", np.nan), real.number("RealWorldValueIntercept")
    return Plane(
        source,
        index,
        corner=attributes.numbers("ImagePositionPatient", 3),
        steps=cosines * attributes.numbers("PixelSpacing", 2)[::-1, None],
        rescale=(number("RescaleSlope", 1), number("RescaleIntercept")),
        mapping=mapping if real.datasets else None,
        start=start,
        duration=(number("FrameAcquisitionDuration") or number("ActualFrameDuration")) / 1000,
        reference=number("FrameReferenceTime"),
        counters=(
            attributes.counter("TemporalPositionIndex"),
            attributes.counter("ImageIndex"),
            index,
            attributes.counter("InstanceNumber"),
        ),
    )
