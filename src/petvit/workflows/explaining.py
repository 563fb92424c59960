"""Attention and evidence maps of single scans, and their means by class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from petvit.brain.grid import MNI
from petvit.classifiers.fitting import Measurements
from petvit.cohorts.cohort import Entry
from petvit.cohorts.labels import severity_order
from petvit.explanation.evidence import Explainer
from petvit.explanation.footprints import interpolate
from petvit.explanation.regions import region_table
from petvit.model.model import class_numbers
from petvit.model.norms import Norms, z_reference
from petvit.recipe import Recipe
from petvit.storage.atomic import replacing
from petvit.storage.files import compact_nifti_gz, write_bytes
from petvit.workflows.derivatives import bids_labels, file_names
from petvit.workflows.measuring import attention_of
from petvit.workflows.preparation import Prepared
from petvit.workflows.workspace import Workspace

_HEADS_STEP = 2  # a map per head is written at 4 mm, which is still finer than any patch


@dataclass(frozen=True, eq=False)
class Maps:
    """None where the model cannot give it: a convolutional network has no attention."""

    evidence: np.ndarray | None
    attention: np.ndarray | None
    heads: np.ndarray | None  # (heads, x, y, z)
    z: np.ndarray | None = None

    def files(self) -> dict[str, bytes]:
        contents = {}
        for kind, voxels in vars(self).items():
            if voxels is not None:
                grid = MNI.every(_HEADS_STEP) if kind == "heads" else MNI
                contents[kind] = compact_nifti_gz(
                    grid.image(np.moveaxis(voxels, 0, -1) if kind == "heads" else voxels)
                )
        return contents


def norms_of(
    scans: Sequence[Prepared],
    measured: Measurements,
    classes: tuple[str, ...],
    recipe: Recipe,
    space: Workspace,
) -> Norms:
    return Norms.of(
        ((scan.volume(space.cache), scan.regional) for scan in scans),
        measured.read_by(recipe.classifier.primary),
        class_numbers([scan.entry for scan in scans], classes),
        severity_order(classes),
        z_reference(scans[0].entry.tracer, recipe.preprocess)[1],
    )


def explain(scan: Prepared, measured: Measurements, explainer: Explainer, space: Workspace) -> Maps:
    evidence, slicer = explainer(scan.volume(space.cache), measured), explainer.extractor.slicer
    cells = attention_of(scan, explainer.extractor, space)
    if cells is None:
        return Maps(evidence, None, None)
    cells = cells.swapaxes(0, 1).astype(np.float32) * cells.shape[-1] ** 2  # even attention is 1
    return Maps(
        evidence, interpolate(cells.mean(axis=0), slicer), interpolate(cells, slicer, _HEADS_STEP)
    )


def write_maps(maps: Maps, prefix: str, tracer: str, space: Workspace) -> None:
    for kind, content in maps.files().items():
        write_bytes(space.folder / file_names(prefix, tracer)[kind], content)


@dataclass(eq=False)
class GroupMaps:
    classes: tuple[str, ...]
    _sums: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)
    _by_person: dict[tuple[str, str], list[np.ndarray]] = field(default_factory=dict)

    def add(self, entry: Entry, maps: Maps) -> None:
        label = entry.label
        self._counts[label] += 1
        regional = region_table(maps.evidence, None)["evidence"].to_numpy()
        self._by_person.setdefault((label, entry.person), []).append(regional)
        for kind, voxels in vars(maps).items():
            if voxels is not None:
                self._sums[label, kind] = self._sums.get((label, kind), 0) + voxels

    def mean(self, label: str) -> Maps:
        sums = [self._sums.get((label, kind)) for kind in ("evidence", "attention", "heads")]
        return Maps(*(None if total is None else total / self._counts[label] for total in sums))

    @property
    def overall(self) -> Maps:
        """The evidence of the most affected class less the least's, and the classes' attention."""
        means = [self.mean(self.classes[number]) for number in severity_order(self.classes)]
        assert means[-1].evidence is not None and means[0].evidence is not None
        seen = [maps.attention for maps in means if maps.attention is not None]
        return Maps(
            means[-1].evidence - means[0].evidence, np.mean(seen, axis=0) if seen else None, None
        )

    def regions(self) -> pd.DataFrame:
        """`evidence` is the low end of the 95% interval of the classes' `difference` in it.

        Otherwise a region that varies much would come first or last by chance.
        """
        table, order = (
            region_table(self.overall.evidence, self.overall.attention),
            severity_order(self.classes),
        )
        people = [
            [np.mean(rows, axis=0) for (label, _), rows in self._by_person.items() if label == name]
            for name in (self.classes[order[0]], self.classes[order[-1]])
        ]
        variance = sum(np.var(own, axis=0) / max(len(own) - 1, 1) for own in people)
        table["difference"] = table["evidence"]
        table["evidence"] -= 1.96 * np.sqrt(variance)
        for label in self.classes:
            table[f"attention_{label}"] = region_table(None, self.mean(label).attention)[
                "attention"
            ]
        return table.sort_values("evidence", ascending=False, ignore_index=True)

    def write(self, space: Workspace) -> None:
        named = {
            f"{name}_": self.mean(label)
            for label, name in bids_labels(self.classes, "class").items()
        }
        with replacing(space.folder / "maps") as folder:
            for prefix, maps in (named | {"": self.overall}).items():
                for kind, content in maps.files().items():
                    write_bytes(folder / f"{prefix}{kind}.nii.gz", content)
