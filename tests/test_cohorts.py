import json

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from petvit import PetvitError
from petvit.cohorts.cohort import EXCLUDED
from petvit.cohorts.labels import order_classes
from petvit.cohorts.marks import exclusion
from petvit.cohorts.people import is_global, person_of
from petvit.cohorts.reading import read_cohort
from petvit.tracers import tracer_named


@pytest.fixture
def write(tmp_path):
    (tmp_path / "scans").mkdir()
    for name in "abc":
        (tmp_path / "scans" / f"{name}.nii").touch()

    def write(*rows):
        (tmp_path / "cohort.csv").write_text("\n".join(rows))
        return tmp_path / "cohort.csv"

    return write


def test_a_table_as_typed(write, tmp_path):
    cohort = read_cohort(
        write(
            "Subject;PET;Tracer;Label;Smoothed mm;Space",
            r"007;scans\a.nii;[18F]FDG;AD;6,5;",
            "007;scans/b.nii;fdg;ad ;;MNI",
            "8;scans/c.nii;FDG;AD;n/a;native",
            "8;scans/c.nii;FDG;AD;n/a;native",
        ),
        labelled=True,
    )
    assert [(e.subject, e.session, e.tracer, e.label, e.smoothed_mm, e.in_mni) for e in cohort] == [
        ("007", "1", "fdg", "AD", 6.5, False),
        ("007", "2", "fdg", "AD", 0, True),
        ("8", "", "fdg", "AD", 0, False),
    ]
    assert cohort[0].pet == tmp_path / "scans" / "a.nii"


def test_all_problems_are_reported_together_by_row(write):
    table = write(
        "subject,session,pet,tracer,label",
        "1,a,scans/a.nii,fdg,CN",
        "2,a,scans/gone.nii,fdg,CN",
        "3,a,scans/b.nii,tau,CN",
        "4,a,scans/b.nii,fdg,",
        "1,a,scans/a.nii,fdg,AD",
        "5,a,scans/c.nii,,AD",
    )
    with pytest.raises(PetvitError) as caught:
        read_cohort(table, labelled=True)
    for expected in (
        "row 3: .*gone.nii does not",
        "row 4: unknown tracer 'tau'",
        "row 5: no label",
    ):
        assert caught.match(expected)
    assert caught.match("row 6: .* also in row 2, with another label")
    assert caught.match("row 7: no tracer")


def test_a_sidecar_gives_the_tracer_and_cannot_be_overruled(write, tmp_path):
    (tmp_path / "scans/a.json").write_text(json.dumps({"TracerName": "Florbetaben"}))
    [entry] = read_cohort([tmp_path / "scans/a.nii"], fallback_tracer="fdg")
    assert (entry.subject, entry.tracer) == ("a", "fbb")
    with pytest.raises(PetvitError, match="fdg by --tracer but fbb by its name or sidecar"):
        read_cohort([tmp_path / "scans/a.nii"], "fdg")


def test_a_data_frame_may_hold_images():
    image = nib.Nifti1Image(np.ones((8, 8, 8), np.float32), np.eye(4))
    [entry] = read_cohort(pd.DataFrame({"subject": [1.0], "pet": [image], "label": [None]}), "pib")
    assert (entry.subject, entry.label) == ("1", "")
    assert entry.pet is image


@pytest.mark.parametrize(
    ("text", "tracer"),
    [("¹⁸F-FDG", "fdg"), ("AV-45", "fbp"), ("Florbetaben F18", "fbb"), ("[11C]PiB", "pib")],
)
def test_tracer_spellings(text, tracer):
    assert tracer_named(text) == tracer


def test_spellings_of_one_person():
    adni = ["002_S_0295", "002s0295", "sub-ADNI002S0295", "ADNI_002_S_0295_PT_FDG", "002-S-00295"]
    assert len({person_of(name) for name in adni}) == 1
    assert is_global(person_of(adni[0]))
    assert person_of("002_S_0296") != person_of(adni[0])
    assert person_of("Sub-001") == person_of("001") != person_of("sub-01")
    assert not is_global(person_of("sub-001"))


@pytest.mark.parametrize(
    "classes",
    [
        ("CN", "AD"),
        ("MCI-s", "MCI-c"),
        ("HC", "MCI", "AD"),
        ("Control", "FTD"),
        ("Aβ-", "Aβ+"),
        ("MCI Aβ-", "MCI Aβ+"),
        ("HC", "FTD", "AD"),
        ("Normal", "DLB", "FTD", "AD"),
        ("normal", "abnormal"),
    ],
)
def test_the_disease_class_is_last(classes):
    assert order_classes(reversed(classes)) == (classes, classes[0])


@pytest.mark.parametrize(
    "classes", [("0", "1"), ("a", "b"), ("CN", "FTD", "DLB"), ("AD", "Dementia")]
)
def test_names_that_hide_the_disease_need_positive(classes):
    with pytest.raises(PetvitError, match="--positive"):
        order_classes(classes)
    assert order_classes(classes, classes[0].lower())[0][-1] == classes[0]


@pytest.mark.parametrize(
    "classes",
    [("DLB", "FTD", "AD"), ("gesund", "FTD", "AD"), ("CN", "HC", "AD"), ("CN+", "MCI-", "AD")],
)
def test_a_control_that_no_name_shows_is_asked_for(classes):
    with pytest.raises(PetvitError, match="control class; give --control"):
        order_classes(classes)
    for control in classes[:2]:
        ordered, chosen = order_classes(classes, control=control.upper())
        assert (ordered[0], chosen, ordered[-1]) == (control, control, "AD")


def test_of_two_classes_either_one_settles_the_other():
    assert order_classes("01", control="1") == (("1", "0"), "1")
    assert order_classes("01", positive="1") == (("0", "1"), "0")
    with pytest.raises(PetvitError, match="'2' is not a class; give --control"):
        order_classes("01", control="2")


@pytest.mark.parametrize(
    "mark",
    ["none", "Included", "PASSED", "QC passed", "not excluded", "0,0", "FALSCH", "--", "good"],
)
def test_words_that_keep_a_scan(mark):
    assert exclusion(mark) == ""


@pytest.mark.parametrize(
    "mark",
    ["yes", "1.0", "WAHR", "motion", "no consent", "not included", "did not pass", "yes: ok"],
)
def test_words_that_leave_a_scan_out(mark):
    assert exclusion(mark).startswith(EXCLUDED)


@pytest.mark.parametrize("mark", ["ok, slight motion", "no (checked twice)", "passed on review"])
def test_a_mark_that_could_mean_either_is_asked_about(mark):
    with pytest.raises(PetvitError, match="could keep the scan or drop it"):
        exclusion(mark)


@pytest.mark.parametrize(
    ("files", "subjects"),
    [
        (["p1/pet.nii", "p2/pet.nii", "p2/other.nii"], ["p1_pet", "p2_pet", "other"]),
        (["Surname/pet.nii", "Another/PET.nii"], ["pet (scan 1)", "PET (scan 2)"]),
        (["a/p1/pet.nii", "a/p1/pet.nii"], ["pet"]),
    ],
)
def test_bare_files_of_one_name_are_different_people(files, subjects, tmp_path):
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("scan")
    cohort = read_cohort([tmp_path / file for file in files], "fdg")
    assert [entry.subject for entry in cohort] == subjects
    assert len({entry.person for entry in cohort}) == len(subjects)
