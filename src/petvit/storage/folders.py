"""Output folders. petvit writes only into folders that are empty or its own."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from petvit.errors import PetvitError
from petvit.storage.files import write_text

_OWNER, _LOCK = ".petvit", ".petvit.lock"


@contextmanager
def claim(
    path: str | Path, command: str, after: str | None = None, alone: bool = True
) -> Iterator[Path]:
    """Hold a folder for one command, which may also carry on `after` another in the same folder.

    Jobs that only add to the cache need not be `alone` in it.
    """
    folder = Path(path).expanduser().resolve()
    if folder.is_file():
        raise PetvitError(f"{folder} is a file; give a folder for the output")
    if (folder / _OWNER).exists():
        owner = (folder / _OWNER).read_text().strip()
        if owner not in (command, after):
            raise PetvitError(
                f"{folder} holds the results of `petvit {owner}`, which `petvit {command}` would "
                "overwrite; give another output folder"
            )
    elif (
        folder.exists()
        and not all(map(_is_marking, folder.iterdir()))
        and not (folder / _OWNER).exists()
    ):
        raise PetvitError(
            f"{folder} holds files that petvit did not make; give a new or empty folder"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK, timeout=0) if alone else nullcontext():
            write_text(folder / _OWNER, command + "\n")
            yield folder
    except Timeout:
        raise PetvitError(
            f"another petvit is writing to {folder}; wait, or give another folder"
        ) from None
    except OSError as error:
        raise PetvitError(f"could not finish writing to {folder}: {error}") from error


def _is_marking(file: Path) -> bool:
    """Whether a job that started at the same moment may be marking the folder with this."""
    return file.name == _LOCK or file.match(".*.partial")
