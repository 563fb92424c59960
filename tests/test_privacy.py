"""Which columns may identify someone, and which make the clinical baseline. All are made up."""

import pandas as pd
import pytest

import petvit
from petvit.cohorts.cohort import Entry
from petvit.cohorts.covariates import clinical, covariates
from petvit.cohorts.privacy import why_private

PRIVATE = {
    "x1": "Jo Doe|Al Roe|Li Poe",
    "sukunimi": "Virtanen|Korhonen|Laine",
    "氏名": "山田太郎|佐藤花子|鈴木一郎",
    "x2": "JD|AR|LP",
    "lekarz": "Dr Nowak|Dr Nowak|Dr Nowak",
    "x3": "1 Elm Street|22 Oak Road|3 Ash Lane",
    "x4": "SW1A 1AA|M1 1AE|B33 8TH",
    "x5": "10115|80331|10115",
    "x6": "8001|3011|1201",
    "x7": "a@example.org|none|none",
    "x8": "+44 20 7946 0001|020 7946 0002|555-0103",
    "x9": "943 476 5919|401 023 2137|123 456 7890",
    "x10": "4455667|4455668.0|98123",
    "x11": "A123456789|B123456780|C123456781",
    "x12": "03.04.1950|11.12.1948|01.01.1939",
    "x13": "1950-04-03 00:00:00|1950-04-03 00:00:00|1950-04-03 00:00:00",
    "x14": "3-Apr-50|9-Dec-48|1-Jan-39",
    "x15": "1950|1948|1939",
    "x16": "19500403|19481211|19390101",
    "x17": "ok|ok|daughter will call back",
    "x18": "03/50|12/48|01/39",
    "x19": "1950.04|1948.12|1939.01",
    "pathology": "AD|seen by her son, who is a doctor at the clinic|AD",
    "pathology_no": "112|113|250",
    "patient_number": "1|2|3",
    "patientid": "17|23|31",
    "mrn": "17|23|31",
    "birth_month": "4|12|1",
    "prénom": "Jo|Jo|Jo",
    "city": "Leeds|Leeds|Leeds",
    "amyloid_reader": "Doe|Doe|Doe",
    "amyloid_date": "42156|42157|42200",
    "csf_id": "4455667|4455668|4455669",
    "x21": "Leeds|Leeds|Leeds",
    "area": "Leeds|York|Leeds",
    "x22": "OKAFOR|OKAFOR|OKAFOR",
    "x23": "doe, jo|doe, jo|doe, jo",
    "x24": "J.D.|J.D.|J.D.",
    "x25": "山田|山田|山田",
    "pathologist": "doe|doe|doe",
    "read_by": "Doe|Doe|Doe",
    "csf_sample": "4455667|4455668|4455669",
    "x20": "/data/doe/a.nii|/data/doe/a.nii|/data/doe/a.nii",
}
HARMLESS = {
    "centiloid": "-3|101.5|17",
    "pathology": "Alzheimer Disease|FTLD-TDP|Lewy body",
    "pathology_dx": "AD|PART|LATE",
    "amyloid": "positive|negative|borderline",
    "amyloid_status": "Aβ+|Aβ-|Aβ+",
    "fluid": "CSF|plasma|serum",
    "fluid_intelligence": "7|9|11",
    "apoe_code": "33|34|44",
    "apoe": "E3/E4|ε3/ε3|2/3",
    "number_of_falls": "1|2|5",
    "falls_number": "0|1|2",
    "hippocampus": "6512|7033|5820",
    "hippocampusvolumen": "6512|7033|5820",
    "left_hc_mm3": "3012|3533|2820",
    "icv": "1456789|1398002|1612345",
    "intracranial_volume": "1,456,789|1,398,002|1,612,345",
    "tiv": "1\u202f456\u202f789,5|1 398 002|1.612.345",
    "z": "\u22123.5|0|2",
    "etiv": "1456789.25|1398002.5|1.6e+06",
    "abeta": ">1700|812,5|<200",
    "x1": "0.98|1.4|not done",
    "thyroid": "yes|no|no",
    "covid": "1|0|1",
    "address_recall": "7|5|0",
    "naming": "28|30|17",
    "site_id": "11|12|13",
    "scanner_name": "Siemens Biograph|GE Discovery|Philips Gemini",
    "bp": "120/80|135/85|150/95",
    "raucher": "ja|nein|ja",
    "händigkeit": "rechts|rechts|links",
    "race": "White|Black or African American|Asian",
    "lh_precuneus": "9012|8533|9820",
    "superiorfrontal": "21012|19533|22820",
    "sample_volume": "1200|1500|1350",
    "kind": "Patient|Control|Patient",
    "recruitment_source": "Clinic|Clinic|Clinic",
    "gruppe": "Kontrolle|Demenz|Kontrolle",
    "lipid_profile": "normal|high|low",
}


def judged(header, values, visits):
    cells = values.split("|")
    return why_private(header, [*map(str, range(len(cells)))] * visits, cells * visits)


@pytest.mark.parametrize("visits", [1, 5])
def test_columns_are_judged_by_header_and_values(visits):
    assert [h for h, values in PRIVATE.items() if not judged(h, values, visits)] == []
    assert [h for h, values in HARMLESS.items() if judged(h, values, visits)] == []


def test_one_name_among_many_plain_values_is_enough():
    for note in ("Jo Doe", "ring her daughter first", "jo@example.org", "0113 496 0000"):
        for usual in ("fine", "12"):
            assert judged("x", "|".join([usual] * 200 + [note]), 1), note


def test_private_values_reach_neither_the_cohort_nor_its_summary(tmp_path):
    table = pd.DataFrame({h: values.split("|") for h, values in (HARMLESS | PRIVATE).items()})
    table = table.assign(subject=["K1", "K2", "K3"], label="AD").drop(columns="patientid")
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/K1_fdg.nii").touch()  # judged by the whole table, not by one person
    result = petvit.cohort(tmp_path / "scans", tmp_path / "c.tsv", tables=table, keep=["City"])
    assert set(list(result.cohort)[4:]) == HARMLESS.keys() - PRIVATE.keys() | {"city"}
    assert "sukunimi" in str(result) and "Virtanen" not in str(result)


def test_demographics_leave_out_what_a_cohort_table_should_not_hold():
    names, towns = ["Virtanen", "Korhonen"], ["10115", "80331"]
    cohort = [
        Entry(f"K{n}", "", None, "fdg", columns={"x": names[n], "y": towns[n], "sex": "FM"[n]})
        for n in (0, 1) * 4
    ]
    assert list(covariates(cohort)) == ["sex"]


def test_the_clinical_baseline_takes_only_what_is_known_at_the_scan():
    known = "age pteducat mmse_bl baseline_moca cdr-sb apoe_e4 adas-cog_13 ravlt_immediate_bl faq"
    others = "mmse_36m mmse_change age_at_conversion cdr_last agent sextant mmse2 months_followed"
    table = pd.DataFrame(columns=[*known.split(), *others.split()])
    assert list(clinical(table, ())) == known.split()
    assert list(clinical(table, ["MMSE 36m"])) == ["mmse_36m"]
    with pytest.raises(petvit.PetvitError, match="same follow-up as the label"):
        clinical(table, ["age", "months_to_conversion"])
