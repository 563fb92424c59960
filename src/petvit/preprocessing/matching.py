"""Find two scans of one brain by their fingerprints, whatever they are named.

Different people's fingerprints are alike too if they share a scanner, an amyloid load or large
ventricles. So a pair is judged by a partial correlation, which controls for the other scans that
most resemble it (its background).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from petvit.preprocessing.fingerprint import grain_of, shape_of, shape_points
from petvit.tracers import TRACERS

_LEAST_COSINE = 0.3  # of two shapes, for the pair to be looked at
_CANDIDATES = 8  # possible matches that are scored for each scan
_BACKGROUND = 48  # scans that the partial correlation controls for
_LEAST_BACKGROUND = 3
_AS_ALIKE = 0.8  # a scan with this share of the pair's cosine may be a third of the same brain
_RIDGE = 0.1
_ROWS = 1000  # compared at a time, to bound the memory
_LEAST_COSINE_OF_NAMESAKES = 0.35


@dataclass(frozen=True)
class Match:
    """Two rows of an array of fingerprints, and how surely they are of one brain."""

    first: int
    second: int
    score: float


def same_brains(
    fingerprints: np.ndarray, groups: np.ndarray, tracer: str, count: int | None = None
) -> list[Match]:
    """The pairs of scans in different `groups` that show one brain, the surest first.

    With a `count`, only so many leading scans are looked up among the rest.
    """
    least = TRACERS[tracer].family.min_match_score
    matches = [match for match in scored_pairs(fingerprints, groups, count) if match.score > least]
    return sorted(matches, key=lambda match: -match.score)


def people_by_anatomy(fingerprints: np.ndarray, people: np.ndarray, tracer: str) -> list[list[str]]:
    """The sets of `people` (a name per scan) who have one brain, each sorted.

    Two sets are joined only if their scans are alike on average, so false matches do not chain.
    """
    matches, joined = same_brains(fingerprints, people, tracer), people.copy()
    shapes = _local_shapes(fingerprints) if matches else np.empty(0)
    for match in matches:
        ours, theirs = joined == joined[match.first], joined == joined[match.second]
        if shapes[ours].mean(axis=0) @ shapes[theirs].mean(axis=0) > _LEAST_COSINE:
            joined[theirs] = joined[match.first]
    sets = (sorted(set(people[joined == name].tolist())) for name in set(joined[joined != people]))
    return sorted(sets)


def could_be_one_brain(these: np.ndarray, those: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Of the `pairs` that share a name, those whose brain shapes agree well enough.

    `these` and `those` have a fingerprint per row. `pairs` and the result are masks (these, those).
    """
    shapes, alike = _local_shapes(np.r_[these, those]), np.zeros_like(pairs)
    first, second = np.nonzero(pairs)
    cosines = (shapes[first] * shapes[len(these) + second]).sum(axis=1)
    alike[first, second] = cosines > _LEAST_COSINE_OF_NAMESAKES
    return alike


def scored_pairs(
    fingerprints: np.ndarray, groups: np.ndarray, count: int | None = None
) -> Iterator[Match]:
    """Each pair that could be one brain. Its score is about 0 for two people, and 1 for one."""
    if len(fingerprints) < 2 + _LEAST_BACKGROUND:
        return
    shapes, seen = _local_shapes(fingerprints), set[frozenset[int]]()
    for first, cosines in enumerate(_cosine_rows(shapes[:count], shapes)):
        others = np.where(groups == groups[first], -1, cosines)
        candidates = np.flatnonzero(others > max(_LEAST_COSINE, _AS_ALIKE * others.max()))
        for second in candidates[np.argsort(-others[candidates])][:_CANDIDATES].tolist():
            if (pair := frozenset((first, second))) in seen:
                continue
            seen.add(pair)
            nearness = np.maximum(cosines, shapes @ shapes[second])
            strangers = np.flatnonzero(nearness < _AS_ALIKE * cosines[second])
            background = strangers[np.argsort(-nearness[strangers])][:_BACKGROUND]
            if len(background) >= _LEAST_BACKGROUND:
                rows = np.r_[first, second, background]
                shape = _partial_correlation(shapes[rows])
                grain = _partial_correlation(grain_of(fingerprints[rows]))
                yield Match(first, second, shape + 2 * grain)


def _cosine_rows(these: np.ndarray, those: np.ndarray) -> Iterator[np.ndarray]:
    for at in range(0, len(these), _ROWS):
        yield from these[at : at + _ROWS] @ those.T


def _partial_correlation(rows: np.ndarray) -> float:
    """The correlation of the first two rows, after a ridge regression on the others."""
    rows = rows - rows[2:].mean(axis=0)
    gram = (rows @ rows.T).astype(float)
    background, cross = gram[2:, 2:], gram[2:, :2]
    penalty = (_RIDGE * background.diagonal().mean() + 1e-9) * np.eye(len(background))
    left = gram[:2, :2] - cross.T @ np.linalg.solve(background + penalty, cross)
    shared = 1 / (len(background) + 1)  # both hold the error of the background's mean
    correlation = left[0, 1] / (np.sqrt(left[0, 0] * left[1, 1]) + 1e-9)
    return float((correlation - shared) / (1 - shared))


def _local_shapes(fingerprints: np.ndarray) -> np.ndarray:
    """Each scan's strains minus their neighbours' mean, standardised, as a row of unit length.

    That removes the broad features of shape, which many people share.
    """
    strains = shape_of(fingerprints).reshape(len(fingerprints), -1, 6)
    shapes = (strains - _neighbours() @ strains).reshape(len(fingerprints), -1)
    shapes -= shapes.mean(axis=0)
    variances = shapes.var(axis=0)
    shapes /= np.sqrt(variances + 0.1 * variances.mean() + 1e-9)
    return shapes / (np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-9)


@cache
def _neighbours() -> np.ndarray:
    """A matrix that averages the points around each point."""
    points = np.argwhere(shape_points())
    weights = np.exp(-((points[:, None] - points) ** 2).sum(axis=-1) / 2).astype(np.float32)
    np.fill_diagonal(weights, 0)
    return weights / weights.sum(axis=1, keepdims=True)
