"""How a reference region scales an image, which the window of its slices has to follow."""

from petvit.brain.grid import MNI
from petvit.brain.tissues import tissues
from petvit.preprocessing.reference import reference_region
from petvit.recipe import Preprocess
from petvit.scans.tracers import is_amyloid


def scale_to_usual(settings: Preprocess, tracer: str) -> float:
    """How many times larger a healthy brain's ratios are than under the tracer's usual reference.

    It comes from the template, not from any scan, so it is the same in every fold.
    """
    t = tissues()
    white = t.white + t.cerebellar_white
    if is_amyloid(tracer):
        healthy = t.grey + 2 * (white + t.brainstem)
    else:
        healthy = t.grey + 0.3 * white + 0.5 * t.brainstem
    healthy = MNI.smooth(healthy, 10)
    usual = reference_region(settings.model_copy(update={"reference": "auto"}), tracer)
    own = reference_region(settings, tracer)
    return float(healthy[usual.mask].mean() / max(healthy[own.mask].mean(), 0.05))
