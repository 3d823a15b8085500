"""Writing a file or folder so that readers see all of it or none."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fitonce.storage.errors import InputError, writing
from fitonce.storage.files.drafts import drafting


def check_destination(path: str | os.PathLike[str], inputs: Iterable[str] = ()) -> None:
    """Refuse a file's destination now, rather than after a long fit. It may be none of the inputs, nor in one."""
    if "://" in os.fspath(path):
        raise InputError(f"Cannot write {path}: output must go to a local path.")
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that you may write in.")
    if target.exists() and _is_within(target, set(inputs)):
        raise InputError(f"Cannot write {path}: it is an input of this command. Choose another name.")


def _is_within(target: Path, inputs: Iterable[str]) -> bool:
    """There may be very many, and to resolve a path takes ten times as long as to find its inode."""
    inodes = {place.stat().st_ino for place in (target, *target.parents)}
    for file in inputs:
        with suppress(OSError, ValueError):  # It may be remote.
            if os.stat(file).st_ino in inodes and target.is_relative_to(Path(file).resolve()):
                return True
    return False


@contextmanager
def replacing(path: str | os.PathLike[str], drafts: Path | None = None, *, private: bool = False) -> Iterator[Path]:
    """Yield a hidden neighbour of `path` to write to, and move it into place if the block ends well.

    It is in the folder `drafts` if one is given, which must be on the same file system.
    A `private` file is readable by its owner alone from its first byte on, whatever the file that it replaces was.
    """
    target = Path(path).resolve()
    if not target.is_dir():  # An empty folder may be replaced by a full one. The move refuses any other.
        check_destination(path)
    with writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with drafting(drafts or target.parent) as draft:
            if private:
                draft.touch(0o600)
            yield draft
            for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
                with file.open("r+b") as written:
                    os.fsync(written.fileno())
            if target.exists() and not private:
                shutil.copymode(target, draft)
            draft.replace(target)
