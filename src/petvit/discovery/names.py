"""Find the person, date and session in a path. An identifier counts only as a whole."""

import re
from collections.abc import Container, Sequence
from contextlib import suppress
from datetime import date

from petvit.cohorts.people import table_key
from petvit.discovery.kinds import T1_NAME
from petvit.tracers import tracer_in

_DATE = re.compile(r"(?<![\d])((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")
_SESSION = re.compile(r"(?<![a-z0-9])(?:ses|session|visit)[-_]([a-z0-9]+)", re.IGNORECASE)
_COUNTER = re.compile(
    r"(?<![a-z0-9])(ses|session|visit|run|series|frame|av|f)[-_][a-z0-9]+", re.IGNORECASE
)
_OF_IMAGES = re.compile(r"pet|ct|mri?|anat|scan|image|nifti|amyloid|brain|frames")
_VISIT = re.compile(r"\b(baseline|screening|follow ?up ?\d*|(ses|session|visit|timepoint) ?\d+)\b")


def person_in(parts: Sequence[str], people: Container[str]) -> tuple[str, int] | None:
    """The person whom the outermost part of a path names, and that part's place.

    A bare number must be the path's first, so that `12_1.nii` is never person 1.
    """
    numbered = False
    for at, part in enumerate(parts):
        if (whole := table_key(part)) in people and not (numbered and whole.isdecimal()):
            return whole, at
        plain = _COUNTER.sub(" / ", _DATE.sub(" / ", part))
        words = list(re.finditer(r"[^\W_]+", plain))
        for first, word in enumerate(words):
            spans = (plain[word.start() : last.end()] for last in reversed(words[first:]))
            for key in map(table_key, spans):
                if key in people and not (numbered and key.isdecimal()):
                    return key, at
            numbered |= word[0].isdecimal() and not re.fullmatch(r"(19|20)\d\d", word[0])
    return None


def subject_in(parts: Sequence[str]) -> str:
    """The subject of a path when there is no table: the path without any generic parts at its end.

    So `p1/pet` and `p1/2020-03-15/t1` are one person, and `p2/pet` is another.
    """
    own = list(parts)
    while own and _names_no_one(own[-1]):
        own.pop()
    return "/".join(own or parts)


def _names_no_one(part: str) -> bool:
    """Whether a part of a path holds only dates, visits and kinds of image."""
    plain = re.sub(r"[\W_]+", " ", _SESSION.sub(" ", _DATE.sub(" ", part)).casefold())
    words = _VISIT.sub(" ", plain).split()
    # Eight digits may be a hospital's number as well as a date.
    return not part.isdecimal() and all(
        _OF_IMAGES.fullmatch(word) or T1_NAME.fullmatch(word) or tracer_in(word) for word in words
    )


def may_be_name(place: str) -> bool:
    """Whether a part of a path may spell a person's name, as `doe` and `Doe_Jo_1950` do."""
    has_two_names = re.search(r"[A-Z][^\W\d_]+[ _,^]+[A-Z][^\W\d_]+(?![^\W_])", place)
    return bool(has_two_names) or not re.search(r"\d|(^|/)sub-", _DATE.sub("", place))


def day_in(parts: Sequence[str]) -> date | None:
    """The last date in a path that is written year first."""
    for year, _, month, day in reversed(_DATE.findall("/".join(parts))):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None


def session_in(parts: Sequence[str]) -> str:
    """The last session that a path names, as in `ses-2` or `visit_2`; empty if it names none."""
    sessions = _SESSION.findall("/".join(parts))
    return sessions[-1] if sessions else ""
