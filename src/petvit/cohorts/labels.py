"""Class names: their spellings, their order, and which are the control and the disease."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from petvit.errors import PetvitError

# The class names of each stage of disease, from healthy to ill.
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
_LAST_STAGE = len(_STAGES) - 1
# After one of these, a sign stands for the word positive or negative. After "MCI" it does not.
_MARKERS = ("", "a", "ab", "aβ", "ass", "abeta", "amy", "amyloid", "βamyloid", "pet", "t", "tau")
_SIGNS = {"-": "negative", "−": "negative", "–": "negative", "+": "positive"}


def label_key(label: str) -> str:
    """Labels that differ only in case or spacing share a key."""
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())


def commonest_spellings(labels: Iterable[str]) -> dict[str, str]:
    """The most used spelling of each label, by its `label_key`."""
    counts = Counter(labels)
    rarest_first = sorted(sorted(counts, reverse=True), key=counts.__getitem__)
    return {label_key(label): label for label in rarest_first}


def stage_of(label: str) -> int | None:
    """The stage of disease that a label names, from 0 (healthy) to 7 (AD); None if unknown."""
    key = label_key(label)
    letters = re.sub(r"[\W_]", "", key)
    if key[-1:] in _SIGNS:
        return _STAGE_OF[_SIGNS[key[-1]]] if letters in _MARKERS else None
    return _STAGE_OF.get(letters)


def order_classes(
    labels: Iterable[str], positive: str = "", control: str = ""
) -> tuple[tuple[str, ...], str]:
    """The classes, with the positive one last, and the control class.

    `positive` and `control` are the user's choices. One that is empty must follow from the
    classes' names or, with two classes, from the other.
    """
    classes = sorted(set(labels), key=lambda name: (stage_of(name) or 0, name))
    if len(classes) < 2:
        raise PetvitError(
            f"a classifier needs two classes or more, but found: {', '.join(classes) or 'none'}"
        )
    positive = _chosen(positive, "--positive", classes)
    control = _chosen(control, "--control", classes) or _control_by_name(classes)
    others = [name for name in classes if name != control]
    positive = positive or _disease_by_name(others)
    if not control and positive and len(classes) == 2:
        [control] = (name for name in classes if name != positive)

    unknown = {"disease": ("--positive", positive), "control class": ("--control", control)}
    unknown = {role: option for role, option in unknown.items() if not option[1]}
    if unknown:
        options = (" or " if len(classes) == 2 else " and ").join(o for o, _ in unknown.values())
        raise PetvitError(
            f"the names do not show the {' or the '.join(unknown)}; give {options} with one of: "
            + ", ".join(classes)
        )
    classes.sort(key=lambda name: (name == positive, name != control))
    return tuple(classes), control


def severity_order(classes: Sequence[str], control: str) -> tuple[int, ...]:
    """The indices of the `classes`, from the `control` to the most affected.

    The positive class, which is the last of the classes, counts as the most affected unless it is
    the control or the names show another order.
    """
    stages = [stage_of(name) for name in classes]
    by_name = None not in stages or classes[-1] == control

    def rank(number: int) -> tuple[bool, int]:
        stage = stages[number]
        return classes[number] != control, (1 if stage is None else stage) if by_name else 0

    return tuple(sorted(range(len(classes)), key=rank))


def _chosen(name: str, option: str, classes: list[str]) -> str:
    """The class that the user named, in its own spelling; empty if they named none."""
    spellings = {label_key(own): own for own in classes}
    if name and label_key(name) not in spellings:
        raise PetvitError(
            f"{name!r} is not a class; give {option} with one of: {', '.join(classes)}"
        )
    return spellings[label_key(name)] if name else ""


def _control_by_name(classes: list[str]) -> str:
    """The one healthy class or, if every name is known, the mildest; otherwise empty."""
    stages = {name: stage_of(name) for name in classes}
    known = [stage for stage in stages.values() if stage is not None]
    mildest = min(known) if len(known) == len(classes) else 0
    if not known and len(classes) == 2:  # such as "MCI Aβ-" and "MCI Aβ+"
        keys = [label_key(name) for name in classes]
        signs = [_SIGNS.get(key[-1:]) for key in keys]
        if keys[0][:-1] == keys[1][:-1] and set(signs) == {"negative", "positive"}:
            return classes[signs.index("negative")]
    return _only([name for name, stage in stages.items() if stage == mildest])


def _disease_by_name(candidates: list[str]) -> str:
    """The one candidate that is left, or that the names show to be the worst; otherwise empty."""
    stages = {name: stage_of(name) for name in candidates}
    worst = max(stage or 0 for stage in stages.values())
    if None not in stages.values() or worst == _LAST_STAGE:
        return _only([name for name, stage in stages.items() if stage == worst])
    return _only([name for name, stage in stages.items() if stage != 0])


def _only(names: list[str]) -> str:
    return names[0] if len(names) == 1 else ""
