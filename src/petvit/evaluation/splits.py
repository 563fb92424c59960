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
    """Per scan. Everyone outside a fold may be learnt from when that fold is tested."""

    labels: np.ndarray
    people: np.ndarray
    strata: np.ndarray
    folds: np.ndarray  # (rounds, scans); each round numbers its folds on from the last
    seed: int
    roles: np.ndarray | None = None  # in a single split

    @property
    def count(self) -> int:
        """The number of folds, which is also the number of the final model."""
        return int(self.folds.max()) + 1

    def known(self, fold: int) -> np.ndarray:
        """Who a fold's model may see. A single split's final model is the one that was tested."""
        return (self.folds != (fold if self.roles is None else 0)).all(axis=0)

    def validation(self, fold: int) -> np.ndarray:
        """Of those, who chooses the epoch: the split's own choice, or else a quarter of them."""
        if self.roles is not None and "validation" in self.roles:
            return self.roles == "validation"
        known = self.known(fold)
        chosen = np.zeros_like(known)
        rows = self.labels[known], self.people[known]
        chosen[known] = assign_folds(*rows, (3, 1), self.seed, self.strata[known]) == 1
        return chosen


def split_people(
    labels: np.ndarray,
    people: np.ndarray,
    strata: np.ndarray,
    parts: int | Sequence[int],
    seed: int,
    rounds: int = 1,
) -> Split:
    """Into a number of folds, or once, by a ratio of training to validation to test."""
    numbers = np.array(
        [assign_folds(labels, people, parts, seed + n, strata) for n in range(rounds)]
    )
    if isinstance(parts, int):
        return Split(labels, people, strata, numbers + parts * np.arange(rounds)[:, None], seed)
    return given_split(labels, people, strata, np.array(ROLES)[numbers[0]], seed)


def site_split(
    labels: np.ndarray, people: np.ndarray, strata: np.ndarray, sites: np.ndarray, seed: int
) -> Split:
    """A fold per site, in the order of their names."""
    names, folds = np.unique(sites, return_inverse=True)
    if len(names) < 2 or "" in names:
        raise PetvitError("evaluate.by_site needs a site for every scan, and two sites or more")
    _check_group_overlap(
        people, sites, "these people were scanned at two sites; give each person one"
    )
    return Split(labels, people, strata, folds[None], seed)


def given_split(
    labels: np.ndarray, people: np.ndarray, strata: np.ndarray, roles: np.ndarray, seed: int
) -> Split:
    _check_group_overlap(people, roles, "the split column puts one person's scans on two sides")
    used = [role for role in ROLES if role != "validation" or role in roles]
    if absent := [
        f"no {role} scan is {name}"
        for role in used
        for name in np.unique(labels)
        if name not in labels[roles == role]
    ]:
        raise PetvitError(listing("every part of the split needs every class", absent))
    return Split(labels, people, strata, np.where(roles == "test", 0, UNTESTED)[None], seed, roles)


def within_cap(
    labels: np.ndarray, people: np.ndarray, strata: np.ndarray, cap: int, seed: int
) -> np.ndarray:
    """A mask of the scans of at most `cap` random people of each label, in each stratum's share."""
    kept, rng = np.zeros(len(labels), bool), np.random.default_rng(seed)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.lexsort((strata[rows], people[rows]))]
        names, first = np.unique(people[rows], return_index=True)
        names = names[np.lexsort((rng.random(len(names)), strata[rows][first]))]
        count = min(cap or len(names), len(names))
        picks = ((np.arange(count) + 0.5) * len(names) / count).astype(int)
        kept[rows] = np.isin(people[rows], names[picks])
    return kept


def _check_group_overlap(people: np.ndarray, sides: np.ndarray, heading: str) -> None:
    names, counts = np.unique(np.unique(np.c_[people, sides], axis=0)[:, 0], return_counts=True)
    if torn := [name.replace("\n", " ") for name in names[counts > 1]]:
        raise LeakageError(listing(heading, torn))
