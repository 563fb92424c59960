"""Features of preprocessed scans, through the cache."""

import numpy as np
import torch

from petvit.classifiers.fitting import Measurements
from petvit.encoding import features
from petvit.encoding.devices import choose_device
from petvit.encoding.inside import watching_attention
from petvit.encoding.slices import Slicer
from petvit.encoding.votes import SliceReader
from petvit.recipe import Recipe
from petvit.scans.tracers import is_amyloid
from petvit.storage.cache import key_of, write_arrays
from petvit.workflows.preparation import Prepared
from petvit.workflows.workspace import Workspace

Extractor = features.FeatureExtractor | SliceReader


def slicer_for(recipe: Recipe, tracer: str) -> Slicer:
    s = recipe.slices
    window = s.amyloid_window if is_amyloid(tracer) else s.fdg_window
    return Slicer(s.planes, s.trim, s.stride, s.size, window, s.count)


def extractor_for(recipe: Recipe, tracer: str, device: str) -> Extractor:
    """For a recipe whose backbone needs no more training."""
    slicer, chosen = slicer_for(recipe, tracer), choose_device(device)
    if recipe.votes:
        return SliceReader(slicer, chosen, recipe.encoder.backbone)
    return features.FeatureExtractor(slicer, chosen, **recipe.encoder.model_dump())


def measure(scans: list[Prepared], extractor: Extractor, space: Workspace) -> Measurements:
    """For scans that passed their checks."""
    keys = [_key(scan, extractor) for scan in scans]
    found = {key: arrays["features"] for key in keys if (arrays := space.cache.get(key))}
    missing = {key: scan for key, scan in zip(keys, scans, strict=True) if key not in found}
    with space.stage("Features", len(missing)) as advance:
        for key, scan in missing.items():
            found[key] = _compute(scan, extractor, space)["features"]
            advance()
    return Measurements(
        np.array([found[key] for key in keys]), np.array([s.regional for s in scans])
    )


def attention_of(scan: Prepared, extractor: Extractor, space: Workspace) -> np.ndarray | None:
    """(slices, heads, side, side), which is kept from the pass that gave the features."""
    arrays = space.cache.get(_key(scan, extractor)) or _compute(scan, extractor, space)
    return arrays.get("attention")


def _key(scan: Prepared, extractor: Extractor) -> str:
    return key_of(features.VERSION, scan.key, extractor.identity)


def _compute(scan: Prepared, extractor: Extractor, space: Workspace) -> dict[str, np.ndarray]:
    with watching_attention(extractor.network) as attention:
        arrays = {"features": extractor(scan.volume(space.cache))}
    if attention:
        arrays["attention"] = torch.cat(attention).half().cpu().numpy()
    space.cache.put(_key(scan, extractor), arrays)
    return arrays


def export_features(scans: list[Prepared], measured: Measurements | None, space: Workspace) -> None:
    """Write `features.npz`; or, given none, remove one that belongs to an earlier run."""
    path = space.folder / "features.npz"
    if measured is None:
        path.unlink(missing_ok=True)
    else:
        subjects, sessions = [s.entry.subject for s in scans], [s.entry.session for s in scans]
        write_arrays(
            path, {"subject": subjects, "session": sessions, "features": measured.features}
        )
