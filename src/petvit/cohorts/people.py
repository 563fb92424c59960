"""When two subject names mean one person."""

import re
import unicodedata

_ADNI = re.compile(r"(?<!\d)(\d{3})[\W_]?s[\W_]?(\d{4,5})(?!\d)")
_ADNI_PREFIX = "adni\n"  # no subject name can imitate it


def person_of(subject: str) -> str:
    """One key for every spelling of a subject: letter case, spacing and `sub-` do not count.

    An ADNI identifier is found wherever it stands, as in `002_S_0295` or `sub-ADNI002S0295`.
    """
    name = " ".join(unicodedata.normalize("NFKC", subject).casefold().split())
    if match := _ADNI.search(name):
        return f"{_ADNI_PREFIX}{match[1]} {int(match[2])}"
    return name.removeprefix("sub-")


def is_global(person: str) -> bool:
    """Whether a key from `person_of` is unique across studies, as only ADNI's are."""
    return person.startswith(_ADNI_PREFIX)


def adni_site(subject: str) -> str:
    """The three-digit site of a subject with an ADNI identifier; empty for any other subject."""
    person = person_of(subject)
    return person.split()[-2] if is_global(person) else ""


def table_key(subject: str, is_rid: bool = False) -> str:
    """The key by which a subject is looked up in clinical tables.

    It is `person_of`, but an ADNI identifier loses its site, since some ADNI tables hold only the
    roster number (RID). `is_rid` says that a bare number is such a roster number.
    """
    person = person_of(subject)
    if is_global(person) or (is_rid and person.isdecimal()):
        return f"rid\n{int(person.split()[-1])}"
    return person
