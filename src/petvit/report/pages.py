"""Self-contained HTML reports."""

import base64
import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from petvit.classifiers.fitting import NAMES
from petvit.cohorts.labels import severity_order
from petvit.evaluation.metrics import METRICS
from petvit.evaluation.scores import RESAMPLES
from petvit.report.figures import rendered, roc_figures, training_figure
from petvit.report.study import confusion_figure
from petvit.storage.files import write_text


def write_report(path: Path, template: str, **content: Any) -> None:
    """Fill `templates/<template>.html`. All text is escaped."""
    write_text(path, _environment().get_template(f"{template}.html").render(**content))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("petvit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["svg"] = rendered
    script = (Path(__file__).parent / "templates" / "slices.js").read_text()
    environment.globals.update(
        NAMES=NAMES,
        METRICS=METRICS,
        RESAMPLES=RESAMPLES,
        confusion_figure=confusion_figure,
        roc_figures=roc_figures,
        severity_order=severity_order,
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        training_figure=training_figure,
        version=version("petvit"),
    )
    return environment
