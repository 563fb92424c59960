"""Self-contained HTML reports."""

import base64
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from petvit.classifiers.fitting import NAMES
from petvit.evaluation.metrics import METRICS
from petvit.evaluation.scores import RESAMPLES, Scores
from petvit.report.figures import roc_figure, training_figure
from petvit.storage.files import write_text


def write_report(path: Path, template: str, **content: Any) -> None:
    """Fill `templates/<template>.html`. All text is escaped."""
    write_text(path, _environment().get_template(f"{template}.html").render(**content))


def _roc_figures(scores: Mapping[str, Scores], classes: Sequence[str]) -> dict[str, bytes]:
    """For the positive class, or each of more than two, if there are both cases and others."""
    sizes = next(iter(scores.values())).confusion.sum(axis=1)
    numbers = [1] if len(classes) == 2 else range(len(classes))
    return {classes[n]: roc_figure(scores, n) for n in numbers if 0 < sizes[n] < sizes.sum()}


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("petvit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.globals.update(
        NAMES=NAMES,
        METRICS=METRICS,
        RESAMPLES=RESAMPLES,
        roc_figures=_roc_figures,
        training_figure=training_figure,
        version=version("petvit"),
    )
    return environment
