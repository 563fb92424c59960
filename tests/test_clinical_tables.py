"""What `petvit cohort` makes of diagnoses, columns and ADNI's codes. Everyone is made up."""

import shlex
import warnings
import zipfile

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import petvit
from petvit.discovery.diagnoses import UNKNOWN, diagnosis_named, wording_key

LEVEL_4 = "Coreg,_Avg,_Std_Img_and_Vox_Siz,_Uniform_Resolution"


@pytest.fixture
def find(tmp_path):
    """Search a folder with a scan of 2015-06-01 for each subject, given a table's lines."""

    def search(subjects, *lines, **options):
        for subject in subjects.split():
            place = f"{LEVEL_4}/2015-06-01_10_00_00.0/I1" if "_S_" in subject else "2015-06-01"
            (folder := tmp_path / "scans" / subject / place).mkdir(parents=True, exist_ok=True)
            (folder / "pet.nii").touch()
        (tmp_path / "t.csv").write_text("\n".join(lines))
        tables = [tmp_path / "t.csv", *options.pop("tables", ())]
        return petvit.cohort(
            tmp_path / "scans", tmp_path / "c.tsv", tables=tables, tracer="fdg", **options
        )

    return search


def column(result, name="label"):
    return result.cohort[name].tolist()


def later(*diagnoses, day="2018-06-01"):
    """A table in which everyone has MCI at the scan, and then one of the `diagnoses`."""
    rows = (f'K{n},2015-06-01,MCI\nK{n},{day},"{text}"' for n, text in enumerate(diagnoses))
    return " ".join(f"K{n}" for n in range(len(diagnoses))), "subject,date,diagnosis", *rows


@pytest.mark.parametrize(
    ("meaning", "texts"),
    [
        ("CN", "NL|cognitively  NORMAL|Reversion: MCI to NL|Stable: NL|Stable: NL to NL"),
        ("MCI", "m.c.i.|Mild Cognitive Impairment|NL to MCI|Stable: MCI|non amnestic MCI"),
        ("AD", "Alzheimer\u2019s Disease|MCI to Dementia|Conversion: MCI to Dementia|AD-dementia"),
        ("another dementia", "bvFTD|Dementia with Lewy bodies|non-AD dementia"),
        (UNKNOWN, "no AD|not demented|AD?|MCI/AD|MCI-AD|preclinical AD|pMCI|AD-|other|mother|1"),
        (UNKNOWN, "Parkinson's disease|vascular MCI|referred to AD|rule out: dementia|case"),
    ],
)
def test_only_whole_wordings_are_known(meaning, texts):
    assert {diagnosis_named(text) for text in texts.split("|")} == {meaning}


@given(
    st.sampled_from(["no", "suspected", "?", "not", "pre"]), st.sampled_from(["AD", "MCI", "CN"])
)
def test_a_further_word_makes_a_wording_unknown(word, known):
    assert diagnosis_named(f"{word} {known}") == diagnosis_named(f"{known} {word}") == UNKNOWN


def test_signs_that_change_the_sense_are_not_punctuation():
    texts = ["A+T-", "A-T+", "A-T-", "1", "-1", "0.5", "05", "1-2", "12", "MCI>AD", "MCI<AD"]
    assert len(set(map(wording_key, texts))) == len(texts)


def test_all_unknown_wordings_are_asked_about_at_once(find):
    texts = ["it's $HOME=bad", *(f"wording {n}" for n in range(30))]
    with pytest.raises(petvit.PetvitError) as raised:
        find(*later(*texts), "unscanned,2018-06-01,elsewhere", label="conversion")
    message = str(raised.value)
    assert all(f'"{text}": 1 row' in message for text in texts) and "elsewhere" not in message
    example = shlex.split(message.partition("as in ")[2].partition(". CLASS")[0])
    assert example == ["--meaning", "it's $HOME=bad=CLASS"]


def test_meanings_explain_and_override(find):
    table = later("CDR=1", "no dementia", "Dementia", "7", "moved", "unsure")
    meanings = ["cdr=1=AD", "No  Dementia=mci", "dementia=FTD", "7=dementia"]
    result = find(
        *table, label="conversion", meanings=[*meanings, "moved=ignore", "unsure=exclude"]
    )
    assert column(result) == ["MCI-c", "MCI-s", "MCI-c"]
    reasons = result.exclusions.set_index("subject")["reason"]
    assert "another cause" in reasons["K2"] and "follow-up ends" in reasons["K4"]
    assert "--meaning" in reasons["K5"]
    assert '"no dementia" as MCI: 1 row' in str(result) and '"MCI" as MCI: 6 rows' in str(result)


@pytest.mark.parametrize(
    ("meanings", "message"),
    [
        (["Dementai=AD"], '"Dementai", which no row has'),
        (["x=AD", "X=CN"], "both AD and CN"),
        (["x=ill"], "conversion has no use"),
        (["x"], "give WORDS=CLASS"),
    ],
)
def test_meanings_that_cannot_be_right(find, meanings, message):
    with pytest.raises(petvit.PetvitError, match=message):
        find(*later("x"), label="conversion", meanings=meanings)


def test_own_labels_stay_unless_a_meaning_renames_them(find):
    table = "K1 K2 K3", "subject,diagnosis,read", "K1,No dementia,+", "K2,Dementia,-", "K3,FTD,+"
    assert column(find(*table)) == ["No dementia", "Dementia", "FTD"]
    assert column(find(*table, meanings={"no dementia": "HC", "ftd": "leave out"})) == [
        "HC",
        "Dementia",
    ]
    assert column(find(*table, label="read", meanings={"-": "neg"})) == ["+", "neg", "+"]


def test_an_odd_visit_counts_only_where_it_could_alter_the_label(find):
    odd = [f"K{n},2024-01-01,{text}" for n in (0, 1) for text in ("CN", "AD")]
    odd += ["K0,2025-01-01,deceased", "K1,2010-01-01,worried"]
    result = find(*later("MCI", "AD"), *odd, label="conversion")
    assert column(result) == ["MCI-s", "MCI-c"] and "deceased" not in str(result)
    with pytest.raises(petvit.PetvitError, match='"deceased"'):  # it may mean MCI, past month 33
        find(*later("MCI", day="2016-06-01"), "K0,2025-01-01,deceased", label="conversion")


def test_a_visit_without_a_date_gives_only_lifelong_facts(find):
    rows = "K1,2015-06-02,CN,,29", "K1,,AD,F,12", "K2,,AD,M,15"
    result = find("K1 K2", "subject,visit_date,diagnosis,sex,mmse", *rows)
    assert result.cohort[["label", "sex", "mmse"]].to_numpy().tolist() == [["CN", "F", "29"]]


@pytest.mark.parametrize(
    ("subject", "lines"),
    [
        ("K1", ("subject,visit_date,diagnosis", "K1,,AD")),
        ("031_S_0007", ("RID,VISCODE,USERDATE,DXCURREN", "7,m48,2019-06-01,3")),
    ],
)
def test_visits_that_all_lack_a_date_label_no_dated_scan(find, subject, lines):
    with pytest.raises(petvit.PetvitError, match="a visit has no date"):
        find(subject, *lines)


def test_an_undated_exclusion_holds_and_approvals_agree(find):
    rows = "K1,2015-06-01,CN,", "K1,,,withdrew", "K2,2015-06-01,AD,no", "K2,2015-06-01,AD,passed"
    result = find("K1 K2", "subject,date,diagnosis,exclude", *rows)
    assert column(result, "exclude") == ["withdrew", "no"]


def test_labels_that_are_numbers_are_told_from_their_counts(find):
    result = find("K1 K2 K3", "subject,label", "K1,1", "K2,1", "K3,0")
    assert "label 1: 2, label 0: 1." in str(result)


def test_another_dementia_is_no_conversion(find):
    result = find(*later("MCI"), "K0,2024-01-01,FTD", label="conversion")
    assert column(result) == ["MCI-s"] and "months_to_conversion" not in result.cohort


@pytest.mark.parametrize(
    ("header", "first", "second", "labels"),
    [
        ("ID,RID,VISCODE,EXAMDATE,DXCURREN", "8,7,bl,2015-06-01,1", "7,8,bl,2015-06-01,3", "CN AD"),
        ("RID,EXAMDATE,DIAGNOSIS", "7,2015-06-01,2", "8,2015-06-01,10", "MCI"),
        ("RID,EXAMDATE,DIAGNOSIS,DXCHANGE", "7,2015-06-01,-4,9", "8,-4,3,", "CN"),
        ("RID,EXAMDATE,DX,DXDDUE", "7,2015-06-01,Dementia,1", "8,2015-06-01,Dementia,2", "AD"),
        ("PTID,diagnosis", "031_S_0007,1", "031_S_0008,2", "1 2"),
        ("PTID,EXAMDATE,diagnosis", "031_S_0007,2015-06-01,0", "031_S_0008,2015-06-01,1", "0 1"),
        ("RID,EXAMDATE,diagnosis", "7,2015-06-01,sMCI", "8,2015-06-01,pMCI", "sMCI pMCI"),
        ("id,RID,label", "8,7,1", "7,8,2", "1 2"),
    ],
)
def test_adnis_codes_apply_to_adnis_tables_alone(find, header, first, second, labels):
    assert column(find("031_S_0007 031_S_0008", header, first, second)) == labels.split()


@pytest.mark.parametrize("header", ["PTID", "RID"])
def test_another_studys_table_keeps_its_codes_and_columns(find, header):
    lines = f"{header},EXAMDATE,diagnosis,site,sex,change", "1,2015-06-01,1,A,2,-4"
    result = find("1 2", *lines, "2,2015-06-01,2,B,1,-1")
    assert result.cohort[["label", "site", "sex", "change"]].to_numpy().tolist() == [
        ["1", "A", "2", "-4"],
        ["2", "B", "1", "-1"],
    ]


def test_adnis_sexes_genotypes_and_kept_columns(find):
    lines = "RID,PTGENDER,APGEN1,APGEN2,ICV,split,SITE", "7,Female,4,4,1400000,test,5"
    lines += ("8,Missing,4,-4,,train,5",)
    result = find("031_S_0007 031_S_0008", *lines, keep="icv")
    assert result.cohort[["sex", "apoe4", "icv", "split", "site"]].to_numpy().tolist() == [
        ["F", "2", "1400000", "test", "031"],
        [None, None, None, "train", "031"],
    ]
    with pytest.raises(petvit.PetvitError, match="no table has a column tiv"):
        find("", *lines, keep=["TIV"])


def test_a_negative_measurement_is_no_code_for_missing(find):
    people = "031_S_0007 031_S_0008"
    own = find(people, "RID,EXAMDATE,centiloid", "7,2015-06-01,-4", "8,2015-06-01,90")
    assert column(own, "centiloid") == ["-4", "90"]
    lines = "RID,VISCODE,CENTILOIDS,TAU", "7,bl,-4,-4", "8,bl,-12,300"
    issued = find(people, *lines, keep=["centiloids", "tau"])
    assert (column(issued, "centiloids"), column(issued, "tau")) == (["-4", "-12"], [None, "300"])


def test_a_meaning_for_own_codes_leaves_adnis_alone(find):
    own = pd.DataFrame({"RID": [8], "diagnosis": [2]})
    lines = "RID,EXAMDATE,DIAGNOSIS", "7,2015-06-01,2"
    result = find("031_S_0007 031_S_0008", *lines, tables=[own], meanings=["2=AD"])
    assert column(result) == ["MCI", "AD"]


@pytest.mark.parametrize(
    ("header", "first", "second", "role"),
    [
        ("subject,subject_id,label", "1,2,CN", "2,1,AD", "subject"),
        ("ID,Study code,label", "1,2,CN", "2,1,AD", "subject"),
        ("subject,diagnosis,dx", "1,CN,AD", "2,AD,AD", "diagnosis"),
        ("subject,visit_date,exam_date,label", "1,2015-06-01,2019-01-01,CN", "2,,,AD", "date"),
    ],
)
def test_two_columns_for_one_role_are_asked_about(find, header, first, second, role):
    with pytest.raises(petvit.PetvitError, match=f"say which with --column {role}=NAME"):
        find("1 2", header, first, second)


def test_names_and_row_numbers_give_way_to_codes(find):
    assert column(find("5 6", "patient,id,label", "Jo Doe,6,AD", "Al Roe,5,CN")) == ["CN", "AD"]
    assert column(find("5 6", "id,patient,label", "1,6,AD", "2,5,CN")) == ["CN", "AD"]


def test_subjects_that_are_names_are_numbered(find):
    result = find("Doe_Jo", "patient,label", "Doe_Jo,AD", "Roe_Al,CN")
    assert column(result, "subject") == ["person-1"]
    assert "Roe" not in result.exclusions_path.read_text() and "Doe" not in str(result)


def test_columns_named_like_the_cohorts_own(find):
    header = "subject,label,orientation,space,t1,smoothed_mm,born,split,exclude"
    rows = "K1,CN,9,MNI,12.5,8,x,test,", "K2,AD,4,MNI,11.5,8,y,train,moved"
    result = find("K1 K2", header, *rows)
    assert list(result.cohort)[4:] == ["smoothed_mm", "space", "split", "exclude"]
    assert "(named like a column of the cohort): orientation, t1." in str(result)
    assert column(find("", header, *rows, keep=["orientation"]), "table_orientation") == ["9", "4"]


def test_no_table_overwrites_what_the_download_says(find):
    lines = (
        "PTID,date,diagnosis,smoothed_mm,site,months_followed",
        "031_S_0007,2015-06-01,MCI,0,X,1",
    )
    result = find("031_S_0007", *lines, "031_S_0007,2018-06-01,MCI,0,X,1", label="conversion")
    assert result.cohort[["smoothed_mm", "site", "months_followed"]].to_numpy().tolist() == [
        [8, "031", 36]
    ]


def test_a_split_holds_for_every_visit_and_must_be_one(find):
    rows = ["K1,2010-01-01,CN,test", "K1,2015-06-01,CN,", "K2,2015-06-01,AD,test"]
    result = find("K1 K2", "subject,date,label,split", *rows, "K2,2015-06-01,AD,train")
    assert column(result, "split") == ["test"]
    assert "disagree about its split" in result.exclusions["reason"][0]


def test_symbols_in_utf_8_stay_as_they_are(find):
    result = find("K1 K2", "subject,label,z", "K1,CN,\u22123.5", "K2,AD,1")
    assert column(result, "z") == ["\u22123.5", "1"]


def test_conversion_asks_for_a_date_column_that_it_does_not_know(find):
    with pytest.raises(petvit.PetvitError, match="--column date=NAME"):
        find("K1", "subject,seen,diagnosis", "K1,2015-06-01,MCI", label="conversion")


def test_a_workbook_with_features_that_openpyxl_lacks_warns_of_nothing(find, tmp_path):
    pd.DataFrame({"subject": ["K1"], "mmse": [28]}).to_excel(tmp_path / "a.xlsx", index=False)
    feature = b'<extLst><ext uri="{CCE6A557-97BC-4b89-ADB6-D9C93CAAB3DF}"/></extLst></worksheet>'
    with zipfile.ZipFile(tmp_path / "a.xlsx") as a, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as b:
        for name in a.namelist():
            b.writestr(name, a.read(name).replace(b"</worksheet>", feature))
    with warnings.catch_warnings(action="error"):
        result = find("K1", "subject,label", "K1,AD", tables=[tmp_path / "b.xlsx"])
    assert column(result, "mmse") == ["28"]
