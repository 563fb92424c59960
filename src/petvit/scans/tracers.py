"""The tracers that petvit models, and their usual spellings."""

import re
import unicodedata

from petvit.errors import PetvitError

_SPELLINGS = {
    "fdg": ("fludeoxyglucose", "fluorodeoxyglucose"),
    "fbb": ("florbetaben", "neuraceq", "av1", "bay949172"),
    "fbp": ("florbetapir", "amyvid", "av45"),
    "flutemetamol": ("fmm", "flute", "flut", "vizamyl", "ge067"),
    "pib": ("pittsburghcompoundb", "pittsburghb"),
}
_TRACER_OF = {name: tracer for tracer, names in _SPELLINGS.items() for name in (tracer, *names)}


def tracer_named(text: str) -> str:
    """The short name for any usual spelling, such as `[18F]AV-45` or `Florbetaben F18`."""
    letters = re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKC", text).casefold())
    name = re.sub(r"^(18f|f18|11c|c11)|(18f|f18|11c|c11)$", "", letters)
    if name not in _TRACER_OF:
        raise PetvitError(f"unknown tracer {text!r}; use one of {', '.join(_SPELLINGS)}")
    return _TRACER_OF[name]


def is_amyloid(tracer: str) -> bool:
    return tracer != "fdg"
