"""Output folders. petvit writes only into folders that are empty or its own."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import Timeout

from petvit.errors import PetvitError
from petvit.storage.files import write_text
from petvit.storage.locks import locked

_OWNER, _LOCK = ".petvit", ".petvit.lock"
_LEFT_BY_SYSTEMS = ("thumbs.db", "desktop.ini", "lost+found", "icon\r", "@eadir")  # not the user's
_FOLLOWERS = {"preprocess": ("run", "pretrain")}  # commands that may reuse its folder
_ADVICE = dict.fromkeys(
    (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "the disk or your quota is full; make room"
) | dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "it is read-only; allow writing")


def output_folder(path: str | Path, command: str) -> Path:
    """The absolute path of an output folder, or an error if the `command` may not write there."""
    folder = Path(path).expanduser().resolve()
    with writing(folder):
        if folder.is_file():
            raise PetvitError(f"{folder} is a file; give a folder for the output")
        # A job that started at the same moment may be marking the folder, so the mark is read last.
        used = folder.exists() and any(
            not file.name.startswith(".") and file.name.casefold() not in _LEFT_BY_SYSTEMS
            for file in folder.iterdir()
        )
        if (folder / _OWNER).exists():
            owner = (folder / _OWNER).read_text().strip()
            if command not in (owner, *_FOLLOWERS.get(owner, ())):
                raise PetvitError(
                    f"{folder} holds the results of `petvit {owner}`, which `petvit {command}` "
                    "would overwrite; give another output folder"
                )
        elif used:
            raise PetvitError(
                f"{folder} holds files that petvit did not make; give a new or empty folder"
            )
    return folder


@contextmanager
def claim(path: str | Path, command: str, alone: bool = True) -> Iterator[Path]:
    """Create and lock a command's output folder. Jobs that are not `alone` in it take no lock."""
    folder = output_folder(path, command)
    lock = locked(folder / _LOCK, wait=False) if alone else nullcontext()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with lock:
                write_text(output_folder(folder, command) / _OWNER, command + "\n")
                yield folder
        except Timeout:
            raise PetvitError(
                f"another petvit is writing to {folder}; wait, or give another folder"
            ) from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` from writing below `path` into an error that says what to do."""
    try:
        yield
    except OSError as error:
        cause = _ADVICE.get(error.errno or 0, f"{error.strerror or error}; mend that")
        raise PetvitError(
            f"cannot write {error.filename or path}: {cause}, and repeat the command. "
            "Earlier results and finished work are kept"
        ) from error
