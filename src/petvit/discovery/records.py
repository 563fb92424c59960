"""Every row of the tables, by person, and the value that they give for a scan."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from petvit.cohorts.labels import label_key
from petvit.discovery.columns import (
    AD,
    LIFELONG,
    OTHER_DEMENTIA,
    ROLES,
    header_of,
    is_adni,
    values_of,
)
from petvit.discovery.found import NEAR_DAYS, Found, key_of_person
from petvit.errors import MissingColumnError, PetvitError
from petvit.storage.dates import read_dates
from petvit.storage.tables import read_records


class Unsettled(Exception):
    """The tables do not give one answer for a scan. The message is why it is left out."""


@dataclass(frozen=True, eq=False)
class Record:
    where: str
    day: date | None
    session: str
    values: dict[str, str]


@dataclass(eq=False)
class Records:
    of: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))
    subjects: dict[str, str] = field(default_factory=dict)  # as each person was first spelt
    headers: dict[str, None] = field(default_factory=dict)
    nameless: list[str] = field(default_factory=list)  # rows without a subject

    def add(
        self,
        source: Path | pd.DataFrame,
        *,
        named: Mapping[str, str],
        label: str,
        order: str,
        subject: str = "",
        rids: bool = False,
    ) -> None:
        """Read a table. It may be all about one `subject`; with `rids`, its RIDs are ADNI's."""
        wanted = tuple(filter(None, [named.get("subject"), *ROLES["subject"].split()]))
        try:
            headers, rows = read_records(source, ["session_id" if subject else wanted])
        except MissingColumnError as error:
            raise PetvitError(f"{error}. Name the subject's with --column subject=NAME") from None
        name = source.name if isinstance(source, Path) else "the table"
        roles, adni = header_of(headers, named), is_adni(headers)
        self.headers |= dict.fromkeys(headers)
        values = {number: values_of(cells, roles, adni, label) for number, cells in rows.items()}
        order = "month-first" if "image_data_id" in headers and not order else order
        days = {
            role: read_dates(
                (v[role] for v in values.values() if role in v),
                f"{name}, column {roles.get(role)}",
                order,
            )
            for role in ("date", "scan_date")
        }
        added = defaultdict(list)
        for number, row in values.items():
            spelt = (
                row.pop("subject", "") or subject or (rows[number].get("rid", "") if adni else "")
            )
            if not spelt:
                self.nameless.append(f"{name}, row {number}")
                continue
            if "scan_date" in row:
                row["scan_date"] = days["scan_date"][row["scan_date"]].isoformat()
            day, session = days["date"].get(row.pop("date", "")), row.pop("session", "")
            person = key_of_person(spelt, rids and adni)
            self.subjects.setdefault(person, spelt)
            added[person].append(Record(f"{name}, row {number}", day, _session_key(session), row))
        for person, records in added.items():
            if name == "participants.tsv" and len(records) == 1:  # it is about the person
                records[0] = replace(records[0], session="")
            _note_births(records, at_baseline=adni and "image_data_id" not in headers)
            self.of[person] += records

    def value(self, scan: Found, name: str) -> str:
        """From the scan's session, or the nearest visit, or the rows that have neither."""
        records = [record for record in self.of.get(scan.person, ()) if name in record.values]
        if not records:
            return ""
        session = _session_key(scan.session.partition("_")[0])
        chosen = [r for r in records if r.session and r.session == session]
        if not chosen and scan.day and (near := nearest(records, scan.day)):
            chosen = near
        if not chosen:
            unplaced = not scan.day and not (session and any(r.session for r in records))
            lasting = [r for r in records if not r.day and not (r.session and session)]
            chosen = lasting or (records if name in LIFELONG or unplaced else [])
        return agreed(chosen, name)

    def has(self, name: str) -> bool:
        return any(name in record.values for records in self.of.values() for record in records)

    def names(self, people: Iterable[str]) -> list[str]:
        """The values that these people have, in the order of their roles."""
        found = dict.fromkeys(
            n for person in people for r in self.of.get(person, ()) for n in r.values
        )
        return [n for n in dict.fromkeys([*ROLES, *found]) if n in found]


def nearest(records: Sequence[Record], day: date) -> list[Record]:
    """The rows of the nearest day within reach; of two as near, the earlier."""
    days = [record.day for record in records if record.day]
    best = min(days, key=lambda other: (abs(other - day), other), default=None)
    return [r for r in records if best and r.day == best and abs(best - day).days <= NEAR_DAYS]


def agreed(records: Sequence[Record], name: str) -> str:
    texts = {
        label_key(r.values[name]): r.values[name]
        for r in sorted(records, key=lambda r: r.values[name])
    }
    if set(texts.values()) == {AD, OTHER_DEMENTIA}:  # only one of two tables gives the cause
        return OTHER_DEMENTIA
    if len(texts) > 1:
        rows = "; ".join(f"{r.where}: {r.values[name]}" for r in records[:6])
        raise Unsettled(f"rows disagree about its {name} ({rows})")
    return next(iter(texts.values()), "")


def _session_key(text: str) -> str:
    return label_key(text).removeprefix("ses-")


def _note_births(records: list[Record], at_baseline: bool) -> None:
    """An age on a known day gives the age at any scan. ADNIMERGE repeats the first visit's."""
    dated = [(r.day, r) for r in records if r.day and "age" in r.values]
    if not dated:
        return
    day, first = min(dated, key=lambda pair: pair[0])
    years = pd.to_numeric(first.values["age"].replace(",", "."), errors="coerce")
    if 0 < years < 130:
        first.values["born"] = (day - timedelta(float(years) * 365.25)).isoformat()
    for _, record in dated if at_baseline else ():
        del record.values["age"]
