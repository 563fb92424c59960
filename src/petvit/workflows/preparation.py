"""Preprocess a cohort's scans, in parallel and through the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from petvit.cohorts.cohort import Cohort, Entry, included
from petvit.errors import PetvitError
from petvit.recipe import Preprocess
from petvit.storage.cache import key_of
from petvit.workflows.hashing import Hashes
from petvit.workflows.normalising import failure, key_parts, normalised, scan_key
from petvit.workflows.parallel import Died, each
from petvit.workflows.pools import threads
from petvit.workflows.prepared import Prepared
from petvit.workflows.repeating import once
from petvit.workflows.workspace import Workspace

_Result = TypeVar("_Result")


class Preparation:
    """Its `keys` are known from the start; an excluded scan's is empty."""

    def __init__(self, cohort: Cohort, settings: Preprocess, space: Workspace) -> None:
        images = [image for entry in included(cohort) for image in entry.images]
        for image in images:
            if isinstance(image, Path) and space.folder / "derivatives" in image.resolve().parents:
                raise PetvitError(
                    f"the output could overwrite the input {image}; give another folder"
                )
        space.protect(settings.reference_mask)
        self.cohort, self.settings, self.space = cohort, settings, space
        self._hashes, parts = Hashes(images, space), key_parts(settings)
        self.keys = [
            "" if e.excluded else scan_key(e, parts, self._hashes.digests.__getitem__)
            for e in cohort
        ]
        self._entries = {key: e for key, e in zip(self.keys, cohort, strict=True) if key}
        self._unsettled: dict[str, str] = {}  # reasons that may not hold next time

    def then(self, work: Callable[[list[Prepared]], _Result], *sources: Any) -> _Result:
        """Claim the output and do `work`, unless the cohort and the `sources` are as before."""
        with self.space.claimed():
            self._hashes.save()
            self._compute([key for key in self._entries if key not in self.space.cache])
            rows = [
                (
                    e.subject,
                    e.session,
                    e.label,
                    e.simulated,
                    e.excluded,
                    e.tracer_assumed,
                    [*e.columns.items()],
                )
                for e in self.cohort
            ]
            everything = [rows, self.keys, self._unsettled, *sources]
            return once(self.space, everything, lambda: work(self.scans()))

    def scans(self) -> list[Prepared]:
        """A result for every scan. One that fails gets a reason, and the rest go on."""
        scans = [*map(self._read, self.cohort, self.keys)]
        self._compute([*{key: None for key, s in zip(self.keys, scans, strict=True) if not s}])
        scans = [
            s or self._read(e, k) for s, e, k in zip(scans, self.cohort, self.keys, strict=True)
        ]
        if None in scans:
            raise PetvitError(f"the cache {self.space.cache.folder} does not keep what is written")
        return [scan for scan in scans if scan]

    def _read(self, entry: Entry, key: str) -> Prepared | None:
        reason = entry.excluded or self._unsettled.get(key)
        arrays = failure(reason) if reason else self.space.cache.get(key)
        return Prepared.of(entry, key, arrays) if arrays else None

    def _compute(self, keys: list[str]) -> None:
        space, settings = self.space, self.settings
        fit = 4 if "t1" in settings.needs(False) else 1.5 if settings.route == "ct" else 0.65
        size = sum(self._hashes.sizes[self._entries[key].pet] for key in keys)
        deadly = any(key_of("died", key) in space.cache for key in keys)
        calls = ((key, (self._entries[key], key, settings)) for key in keys)
        # A fit's last digits depend on its threads, so only a scan by itself gets more than one.
        with (
            threads(space.jobs if len(self._entries) == 1 else 1),
            space.cluster(len(keys))
            or space.processes(len(keys), fit * len(keys) + size / 5e7, deadly) as pool,
            space.stage("Preprocessing", len(keys)) as advance,
        ):
            for key, outcome in each(normalised, calls, pool, space.say):
                if isinstance(outcome, Died):
                    space.cache.put(key_of("died", key), {})
                    self._unsettled[key] = outcome.reason
                elif isinstance(outcome, str):
                    self._unsettled[key] = outcome
                else:
                    space.cache.put(key, outcome)
                advance()
