"""Look up DICOM attributes wherever a classic, enhanced or converted file keeps them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import DA, DT, TM

from petvit.errors import ScanError
from petvit.scans.damage import DAMAGED, parsing

# An enhanced file keeps in these functional groups what a classic one keeps at the top.
_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "FrameContentSequence",
    "PixelValueTransformationSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "UnassignedSharedConvertedAttributesSequence",
)


@dataclass(frozen=True, eq=False)
class Attributes:
    """Datasets that are searched in order. pydicom parses a value only when it is asked for."""

    datasets: tuple[Dataset, ...]

    def value(self, keyword: str) -> Any:
        """The first value that is not empty, or None."""
        tag = _tag(keyword)
        for dataset in self.datasets:
            if tag in dataset:
                with parsing():
                    element = dataset[tag]
                if not element.is_empty:
                    return element.value
        return None

    def words(self, keyword: str) -> tuple[str, ...]:
        value = self.value(keyword)
        if isinstance(value, MultiValue | list):
            return tuple(map(str, value))
        return () if value is None else (str(value),)

    def text(self, keyword: str) -> str:
        return " ".join(self.words(keyword))

    def numbers(self, keyword: str, count: int) -> np.ndarray:
        """Exactly so many finite numbers; without them, the file is damaged."""
        value = self.value(keyword)
        with parsing():
            numbers = np.array(value, float).reshape(count)
        if not np.isfinite(numbers).all():
            raise ScanError(f"the file is {DAMAGED}")
        return numbers

    def number(self, keyword: str, default: float = 0) -> float:
        return default if self.value(keyword) is None else float(self.numbers(keyword, 1)[0])

    def counter(self, keyword: str) -> int:
        """A number that only names or orders things; zero if it is absent or garbled."""
        with suppress(ScanError):
            return int(self.number(keyword))
        return 0

    def items(self, keyword: str) -> list[Dataset]:
        value = self.value(keyword)
        if not hasattr(value, "__iter__"):  # absent or, in a damaged file, no sequence
            return []
        return [item for item in value if isinstance(item, Dataset)]

    def within(self, keyword: str) -> "Attributes":
        """The attributes of a sequence's first item."""
        return Attributes(tuple(self.items(keyword)[:1]))

    def day(self, keyword: str) -> date | None:
        """A date, or None for one that is absent or garbled."""
        text = self.text(keyword)
        with suppress(ValueError):
            if day := DA(text):
                return date(day.year, day.month, day.day)
        return None

    def clock(self, keyword: str, day: date | None = None) -> float | None:
        """A time of day in seconds since the calendar began, or None if it is absent or garbled."""
        text = self.text(keyword).replace(":", "")
        with suppress(ValueError):
            if time := TM(text):
                return _seconds(datetime.combine(day or date.min, time))
        return None

    def moment(self, keyword: str) -> float | None:
        """A date with a time, counted as by `clock`."""
        text = self.text(keyword)
        with suppress(ValueError):
            if len(text) > 8:
                return _seconds(DT(text))
        return None


def frames_of(file: Dataset) -> Iterator[Attributes]:
    """The attributes of each of a file's planes: its own, then the shared, then the top level's."""
    top = Attributes((file,))
    shared = _groups(top.items("SharedFunctionalGroupsSequence"))
    for own in top.items("PerFrameFunctionalGroupsSequence") or [Dataset()]:
        yield Attributes((*_groups([own]), *shared, file))


def _groups(datasets: list[Dataset]) -> list[Dataset]:
    if not any(datasets):
        return []
    holder = Attributes(tuple(datasets))
    return [*(item for name in _GROUPS for item in holder.items(name)), *datasets]


@cache
def _tag(keyword: str) -> BaseTag:
    return Tag(keyword)


def _seconds(moment: datetime) -> float:
    return (moment.replace(tzinfo=None) - datetime.min).total_seconds()
