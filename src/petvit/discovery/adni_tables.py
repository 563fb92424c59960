"""How ADNI's tables of every phase are recognised, and what their codes mean."""

import re
from collections.abc import Mapping

from petvit.cohorts.people import adni_site
from petvit.discovery.diagnoses import (
    AD,
    ADNI_WORDINGS,
    CN,
    IGNORED,
    MCI,
    OTHER_DEMENTIA,
    UNKNOWN,
    Wording,
    diagnosis_named,
    wording_key,
)
from petvit.discovery.sheet import Sheet

MISSING_CODES = frozenset(("-1", "-4", "-1.0", "-4.0"))
GENOTYPE_HEADERS = ("genotype", "apgen1", "apgen2")
CAUSE_HEADERS = ("dxddue", "dxothdem")

_CODES = {
    "diagnosis": {"1": CN, "2": MCI, "3": AD},
    "dxcurren": {"1": CN, "2": MCI, "3": AD},
    "dxchange": dict.fromkeys("179", CN) | dict.fromkeys("248", MCI) | dict.fromkeys("356", AD),
    "dx": {},
}
_CAUSES = {"1": AD, "2": OTHER_DEMENTIA} | {
    wording_key(start + cause): diagnosis
    for start in ("", "due to", "dementia due to")
    for cause, diagnosis in (
        ("Alzheimer's disease", AD),
        ("AD", AD),
        ("other etiology", OTHER_DEMENTIA),
        ("other", OTHER_DEMENTIA),
    )
}
_SEXES = {"1": "M", "m": "M", "male": "M", "2": "F", "f": "F", "female": "F"}

# Headers found only in ADNI's exports, in its tables of visits, and in its other tables.
_OF_EXPORTS = {"colprot", "dxcurren", "dxchange", "dxddue", "update_stamp"}
_OF_VISITS = {"phase", "viscode", "viscode2", "examdate", "visdate", "userdate"}
_OF_OTHERS = {"ptgender", "pteducat", "apgen1", "mmscore", "cdglobal", "dx_bl", "image_data_id"}


def is_adni_table(sheet: Sheet, adni_scans: bool) -> bool:
    """Whether it has both ADNI's people and ADNI's headers. Many studies have a PTID or a RID."""
    headers = set(sheet.headers)
    has_own_headers = bool(headers & (_OF_EXPORTS | _OF_VISITS | _OF_OTHERS | {"genotype"}))
    if subjects := sheet.texts("subject" if "image_data_id" in headers else "ptid"):
        in_adni = [subject for subject in subjects if adni_site(subject)]
        return has_own_headers and len(in_adni) > len(subjects) / 2
    rids = sheet.texts("rid")
    if not rids or not all(wording_key(rid).lstrip("-").isdecimal() for rid in rids):
        return False
    return has_own_headers if adni_scans else _is_export(sheet) or "viscode2" in headers


def is_as_issued(sheet: Sheet) -> bool:
    """Whether a table is as ADNI issued it, rather than a user's own that borrows EXAMDATE."""
    own_headers = (_OF_EXPORTS | _OF_VISITS | _OF_OTHERS) - {"examdate", "visdate"}
    return bool(own_headers & set(sheet.headers))


def lists_visits(sheet: Sheet) -> bool:
    """Whether ADNI issued it with a row for each visit, whether or not it gives their dates."""
    has_codes = bool({"viscode", "viscode2"} & set(sheet.headers))
    return has_codes and (_is_export(sheet) or "userdate" in sheet.headers)


def has_missing_codes(sheet: Sheet, header: str) -> bool:
    """Whether -1 and -4 mean missing in an extra column. In Centiloids, they can be real values."""
    other_texts = sheet.texts(header) - MISSING_CODES
    return is_as_issued(sheet) and not any(text.startswith("-") for text in other_texts)


def _is_export(sheet: Sheet) -> bool:
    phases = sheet.texts("phase")
    return bool(_OF_EXPORTS & set(sheet.headers)) or any(p.startswith("ADNI") for p in phases)


def coded_headers(sheet: Sheet) -> list[str]:
    """The columns of an ADNI table that hold ADNI's diagnoses, and not labels that a user made."""
    coded = []
    for header in _CODES:
        keys = {wording_key(text) for text in sheet.texts(header) - MISSING_CODES}
        numbers = {key for key in keys if key.lstrip("-").isdecimal()}
        if header == "dx" and numbers:  # ADNI writes words there
            continue
        has_adni_words = keys - numbers <= ADNI_WORDINGS.keys()
        has_adni_codes = not numbers or ("0" not in numbers and _OF_VISITS & set(sheet.headers))
        if keys and (_is_export(sheet) or (has_adni_words and has_adni_codes)):
            coded.append(header)
    return coded


def diagnosis_in(cells: Mapping[str, str], headers: list[str]) -> Wording | None:
    """A row's diagnosis, from the first of the coded `headers` that gives one."""
    found = [_decoded(header, cells[header]) for header in headers if header in cells]
    wording = min(found, key=lambda each: each.in_adni == IGNORED, default=None)
    if wording is None or wording.in_adni != AD:
        return wording
    if wording_key(cells.get("dxothdem", "")) in ("1", "yes", "true"):
        return Wording(f"dementia with DXOTHDEM {cells['dxothdem']}", OTHER_DEMENTIA)
    cause = _CAUSES.get(wording_key(cells.get("dxddue", "1")), UNKNOWN)
    return wording if cause == AD else Wording(f"dementia with DXDDUE {cells['dxddue']}", cause)


def _decoded(header: str, text: str) -> Wording:
    code = wording_key(text)
    if code.lstrip("-").isdecimal():
        return Wording(code, _CODES[header].get(code, IGNORED), header.upper())
    return Wording(text, diagnosis_named(text))


def sex_named(text: str) -> str:
    """M or F; empty for any other answer."""
    return _SEXES.get(wording_key(text), "")


def apoe4_in(cells: Mapping[str, str]) -> str:
    """The number of ε4 alleles; empty unless both alleles are known."""
    alleles = "/".join(wording_key(cells.get(header, "")) for header in ("apgen1", "apgen2"))
    genotype = cells.get("genotype", alleles).casefold()
    found = re.fullmatch(r"[eε]?([234])\W?[eε]?([234])", genotype)
    return str(found.groups().count("4")) if found else ""
