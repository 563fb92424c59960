"""Read a column of dates that all follow one format, whichever that is."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta

from petvit.errors import PetvitError

ORDERS = ("day-first", "month-first", "year-first")
_WITH_MONTH_NAMES = ("%Y %b %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y")
# Formats by the order that they assume, once times are gone and separators are spaces.
_FORMS = {
    "": ["%Y %m %d", "%Y%m%d", *_WITH_MONTH_NAMES, "serial"],
    "day-first": ["%d %m %Y", "%d %m %y"],
    "month-first": ["%m %d %Y", "%m %d %y"],
    "year-first": ["%y %m %d"],
}
_TIME = re.compile(r"[T\s,_]+\d{1,2}[:_]\d\d.*$")


def read_dates(texts: Iterable[str], where: str, order: str = "") -> dict[str, date]:
    """The date that each text means. `where` names the column in errors.

    `order` is one of `ORDERS`, and is needed only where day and month could be either way round.
    """
    words = {text: _words(text) for text in dict.fromkeys(texts)}
    readings, nearest = {}, dict[str, date]()
    for name, forms in _FORMS.items():
        if name == "year-first" and order != "year-first":
            continue
        for form in forms:
            reading = _read(words, form)
            nearest = max(nearest, reading, key=len)
            if len(reading) == len(words):
                readings[name] = reading
    if not readings:
        odd = next(text for text in words if text not in nearest)
        like = f", unlike {next(iter(nearest))!r}" if nearest else ""
        raise PetvitError(f"{where}: {odd!r} is not a date{like}; spell all alike, as 2020-01-31")
    first, *others = readings.values()
    if order in readings or all(other == first for other in others):
        return readings.get(order, first)
    example = next(text for text in words if first[text] != others[0][text])
    raise PetvitError(
        f"{where}: dates such as {example!r} could be day-first or month-first; say which with "
        "--dates day-first or --dates month-first"
    )


def _words(text: str) -> str:
    """The numbers and month abbreviation of a date, separated by spaces and without any time."""
    parts = re.findall(r"\d+|[a-z]+", _TIME.sub("", text).casefold())
    return " ".join(
        part[:3] if part.isalpha() else part
        for part in parts
        if part not in ("st", "nd", "rd", "th")
    )


def _read(words: dict[str, str], form: str) -> dict[str, date]:
    """The dates of the texts that follow a format, up to the first text that does not."""
    dates = {}
    for text, spelt in words.items():
        try:
            if form == "serial":  # a spreadsheet's count of days
                day = date(1899, 12, 30) + timedelta(int(spelt) if len(spelt) == 5 else 0)
            elif len(spelt) >= 8 or " " in spelt:
                day = datetime.strptime(spelt, form).date()
            else:  # a short run of digits, which strptime would split at a guess
                break
        except ValueError:
            break
        if not 1900 <= day.year <= 2100:
            break
        dates[text] = day
    return dates
