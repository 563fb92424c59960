"""The normative reference of each fold's training scans."""

from functools import reduce
from operator import add

import numpy as np

from petvit.execution.parallel import in_order
from petvit.model.normative import NormativeReference
from petvit.stages.explain import normative_reference
from petvit.study.networks import FoldNetworks


class FoldReferences:
    """Sums each fold's scans once. A training set's reference adds up the other folds' sums."""

    def __init__(self, networks: FoldNetworks) -> None:
        study, split, workspace = networks.study, networks.split, networks.workspace
        features, folds = networks.features(split.count), np.unique(split.folds[0]).tolist()

        def sums_of(fold: int) -> NormativeReference:
            rows = np.flatnonzero(split.folds[0] == fold)
            scans = [networks.scans[row] for row in rows]
            return normative_reference(
                scans, features.take(rows), study.classes, study.recipe, workspace
            )

        with workspace.threads(len(folds)) as pool:
            self._sums = dict(zip(folds, in_order(sums_of, folds, pool), strict=True))
        self.final = self.without(split.count if split.roles is None else 0)

    def without(self, fold: int) -> NormativeReference:
        """Return the reference of the scans that this `fold`'s model was trained on."""
        return reduce(add, (sums for other, sums in self._sums.items() if other != fold))
