"""Classifiers that were tested on the same people."""

from petvit.evaluation.scores import Estimate, Scores, interval


def difference(this: Scores, that: Scores, metric: str) -> Estimate:
    """`this` less `that`. Both were scored on the same resamples of people, so it is paired."""
    ours, theirs = this[metric].mean, that[metric].mean
    if ours is None or theirs is None:
        return Estimate(None, None, None, ())
    apart = this.resampled[metric] - that.resampled[metric]
    return Estimate(ours - theirs, None, interval(apart), ())
