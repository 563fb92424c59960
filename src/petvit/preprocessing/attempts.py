"""The order in which fits of a PET are tried, and the choice between them."""

import numpy as np

from petvit.errors import ScanError
from petvit.preprocessing.pet import Checked, Normalised, Pet
from petvit.preprocessing.qc.quality import LEAST_MARGIN
from petvit.preprocessing.registration.linear import AffineRegistration, fit_affine, refit_upright
from petvit.preprocessing.registration.warp import KNOTS, Warp
from petvit.scans.sides import check_stated


def check_in_mni(pet: Pet) -> Normalised:
    """Check a scan that is in MNI space already."""
    identity = Warp(KNOTS.points())
    given = pet.checked(identity, None)
    if given.result.qc_failure and given.result.qc_failure == given.artefacts.attenuation_failure():
        # Other tools place the brain's outline elsewhere, which can pass for shading.
        own = pet.refined(AffineRegistration(np.eye(4), margin=3, thorough=False))
        given = pet.checked(identity, None, own.artefacts.shading)
    return given.result


def register_pet(pet: Pet) -> Normalised:
    """Fit a PET. One that fails is tried again in other ways, unless the cause is plain."""
    affine = fit_affine(pet.levelled)
    best = pet.refined(affine)
    is_hopeless = best.cause() and (affine.is_upright or best.artefacts.export_failure())
    if best.result.qc_failure and not affine.thorough and not is_hopeless:
        affine = fit_affine(pet.levelled, thorough=True)
        best = pet.refined(affine)
    if _may_be_misled(best, affine):
        best, affine = _second_opinion(pet, best, affine)
    if not best.result.qc_failure:
        check_stated(pet.frames.frames.scans[0].stated, affine.matrix)
    return best.result


def _may_be_misled(fit: Checked, affine: AffineRegistration) -> bool:
    """Whether a lesion or severe disease may have drawn a fit astray."""
    if fit.cause() and fit.artefacts.export_failure():
        return False
    if affine.thorough and not affine.is_upright:
        return True
    if fit.cause() and fit.artefacts.lesion_failure():
        return False
    return fit.artefacts.may_hide_a_stroke or (affine.thorough and bool(fit.result.qc_failure))


def _second_opinion(
    pet: Pet, first: Checked, affine: AffineRegistration
) -> tuple[Checked, AffineRegistration]:
    """Fit again with an uptake for each lobe. The first fit stands unless this one says more."""
    try:
        upright = refit_upright(pet.levelled, affine)
    except ScanError:
        return first, affine
    # Without a warp, which would push a lesion out of the brain.
    linear = pet.checked(Warp(KNOTS.points()).then(upright.matrix), upright.margin)
    reason = linear.cause(trust_pose=upright.margin > LEAST_MARGIN / 2)
    if reason and reason == linear.artefacts.lesion_failure():
        return linear.refused(reason), upright

    if first.measured.is_placed and (affine.is_upright or not upright.is_upright):
        return first, affine
    if not first.result.qc_failure and upright.margin < LEAST_MARGIN:
        return first, affine
    second = pet.refined(upright)
    if not second.result.qc_failure or second.cause():
        return second, upright
    # Under strong shading no pose fits clearly best, so the header's word for it has to do.
    reason = second.cause(trust_pose=True)
    if reason and reason == second.artefacts.attenuation_failure():
        return second.refused(reason), upright
    return first, affine
