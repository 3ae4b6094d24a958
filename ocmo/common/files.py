"""Replacing a file so that a crash leaves the old content or the new, never a mix."""

from __future__ import annotations

import contextlib
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_TOKEN_BYTES = 4  # Of the random part of a draft's name.
_LONGEST_PREFIX = 60  # In characters: short enough for any file system's limit on names.


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as device:  # Such as /dev/null or a pipe, which must not be replaced.
            yield device
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f"{_draft_prefix(target)}{secrets.token_hex(_TOKEN_BYTES)}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    _sync_folder(target.parent)


@contextlib.contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Be the one writer of `path`. The system ends the lock when the process dies."""
    import filelock

    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {path.parent}")
    try:
        lock = filelock.FileLock(path.with_name(f".{path.name}.lock")).acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(f"{path} is in use by another process") from None
    with lock:
        _remove_drafts(path)
        yield


def _remove_drafts(path: str | os.PathLike[str]) -> None:
    """Delete what killed writers of `path` left behind. Only for the one writer that is alive."""
    target = Path(os.path.realpath(path))
    token = "[0-9a-f]" * (2 * _TOKEN_BYTES)
    for draft in target.parent.glob(f"{glob.escape(_draft_prefix(target))}{token}.tmp"):
        draft.unlink(missing_ok=True)


def _draft_prefix(target: Path) -> str:
    return f".{target.name[:_LONGEST_PREFIX]}."


def _sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Windows cannot open a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
