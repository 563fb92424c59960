import pytest

import petvit
from petvit.brain.grid import read_image


def test_measured_deficits_follow_the_true_severity(trained, simulated):
    truth = simulated.truth[simulated.truth["session"] == "1"].reset_index()
    means = trained.regional_means
    ratio = means.filter(regex="Angular|Precuneus").mean(axis=1) / means.filter(
        like="Frontal"
    ).mean(axis=1)
    assert ratio.corr(truth["severity"]) < -0.95
    assert trained.scans["brain_ml"].std() > 50
    assert truth["fwhm_mm"].std() > 0.3


def test_a_seed_gives_the_same_people_in_a_cohort_of_any_size(simulated, tmp_path):
    again = petvit.simulate(tmp_path, people=1, effect=0.3, progress=False)
    first, second = (read_image(m.cohort.parent / m.truth["pet"][0]) for m in (simulated, again))
    assert abs(first[0] - second[0]).max() <= 1
    assert (first[1] == second[1]).all()


@pytest.mark.parametrize("options", [{"people": 0}, {"people": 10**6}, {"effect": 9}, {"seed": -1}])
def test_bad_requests_are_refused(tmp_path, options):
    with pytest.raises(petvit.PetvitError, match="give"):
        petvit.simulate(tmp_path, **options)
