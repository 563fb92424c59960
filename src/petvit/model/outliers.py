"""Tell when a scan is unlike every class that a model was trained on.

A scan's deviation map is compared with the controls', and with each other class's pattern at
whatever severity suits the scan. What is left over is judged against the training scans, each
scored by a fit that left its person out.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats

from petvit.brain.atlas import aal2
from petvit.features.deviation import GRID, STEP, cells, mirror
from petvit.preprocessing.registration.image import blur

_FOCUS = 100  # the cells of a focal finding, which make 22 ml
_MOST_CHANGE = 0.8  # the log ratio at the heart of the most severe disease
_FALSE_ALARMS = 0.002  # of ordinary scans, for each score
_LEAST_MARGIN = 1.4  # a limit over the median, since new scans come from other scanners too
_FOLDS = 10


@dataclass(frozen=True, eq=False)
class OutlierCheck:
    """Every array has a value for each of the deviation map's cells.

    Attributes:
        mean: The controls' mean.
        variance: Their variance.
        patterns: For each other class, its mean difference from the controls.
        extents: For each other class, how much more than the controls' its scans vary.
        limits: The highest focal and diffuse scores that an ordinary scan has.
    """

    mean: np.ndarray
    variance: np.ndarray
    patterns: np.ndarray
    extents: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(
        cls, deviations: np.ndarray, y: np.ndarray, groups: np.ndarray, control: int
    ) -> "OutlierCheck":
        """Learn from `deviations` (scans, cells) of the classes `y` and the people `groups`."""
        maps = _smoothed(deviations, 12)
        people, person = np.unique(groups, return_inverse=True)
        scores = []
        for held_out in (person % _FOLDS == fold for fold in range(min(_FOLDS, len(people)))):
            if np.bincount(y[~held_out], minlength=y.max() + 1).min() > 1:
                check = cls._of(maps[~held_out], y[~held_out], control)
                scores += [_scores(check._z_scores(own)) for own in maps[held_out]]
        check = cls._of(maps, y, control)
        if len(scores) < 3:
            return check
        # The scores are about log-normal. Their centre and spread are taken robustly, so that one
        # odd scan in training does not open the door to others.
        logs, count = np.log(scores), min(len(scores), len(people))
        spread = stats.median_abs_deviation(logs, scale="normal")
        margin = stats.t.isf(_FALSE_ALARMS, max(count / 2, 2)) * np.sqrt(1 + 1 / count) * spread
        limits = np.exp(np.median(logs, axis=0) + np.maximum(margin, np.log(_LEAST_MARGIN)))
        return replace(
            check, limits=np.maximum(limits, np.quantile(scores, 0.995, 0, method="lower"))
        )

    def reason(self, deviation: np.ndarray) -> str:
        """Return why a scan with this `deviation` map gets no prediction; empty if it gets one."""
        z = self._z_scores(_smoothed(deviation[None], 12)[0])
        focal, diffuse = _scores(z)
        if diffuse > self.limits[1] and diffuse / self.limits[1] > 0.8 * focal / self.limits[0]:
            return (
                f"it is unlike the model's training scans all over the brain ({diffuse:.1f} SD, "
                f"where theirs reach {self.limits[1]:.1f}); check its tracer and its noise, and "
                "whether the model was trained on such people"
            )
        if focal > self.limits[0]:
            focus = np.argsort(abs(z))[-_FOCUS:]
            labels = aal2().labels[::STEP, ::STEP, ::STEP][cells()][focus]
            region = aal2().names[np.bincount(labels, minlength=2)[1:].argmax()]
            return (
                f"its pattern matches none of the model's classes: uptake around {region} is "
                f"{focal:.1f} SD too {'low' if z[focus].mean() < 0 else 'high'} for any of them, "
                f"where training scans reach {self.limits[0]:.1f}"
            )
        return ""

    @classmethod
    def _of(cls, maps: np.ndarray, y: np.ndarray, control: int) -> "OutlierCheck":
        controls = maps[y == control]
        mean, variance = controls.mean(axis=0), controls.var(axis=0, ddof=1)
        [variance] = _smoothed(((variance + variance[mirror()]) / 2)[None], 12)
        variance = 0.8 * variance + 0.2 * np.median(variance) + 1e-6
        patterns, extents = [], []
        for number in sorted(set(y) - {control}):
            differences = maps[y == number] - mean
            [excess] = _smoothed(((differences**2).mean(axis=0) - variance)[None], 20).clip(0)
            uncertainty = variance * (1 / len(controls) + 1 / len(differences))
            patterns.append(differences.mean(axis=0))
            extents.append(0.7 * excess + 0.3 * excess[mirror()] + uncertainty)
        return cls(mean, variance, np.array(patterns), np.array(extents), np.full(2, np.inf))

    def _z_scores(self, smoothed: np.ndarray) -> np.ndarray:
        """What the best-suited class leaves unexplained of a smoothed map, in SDs."""
        difference, by_class = smoothed - self.mean, []
        for pattern, extent in zip(self.patterns, self.extents, strict=True):
            weights = pattern / self.variance
            severity = (weights @ difference) / (weights @ pattern + 1e-9)
            severity = np.clip(severity, 0, _MOST_CHANGE / np.sqrt(np.quantile(extent, 0.99)))
            spread = np.sqrt(self.variance + severity**2 * extent)
            by_class.append((difference - severity * pattern) / spread)
        return min(by_class, key=lambda z: _scores(z)[0])


def _scores(z: np.ndarray) -> tuple[float, float]:
    """The focal score, from the most extreme cells, and the diffuse one, from all of them."""
    sizes = np.sort(abs(z)) + 1e-6
    return float(sizes[-_FOCUS:].mean()), float(1.48 * np.median(sizes))


def _smoothed(rows: np.ndarray, fwhm_mm: float) -> np.ndarray:
    """Smooth each row of cells within the grey matter."""
    maps = torch.zeros(len(rows) + 1, *GRID.shape)
    maps[:, cells()] = torch.from_numpy(np.r_[rows, np.ones_like(rows[:1])]).float()
    blurred = torch.cat([blur(part, GRID, fwhm_mm)[:, cells()] for part in maps.split(256)]).numpy()
    return blurred[:-1] / blurred[-1]
