"""What a folder of DICOM files holds, from as few of its headers as will do."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from petvit.errors import ScanError
from petvit.scans.damage import readable
from petvit.scans.dicom.deflated import check_deflated
from petvit.scans.dicom.series import Series, header_of, planes_of
from petvit.scans.formats import is_dicom_file
from petvit.tracers import CONSOLE_DEFAULT, TRACERS


@dataclass(frozen=True)
class SeriesSummary:
    """One series. `patient` and `day` are for matching it to a table, and must not be written."""

    file: Path
    uid: str
    patient: str
    day: date | None
    modality: str
    tracer: str
    looks_usable: bool  # corrected and late, by this header


def glance(files: Sequence[str | Path]) -> list[SeriesSummary]:
    """Summarise the series among some files.

    If the first, middle and last files are of one series, the others are not opened.
    """
    picks = sorted({0, len(files) // 2, len(files) - 1}) if files else []
    some = [_read(Path(files[at])) for at in picks]
    if None in some or len({each.uid for each in some if each}) > 1:
        some = [_read(Path(file)) for file in files]
    return list({each.uid: each for each in some if each}.values())


def _read(path: Path) -> SeriesSummary | None:
    with suppress(ScanError), readable():  # a file that cannot be parsed is no image
        if not path.is_file() or not is_dicom_file(path):
            return None
        check_deflated([path])
        for attributes, plane in planes_of(path):
            header = header_of(attributes)
            tracer, delay = header.label.tracer, Series(header, [plane]).delay
            early = header.is_described_as_early
            if delay is not None:
                early = delay < 60 * TRACERS.get(tracer, TRACERS[CONSOLE_DEFAULT]).earliest
            return SeriesSummary(
                file=path,
                uid=header.uid,
                patient=header.patient[0],
                day=header.day,
                modality=header.modality,
                tracer=tracer,
                looks_usable=header.attenuation_corrected and not early,
            )
    return None
