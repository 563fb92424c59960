"""Stratified folds that keep each person's scans together."""

from collections.abc import Sequence

import numpy as np

from petvit.errors import PetvitError, listing


def people_per_class(labels: np.ndarray, groups: np.ndarray) -> dict[str, int]:
    """Count the people (`groups`) who have each of the `labels`. Both have a value per scan."""
    return {str(name): len(set(groups[labels == name])) for name in np.unique(labels)}


def assign_folds(
    labels: np.ndarray,
    groups: np.ndarray,
    parts: int | Sequence[int],
    seed: int,
    strata: np.ndarray | None = None,
) -> np.ndarray:
    """Return a fold, from 0, for each scan. Every fold gets every class.

    Args:
        labels: Each scan's class.
        groups: Each scan's person.
        parts: A number of equal folds, or their relative sizes.
        seed: The folds depend on this, and not on the order of the scans.
        strata: Each scan's stratum, such as its site. These are spread evenly within each class.
    """
    room = np.ones(parts) if isinstance(parts, int) else np.array(parts) / np.mean(parts)
    folds = len(room)
    sizes = people_per_class(labels, groups)
    if small := [f"{name} has {size}" for name, size in sizes.items() if size < folds]:
        heading = (
            f"{folds} folds need {folds} people in each class; add people or lower evaluate.folds"
        )
        if not isinstance(parts, int):
            heading = f"the split needs {folds} people in each class; add people"
        raise PetvitError(listing(heading, small))
    person, label = (np.unique(values, return_inverse=True)[1] for values in (groups, labels))
    counts = np.zeros((person.max() + 1, label.max() + 1))
    np.add.at(counts, (person, label), 1)
    shares = counts / counts.sum(axis=0)
    stratum = np.zeros(len(shares), int)
    if strata is not None:
        np.maximum.at(stratum, person, np.unique(strata, return_inverse=True)[1])

    rng = np.random.default_rng(seed)
    for attempt in range(100):
        # People who carry much of a class go first, each to the fold that most lacks their classes.
        order = rng.permutation(len(shares))
        if attempt == 0:
            order = order[np.lexsort((stratum[order], -shares.max(axis=1)[order]))]
        held, fold_of = np.zeros((folds, len(sizes))), np.zeros(len(shares), int)
        for at in order:
            fills = (held == 0) @ (shares[at] > 0).astype(int)
            fullness = (held + shares[at] / 2) @ shares[at] / room
            fold_of[at] = np.lexsort((held.sum(axis=1) / room, fullness.round(12), -fills))[0]
            held[fold_of[at]] += shares[at]
        if held.all():
            return fold_of[person]
    raise PetvitError(
        f"these people cannot be dealt into {folds} folds that each hold every class; "
        "lower evaluate.folds"
    )
