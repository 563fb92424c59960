"""Attention and evidence maps of single scans, and their means by class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from petvit.brain.grid import MNI
from petvit.cohorts.cohort import Entry
from petvit.cohorts.labels import severity_order
from petvit.estimators.fitting import Features
from petvit.execution.pools import Pool
from petvit.execution.tasks import installation
from petvit.execution.workspace import Workspace
from petvit.explanation.evidence import Explainer
from petvit.explanation.footprints import interpolate
from petvit.explanation.regions import region_table, regional_attention, regional_evidence
from petvit.features.inside import volume_contributions
from petvit.features.slices import Slicer
from petvit.model.model import class_numbers
from petvit.model.norms import Norms, z_reference
from petvit.outputs.derivatives import bids_labels
from petvit.recipe import Recipe
from petvit.stages.extract import features_key
from petvit.stages.preprocessed import PreprocessedScan
from petvit.storage.cache import key_of
from petvit.storage.files import write_bytes
from petvit.storage.images import compact_nifti_gz

Maps = dict[str, np.ndarray]
"""Those of `evidence`, `attention`, `heads` (heads, x, y, z) and `z` that a model can give."""

_HEADS_STEP = 2  # a map per head is written at 4 mm, which is still finer than any patch


def norms_of(
    scans: Sequence[PreprocessedScan],
    measured: Features,
    classes: tuple[str, ...],
    recipe: Recipe,
    workspace: Workspace,
) -> Norms:
    return Norms.of(
        ((scan.volume(workspace.cache), scan.regional) for scan in scans),
        measured.read_by(recipe.classifier.primary),
        class_numbers([scan.entry for scan in scans], classes),
        severity_order(classes, recipe.evaluate.control),
        z_reference(scans[0].entry.tracer, recipe.preprocess)[1],
    )


def pool_for(explainer: Explainer, count: int, workspace: Workspace) -> closing[Pool]:
    """A backward pass takes too much memory to be made on every core at once."""
    return workspace.threads(0 if explainer.needs_network else count)


def evidence_map(
    scan: PreprocessedScan,
    volume: np.ndarray,
    own: Features,
    explainer: Explainer,
    workspace: Workspace,
) -> Maps:
    def through_network(baseline: np.ndarray, weights: np.ndarray) -> np.ndarray:
        extractor = explainer.extractor
        key = key_of(installation(), features_key(scan, extractor), baseline, weights)
        return workspace.cache.array(
            key, lambda: volume_contributions(extractor, volume, baseline, weights)
        )

    evidence = explainer(volume, own, through_network)
    return {} if evidence is None else {"evidence": evidence}


def attention_maps(cells: np.ndarray | None, slicer: Slicer) -> Maps:
    """From (slices, heads, side, side). A convolutional network has none."""
    if cells is None:
        return {}
    cells = cells.swapaxes(0, 1).astype(np.float32) * cells.shape[-1] ** 2  # even attention is 1
    return {
        "attention": interpolate(cells.mean(axis=0), slicer),
        "heads": interpolate(cells, slicer, _HEADS_STEP),
    }


def write_maps(maps: Maps, names: Mapping[str, str], workspace: Workspace) -> None:
    for kind, voxels in maps.items():
        if kind == "heads":
            image = MNI.every(_HEADS_STEP).image(np.moveaxis(voxels, 0, -1))
        else:
            image = MNI.image(voxels)
        write_bytes(workspace.draft / names[kind], compact_nifti_gz(image))


@dataclass(eq=False)
class MapSums:
    """Gathers held-out scans' evidence and attention."""

    _sums: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)
    _by_person: dict[tuple[str, str], list[np.ndarray]] = field(default_factory=dict)

    def add(self, entry: Entry, evidence: np.ndarray, cells: np.ndarray | None) -> None:
        label = entry.label
        self._counts[label] += 1
        self._by_person.setdefault((label, entry.person), []).append(regional_evidence(evidence))
        for kind, values in (("evidence", evidence), ("cells", cells)):
            if values is not None:
                self._sums[label, kind] = self._sums.get((label, kind), np.float32(0)) + values

    def means(
        self, classes: tuple[str, ...], severity: tuple[int, ...], slicer: Slicer
    ) -> "GroupMaps":
        def mean(label: str) -> Maps:
            count, cells = self._counts[label], self._sums.get((label, "cells"))
            attention = attention_maps(None if cells is None else cells / count, slicer)
            return {"evidence": self._sums[label, "evidence"] / count} | attention

        def variance(name: str) -> np.ndarray:
            own = [
                np.mean(rows, 0) for (label, _), rows in self._by_person.items() if label == name
            ]
            return np.var(own, axis=0) / max(len(own) - 1, 1)

        by_class = {label: mean(label) for label in classes}
        least, *_, most = (classes[number] for number in severity)
        overall = {"evidence": by_class[most]["evidence"] - by_class[least]["evidence"]}
        if "attention" in by_class[most]:
            overall["attention"] = np.mean([m["attention"] for m in by_class.values()], axis=0)
        return GroupMaps(by_class, overall, np.sqrt(variance(least) + variance(most)))


@dataclass(frozen=True, eq=False)
class GroupMaps:
    by_class: dict[str, Maps]
    overall: Maps  # the most affected class's evidence less the least's, and their mean attention
    errors: np.ndarray  # per region, the standard error of that difference over people

    def regions(self) -> pd.DataFrame:
        """`evidence` is the low end of the 95% interval of the classes' `difference` in it.

        Otherwise a region that varies much would come first or last by chance.
        """
        table = region_table(self.overall["evidence"], self.overall.get("attention"))
        table["difference"] = table["evidence"]
        table["evidence"] -= 1.96 * self.errors
        for label, maps in self.by_class.items():
            table[f"attention_{label}"] = regional_attention(maps.get("attention"))
        return table.sort_values("evidence", ascending=False, ignore_index=True)

    def write(self, workspace: Workspace) -> None:
        workspace.draft.retire_like("maps", r"(class-[^\W_]+_)?(evidence|attention|heads)\.nii\.gz")
        labels = bids_labels(self.by_class, "class")
        named = {f"{labels[label]}_": maps for label, maps in self.by_class.items()}
        for prefix, maps in (named | {"": self.overall}).items():
            write_maps(maps, {kind: f"maps/{prefix}{kind}.nii.gz" for kind in maps}, workspace)
