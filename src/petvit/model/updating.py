"""Add scans to an ELM without its old ones: only its read-out is solved again."""

from dataclasses import replace

import numpy as np

from petvit.cohorts.cohort import Cohort
from petvit.errors import LeakageError, PetvitError, listing
from petvit.estimators.fitting import Classifier, by_part
from petvit.estimators.scorers import Network
from petvit.features.block import Features
from petvit.model.aliases import with_aliases
from petvit.model.model import Model, class_numbers
from petvit.model.norms import Norms
from petvit.model.roster import Roster, check_shared_scans
from petvit.preprocessing.fingerprint import same_scan


def require_elm(model: Model) -> None:
    if model.statistics is None:
        raise PetvitError(
            f"only an ELM can be updated, and this model's classifier is {model.classifier.name}; "
            "repeat `petvit run` with all the scans"
        )


def updated(
    model: Model, cohort: Cohort, scans: Features, fingerprints: np.ndarray, norms: Norms
) -> Model:
    """The scaling, hidden layers, ridge, calibration and threshold stay as they are."""
    old = model.roster.fingerprints
    pairs = zip(cohort, same_scan(fingerprints, old, old), strict=True)
    if names := [entry.name for entry, same in pairs if same.any()]:
        raise LeakageError(listing("these scans are already in the model; remove them", names))
    check_shared_scans(cohort, same_scan(fingerprints, fingerprints, old))

    classifier, truth = model.classifier, class_numbers(cohort, model.classes)
    assert isinstance(classifier, Classifier) and isinstance(classifier.scorer, Network)
    assert model.statistics is not None
    inputs = classifier.projection(scans[classifier.block])
    statistics = model.statistics + classifier.scorer.statistics(*by_part(inputs, truth))
    sizes = model.sizes + np.bincount(truth, minlength=len(model.classes))
    known = model.roster.recognise(cohort, fingerprints).trained_on
    newcomers = {e.person for e in with_aliases(cohort, fingerprints) if e.subject not in known}
    return replace(
        model,
        classifier=replace(classifier, scorer=classifier.scorer.solved(statistics, sizes)),
        statistics=statistics,
        roster=model.roster.joined(Roster.of(cohort, fingerprints, like=model.roster)),
        norms=model.norms and model.norms + norms,
        people=model.people + len(newcomers),
        sizes=sizes,
        simulated=model.simulated or any(entry.simulated for entry in cohort),
    )
