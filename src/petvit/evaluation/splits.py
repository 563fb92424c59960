"""Who is trained on, who chooses the epoch, and who is tested."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from petvit.errors import LeakageError, PetvitError, listing
from petvit.evaluation.folds import assign_folds

ROLES = ("train", "validation", "test")
UNTESTED = -1
"""The fold of a scan that a single split does not test."""


@dataclass(frozen=True, eq=False)
class Split:
    """A study's folds. Every array has a value per scan.

    Attributes:
        labels: Each scan's class.
        groups: Each scan's person.
        strata: What else is spread evenly over the folds.
        folds: The fold that tests each scan, shaped (rounds, scans). Each round numbers its folds
            on from the round before.
        seed: Seeds the choice of validation people.
        roles: In a single split, which of `ROLES` each scan has.
    """

    labels: np.ndarray
    groups: np.ndarray
    strata: np.ndarray
    folds: np.ndarray
    seed: int
    roles: np.ndarray | None = None

    @property
    def count(self) -> int:
        """The number of folds, which is also the number of the final model."""
        return int(self.folds.max()) + 1

    def train(self, fold: int) -> np.ndarray:
        """Return a mask of the scans that this `fold`'s model may learn from.

        The final model of a single split is the one that was tested.
        """
        return (self.folds != (fold if self.roles is None else 0)).all(axis=0)

    def validation(self, fold: int) -> np.ndarray:
        """Return a mask of the `fold`'s training scans that choose a network's epoch.

        They are a single split's validation scans, or else those of a quarter of the people.
        """
        if self.roles is not None and "validation" in self.roles:
            return self.roles == "validation"
        train = self.train(fold)
        chosen = np.zeros_like(train)
        rows = self.labels[train], self.groups[train]
        chosen[train] = assign_folds(*rows, (3, 1), self.seed, self.strata[train]) == 1
        return chosen


def split_people(
    labels: np.ndarray,
    groups: np.ndarray,
    strata: np.ndarray,
    parts: int | Sequence[int],
    seed: int,
    rounds: int = 1,
) -> Split:
    """Split people into folds, or once into training, validation and test people.

    `parts` is the number of folds or the ratio of the three. The rest is as in `assign_folds`.
    """
    numbers = np.array(
        [assign_folds(labels, groups, parts, seed + n, strata) for n in range(rounds)]
    )
    if isinstance(parts, int):
        return Split(labels, groups, strata, numbers + parts * np.arange(rounds)[:, None], seed)
    return given_split(labels, groups, strata, np.array(ROLES)[numbers[0]], seed)


def site_split(
    labels: np.ndarray, groups: np.ndarray, strata: np.ndarray, sites: np.ndarray, seed: int
) -> Split:
    """Make a fold of each of the `sites`, in the order of their names."""
    names, folds = np.unique(sites, return_inverse=True)
    if len(names) < 2 or "" in names:
        raise PetvitError("evaluate.by_site needs a site for every scan, and two sites or more")
    _check_group_overlap(
        groups, sites, "these people were scanned at two sites; give each person one"
    )
    return Split(labels, groups, strata, folds[None], seed)


def given_split(
    labels: np.ndarray, groups: np.ndarray, strata: np.ndarray, roles: np.ndarray, seed: int
) -> Split:
    """Make a single split from each scan's role, which is one of `ROLES`."""
    _check_group_overlap(groups, roles, "the split column puts one person's scans on two sides")
    used = [role for role in ROLES if role != "validation" or role in roles]
    if absent := [
        f"no {role} scan is {name}"
        for role in used
        for name in np.unique(labels)
        if name not in labels[roles == role]
    ]:
        raise PetvitError(listing("every part of the split needs every class", absent))
    return Split(labels, groups, strata, np.where(roles == "test", 0, UNTESTED)[None], seed, roles)


def within_cap(
    labels: np.ndarray, groups: np.ndarray, strata: np.ndarray, cap: int, seed: int
) -> np.ndarray:
    """Return a mask of the scans of at most `cap` random people of each label.

    Each of the `strata` keeps its share. A `cap` of 0 keeps everyone.
    """
    kept, rng = np.zeros(len(labels), bool), np.random.default_rng(seed)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.lexsort((strata[rows], groups[rows]))]
        names, first = np.unique(groups[rows], return_index=True)
        names = names[np.lexsort((rng.random(len(names)), strata[rows][first]))]
        count = min(cap or len(names), len(names))
        picks = ((np.arange(count) + 0.5) * len(names) / count).astype(int)
        kept[rows] = np.isin(groups[rows], names[picks])
    return kept


def _check_group_overlap(groups: np.ndarray, sides: np.ndarray, heading: str) -> None:
    """Raise if any person has scans on two `sides`."""
    names, counts = np.unique(np.unique(np.c_[groups, sides], axis=0)[:, 0], return_counts=True)
    if divided := [name.replace("\n", " ") for name in names[counts > 1]]:
        raise LeakageError(listing(heading, divided))
