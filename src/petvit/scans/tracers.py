"""The tracers that petvit models: their usual spellings, and when they are scanned."""

import re
import unicodedata
from dataclasses import dataclass

from petvit.errors import PetvitError


@dataclass(frozen=True)
class Protocol:
    window: tuple[float, float]  # the usual minutes after injection
    earliest: float  # before this minute, a frame still shows blood flow
    nuclide: str = "F-18"

    @property
    def half_life_s(self) -> float:
        return {"F-18": 6586.2, "C-11": 1221.8}[self.nuclide]


PROTOCOLS = {
    "fdg": Protocol((30, 60), earliest=25),
    "fbb": Protocol((90, 110), earliest=45),
    "fbp": Protocol((50, 70), earliest=30),
    "flutemetamol": Protocol((90, 110), earliest=60),
    "pib": Protocol((50, 70), earliest=40, nuclide="C-11"),
}
UNKNOWN_TRACER = "another tracer"
"""Stands for a name that petvit does not know, and must not repeat: it is a header's free text."""

_SPELLINGS = {
    "fdg": (
        *("fludeoxyglucose", "fluorodeoxyglucose", "fluorodesoxyglucose", "deoxyglucose"),
        *("18fdg", "fdg18", "2fdg", "fluordeoxyglucose"),
        *("fluorodglucose", "efdege", "glucotrace", "gluscan", "metatrace", "steripet"),
    ),
    "fbb": ("florbetaben", "neuraceq", "av1", "bay949172"),
    "fbp": ("florbetapir", "amyvid", "av45"),
    "flutemetamol": ("fmm", "flute", "flut", "vizamyl", "ge067", "ah110690"),
    "pib": ("pittsburghcompoundb", "pittsburghb", "6ohbta1"),
    # The rest are known, but not modelled.
    "tau": (
        *("flortaucipir", "tauvid", "av1451", "t807", "mk6240", "florquinitau", "pi2620"),
        *("ro948", "gtp1", "pbb3", "apn1607", "florzolotau"),
    ),
    "thk5351": (),
    "nav4694": ("azd4694", "flutafuranol"),
    "av133": ("florbenazine",),
    "fdopa": ("fluorodopa",),
    "fet": ("fluoroethyltyrosine",),
    "psma": ("psma11", "psma1007", "dcfpyl"),
    "ucbj": (),
}
TRACER_OF = {name: tracer for tracer, names in _SPELLINGS.items() for name in (tracer, *names)}
_NUCLIDE = re.compile(r"^(18f|f18|11c|c11)|(18f|f18|11c|c11)$")
_LONGEST_NAME = 4  # in words


def tracer_named(text: str) -> str:
    """The short name for any usual spelling, such as `[18F]AV-45` or `Florbetaben F18`."""
    tracer = _tracer_of("".join(words_of(text)))
    if tracer not in PROTOCOLS:
        problem = f"unknown tracer {text!r}"
        if text == UNKNOWN_TRACER:
            problem = "its header or sidecar names a tracer that petvit does not know"
        raise PetvitError(f"{problem}; use one of {', '.join(PROTOCOLS)}")
    return tracer


def tracer_in(text: str) -> str:
    """The tracer that text such as `FDG -- fluorodeoxyglucose` names; empty if none or several."""
    tracers = tracers_in(text)
    return tracers.pop() if len(tracers) == 1 else ""


def tracers_in(text: str) -> set[str]:
    """Every tracer whose whole name is in the text. No name runs across the parts of a path."""
    found = set()
    for part in re.split(r"[/\\]", text):
        words = words_of(part)
        while words:
            names = ("".join(words[:count]) for count in range(_LONGEST_NAME, 0, -1))
            name = next(filter(_tracer_of, names), "")
            # AV-1 is also how AV-1451 and AV-133 begin, however their digits are grouped.
            following = "".join(words)[len(name) :]
            if name and not (name.endswith("av1") and re.match(r"451|45\b|33", following)):
                found.add(_tracer_of(name))
            words = words[1:]
    return found


def is_amyloid(tracer: str) -> bool:
    return tracer != "fdg"


def words_of(text: str) -> list[str]:
    """The runs of letters and digits, in lower case and without accents."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.findall(r"[a-z0-9]+", plain.casefold())


def _tracer_of(letters: str) -> str:
    return TRACER_OF.get(letters) or TRACER_OF.get(_NUCLIDE.sub("", letters), "")
