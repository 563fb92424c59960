"""Whether a column could identify a person, judged by its header's words and by its values.

No list holds every language's headers, so the values are judged too. Text passes only as a category
that is no proper noun, or under a clinical header. Long whole numbers pass only under the header of
a measurement.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import median

from petvit.cohorts.people import person_of
from petvit.tracers import fold_text


def _any_of(words: str, before: str = "") -> re.Pattern[str]:
    """A pattern for one of the `words`, which may be joined to one of those `before`."""
    return re.compile(f"(?:{'|'.join(before.split())})?(?:{'|'.join(words.split())})")


_WHOSE = (
    "patient patienten pat pt subject participant person first last middle full family given "
    "maiden nick user sur fore vor nach familien geburts home mobile cell work street postal "
    "record case study hospital health insurance accession medical sample scan image fall file"
)
_BIRTH = _any_of(
    r"dob dobyy dobmm yob born (date|year)?(of)?birth(date|day|year|yr|mo|month|place)? geb "
    r"geburts?(datum|jahr|tag|ort|monat)? geboren geboorte\w* naissance ddn nacimiento nascita "
    r"nascimento fodelse\w* urodzenia",
    before=_WHOSE,
)
_PERSONAL = _any_of(
    # Names, and people other than the patient.
    r"names? initials? initialen nom prenom nombre apellidos? nome cognome sobrenome \w*naam "
    r"\w*namn \w*navn imie nazwisko (etu|suku)?nimi jmeno prijmeni имя фамилия фио 姓名 氏名 名前 "
    r"doctor physician clinician \w+ologist referrer reader rater examiner caregiver carer "
    r"informant partner spouse kin contact \w*arzt medecin "
    # Places, and ways to reach someone.
    r"address addr adresse? anschrift direccion indirizzo endereco adres osoite адрес 住所 地址 "
    r"street strasse rue city town village ort wohnort stadt ville ciudad citta woonplaats miasto "
    r"residence county borough municipality gemeinde kommune? gps lat lng lon "
    r"город zip(code)? postcode postal(code)? plz postleitzahl cep latitude longitude e?mail "
    r"courriel correo (tele)?phone(number)? tel telefon\w* telefoon\w* mobile handy fax "
    # Numbers that hospitals and states give people.
    r"mrn ssn nhs(no|number)? bsn cpr cpf dni nir ipp ahv kvnr svnr personnummer passport "
    r"medicare insurance \w*versicher\w* fiscale accession uid guid uuid "
    # Dates, files and free text.
    r"date \w*datum fecha path notes? comments? remarks? notiz(en)? bemerkung(en)? kommentar "
    r"anmerkung(en)? commentaires? remarques? observaciones opmerking(en)? freetext freitext memo",
    before=_WHOSE,
)
_NUMBERING = _any_of(
    r"id rid pid no nr num number \w*nummer numero code codigo codice identifier barcode", _WHOSE
)
_SPECIMENS = {"sample", "specimen", "tube", "bank"}  # last in a header, these are numbered too
_SHARED_THING = _any_of(
    r"site cent(re|er) scanner tracer apoe4? genotype diagnosis dx icd(9|10|11)? group cohort "
    r"visit drug medication camera vendor batch"
)
_MEASUREMENT = _any_of(
    r"\w*volum\w* \w*vol mm3? ml e?tiv icv tbv gmv wmv gm wm wmh csf \w*hipp\w* \w*pocamp\w* "
    r"[lr]?hc?v hc left right \w*brain\w* \w*[ck]rani[ae]l\w* ventri[ck]\w* entorhinal fusiform "
    r"midtemp amygdala thalamus caudate putamen cortex cortical matter lesion surface thickness "
    r"[lr]h ctx lobe gyrus nucleus gr[ae]y \w*(front|tempor|pariet|occipit|centr)al\w* "
    r"\w*cuneus \w*cingul\w* insula lingual cereb\w+ pons pallidum accumbens striatum callosum "
    r"\w*subiculum dentate ca[1-4] roi\d* voxels? trem2 strem2 ykl40 neurogranin b12 ferritin "
    r"\w*abeta\w* a[bβ]4[02] \w?tau\d* amyloid nfl gfap plasma serum pg ng centiloids? suvr? dose "
    r"activity [km]?bq counts? platelets? score days duration interval steps kcal ms weight"
)
_CLINICAL = _any_of(
    r"sex gender race ethnicity ethnic handedness hand education marital smoking smoker alcohol "
    r"diabetes hypertension depression \w*patholog(y|ical) histology autopsy fluid biomarkers? "
    r"braak thal cerad fazekas atn visual read pet mri manufacturer model protocol phase arm "
    r"treatment aetiology etiology syndrome phenotype variant subtype mutation stage severity "
    r"status type result outcome class category cat level grade rating clinical primary final "
    r"baseline bl sc at of ptethcat ptraccat ptmarry language recruitment condition "
    r"gr(uppe|oupe|upp?o|oep) diagnos(e|i|tic|tico) geschlecht geslacht sex[eo] sesso"
)
_PLAIN_VALUE = _any_of(
    r"[a-z] [+-] yes no true false pos(itive)? neg(ative)? none unknown other (fe)?male left right "
    r"(ab)?normal mild moderate severe low medium high early late never former current present "
    r"absent (non-?)?carrier cn hc [el]?mci ad ftd dlb [ivx]{1,4} [eε]?[234]\W?[eε]?[234] "
    r"ja nein oui non s[iíì] (healthy|control|patient|case)s? dementia placebo active (un)?treated "
    r"good fair poor pass(ed)? fail(ed)? borderline equivocal elevated stable converter old young "
    r"(a|non-?)?(typical|amnestic) married single widowed divorced missing train(ing)? test "
    r"([atn][+-]\s?)+ (0|[1-9]\d?\d?)\s?[/-]\s?\d{1,3}"
)

_NUMBER = re.compile(
    r"""[<>≤≥~]?=?\s?[+−-]?(
        (?P<whole>\d+ | [1-9]\d{0,2}([,.'\s]\d{3}){2,} | [1-9]\d{0,2}['\s]\d{3})([.,]0+)?
        | (\d* | \d{1,3}([,.'\s]\d{3})+) [.,] \d+ (e[+-]?\d+)?
        | \de[+-]?\d+
    )\s?(%|mm3?|ml|mg|kg|cm|y|years|months|[pn]g/ml)?""",
    re.VERBOSE,
)
_SMALL_NUMBER = re.compile(r"-?(0|[1-9]\d?\d?)(\.\d+)?")
_CONTACT = re.compile(r"\S@\S+\.\w|://|[\\/].*\.[a-z]{1,4}$")
_DATE = re.compile(
    r"(?<!\d)(?:19|20)\d\d(?!\d)|\d\d?([./-])\d\d?\1\d\d"
    r"|(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\W?\d\d"
)
_YEAR = re.compile(r"(\d\d?[.,])?(19|20)\d\d([.,]\d+)?")
_LONG_CODE = re.compile(r"(?:\d[\s()./-]{0,2}){6}")
_INITIALS_OR_NAME = re.compile(r"([^\W\d_]\.\s?){2,3}|[^\W\d_]{2,}[,^]\s?[^\W\d_]{2,}")
_MOST_WORDS = 6
_MOST_CATEGORIES = 20


def why_private(header: str, people: Sequence[str], cells: Sequence[str]) -> str:
    """Why a column may identify people; empty if it does not.

    `cells` are its filled cells, and `people` names the person of each.
    """
    words = header_words(header)
    about = [word for word in words if word != "name" and not _NUMBERING.fullmatch(word)]
    if about and all(map(_SHARED_THING.fullmatch, about)):  # as in `site_name` or `apoe_code`
        words = about

    if any(map(_BIRTH.fullmatch, words)) and not any(map(_MEASUREMENT.fullmatch, words)):
        return "a birth date"
    if any(map(_PERSONAL.fullmatch, words)) and not _are_answers(cells, words):
        return "personal, by its header"
    is_numbered = any(map(_NUMBERING.fullmatch, words)) or bool(_SPECIMENS & set(words[-1:]))
    are_years = bool(cells) and all(map(_YEAR.fullmatch, cells))
    are_small = all(map(_SMALL_NUMBER.fullmatch, cells))
    if are_small and not (is_numbered or are_years):  # as most columns are
        return ""

    holders = defaultdict(set)
    for person, text in zip(people, cells, strict=True):
        holders[text].add(person)
    numbers = {text: found for text in holders if (found := _NUMBER.fullmatch(text.casefold()))}
    texts = [t for t in holders if t not in numbers and not _PLAIN_VALUE.fullmatch(t.casefold())]
    wholes = [re.sub(r"\D", "", found["whole"] or "") for found in numbers.values()]
    if is_numbered and _tells_people_apart(words, holders):
        return "an identifier"
    if any(_CONTACT.search(text.casefold()) for text in texts):
        return "e-mail addresses or paths"
    if any(_DATE.search(text.casefold()) or _LONG_CODE.search(text) for text in texts):
        return "dates or long codes"
    if (are_years or _are_codes(wholes)) and not any(map(_MEASUREMENT.fullmatch, words)):
        return "numbers that may be identifiers or dates"
    if texts and not _are_categories(texts, holders, words, len(numbers) > len(texts)):
        return "may be names, places or free text"
    return ""


def header_words(header: str) -> list[str]:
    """The words of a header, in lower case and without accents."""
    return re.findall(r"[^\W_]+", fold_text(header))


def are_names(header: str, texts: Collection[str]) -> bool:
    """Whether a column that tells people apart does so by their names rather than by codes."""
    words = header_words(header)
    says_so = words == ["patient"] or any(map(_PERSONAL.fullmatch, words))
    spelt = [text for text in texts if not re.search(r"\d", text)]
    names = spelt if says_so else [text for text in spelt if _is_full_name(person_of(text).title())]
    return 2 * len(names) > len(texts)


def _is_full_name(text: str) -> bool:
    """Whether it has two capitalised words, as `Jo Doe`, `DOE^JO` and `Dr. Doe` have."""
    return sum(word[0].isupper() for word in re.findall(r"[^\W\d_]{2,}", text)) >= 2


def _may_be_proper_noun(text: str) -> bool:
    """Whether it is spelt as `Leeds`, `LEEDS`, `doe, jo` and `J.D.` are, or has no letter case."""
    if _INITIALS_OR_NAME.fullmatch(text):
        return True
    for word in re.findall(r"[^\W\d_]{2,}", text):
        is_caseless = word.lower() == word.upper()
        is_capitalised = word.istitle() or (word.isupper() and len(word) > 4)
        if (is_caseless or is_capitalised) and not _PLAIN_VALUE.fullmatch(word.casefold()):
            return True
    return False


def _are_answers(texts: Collection[str], words: list[str]) -> bool:
    """Whether the values are yes and no, or the scores of a test such as `address_recall`."""
    answer = r"yes|no|true|false|positive|negative|[01]" + (r"|\d\d?" if len(words) > 1 else "")
    return all(re.fullmatch(answer, text.casefold()) for text in texts)


def _tells_people_apart(words: list[str], holders: dict[str, set[str]]) -> bool:
    """Whether a column is an identifier: nearly every value is one person's, and it is no count."""
    counts_something = words[1:2] == ["of"] or (len(words) > 1 and words[0] in ("num", "number"))
    if counts_something or "0" in holders:
        return False
    if all(text.casefold() in ("yes", "no") for text in holders):
        return False
    return sum(len(people) == 1 for people in holders.values()) >= 0.8 * len(holders)


def _are_codes(wholes: list[str]) -> bool:
    """Whether numbers look like postcodes, years or record numbers.

    `wholes` holds the digits of each whole number, and an empty string for each fraction.
    """
    widths = [len(digits) for digits in wholes]
    if not widths or widths.count(0) > len(widths) / 10:
        return False
    padded = any(len(digits) > 2 and digits[0] == "0" for digits in wholes)
    return padded or median(widths) >= 5 or widths.count(4) >= 0.9 * len(widths)


def _are_categories(
    texts: list[str], holders: dict[str, set[str]], words: list[str], among_numbers: bool
) -> bool:
    """Whether `texts` look like categories, given who has each and the header's `words`."""
    if any(len(text.split()) > _MOST_WORDS for text in texts):
        return False
    kinds = (_CLINICAL, _SHARED_THING, _MEASUREMENT)
    known = [word for word in words if any(kind.fullmatch(word) for kind in kinds)]
    if known and known == words:
        return True
    is_explained = bool(set(known) - {"at", "of"}) and "by" not in words
    if not is_explained and any(map(_may_be_proper_noun, texts)):
        return False
    if any(_is_full_name(text) or re.search(r"\d{3}", text) for text in texts):
        return False
    rare = [text for text in texts if len(holders[text]) == 1]
    if len(texts) > _MOST_CATEGORIES or any(
        len(text.split()) > (2 if text in rare else 3) for text in texts
    ):
        return False
    if among_numbers:  # such as `not done`
        return len(texts) <= 3 and not any(text.istitle() for text in rare)
    return len(rare) <= len(texts) - len(rare)  # most of them are shared
