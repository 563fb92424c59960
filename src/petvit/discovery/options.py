"""The options of `petvit cohort`, checked."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from petvit.cohorts.rows import Table
from petvit.discovery.columns import ROLES
from petvit.discovery.conversion import Rule
from petvit.errors import PetvitError
from petvit.storage.dates import ORDERS


@dataclass(frozen=True, eq=False)
class Search:
    tables: Sequence[Path | pd.DataFrame]
    label: str
    tracer: str
    columns: Mapping[str, str]
    dates: str
    level: int | None
    rule: Rule
    meanings: Mapping[str, str] | Sequence[str]
    keep: Sequence[str]


def search_of(
    tables: Table | Sequence[Table] = (),
    label: str | None = None,
    tracer: str | None = None,
    columns: Mapping[str, str] | Sequence[str] = (),
    dates: str | None = None,
    level: int | None = None,
    horizon: float = Rule.horizon,
    tolerance: float = Rule.tolerance,
    keep_reverters: bool = False,
    meanings: Mapping[str, str] | Sequence[str] = (),
    keep: Sequence[str] = (),
) -> Search:
    listed = [tables] if isinstance(tables, str | os.PathLike | pd.DataFrame) else tables
    sources = [t if isinstance(t, pd.DataFrame) else Path(t).expanduser() for t in listed]
    if not isinstance(columns, Mapping):
        pairs = [
            text.partition("=") for text in ([columns] if isinstance(columns, str) else columns)
        ]
        if odd := [role for role, _, name in pairs if not name]:
            raise PetvitError(f"--column is {odd[0]!r}; give ROLE=NAME, such as subject=Code")
        columns = {role.strip().casefold(): name for role, _, name in pairs}
    if unknown := [role for role in columns if role not in ROLES]:
        raise PetvitError(f"--column cannot name {unknown[0]!r}; give one of {', '.join(ROLES)}")
    if dates and dates not in ORDERS:
        raise PetvitError(f"--dates is {dates!r}; give {', '.join(ORDERS)}")
    if not 0 <= tolerance < horizon:
        raise PetvitError("--tolerance must be 0 or more, and less than --horizon")
    rule = Rule(horizon, tolerance, keep_reverters)
    return Search(
        sources, label or "", tracer or "", columns, dates or "", level, rule, meanings, keep
    )
