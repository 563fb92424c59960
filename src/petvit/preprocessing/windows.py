"""How the reference region scales SUVR, which the display window of slices has to follow."""

from petvit.brain.grid import MNI
from petvit.brain.tissues import tissues
from petvit.preprocessing.reference import reference_region
from petvit.recipe import Preprocess
from petvit.tracers import TRACERS


def scale_to_usual(settings: Preprocess, tracer: str) -> float:
    """How many times larger a healthy brain's ratios are than under the tracer's usual reference.

    It comes from the template, not from any scan, so it is the same in every fold.
    """
    t, family = tissues(), TRACERS[tracer].family
    white = t.white + t.cerebellar_white
    healthy = t.grey + family.white_to_grey * white + family.brainstem_to_grey * t.brainstem
    healthy = MNI.smooth(healthy, 10)
    usual = reference_region(settings.model_copy(update={"reference": "auto"}), tracer)
    own = reference_region(settings, tracer)
    return float(healthy[usual.mask].mean() / max(healthy[own.mask].mean(), 0.05))
