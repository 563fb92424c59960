"""Which images `petvit cohort` takes from ADNI's, Clinica's and other folders."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

import petvit
from benchmarks.files import write_dicom, write_ecat

VOXELS, AFFINE = np.ones((8, 8, 8)), np.diag([9.0, 9, 9, 1])
AVERAGED = "Co-registered,_Averaged"


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()


def leaf(root, rid, description, day="2015-06-01"):
    folder = root / f"ADNI/031_S_{rid:04}/{description}/{day}_10_00_00.0/I{rid}"
    folder.mkdir(parents=True)
    return folder


def search(folder, **options):
    return petvit.cohort(folder, folder / "c.tsv", **{"tracer": "fdg"} | options)


def rids(result):
    return [int(subject[-4:]) for subject in result.cohort["subject"]]


def test_nothing_derived_is_a_t1_or_a_pet(tmp_path):
    derived = (
        "MPR__GradWarp__Mask MPRAGE_BrainMask MPRAGE_brainmask HarP_MPRAGE Hippocampal_Mask_MPR "
        "FreeSurfer_Cross-Sectional_Processing_T1 T1_Field_Mapping T1_3_Plane_Localizer "
        "B1-Calibration_Body_MPRAGE Spatially_Normalized,_Masked_and_N3_corrected_T1_image "
        f"Sagittal_MPRAGE_Phase {AVERAGED}_Mask FDG_PET_Coreg,_warp,_norm"
    )
    for description in derived.split():
        touch(leaf(tmp_path, 1, description) / "a.nii")
    touch(leaf(tmp_path, 1, AVERAGED) / "a.nii")
    result = search(tmp_path)
    assert "t1" not in result.cohort
    assert result.exclusions["reason"].str.contains("a mask").sum() == len(derived.split())
    for description in ("MP-RAGE_REPEAT", "MPR__GradWarp__B1_Correction__N3"):
        touch(leaf(tmp_path, 1, description, "2015-07-20") / "a.nii")
    assert "B1_Correction" in str(search(tmp_path).cohort["t1"][0])


def test_raw_pet_is_known_by_its_header(tmp_path):
    write_dicom(leaf(tmp_path, 1, "Yearly_3D_AC"), [VOXELS], AFFINE, tracer="FDG")
    write_ecat(leaf(tmp_path, 2, "30_min_3D") / "a.v", [VOXELS], (9, 9, 9), [(30, 60)])
    write_dicom(leaf(tmp_path, 3, "Brain"), [VOXELS], AFFINE, tracer="Florbetaben")
    write_dicom(leaf(tmp_path, 4, "PET_CT_Brain"), [VOXELS], AFFINE, modality="CT")
    write_dicom(leaf(tmp_path, 5, "Head"), [VOXELS], AFFINE, tracer="FDG", CorrectedImage=["DECY"])
    result = search(tmp_path)
    assert rids(result) == [1, 2]
    reasons = result.exclusions["reason"]
    assert "is fbb" in reasons[0] and "neither" in reasons[1] and "attenuation" in reasons[2]


def test_a_single_frame_is_its_own_average(tmp_path):
    raw = "ADNI_Brain_PET__Raw"
    for rid, frames in ((1, 1), (2, 1), (3, 2)):
        image = nib.Nifti1Image(np.stack([VOXELS] * frames, -1), AFFINE)
        image.to_filename(leaf(tmp_path, rid, raw) / "a.nii")
    write_dicom(leaf(tmp_path, 4, raw), [VOXELS], AFFINE, tracer="FDG")
    write_dicom(leaf(tmp_path, 5, raw), [VOXELS] * 2, AFFINE, [(30, 45), (45, 60)], tracer="FDG")
    write_ecat(leaf(tmp_path, 6, raw) / "a.v", [VOXELS], (9, 9, 9), [(30, 60)])
    write_ecat(leaf(tmp_path, 7, raw) / "a.v", [VOXELS] * 2, (9, 9, 9), [(30, 45), (45, 60)])
    touch(leaf(tmp_path, 1, AVERAGED) / "a.nii")
    result = search(tmp_path, level=2)
    assert rids(result) == [1, 2, 4, 6] and AVERAGED in str(result.cohort["pet"][0])


@pytest.mark.parametrize(
    ("spelt", "tracer"),
    [("18FFDG", "fdg"), ("18FAV45", "fbp"), ("18FFBB", "fbb"), ("11CPIB", "pib")],
)
def test_clinicas_output_has_one_level(tmp_path, spelt, tracer):
    copies = {
        1: "coregavg coregiso",
        2: "coregiso6 coregstd",
        3: "coregiso8 coregdyn",
        4: "coregavg",
    }
    for rid, names in copies.items():
        subject = f"sub-ADNI031S{rid:04}"
        for name in names.split():
            file = f"{subject}_ses-M006_trc-{spelt}_rec-{name}_pet.nii.gz"
            touch(tmp_path / subject / "ses-M006/pet" / file)
        (tmp_path / subject / f"{subject}_sessions.tsv").write_text(
            "session_id\texamination_date\tdiagnosis\tcdr_sb\tMMSE\nses-M000\t2015-01-01\tMCI\t1\t28\n"
            "ses-M006\t2015-03-01\tn/a\t2\t-4\nses-M024\t2017-03-01\tAD\t5\t20\n"
        )
    (tmp_path / "participants.tsv").write_text(
        "participant_id\talternative_id_1\tsite\tdiagnosis_sc\nsub-ADNI031S0001\t031_S_0001\t9\tLMCI"
    )
    causes = pd.DataFrame({"RID": [3], "EXAMDATE": "2017-03-01", "DIAGNOSIS": 3, "DXDDUE": 2})
    cohort = search(tmp_path, tracer=None, label="conversion", tables=causes).cohort
    names = ["tracer", "label", "smoothed_mm", "site", "months_to_conversion", "cdrsb", "mmse"]
    assert cohort[names].to_numpy().tolist() == [
        [tracer, "MCI-c", mm, "031", 24, "2", "28"] for mm in (8, 6)
    ]
    averaged = search(tmp_path, tracer=None, level=2)
    assert rids(averaged) == [1, 4] and set(averaged.cohort["smoothed_mm"]) == {0}


def test_frame_files_are_one_scan_and_dicom_may_be_named_img(tmp_path):
    scans = tmp_path / "scans"
    for name in ("K1/frame1", "K1/frame2", "K2/frame1", "K2/frame2", "K2/t1", "1", "2", "3"):
        (scans / name).parent.mkdir(parents=True, exist_ok=True)
        nib.Nifti1Image(VOXELS, AFFINE).to_filename(scans / f"{name}.nii")
    for number, file in enumerate(write_dicom(scans / "K3", [VOXELS], AFFINE, tracer="FDG")):
        file.rename(scans / f"K3/{number}.img")
    table = pd.DataFrame({"subject": ["1", "2", "3", "K1", "K2", "K3"]})
    for tables in (table, ()):
        result = search(scans, tables=tables)
        assert [pet.name for pet in result.cohort["pet"]] == ["1.nii", "2.nii", "3.nii", "K1", "K3"]
        assert result.exclusions["reason"].str.contains("keep them alone in a folder").sum() == 2


def test_numbered_images_are_frames_only_if_their_names_say_so(tmp_path):
    files = {"K1": "pet{}", "K2": "dyn{}", "K3": "pet_0000{}", "K4": "visit{}"}
    for subject, name in files.items():
        (tmp_path / subject).mkdir()
        for number in range(1, 5):
            image = nib.Nifti1Image(VOXELS, AFFINE)
            image.to_filename(tmp_path / subject / f"{name.format(number)}.nii")
    result = search(tmp_path, tables=pd.DataFrame({"subject": list(files)}))
    assert result.cohort["subject"].tolist() == ["K2", "K3", *["K4"] * 4]
    assert result.exclusions["reason"].str.contains("frames or visits").tolist() == [True] * 4


def test_a_visits_name_does_not_make_another_person(tmp_path):
    for name in ("p1/baseline/pet", "p1/follow-up/pet", "p2/visit1", "p2/visit2_fdg", "p3/pet"):
        touch(tmp_path / f"{name}.nii")
    assert search(tmp_path).cohort["subject"].tolist() == ["p1", "p1", "p2", "p2", "p3"]


@pytest.mark.parametrize(("name", "start"), [("a.nii", b""), ("a.v", b"MATRIX72v")])
def test_damaged_files_do_not_stop_the_search(tmp_path, name, start):
    for rid, description in enumerate(("ADNI_Brain_PET__Raw", "Own_name")):
        (leaf(tmp_path, rid, description) / name).write_bytes(start + b"\xff" * 900)
    result = search(tmp_path, level=2)
    assert rids(result) == [0] and len(result.exclusions) == 1


def test_a_folder_without_tables(tmp_path):
    files = "p1/pet p1/t1 p1/t1_brainmask p2/2020-01-01/pet p2/2021-01-01/fdg Doe_Jo/pet p3_fdg"
    for name in (*files.split(), "p4_fdg_t1", "p5_yearly"):
        touch(tmp_path / f"{name}.nii")
    result = search(tmp_path)
    assert result.cohort["subject"].tolist() == [
        "p1",
        "p2",
        "p2",
        "p3_fdg",
        "p5_yearly",
        "person-1",
    ]
    assert result.cohort["t1"].dropna().tolist() == [tmp_path / "p1/t1.nii"]
    with pytest.raises(petvit.PetvitError, match="--level is for an ADNI download"):
        search(tmp_path, level=4)
