"""A BIDS dataset."""

from collections import Counter, defaultdict
from datetime import date
from pathlib import Path

from petvit.discovery.found import Found
from petvit.errors import ScanError
from petvit.scans.sidecar import is_uncorrected, name_parts, read_sidecar
from petvit.scans.tracers import tracer_in
from petvit.storage.dates import read_dates
from petvit.storage.tables import read_records

LAYOUT = "BIDS sub-*/[ses-*/]pet/*_pet.nii[.gz] files"
_KINDS = {"pet": "pet", "T1w": "t1", "ct": "ct"}


def is_bids(folder: Path) -> bool:
    return any(any(folder.glob(f"sub-*/{level}pet/sub-*_pet.*")) for level in ("", "ses-*/"))


def bids_tables(folder: Path) -> list[tuple[Path, str]]:
    """The dataset's own tables, each with its subject if it has no column for that."""
    general = [*folder.glob("participants.tsv"), *sorted(folder.glob("phenotype/*.tsv"))]
    own = sorted(folder.glob("sub-*/sub-*_sessions.tsv"))
    return [(path, "") for path in general] + [(path, path.parent.name) for path in own]


def find_bids(folder: Path) -> list[Found]:
    scans, acquisitions = [], defaultdict(list)
    days = _days(folder)
    for path in sorted(
        p for level in ("", "ses-*/") for p in folder.glob(f"sub-*/{level}*/sub-*.nii*")
    ):
        entities, suffix = name_parts(path.name)
        if suffix not in _KINDS or "sub" not in entities:
            continue
        scan = Found(
            path, f"sub-{entities['sub']}", _KINDS[suffix], entities.get("ses", ""), days.get(path)
        )
        scans.append(scan)
        if not path.exists():
            scan.problem = "it is a link to a file that has not been fetched"
        elif scan.kind == "pet":
            _describe(scan)
            rest = [
                f"{k}-{v}" for k, v in entities.items() if k not in ("sub", "ses", "trc", "rec")
            ]
            if not scan.problem:
                acquisitions[scan.subject, scan.session, scan.tracer, *rest].append(scan)

    uses = Counter(_reconstruction(scan) for copies in acquisitions.values() for scan in copies)
    sharing = Counter(key[:3] for key in acquisitions)
    for key, copies in acquisitions.items():
        chosen = max(copies, key=lambda scan: uses[_reconstruction(scan)])
        for scan in copies:
            scan.problem = "" if scan is chosen else "another reconstruction of it is used"
        if sharing[key[:3]] > 1:  # runs or tasks of one session
            chosen.session = "_".join([chosen.session, *key[3:]])
    return scans


def _describe(scan: Found) -> None:
    try:
        fields = read_sidecar(scan.path)
    except ScanError as error:
        scan.problem = str(error)
        return
    name = str(fields.get("TracerName", ""))
    scan.tracer = tracer_in(name) or name
    if is_uncorrected(fields):
        scan.problem = "it is not corrected for attenuation"


def _reconstruction(scan: Found) -> str:
    return name_parts(scan.path.name)[0].get("rec", "")


def _days(folder: Path) -> dict[Path, date]:
    days: dict[Path, date] = {}
    for table in (
        p for level in ("", "ses-*/") for p in folder.glob(f"sub-*/{level}sub-*_scans.tsv")
    ):
        rows = [
            row
            for row in read_records(table, ["filename"])[1].values()
            if row.get("acq_time", "")[:1].isdigit()
        ]
        dates = read_dates((row["acq_time"] for row in rows), str(table))
        days |= {table.parent / row["filename"]: dates[row["acq_time"]] for row in rows}
    return days
