"""Self-contained HTML reports."""

import base64
import hashlib
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from petvit.estimators.kinds import NAMES, in_a_sentence
from petvit.evaluation.metrics import METRICS
from petvit.evaluation.scores import RESAMPLES
from petvit.outputs.figures import rendered, roc_figures, training_figure
from petvit.outputs.study_figures import confusion_figure
from petvit.storage.files import write_text


def write_report(path: Path, template: str, **content: Any) -> None:
    """Fill `templates/<template>.html`. All text is escaped."""
    write_text(path, _environment().get_template(f"{template}.html").render(**content))


def script_hash(script: str) -> str:
    """By which a page allows its own script to run, and no other."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _heading(column: str) -> str:
    """A cohort's column, whose name was read in lower case, as a table shows it."""
    name, colon, level = column.partition(":")
    name = re.sub(
        r"\b(mmse|moca|cdr\w*|apoe\w*|adas\w*|faq|bapl)\b",
        lambda m: m[0].upper(),
        name.replace("_", " "),
    )
    return name[:1].upper() + name[1:] + colon + level


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("petvit.outputs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["heading"] = _heading
    environment.filters["svg"] = rendered
    script = (Path(__file__).parent / "templates" / "slices.js").read_text()
    environment.globals.update(
        NAMES=NAMES,
        in_a_sentence=in_a_sentence,
        METRICS=METRICS,
        RESAMPLES=RESAMPLES,
        confusion_figure=confusion_figure,
        roc_figures=roc_figures,
        script=Markup(script),
        script_hash=script_hash(script),
        training_figure=training_figure,
        version=version("petvit"),
    )
    return environment
