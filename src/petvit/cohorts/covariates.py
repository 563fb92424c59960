"""A cohort's other columns, as numbers and categories."""

import re
from collections.abc import Sequence

import pandas as pd

from petvit.cohorts.cohort import Cohort
from petvit.cohorts.labels import commonest_spellings, label_key
from petvit.cohorts.privacy import header_words, why_private
from petvit.errors import PetvitError
from petvit.storage.tables import header_key

OWN_COLUMNS = frozenset(
    {"subject", "session", "pet", "t1", "ct", "tracer", "label", "split", "space", "site"}
    | {"smoothed_mm", "simulated", "orientation", "exclude"}
)
"""The columns to which a cohort table gives a meaning."""

FOLLOW_UP = ("months_to_conversion", "months_followed")
"""The columns that stand beside a conversion label, and give it away."""

_BASELINE = re.compile(
    r"""(baseline_|bl_)?(
        age(_years|_yrs|_at_scan|_at_pet|_at_visit)? | sex | (pt)?gender
        | education(_years|_yrs|_level)? | years_(of_)?education | educ | pteducat
        | mmse | mmscore | moca | cdr(_?global)? | cdglobal | cdr_?(sb|sob|sum_of_boxes)
        | apoe(_?[eε]?4)?(_carrier|_status|_count|_alleles|_genotype|_code)?
        | adas(_?cog)?(_?(11|13|14))? | faq
        | ravlt(_immediate|_learning|_forgetting|_perc_forgetting|_delayed)?
    )(_?total)?(_score)?(_bl|_baseline|_at_baseline)?""",
    re.VERBOSE,
)
_MOST_LEVELS = 8
_AS_TYPED = str.maketrans(",−", ".-")  # a decimal comma, and a typographic minus


def covariates(cohort: Cohort, named: Sequence[str] = ()) -> pd.DataFrame:
    """A row per scan: floats, or text for a column of few values. Unusable columns are left out.

    So are those that could identify someone, unless they are `named`.
    """
    columns, named = {}, [header_key(name) for name in named]
    people = pd.Series([entry.person for entry in cohort])
    for name, cells in pd.DataFrame([entry.columns for entry in cohort]).fillna("").items():
        given = cells[cells != ""]
        if name not in named and (
            name in OWN_COLUMNS or why_private(name, list(people[given.index]), list(given))
        ):
            continue
        numbers = pd.to_numeric(given.str.translate(_AS_TYPED), errors="coerce").astype(float)
        numbers = numbers.where(numbers.abs() < float("inf"))
        if numbers.notna().mean() > 0.8 and numbers.nunique() > 3:
            columns[name] = numbers
        elif 0 < (levels := given.map(label_key).nunique()) <= min(
            _MOST_LEVELS, len(given) / 2
        ) or (name in named and levels):
            columns[name] = respelt(given)
    return pd.DataFrame(columns, index=range(len(cohort)))


def clinical(table: pd.DataFrame, named: Sequence[str]) -> pd.DataFrame:
    """The columns that are `named`, or else those known to be measured by the time of the scan."""
    check_covariates(named)
    if keys := [header_key(name) for name in named]:
        return table[[name for name in table if name in keys]]
    return table[[name for name in table if _BASELINE.fullmatch("_".join(header_words(name)))]]


def check_covariates(named: Sequence[str]) -> None:
    """Refuse a covariate that is the outcome under another name."""
    if outcomes := [name for name in named if header_key(name) in FOLLOW_UP]:
        raise PetvitError(
            f"evaluate.covariates names {outcomes[0]}, which comes from the same follow-up as the "
            "label; name only what is known at the scan"
        )


def sites(cohort: Cohort) -> pd.Series:
    """Empty where the cohort does not say."""
    return respelt(pd.Series([entry.columns.get("site", "") for entry in cohort]))


def respelt(cells: pd.Series) -> pd.Series:
    """One spelling for values that differ only in case or spacing."""
    return cells.map(label_key).map(commonest_spellings(cells)).astype(object)
