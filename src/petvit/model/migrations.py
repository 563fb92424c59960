"""Bring the description of an older model up to the present format.

No value here may come from today's defaults: a model must treat new scans as it treated its own.
"""

from typing import Any

import numpy as np

from petvit.cohorts.labels import stage_of

_NOT_IN_FORMAT_1: dict[str, dict[str, Any]] = {
    "preprocess": {"segment": False, "psf_mm": 6.0, "reference": "auto", "window_minutes": []},
    "slices": {"count": 0},
    "encoder": {"pretrained": True},
    "pretrain": {"epochs": 0, "batch_size": 32, "learning_rate": 1e-4, "local_crops": 8}
    | {"outputs": 65536, "head_epochs": 1, "warmup_epochs": 10, "drop_path": 0.1}
    | {"teacher_momentum": 0.996},
    "finetune": {"epochs": 0, "batch_size": 16, "learning_rate": 1e-3, "optimizer": "sgd"}
    | {"dropout": 0.1, "rotations": [], "balance": True},
    "classifier": {"unit": "scan", "votes": 5},
    "evaluate": {"ratio": [6, 2, 2], "repeats": 1, "by_site": False, "permutations": 0}
    | {"covariates": [], "stratify": [], "per_class": 0, "abnormal": []},
}


def migrated_recipe(description: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The sections of the recipe in a `model.json`, with the settings that its release lacked."""
    sections = {name: dict(section) for name, section in description["recipe"].items()}
    if description["format_version"] == 1:
        for name, section in _NOT_IN_FORMAT_1.items():
            sections[name] = section | sections.get(name, {})
    if description["preprocessing_version"] == 1:
        sections["preprocess"] |= {"undo_smoothing": False, "tie_white_matter": False}
    if description["format_version"] < 3:
        sections["evaluate"]["control"] = _control_before_format_3(description["classes"])
    return sections


def migrated_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of a `model.safetensors`, under the names that they have in the present format."""
    return {"scorer.y" if name == "scorer.truth" else name: array for name, array in arrays.items()}


def _control_before_format_3(classes: list[str]) -> str:
    """The class whose scans an older model summed for its z-scores, which it does not name."""
    stages = [stage_of(name[-1] if name[-1] in "+-" else name) for name in classes]
    if None in stages and stages[-1] != 0:
        return classes[0]
    ranks = [1 if stage is None else stage for stage in stages]
    return classes[ranks.index(min(ranks))]
