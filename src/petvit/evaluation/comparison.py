"""Compare classifiers that were tested on the same people."""

from petvit.evaluation.scores import Estimate, Scores, interval


def difference(this: Scores, that: Scores, metric: str) -> Estimate:
    """Return `this` classifier's `metric` minus `that` one's, with a paired interval.

    The pairing holds because both were scored on the same resamples of people.
    """
    ours, theirs = this[metric].mean, that[metric].mean
    if ours is None or theirs is None:
        return Estimate(None, None, None, ())
    apart = this.resampled[metric] - that.resampled[metric]
    return Estimate(ours - theirs, None, interval(apart), ())
