"""A table's filled cells, before their columns are interpreted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from petvit.errors import MissingColumnError, PetvitError
from petvit.storage.tables import is_missing, read_records


@dataclass(frozen=True, eq=False)
class Sheet:
    name: str
    headers: list[str]
    rows: list[tuple[str, dict[str, str]]]  # where each row is, and its cells that are not missing
    is_bids: bool = False
    _texts: dict[str, set[str]] = field(default_factory=dict)

    def texts(self, header: str) -> set[str]:
        """The different values in a column; none if the table lacks it."""
        if header not in self._texts:
            rows = self.rows if header in self.headers else []
            self._texts[header] = {cells[header] for _, cells in rows if header in cells}
        return self._texts[header]


def read_sheet(
    source: Path | pd.DataFrame, subject_headers: Sequence[str], is_bids: bool = False
) -> Sheet:
    """Read a table, whose header is the first row that has one of the `subject_headers`."""
    try:
        headers, rows = read_records(source, [tuple(subject_headers)])
    except MissingColumnError as error:
        raise PetvitError(f"{error}. Name the subject's with --column subject=NAME") from None
    name = source.name if isinstance(source, Path) else "the table"
    located = [(f"{name}, row {number}", cells) for number, cells in rows.items()]
    return Sheet(name, headers, _filled(located), is_bids)


def read_sessions(paths: Sequence[Path]) -> Sheet:
    """Read the sessions tables of a BIDS dataset, one for each subject, as a single table."""
    headers, located = {"participant_id": None}, []
    for path in paths:
        own_headers, rows = read_records(path, ["session_id"])
        headers |= dict.fromkeys(own_headers)
        subject = {"participant_id": path.parent.name}
        located += [(f"{path.name}, row {n}", cells | subject) for n, cells in rows.items()]
    return Sheet("the sessions tables", list(headers), _filled(located), is_bids=True)


def _filled(rows: list[tuple[str, dict[str, str]]]) -> list[tuple[str, dict[str, str]]]:
    """The rows without their missing cells. A dash is a value in a column that also has a plus."""
    signed = {header for _, cells in rows for header, text in cells.items() if text == "+"}

    def is_value(header: str, text: str) -> bool:
        return not is_missing(text) or (text == "-" and header in signed)

    return [(where, {h: t for h, t in cells.items() if is_value(h, t)}) for where, cells in rows]
