"""Class names: their spellings, their order, and which one is the disease."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from petvit.errors import PetvitError

# From healthy to ill. A trailing sign, as in "Aβ+", counts as the word for it.
_STAGES = [
    "cn hc nc nl cu ctl ctrl control controls normal healthy healthycontrol normalcontrol "
    "cognitivelynormal negative neg amyloidnegative",
    "smc scd",
    "mcis smci mcinc ncmci stable stablemci nonconverter",
    "emci",
    "mci",
    "lmci",
    "mcic cmci pmci mcip converter progressivemci",
    "ad dementia alzheimer alzheimers alzheimersdisease abnormal disease patient patients case "
    "positive pos amyloidpositive",
]
_STAGE_OF = {name: stage for stage, names in enumerate(_STAGES) for name in names.split()}


def label_key(label: str) -> str:
    """Labels that differ only in case or spacing share a key."""
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())


def commonest_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each key, its most used spelling."""
    counts = Counter(labels)
    rarest_first = sorted(sorted(counts, reverse=True), key=counts.__getitem__)
    return {label_key(label): label for label in rarest_first}


def order_classes(labels: Iterable[str], positive: str = "") -> tuple[str, ...]:
    """The classes from least to most affected. The last one is the positive class."""
    classes = sorted(set(labels), key=lambda name: (stage_of(name) or 0, name))
    if len(classes) < 2:
        raise PetvitError(
            f"a classifier needs two classes or more, but found: {', '.join(classes) or 'none'}"
        )
    chosen = (
        [c for c in classes if label_key(c) == label_key(positive)]
        if positive
        else _disease(classes)
    )
    if len(chosen) != 1:
        problem = (
            f"{positive!r} is not a class" if positive else "the names do not show the disease"
        )
        raise PetvitError(f"{problem}; give --positive with one of: {', '.join(classes)}")
    return (*(name for name in classes if name != chosen[0]), chosen[0])


def severity_order(classes: tuple[str, ...]) -> tuple[int, ...]:
    """Class numbers from least to most affected, even if the healthy class is made positive."""
    stages = [stage_of(name) for name in classes]
    by_name = None not in stages or stages[-1] == 0
    rank = [(1 if stage is None else stage) * by_name for stage in stages]
    return tuple(sorted(range(len(classes)), key=rank.__getitem__))


def stage_of(label: str) -> int | None:
    """From 0 for healthy to 7 for ill; None for a name that is not known."""
    key = label_key(label)
    if key.endswith(("+", "-")):
        return _STAGE_OF["positive" if key.endswith("+") else "negative"]
    return _STAGE_OF.get(re.sub(r"[\W_]", "", key))


def _disease(classes: list[str]) -> list[str]:
    """The classes that could be the disease, going by their names."""
    stages = [stage_of(name) for name in classes]
    worst = max(stage or 0 for stage in stages)
    if None not in stages or worst == len(_STAGES) - 1:
        return [name for name, stage in zip(classes, stages, strict=True) if stage == worst]
    return [name for name, stage in zip(classes, stages, strict=True) if stage != 0]
