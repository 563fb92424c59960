"""A cohort table, or bare scans, as rows of text and images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import pandas as pd
from nibabel.spatialimages import SpatialImage

from petvit.errors import PetvitError
from petvit.scans.formats import may_name_patient, stem
from petvit.scans.reading import Source
from petvit.storage.tables import read_table

Image: TypeAlias = str | os.PathLike[str] | SpatialImage
Images: TypeAlias = Image | Sequence[Image]
Table: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Scans: TypeAlias = Table | Images

_TABLES = (".tsv", ".csv", ".txt", ".xlsx")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-")


@dataclass(frozen=True, eq=False)
class Row:
    where: str  # for messages
    cells: dict[str, str]
    images: dict[str, Source]  # those of `pet`, `t1` and `ct` that are given

    def cell(self, column: str) -> str:
        """Empty if the column is absent, or the cell says that its value is missing."""
        text = self.cells.get(column, "")
        return "" if text.casefold() in _MISSING else text


def read_rows(
    scans: Scans, labelled: bool, beside: Mapping[str, Images | None]
) -> tuple[str, list[Row]]:
    """A name for the input, and its rows. `beside` holds the T1s and CTs of bare scans."""
    others = {column: _sources(images) for column, images in beside.items() if images is not None}
    sources = [] if isinstance(scans, pd.DataFrame) else _sources(scans)
    tables = [s for s in sources if isinstance(s, Path) and s.suffix.casefold() in _TABLES]
    if tables and len(sources) > 1:
        raise PetvitError(f"{tables[0]} is a table; give either one cohort table or scans")
    if tables or isinstance(scans, pd.DataFrame):
        for column in others:
            raise PetvitError(f"--{column} is for bare scans; give the table a {column} column")
        return str(tables[0]) if tables else "the table", _table_rows((*tables, scans)[0], labelled)
    if labelled:
        raise PetvitError(
            f"give a table ({', '.join(_TABLES)}) with the columns subject, pet, tracer and label"
        )
    for column, images in others.items():
        if len(images) != len(sources):
            raise PetvitError(
                f"there are {len(sources)} scans but {len(images)} of --{column}; "
                "give one for each scan, in the same order"
            )
    rows = []
    for at, pet in enumerate(sources):
        named = isinstance(pet, Path) and not may_name_patient(pet)
        subject = stem(pet) if isinstance(pet, Path) and named else f"scan-{at + 1}"
        paired = {column: images[at] for column, images in others.items()}
        rows.append(Row(f"scan {at + 1}", {"subject": subject}, {"pet": pet} | paired))
    return "the scans", rows


def _sources(images: Images) -> list[Source]:
    items = [images] if isinstance(images, str | os.PathLike | SpatialImage) else images
    return [item if isinstance(item, SpatialImage) else Path(item).expanduser() for item in items]


def _table_rows(source: Path | pd.DataFrame, labelled: bool) -> list[Row]:
    in_memory: dict[str, Source] = {}

    def set_aside(cell: object) -> object:
        """An image in a cell cannot be read as text, so a token stands in for it."""
        if isinstance(cell, SpatialImage):
            in_memory[f"<image {id(cell)}>"] = cell
            return f"<image {id(cell)}>"
        return cell

    folder = source.parent if isinstance(source, Path) else Path()
    if isinstance(source, pd.DataFrame):
        source = source.map(set_aside)
    table = read_table(source, ["subject", "pet", *["label"] * labelled])
    rows = [Row(f"row {number}", cells, {}) for number, cells in table.to_dict("index").items()]
    for row in rows:
        for column in ("pet", "t1", "ct"):
            if text := row.cell(column):
                path = folder / Path(text.replace("\\", "/")).expanduser()
                row.images[column] = in_memory.get(text, path)
    return rows
