"""Give scans their labels and covariates. One that gets no label gets its `problem`."""

from collections import defaultdict
from contextlib import suppress
from datetime import date
from typing import Any

from petvit.discovery.columns import MCI, OTHER_DEMENTIA, diagnosis_named
from petvit.discovery.conversion import DAYS_A_MONTH, Rule, course
from petvit.discovery.found import NEAR_DAYS, Found
from petvit.discovery.records import Records, Unsettled, agreed, nearest

Labelled = dict[Found, dict[str, Any]]
_NOT_COVARIATES = ("label", "diagnosis", "tracer", "scan_date", "born")


def by_column(scans: list[Found], records: Records, name: str) -> Labelled:
    """`name` is `diagnosis` or `label`."""
    labelled: Labelled = {}
    for scan in scans:
        try:
            label = records.value(scan, name)
        except Unsettled as error:
            scan.problem = str(error)
            continue
        if label == OTHER_DEMENTIA:
            scan.problem = "the dementia was put down to another cause"
        elif not label:
            scan.problem = _lacking(scan, records, name)
        else:
            labelled[scan] = {"label": label}
    return labelled


def by_conversion(scans: list[Found], records: Records, rule: Rule) -> Labelled:
    """Each person's earliest scan with MCI."""
    labelled: Labelled = {}
    people = defaultdict(list)
    for scan in sorted(scans, key=lambda scan: (scan.day or date.max, scan.path)):
        people[scan.person].append(scan)
    for own in people.values():
        found = False
        for scan in own:
            try:
                if found:
                    raise Unsettled("an earlier scan with MCI is the person's baseline")
                visits = _visits_from(scan, records)
                found, outcome = True, course(visits, rule)
                scan.problem = outcome.reason
            except Unsettled as error:
                scan.problem = str(error)
            if not scan.problem:
                months = outcome.months_to_conversion
                labelled[scan] = {
                    "label": outcome.label,
                    "months_to_conversion": months and round(months, 1),
                    "months_followed": round(outcome.months_followed, 1),
                }
    return labelled


def _visits_from(scan: Found, records: Records) -> list[tuple[float, str]]:
    if scan.day is None:
        raise Unsettled("its date is not known; put it in the file's name or a scan_date column")
    dated = [r for r in records.of.get(scan.person, ()) if r.day and "diagnosis" in r.values]
    at_scan = agreed(nearest(dated, scan.day), "diagnosis")
    if not at_scan:
        raise Unsettled(_lacking(scan, records, "diagnosis"))
    if diagnosis_named(at_scan) != MCI:
        raise Unsettled(f"the diagnosis at the scan is {at_scan}, not MCI")
    visits = []
    for day in sorted({r.day for r in dated if r.day and r.day > scan.day}):
        rows = [record for record in dated if record.day == day]
        text = agreed(rows, "diagnosis")
        if not (diagnosis := diagnosis_named(text)):
            raise Unsettled(
                f"the diagnosis is not normal, MCI or dementia ({rows[0].where}: {text})"
            )
        visits.append(((day - scan.day).days / DAYS_A_MONTH, diagnosis))
    return visits


def _lacking(scan: Found, records: Records, name: str) -> str:
    if scan.person not in records.of:
        return "its subject is in no table"
    dated = scan.day and any(record.day for record in records.of[scan.person])
    return f"the tables give no {name} " + (f"within {NEAR_DAYS} days of it" if dated else "for it")


def covariates_of(scan: Found, records: Records, names: list[str]) -> dict[str, Any]:
    """A value that rows disagree about is left empty."""
    values: dict[str, Any] = {}
    for name in names:
        with suppress(Unsettled):
            if name not in _NOT_COVARIATES:
                values[name] = records.value(scan, name)
    births = [r.values["born"] for r in records.of.get(scan.person, ()) if "born" in r.values]
    if births and scan.day and not values.get("age"):
        values = (
            {"age": None}
            | values
            | {"age": round((scan.day - date.fromisoformat(min(births))).days / 365.25, 1)}
        )
    return values
