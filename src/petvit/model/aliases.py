"""One person who stands in a cohort under several subject names."""

from dataclasses import replace

import numpy as np

from petvit.cohorts.cohort import Cohort, Entry
from petvit.preprocessing.matching import people_by_anatomy


def with_aliases(cohort: Cohort, fingerprints: np.ndarray) -> list[Entry]:
    """Return the `cohort` with `same_as` set where two subjects' `fingerprints` show one brain."""
    subjects = {entry.person: entry.subject for entry in reversed(cohort)}
    people = np.array([entry.person for entry in cohort])
    sets = people_by_anatomy(fingerprints, people, cohort[0].tracer)
    same_as = {person: subjects[first] for first, *others in sets for person in others}
    return [replace(entry, same_as=same_as.get(entry.person, "")) for entry in cohort]


def aliases_in(cohort: Cohort) -> list[list[str]]:
    """The subject names of each person who has several."""
    names: dict[str, set[str]] = {}
    for entry in cohort:
        if entry.same_as:
            names.setdefault(entry.same_as, set()).add(entry.subject)
    return [[first, *sorted(others)] for first, others in sorted(names.items())]


def alias_notes(cohort: Cohort, consequence: str) -> list[str]:
    """Return a note that names such subjects and the `consequence`, if the `cohort` has any."""
    named = "; ".join(" = ".join(names) for names in aliases_in(cohort))
    return [f"These subjects have the same brain, so {consequence}: {named}."] if named else []
