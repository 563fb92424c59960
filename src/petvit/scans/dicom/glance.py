"""What a folder of DICOM files holds, from as few of its headers as will do."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pydicom
from pydicom.valuerep import DA

from petvit.scans.dicom.choice import is_described_as_early
from petvit.scans.dicom.series import Series, discreet, planes_of
from petvit.scans.formats import is_dicom_file
from petvit.scans.limits import check_deflated
from petvit.scans.tracers import PROTOCOLS


@dataclass(frozen=True)
class Glance:
    """One series. `patient` and `day` are for matching it to a table, and must not be written."""

    file: Path
    uid: str
    patient: str
    day: date | None
    modality: str
    tracer: str
    looks_usable: bool  # corrected and late, by this header


def glance(files: Sequence[str | Path]) -> list[Glance]:
    """If the first, middle and last files are of one series, so is the folder."""
    picks = sorted({0, len(files) // 2, len(files) - 1}) if files else []
    some = [_read(Path(files[at])) for at in picks]
    if None in some or len({each.uid for each in some if each}) > 1:
        some = [_read(Path(file)) for file in files]
    return list({each.uid: each for each in some if each}.values())


def _read(path: Path) -> Glance | None:
    with suppress(Exception), discreet():  # whatever it is, it is no image
        if not path.is_file() or not is_dicom_file(path):
            return None
        check_deflated([path])
        file = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        series, day = Series([next(planes_of(file))]), None
        with suppress(ValueError):
            day = DA(file.get("StudyDate"))
        early = is_described_as_early(series)
        if series.injection is not None and series.start is not None:
            early = (
                series.start - series.injection
                < 60 * PROTOCOLS.get(series.tracer, PROTOCOLS["fdg"]).earliest
            )
        return Glance(
            path,
            str(file.get("SeriesInstanceUID")),
            str(file.get("PatientID", "")),
            day and date(day.year, day.month, day.day),
            series.modality,
            series.tracer,
            series.attenuation_corrected and not early,
        )
    return None
