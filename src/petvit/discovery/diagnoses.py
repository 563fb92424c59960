"""What a diagnosis means: the wordings that leave no doubt, and those that the user explains."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

CN, MCI, AD, OTHER_DEMENTIA = "CN", "MCI", "AD", "another dementia"

# What a wording can stand for besides a class. No cell can hold these, since cells are trimmed.
IGNORED, EXCLUDED, UNKNOWN = " no diagnosis", " left out", " unknown"

_ADNI_STATES = {"CN": CN, "NL": CN, "Normal": CN, "MCI": MCI, "Dementia": AD, "AD": AD}
_CLINICAL = {
    CN: "NC; HC; CU; CTL; CTRL; control; controls; healthy; healthy control; normal control; "
    "cognitively normal; cognitively unimpaired; cognitively healthy; normal cognition; SMC; SCD; "
    "subjective cognitive decline; subjective memory complaint; subjective memory complaints; "
    "significant memory concern",
    MCI: "EMCI; LMCI; aMCI; naMCI; sMCI; MCI-s; early MCI; late MCI; amnestic MCI; "
    "non-amnestic MCI; mild cognitive impairment; mild cognitive impairment (MCI); "
    "amnestic mild cognitive impairment; early mild cognitive impairment; "
    "late mild cognitive impairment; MCI due to AD; MCI due to Alzheimer's disease; "
    "mild neurocognitive disorder",
    AD: "Alzheimer; Alzheimer's; Alzheimer disease; Alzheimer's disease; Alzheimer's disease (AD); "
    "Alzheimer dementia; Alzheimer's dementia; Alzheimer's disease dementia; AD dementia; "
    "dementia (AD); DAT; dementia of the Alzheimer type; dementia of the Alzheimer's type; "
    "dementia due to AD; dementia due to Alzheimer's disease; dementia in Alzheimer's disease; "
    "probable AD; probable AD dementia; probable Alzheimer's disease; mild AD; moderate AD; "
    "severe AD; mild dementia; moderate dementia; severe dementia; demented",
    OTHER_DEMENTIA: "another dementia; other dementia; non-AD dementia; non-Alzheimer dementia; "
    "non-Alzheimer's dementia; FTD; bvFTD; FTLD; frontotemporal dementia; semantic dementia; "
    "behavioural variant frontotemporal dementia; behavioral variant frontotemporal dementia; "
    "DLB; LBD; Lewy body dementia; dementia with Lewy bodies; VaD; vascular dementia; PDD; "
    "Parkinson's disease dementia; Parkinson disease dementia; Parkinson's dementia",
}
_ACTIONS = {"ignore": IGNORED, "exclude": EXCLUDED, "leaveout": EXCLUDED}
# Signs that change the sense stay, as in `AD?`, `MCI/AD`, `Aβ-`, `-1` and `0.5`.
_MERE_PUNCTUATION = re.compile(r"""[\s_;:'’`"()\[\]]|[.,](?!\d)|(?<=[^\W\d])[-–](?=\w)""")  # noqa: RUF001


@lru_cache(4096)
def wording_key(text: str) -> str:
    """Wordings that differ only in case, spacing or punctuation share a key."""
    plain = unicodedata.normalize("NFKC", text).casefold().strip()
    plain = re.sub(r"\s*([-–])\s*", r"\1", re.sub(r"^(-?\d+)\.0+$", r"\1", plain))
    return _MERE_PUNCTUATION.sub("", plain)


def _adni_wordings() -> dict[str, str]:
    """ADNI's states, and changes such as `Conversion: MCI to Dementia`, which mean their end."""
    wordings = dict(_ADNI_STATES)
    for change, first, last in product(
        ("", "Stable", "Conversion", "Reversion"), _ADNI_STATES, _ADNI_STATES
    ):
        wordings[f"{change} {first} to {last}"] = wordings[f"Stable {last}"] = _ADNI_STATES[last]
    return {wording_key(text): diagnosis for text, diagnosis in wordings.items()}


ADNI_WORDINGS = _adni_wordings()
_VOCABULARY = ADNI_WORDINGS | {
    wording_key(text): diagnosis
    for diagnosis, texts in _CLINICAL.items()
    for text in texts.split(";")
}


def diagnosis_named(text: str) -> str:
    """CN, MCI, AD or another dementia if the whole text is a known wording, or else `UNKNOWN`."""
    return _VOCABULARY.get(wording_key(text), UNKNOWN)


@dataclass(frozen=True)
class Wording:
    """A cell that gives a diagnosis or another label."""

    text: str
    in_adni: str = ""  # what ADNI's dictionary makes of it; empty in the user's own column
    column: str = ""  # the column of an ADNI code, since the codes differ by column

    def __str__(self) -> str:
        return f"{self.column} {self.text}" if self.column else f'"{self.text}"'


def class_meant(name: str, for_conversion: bool) -> str:
    """The class or action that the CLASS of a `--meaning` names; `UNKNOWN` if it is unusable."""
    if action := _ACTIONS.get(wording_key(name)):
        return action
    if not for_conversion:
        return name
    return OTHER_DEMENTIA if wording_key(name) == "other" else diagnosis_named(name)


def interpret(
    wordings: set[Wording], meanings: Mapping[str, str], for_conversion: bool
) -> dict[Wording, str]:
    """The class of each wording. `meanings` has the user's classes by `wording_key`."""
    own = {wording_key(wording.text) for wording in wordings if not wording.in_adni}
    classes = {}
    for wording in wordings:
        key = wording_key(wording.text)
        is_about_another_table = bool(wording.column) and key in own
        if key in meanings and not is_about_another_table:
            classes[wording] = meanings[key]
        elif wording.in_adni:
            classes[wording] = meanings.get(wording_key(wording.in_adni), wording.in_adni)
        else:
            classes[wording] = diagnosis_named(wording.text) if for_conversion else wording.text
    return classes
