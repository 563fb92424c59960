"""Preprocess a cohort's scans, in parallel and through the cache."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from petvit.cohorts.cohort import Cohort, Entry, included
from petvit.errors import PetvitError, listing
from petvit.recipe import Preprocess
from petvit.storage.cache import Cache, key_of
from petvit.storage.images import voxels_of
from petvit.workflows.hashing import Hashes
from petvit.workflows.normalising import failure, key_parts, normalised, scan_key
from petvit.workflows.parallel import Died, each
from petvit.workflows.pools import threads
from petvit.workflows.repeating import once
from petvit.workflows.workspace import Workspace

_Result = TypeVar("_Result")

FILES = ("image", "transform", "GM", "WM", "CSF")


@dataclass(frozen=True, eq=False)
class Prepared:
    """What is known of a scan after preprocessing. Its images stay in the cache, under `key`."""

    entry: Entry
    key: str
    reason: str  # why it failed; empty if it passed
    figures: dict[str, float | None]
    picture: bytes
    regional: np.ndarray
    fingerprint: np.ndarray
    kinds: tuple[str, ...]  # those of `FILES` that it has

    @classmethod
    def of(cls, entry: Entry, key: str, arrays: dict[str, Any]) -> "Prepared":
        return cls(
            entry,
            key,
            str(arrays["reason"]),
            json.loads(str(arrays["figures"])),
            arrays["picture"].tobytes(),
            np.asarray(arrays["regional"]),
            np.asarray(arrays["fingerprint"]),
            tuple(kind for kind in FILES if kind in arrays),
        )

    @property
    def ok(self) -> bool:
        return not self.reason

    def files(self, cache: Cache) -> dict[str, bytes]:
        """As the contents of `.nii.gz` files."""
        arrays = cache.get(self.key)
        if arrays is None:
            raise PetvitError(
                f"the cache {cache.folder} changed during the run; repeat the command"
            )
        return {kind: arrays[kind].tobytes() for kind in self.kinds}

    def volume(self, cache: Cache) -> np.ndarray:
        return voxels_of(self.files(cache)["image"])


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
            self._catch_up()
            rows = [
                (e.subject, e.session, e.label, e.simulated, e.excluded, [*e.columns.items()])
                for e in self.cohort
            ]
            everything = [rows, self.keys, self._unsettled, *sources]
            return once(self.space, everything, lambda: work(self.scans()))

    def _catch_up(self) -> None:
        self._hashes.save()
        absent = [key for key in self._entries if key not in self.space.cache]
        self._compute([key for key in absent if key not in self._unsettled])

    def scans(self) -> list[Prepared]:
        """A result for every scan. One that fails gets a reason, and the rest go on."""
        self._catch_up()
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


def passed(scans: list[Prepared]) -> list[Prepared]:
    """Those that passed their checks, for a command that needs at least one."""
    if not any(scan.ok for scan in scans):
        raise PetvitError(listing("no scan passed its checks", reasons(scans)))
    return [scan for scan in scans if scan.ok]


def reasons(scans: list[Prepared]) -> list[str]:
    return [f"{scan.entry.name}: {scan.reason}" for scan in scans if not scan.ok]


def entries_of(scans: list[Prepared]) -> list[Entry]:
    return [scan.entry for scan in scans]


def fingerprints_of(scans: list[Prepared]) -> np.ndarray:
    return np.array([scan.fingerprint for scan in scans])
