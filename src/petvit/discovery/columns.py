"""Which of a table's columns fills each role."""

from collections.abc import Mapping

from petvit.cohorts.people import table_key
from petvit.cohorts.privacy import are_names, header_words
from petvit.discovery.diagnoses import wording_key
from petvit.discovery.sheet import Sheet
from petvit.errors import PetvitError

ROLES = {
    "subject": [
        "ptid participant_id subject subject_id subjectid",
        "participant patient_id patientid rid",
        "patient id",
    ],
    "date": [
        "examdate visit_date exam_date examination_date",
        "visdate",
        "date diagnosis_date",
        "acq_time",
        "acq_date",
    ],
    "scan_date": ["scan_date pet_date"],
    "session": ["session_id", "session"],
    "diagnosis": ["diagnosis dx"],
    "tracer": ["tracer"],
    "site": ["site", "centre", "center"],
    "age": ["age"],
    "sex": ["sex", "gender", "ptgender"],
    "education": ["education", "pteducat", "education_years"],
    "mmse": ["mmse", "mmscore"],
    "moca": ["moca"],
    "cdr": ["cdr", "cdglobal", "cdr_global"],
    "cdrsb": ["cdrsb", "cdr_sb"],
    "apoe4": ["apoe4"],
}
"""The headers that can fill each role, best first. Those in one string are equally good."""

COVARIATES = ("site", "age", "sex", "education", "mmse", "moca", "cdr", "cdrsb", "apoe4")
SUBJECT_HEADERS = " ".join(ROLES["subject"]).split()

_OF_A_STUDY_CODE = {"subj", "subject", "participant", "proband", "pseudonym", "pid", "sid", "code"}


def header_for(role: str, sheet: Sheet, named: Mapping[str, str]) -> str:
    """The header that fills a role, or an empty string. `named` has the user's choices by role.

    Two equally good headers whose values differ are an error.
    """
    if role == "subject" and sheet.is_bids and "participant_id" in sheet.headers:
        return "participant_id"
    if named.get(role) in sheet.headers:
        return named[role]
    free = [header for header in sheet.headers if header not in named.values()]
    ranks = [[header for header in rank.split() if header in free] for rank in ROLES[role]]
    filled = [[header for header in rank if sheet.texts(header)] for rank in ranks]
    candidates = next(filter(None, filled), None) or next(filter(None, ranks), [""])[:1]
    if role == "subject":
        candidates = _subject_candidates(candidates, sheet)
    first, *others = candidates
    key = table_key if role == "subject" else wording_key
    for other in others:
        if any(key(cells.get(first, "")) != key(cells.get(other, "")) for _, cells in sheet.rows):
            raise PetvitError(
                f"{sheet.name}: either {first} or {other} could be the {role}, and they differ; "
                f"say which with --column {role}=NAME"
            )
    return first


def _subject_candidates(headers: list[str], sheet: Sheet) -> list[str]:
    """The columns that may hold the subject, preferring study codes to row numbers and names."""
    counting = [header for header in headers if header == "id" and _numbers_rows(sheet, header)]
    others = [header for header in headers if header not in counting]
    codes = [header for header in others if not are_names(header, sheet.texts(header))]
    if codes or not counting:
        return codes or headers
    return counting + [header for header in sheet.headers if _may_be_study_code(sheet, header)]


def _numbers_rows(sheet: Sheet, header: str) -> bool:
    cells = [cells.get(header, "") for _, cells in sheet.rows]
    counts = ([str(n + first) for n in range(len(cells))] for first in (0, 1))
    return len(cells) > 1 and cells in counts


def _may_be_study_code(sheet: Sheet, header: str) -> bool:
    words = set(header_words(header)) - {"id", "no", "nr", "number"}
    is_so_named = bool(words) and words <= _OF_A_STUDY_CODE | {"study", "patient", "case"}
    return is_so_named and len(sheet.texts(header)) > 1
