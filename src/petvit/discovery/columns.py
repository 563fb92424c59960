"""What a table's columns mean: ADNI's of every generation, and the usual names elsewhere."""

import re
from collections.abc import Mapping

from petvit.cohorts.covariates import may_identify
from petvit.cohorts.labels import stage_of

CN, MCI, AD, OTHER_DEMENTIA = "CN", "MCI", "AD", "another dementia"

ROLES = {
    "subject": "ptid participant_id subject subject_id subjectid patient_id patientid "
    "participant patient id rid",
    "date": "examdate visdate date visit_date exam_date diagnosis_date acq_time acq_date",
    "scan_date": "scan_date pet_date",
    "session": "session_id session",
    "diagnosis": "diagnosis dx",
    "tracer": "tracer",
    "site": "site centre center",
    "age": "age",
    "sex": "sex gender ptgender",
    "education": "education pteducat education_years",
    "mmse": "mmse mmscore",
    "moca": "moca",
    "cdr": "cdr cdglobal",
    "cdrsb": "cdrsb",
    "apoe4": "apoe4",
}
"""The headers that can fill each role, the better first."""

LIFELONG = ("site", "sex", "education", "apoe4", "born")

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_CODES = {
    "diagnosis": dict(zip("123", (CN, MCI, AD), strict=True)),
    "dxcurren": dict(zip("123", (CN, MCI, AD), strict=True)),
    "dxchange": dict(zip("179248356", [CN] * 3 + [MCI] * 3 + [AD] * 3, strict=True)),
    "dx": {},
}
_OTHER = re.compile(
    r"\b(ftd|bvftd|ftld|dlb|lbd|vad|pdd)\b|vascular|lewy|frontotemporal|parkinson|other|non[\W_]?(ad|alz)"
)


def is_adni(headers: list[str]) -> bool:
    return bool({"ptid", "rid", "image_data_id"} & set(headers))


def header_of(headers: list[str], named: Mapping[str, str]) -> dict[str, str]:
    """The header that fills each role, of those that the table has. The user's names come first."""
    choices = {role: [named.get(role, ""), *names.split()] for role, names in ROLES.items()}
    found = {role: next((h for h in names if h in headers), "") for role, names in choices.items()}
    return {role: header for role, header in found.items() if header}


def values_of(
    cells: dict[str, str], roles: Mapping[str, str], adni: bool, label: str
) -> dict[str, str]:
    """A row's values by role, and by header for its other columns. None is empty."""
    missing = (*_MISSING, "-1", "-4", "-1.0", "-4.0") if adni else _MISSING
    cells = {header: text for header, text in cells.items() if text.casefold() not in missing}
    values = {role: cells[header] for role, header in roles.items() if header in cells}
    if label in cells:
        values["label"] = cells[label]
    if not adni:
        taken = {*roles.values(), label, "label", "pet", "t1", "ct"}
        return {
            h: text for h, text in cells.items() if h not in taken and not may_identify(h)
        } | values
    values.pop("site", None)  # the identifier's own is the same in every table
    if diagnosis := _adni_diagnosis(cells):
        values["diagnosis"] = diagnosis
    if "sex" in values:
        values["sex"] = {"1": "M", "2": "F"}.get(values["sex"][0], values["sex"][0].upper())
    if genes := re.findall(
        r"[234]", cells.get("genotype", cells.get("apgen1", "") + cells.get("apgen2", ""))
    ):
        values.setdefault("apoe4", str(genes.count("4")))
    return values


def _adni_diagnosis(cells: dict[str, str]) -> str:
    for header, codes in _CODES.items():
        if text := cells.get(header):
            diagnosis = codes.get(text.removesuffix(".0")) or diagnosis_named(text) or text
            cause = cells.get("dxddue", "").casefold()
            other = (
                cause.startswith("2")
                or "other" in cause
                or cells.get("dxothdem", "")[:1] in ("1", "Y")
            )
            return OTHER_DEMENTIA if diagnosis == AD and other else diagnosis
    return ""


def diagnosis_named(text: str) -> str | None:
    """CN, MCI, AD or another dementia. Of a change, such as `MCI to Dementia`, its end."""
    words = text.casefold().rpartition(" to ")[2].rpartition(":")[2].strip()
    stage = stage_of(words)
    if words.endswith(("+", "-")) or words in (
        "positive",
        "negative",
        "abnormal",
        "patient",
        "case",
    ):
        return None
    if stage is not None:
        return CN if stage < 2 else AD if stage == stage_of("ad") else MCI
    if "mci" in words or "mild cognitive" in words:
        return MCI
    return (
        OTHER_DEMENTIA
        if _OTHER.search(words)
        else AD
        if re.search("alzheimer|dementia", words)
        else None
    )
