"""The order in which fits of a PET are tried, and the choice between them."""

import numpy as np

from petvit.errors import ScanError
from petvit.preprocessing.pet import Checked, Normalised, Pet
from petvit.preprocessing.quality import LEAST_MARGIN
from petvit.preprocessing.registration.linear import AffineFit, fit_affine, refit_upright
from petvit.preprocessing.registration.warp import KNOTS, Warp
from petvit.scans.sides import check_stated


def as_it_lies(pet: Pet) -> Normalised:
    """Check a scan that is in MNI space already."""
    identity = Warp(KNOTS.points())
    given = pet.checked(identity, None)
    if given.result.fault and given.result.fault == given.findings.attenuation_fault():
        # Other tools place the brain's outline elsewhere, which can pass for shading.
        own = pet.refined(AffineFit(np.eye(4), margin=3, thorough=False))
        given = pet.checked(identity, None, own.findings.shading)
    return given.result


def best_fit(pet: Pet) -> Normalised:
    """Fit a PET. One that fails is tried again in other ways, unless the cause is plain."""
    affine = fit_affine(pet.levelled)
    best = pet.refined(affine)
    is_hopeless = best.cause() and (affine.is_upright or best.findings.export_fault())
    if best.result.fault and not affine.thorough and not is_hopeless:
        affine = fit_affine(pet.levelled, thorough=True)
        best = pet.refined(affine)
    if _may_be_misled(best, affine):
        best, affine = _second_opinion(pet, best, affine)
    if not best.result.fault:
        check_stated(pet.frames.frames.scans[0].stated, affine.matrix)
    return best.result


def _may_be_misled(fit: Checked, affine: AffineFit) -> bool:
    """Whether a lesion or severe disease may have drawn a fit astray."""
    if fit.cause() and fit.findings.export_fault():
        return False
    if affine.thorough and not affine.is_upright:
        return True
    if fit.cause() and fit.findings.lesion_fault():
        return False
    return fit.findings.may_hide_a_stroke or (affine.thorough and bool(fit.result.fault))


def _second_opinion(pet: Pet, first: Checked, affine: AffineFit) -> tuple[Checked, AffineFit]:
    """Fit again with an uptake for each lobe. The first fit stands unless this one says more."""
    try:
        upright = refit_upright(pet.levelled, affine)
    except ScanError:
        return first, affine
    # Without a warp, which would push a lesion out of the brain.
    linear = pet.checked(Warp(KNOTS.points()).then(upright.matrix), upright.margin)
    reason = linear.cause(trust_pose=upright.margin > LEAST_MARGIN / 2)
    if reason and reason == linear.findings.lesion_fault():
        return linear.refused(reason), upright

    if first.measured.is_placed and (affine.is_upright or not upright.is_upright):
        return first, affine
    if not first.result.fault and upright.margin < LEAST_MARGIN:
        return first, affine
    second = pet.refined(upright)
    if not second.result.fault or second.cause():
        return second, upright
    # Under strong shading no pose fits clearly best, so the header's word for it has to do.
    reason = second.cause(trust_pose=True)
    if reason and reason == second.findings.attenuation_fault():
        return second.refused(reason), upright
    return first, affine
