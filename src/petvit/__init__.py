"""From raw brain PET to a cross-validated Alzheimer's classifier. For research only.

The names below are imported on first use, so that `petvit --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from petvit.startup import importing

if TYPE_CHECKING:
    from petvit.commands.cohort import cohort as cohort
    from petvit.commands.compare import compare as compare
    from petvit.commands.demo import demo as demo
    from petvit.commands.predict import predict as predict
    from petvit.commands.preprocess import preprocess as preprocess
    from petvit.commands.pretrain import pretrain as pretrain
    from petvit.commands.run import run as run
    from petvit.commands.simulate import simulate as simulate
    from petvit.commands.update import update as update
    from petvit.commands.weights import weights as weights
    from petvit.errors import LeakageError as LeakageError
    from petvit.errors import PetvitError as PetvitError
    from petvit.estimators.elm import ELMClassifier as ELMClassifier
    from petvit.estimators.vote import SliceVote as SliceVote
    from petvit.model.saving import load_model as load_model
    from petvit.recipe import load_recipe as load_recipe

_COMMANDS = (
    "cohort",
    "compare",
    "demo",
    "predict",
    "preprocess",
    "pretrain",
    "run",
    "simulate",
    "update",
    "weights",
)
_HOMES = {
    "ELMClassifier": "estimators.elm",
    "LeakageError": "errors",
    "PetvitError": "errors",
    "SliceVote": "estimators.vote",
    "load_model": "model.saving",
    "load_recipe": "recipe",
    **{name: f"commands.{name}" for name in _COMMANDS},
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'petvit' has no attribute {name!r}")
    with importing(freeze=False):
        return getattr(import_module(f"petvit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
