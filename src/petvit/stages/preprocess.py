"""Preprocess a cohort's scans, in parallel and through the cache."""

from pathlib import Path
from typing import Any

from petvit.cohorts.cohort import Cohort, Entry, included
from petvit.errors import PetvitError
from petvit.execution.parallel import Died, each
from petvit.execution.pools import threads
from petvit.execution.workspace import Workspace
from petvit.recipe import Preprocess
from petvit.stages.hashing import Hashes
from petvit.stages.preprocess_scan import failure, key_parts, preprocess_scan, scan_key
from petvit.stages.preprocessed import PreprocessedScan
from petvit.storage.cache import key_of


class Preprocessing:
    """Preprocesses a `cohort` under some `settings`, through the cache of a `workspace`.

    Attributes:
        keys: Each scan's key in the cache, known from the start. An excluded scan's is empty.
    """

    def __init__(self, cohort: Cohort, settings: Preprocess, workspace: Workspace) -> None:
        images = [image for entry in included(cohort) for image in entry.images]
        for image in images:
            if (
                isinstance(image, Path)
                and workspace.folder / "derivatives" in image.resolve().parents
            ):
                raise PetvitError(
                    f"the output could overwrite the input {image}; give another folder"
                )
        workspace.protect(settings.reference_mask)
        self.cohort, self.settings, self.workspace = cohort, settings, workspace
        self._hashes, parts = Hashes(images, workspace), key_parts(settings)
        self.keys = [
            "" if e.excluded else scan_key(e, parts, self._hashes.digests.__getitem__)
            for e in cohort
        ]
        self._entries = {key: e for key, e in zip(self.keys, cohort, strict=True) if key}
        self._unsettled: dict[str, str] = {}  # reasons that may not hold next time

    def compute(self) -> list[Any]:
        """Preprocess the scans that are not in the cache, in a claimed workspace.

        Returns all that a command's results take from the cohort, for a `LastRun`.
        """
        self._hashes.save()
        self._compute([key for key in self._entries if key not in self.workspace.cache])
        rows = [
            (e.subject, e.session, e.label, e.simulated, e.excluded, e.tracer_assumed)
            for e in self.cohort
        ]
        columns = [[*entry.columns.items()] for entry in self.cohort]
        return [rows, columns, self.keys, self._unsettled]

    def scans(self) -> list[PreprocessedScan]:
        """Return every scan, preprocessed. One that fails gets a reason, and the rest go on."""
        scans = [*map(self._read, self.cohort, self.keys)]
        self._compute([*{key: None for key, s in zip(self.keys, scans, strict=True) if not s}])
        scans = [
            s or self._read(e, k) for s, e, k in zip(scans, self.cohort, self.keys, strict=True)
        ]
        if None in scans:
            raise PetvitError(
                f"the cache {self.workspace.cache.folder} does not keep what is written"
            )
        return [scan for scan in scans if scan]

    def _read(self, entry: Entry, key: str) -> PreprocessedScan | None:
        reason = entry.excluded or self._unsettled.get(key)
        arrays = failure(reason) if reason else self.workspace.cache.get(key)
        return PreprocessedScan.of(entry, key, arrays) if arrays else None

    def _compute(self, keys: list[str]) -> None:
        workspace, settings = self.workspace, self.settings
        fit = 4 if "t1" in settings.needs(False) else 1.5 if settings.route == "ct" else 0.65
        size = sum(self._hashes.sizes[self._entries[key].pet] for key in keys)
        deadly = any(key_of("died", key) in workspace.cache for key in keys)
        calls = ((key, (self._entries[key], key, settings)) for key in keys)
        # A fit's last digits depend on its threads, so only a scan by itself gets more than one.
        with (
            threads(workspace.jobs if len(self._entries) == 1 else 1),
            workspace.cluster(len(keys))
            or workspace.processes(len(keys), fit * len(keys) + size / 5e7, deadly) as pool,
            workspace.stage("Preprocessing", len(keys)) as advance,
        ):
            for key, outcome in each(preprocess_scan, calls, pool, workspace.say):
                if isinstance(outcome, Died):
                    workspace.cache.put(key_of("died", key), {})
                    self._unsettled[key] = outcome.reason
                elif isinstance(outcome, str):
                    self._unsettled[key] = outcome
                else:
                    workspace.cache.put(key, outcome)
                advance()
