"""The normative reference of each fold's training scans."""

from functools import reduce
from operator import add

import numpy as np

from petvit.execution.parallel import in_order
from petvit.model.norms import Norms
from petvit.stages.explain import norms_of
from petvit.study.networks import FoldNetworks


class FoldNorms:
    """Each fold's scans are summed once, and a training set's norms add up the other folds'."""

    def __init__(self, networks: FoldNetworks) -> None:
        study, split, workspace = networks.study, networks.split, networks.workspace
        features, folds = networks.features(split.count), np.unique(split.folds[0]).tolist()

        def sums_of(fold: int) -> Norms:
            rows = np.flatnonzero(split.folds[0] == fold)
            scans = [networks.scans[row] for row in rows]
            return norms_of(scans, features.take(rows), study.classes, study.recipe, workspace)

        with workspace.threads(len(folds)) as pool:
            self._sums = dict(zip(folds, in_order(sums_of, folds, pool), strict=True))
        self.final = self.without(split.count if split.roles is None else 0)

    def without(self, fold: int) -> Norms:
        """The norms of the scans that this fold's model was trained on."""
        return reduce(add, (sums for other, sums in self._sums.items() if other != fold))
