"""A cohort's other columns, as numbers and categories."""

import re
from collections.abc import Sequence

import pandas as pd

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.labels import commonest_spellings, label_key
from petvit.storage.tables import header_key

_OWN = {"subject", "session", "pet", "t1", "ct", "tracer", "label", "split", "space", "site"}
_OWN |= {"smoothed_mm", "simulated", "orientation", "exclude"}
_IDENTIFYING = re.compile(
    r"id$|(^|[\W_])(id|no|nr|dob|mrn|zip)([\W_]|$)|number|name|date|birth|path|file|phone|code|initials"
)
_CLINICAL = re.compile(r"(pt)?(age|sex|gender|educat|mmse|moca|cdr|apoe|adas|faq|ravlt)(?!nt)")
_MOST_LEVELS = 8


def covariates(cohort: Cohort, named: Sequence[str] = ()) -> pd.DataFrame:
    """A row per scan: floats, or text for a column of few values. Unusable columns are left out.

    So are those that could identify someone, unless they are `named`.
    """
    columns, named = {}, [header_key(name) for name in named]
    for name, cells in pd.DataFrame([entry.columns for entry in cohort]).fillna("").items():
        if name not in named and (name in _OWN or may_identify(name)):
            continue
        given = cells[cells != ""]
        numbers = pd.to_numeric(given.str.replace(",", "."), errors="coerce").astype(float)
        numbers = numbers.where(numbers.abs() < float("inf"))
        if numbers.notna().mean() > 0.8 and numbers.nunique() > 3:
            columns[name] = numbers
        elif 0 < (levels := given.map(label_key).nunique()) <= min(
            _MOST_LEVELS, len(given) / 2
        ) or (name in named and levels):
            columns[name] = respelt(given)
    return pd.DataFrame(columns, index=range(len(cohort)))


def may_identify(column: str) -> bool:
    return bool(_IDENTIFYING.search(column.replace("amyloid", "")))


def clinical(table: pd.DataFrame, named: Sequence[str]) -> pd.DataFrame:
    """The columns that are `named`, or else those that a clinic has before any scan."""
    keys = [header_key(name) for name in named]
    return table[[name for name in table if (name in keys if keys else _CLINICAL.match(name))]]


def sites(cohort: Cohort) -> pd.Series:
    """Empty where the cohort does not say."""
    return respelt(pd.Series([entry.columns.get("site", "") for entry in cohort]))


def respelt(cells: pd.Series) -> pd.Series:
    """One spelling for values that differ only in case or spacing."""
    return cells.map(label_key).map(commonest_spellings(cells)).astype(object)
