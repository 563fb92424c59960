"""The rows of a text file or a workbook, within limits."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from petvit.errors import PetvitError

MAX_ROWS = 500_000  # that are not empty
MAX_CELLS = 50_000_000  # in a sheet, empty ones included
MAX_MB = 256  # of a text file, or of an unpacked workbook
END = "\uffff"  # put after the last line; it lands in a cell if a quote is left open

Rows = Iterator[list[Any]]

_SEPARATORS = "\t,;|"
_UNREADABLE = OSError, ValueError, KeyError, SyntaxError, csv.Error, zipfile.BadZipFile, zlib.error
_ROWS_IN_EXCEL = 2**20


@contextmanager
def readings(path: Path) -> Iterator[list[Rows]]:
    """Yield each way to read a file as rows: by a workbook's sheets, or by a text's separators."""
    try:
        if path.suffix.casefold() == ".xlsx":
            from openpyxl import load_workbook  # slow to import, and seldom needed

            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(member.file_size for member in archive.infolist()))
            with (
                warnings.catch_warnings(action="ignore"),  # about styles and features, not cells
                closing(load_workbook(path, read_only=True, data_only=True)) as book,
            ):
                yield [_sheet_rows(path, sheet) for sheet in book.worksheets]
        else:
            lines = _lines(path)
            readers = [csv.reader(lines, delimiter=d, skipinitialspace=True) for d in _SEPARATORS]
            yield [(row for row in reader if row != [END]) for reader in readers]
    except _UNREADABLE as error:
        raise PetvitError(f"cannot read the table {path}: {error}") from error


def check_rows(name: str | Path, count: int) -> None:
    if count > MAX_ROWS:
        raise PetvitError(f"{name} is past the limit of {MAX_ROWS:,} rows; keep those you need")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_MB * 10**6:
        raise PetvitError(
            f"{path} holds {size // 10**6:,} MB, past the limit of {MAX_MB} MB for a table; keep "
            "the rows and columns that you need"
        )


def _lines(path: Path) -> list[str]:
    _check_size(path, path.stat().st_size)
    matches = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"])
    # Valid UTF-8 is no accident, even where its symbols make Windows-1252 score better.
    match = next((each for each in matches if each.encoding == "utf_8"), matches.best())
    if match is None:
        raise PetvitError(f"{path} is not a table; save it as xlsx, or as CSV or TSV in UTF-8")
    for count, _ in enumerate(re.finditer(rf'[^\s"{_SEPARATORS}][^\r\n]*', str(match))):
        check_rows(path, count)
    return [*io.StringIO(str(match), None), "\n", END]


def _sheet_rows(path: Path, sheet: Any) -> Rows:
    sheet.reset_dimensions()  # the size that a sheet states is often wrong
    filled, cells = -1, 0
    for number, row in enumerate(sheet.rows, start=1):
        values = ["" if cell.value is None or cell.data_type == "e" else cell.value for cell in row]
        filled, cells = filled + any(values), cells + len(values)
        check_rows(path, number if number > _ROWS_IN_EXCEL else filled)
        if cells > MAX_CELLS:
            raise PetvitError(f"{path} is past the limit of {MAX_CELLS:,} cells; save it as CSV")
        yield values
