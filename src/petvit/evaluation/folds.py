"""Stratified folds that keep each person's scans together."""

import numpy as np

from petvit.errors import PetvitError, listing


def people_per_class(labels: np.ndarray, people: np.ndarray) -> dict[str, int]:
    return {str(name): len(set(people[labels == name])) for name in np.unique(labels)}


def assign_folds(labels: np.ndarray, people: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """A fold from 0 for each scan. Every fold gets every class, whatever the order of the rows."""
    sizes = people_per_class(labels, people)
    if small := [f"{name} has {size}" for name, size in sizes.items() if size < folds]:
        heading = (
            f"{folds} folds need {folds} people in each class; add people or lower evaluate.folds"
        )
        raise PetvitError(listing(heading, small))
    person, label = (np.unique(values, return_inverse=True)[1] for values in (people, labels))
    counts = np.zeros((person.max() + 1, label.max() + 1))
    np.add.at(counts, (person, label), 1)
    shares = counts / counts.sum(axis=0)

    rng = np.random.default_rng(seed)
    for attempt in range(100):
        # People who carry much of a class go first, each to the fold that most lacks their classes.
        order = rng.permutation(len(shares))
        if attempt == 0:
            order = order[np.argsort(-shares.max(axis=1)[order], kind="stable")]
        held, fold_of = np.zeros((folds, len(sizes))), np.zeros(len(shares), int)
        for at in order:
            fills = (held == 0) @ (shares[at] > 0).astype(int)
            fold_of[at] = np.lexsort((held.sum(axis=1), (held @ shares[at]).round(12), -fills))[0]
            held[fold_of[at]] += shares[at]
        if held.all():
            return fold_of[person]
    raise PetvitError(
        f"these people cannot be dealt into {folds} folds that each hold every class; "
        "lower evaluate.folds"
    )
