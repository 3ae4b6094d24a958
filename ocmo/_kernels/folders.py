"""Where compiled code is kept, and where it is looked for."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

from numba import config
from numba.misc.appdirs import user_cache_dir

from ocmo._kernels.digest import sources_digest

# Only a wheel that was built with its kernels has this folder.
SHIPPED = Path(__file__).parent / "shipped"
_BESIDE_THE_PACKAGE = Path(__file__).parent / "__pycache__"


@functools.cache
def _cache_folders() -> list[Path]:
    """In the order of preference."""
    # Installs of the same code share a folder of this name, and other code never overwrites it.
    own = f"ocmo-{sources_digest().hex()[:16]}"
    chosen = config.CACHE_DIR  # type: ignore[attr-defined]
    first = Path(chosen, own) if chosen else _BESIDE_THE_PACKAGE
    return [first, Path(user_cache_dir("numba", appauthor=False), own)]


@functools.cache
def folder_to_write() -> Path | None:
    """The first folder that takes a file, if any does."""
    for folder in _cache_folders():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def folders_to_read() -> Iterator[Path]:
    """These need not be writable: an image is often built by root, and run by someone else."""
    yield _cache_folders()[0]
    if folder := folder_to_write():
        yield folder
    yield SHIPPED
