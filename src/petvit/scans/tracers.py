"""The tracers that petvit models: their usual spellings, and when they are scanned."""

import re
import unicodedata
from dataclasses import dataclass

from petvit.errors import PetvitError


@dataclass(frozen=True)
class Protocol:
    window: tuple[float, float]  # the usual minutes after injection
    earliest: float  # before this minute, a frame still shows blood flow
    half_life_s: float = 6586.2  # fluorine-18


PROTOCOLS = {
    "fdg": Protocol((30, 60), earliest=25),
    "fbb": Protocol((90, 110), earliest=45),
    "fbp": Protocol((50, 70), earliest=30),
    "flutemetamol": Protocol((90, 110), earliest=60),
    "pib": Protocol((50, 70), earliest=40, half_life_s=1221.8),
}
_SPELLINGS = {
    "fdg": ("fludeoxyglucose", "fluorodeoxyglucose"),
    "fbb": ("florbetaben", "neuraceq", "av1", "bay949172"),
    "fbp": ("florbetapir", "amyvid", "av45"),
    "flutemetamol": ("fmm", "flute", "flut", "vizamyl", "ge067"),
    "pib": ("pittsburghcompoundb", "pittsburghb"),
    "tau": ("flortaucipir", "tauvid", "av1451", "t807", "mk6240", "pi2620"),  # known, not modelled
}
_TRACER_OF = {name: tracer for tracer, names in _SPELLINGS.items() for name in (tracer, *names)}


def tracer_named(text: str) -> str:
    """The short name for any usual spelling, such as `[18F]AV-45` or `Florbetaben F18`."""
    tracer = _tracer_of("".join(_words(text)))
    if tracer not in PROTOCOLS:
        raise PetvitError(f"unknown tracer {text!r}; use one of {', '.join(PROTOCOLS)}")
    return tracer


def tracer_in(text: str) -> str:
    """The tracer that free text such as `FDG -- fluorodeoxyglucose` mentions; may be empty."""
    words = _words(text)
    runs = ("".join(words[at : at + n]) for n in (3, 2, 1) for at in range(len(words)))
    return next(filter(None, map(_tracer_of, runs)), "")


def is_amyloid(tracer: str) -> bool:
    return tracer != "fdg"


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", unicodedata.normalize("NFKC", text).casefold())


def _tracer_of(letters: str) -> str:
    return _TRACER_OF.get(re.sub(r"^(18f|f18|11c|c11)|(18f|f18|11c|c11)$", "", letters), "")
