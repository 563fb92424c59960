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
    """Whether this key means the same person in every study, which `sub-001` does not."""
    return person.startswith(_ADNI_PREFIX)
