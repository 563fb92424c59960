"""Attention and evidence maps, and their means by class."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from petvit.cohorts.cohort import Entry
from petvit.explanation.footprints import interpolate
from petvit.explanation.regions import region_table, regional_attention, regional_evidence
from petvit.features.slices import Slicer

Maps = dict[str, np.ndarray]
"""Those of `evidence`, `attention`, `heads` (heads, x, y, z) and `z` that a model can give."""

HEADS_STEP = 2  # a map per head is written at 4 mm, which is still finer than any patch


def attention_maps(cells: np.ndarray | None, slicer: Slicer) -> Maps:
    """Turn attention `cells` (slices, heads, side, side) into maps. None gives no maps."""
    if cells is None:
        return {}
    cells = cells.swapaxes(0, 1).astype(np.float32) * cells.shape[-1] ** 2  # even attention is 1
    return {
        "attention": interpolate(cells.mean(axis=0), slicer),
        "heads": interpolate(cells, slicer, HEADS_STEP),
    }


@dataclass(eq=False)
class MapSums:
    """Gathers held-out scans' evidence and attention."""

    _sums: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)
    _by_person: dict[tuple[str, str], list[np.ndarray]] = field(default_factory=dict)

    def add(self, entry: Entry, evidence: np.ndarray, cells: np.ndarray | None) -> None:
        """Add one scan's `evidence` map and its attention `cells`."""
        label = entry.label
        self._counts[label] += 1
        self._by_person.setdefault((label, entry.person), []).append(regional_evidence(evidence))
        for kind, values in (("evidence", evidence), ("cells", cells)):
            if values is not None:
                self._sums[label, kind] = self._sums.get((label, kind), np.float32(0)) + values

    def means(
        self, classes: tuple[str, ...], severity: tuple[int, ...], slicer: Slicer
    ) -> "GroupMaps":
        """Return each class's mean maps. `severity` orders the `classes` from the control on."""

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
    """A study's mean maps.

    Attributes:
        by_class: The mean maps of each class.
        overall: The most affected class's evidence minus the controls', and the mean attention.
        errors: For each region, the standard error over people of that difference in evidence.
    """

    by_class: dict[str, Maps]
    overall: Maps
    errors: np.ndarray

    def regions(self) -> pd.DataFrame:
        """Return a row per region, sorted by `evidence`.

        That is the low end of the 95% interval of the classes' `difference`, since otherwise a
        region that varies much would come first or last by chance.
        """
        table = region_table(self.overall["evidence"], self.overall.get("attention"))
        table["difference"] = table["evidence"]
        table["evidence"] -= 1.96 * self.errors
        for label, maps in self.by_class.items():
            table[f"attention_{label}"] = regional_attention(maps.get("attention"))
        return table.sort_values("evidence", ascending=False, ignore_index=True)
