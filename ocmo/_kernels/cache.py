"""Compiled code on disk.

numba's own cache raises when no folder is writable or a file is cut short, misses edits to a callee
in another file, and numbers its files through an index that two processes can overwrite. Here each
kernel and signature has one self-checking file, and whatever goes wrong means compiling again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

logger = logging.getLogger("ocmo")

_PACKAGE = Path(__file__).parent.parent
_DIGEST_SIZE = hashlib.sha256().digest_size


@functools.cache
def _sources_digest() -> bytes:
    """A digest of every file that can put code or constants into a kernel."""
    digest = hashlib.sha256(numba.__version__.encode())
    for path in sorted(_PACKAGE.rglob("*.py")):
        source = path.read_bytes()
        if b"ocmo._kernels" in source or path.parent.name == "_kernels":
            digest.update(source)
    return digest.digest()


def _seal(payload: bytes) -> bytes:
    return hashlib.sha256(_sources_digest() + payload).digest()


@functools.cache
def _say_why_it_waits() -> None:
    """Once, and only to a person."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.stderr.isatty():
            print(
                "ocmo: compiling for this machine; later runs reuse the result", file=sys.stderr, flush=True
            )


class DiskCache(caching.NullCache):
    """What a numba dispatcher asks before it compiles, and tells after."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _codec(self) -> Any:
        # Picks the first writable of NUMBA_CACHE_DIR, __pycache__ and the user's cache folder.
        return caching.CompileResultCacheImpl(self._function)

    def _path(self, signature: Any, codegen: Any) -> Path:
        target = (
            signature,
            codegen.magic_tuple(),
            sys.implementation.cache_tag,
            os.getenv("NUMBA_BOUNDSCHECK"),
        )
        name = f"{self._function.__module__}.{self._function.__qualname__}"
        key = hashlib.sha256(repr(target).encode()).hexdigest()[:16]
        return Path(self._codec.locator.get_cache_path(), f"{name}-{key}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        # All that loading needs of context.refresh(), which spends a second on preparing to compile.
        rtsys.initialize(context)
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except (OSError, RuntimeError):
            stored = b""
        seal, payload = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
        if seal != _seal(payload):
            _say_why_it_waits()
            return None
        return self._codec.rebuild(context, pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            if self._codec.check_cachable(compiled):
                payload = serialize.dumps(self._codec.reduce(compiled))
                _replace(self._path(signature, compiled.codegen), _seal(payload) + payload)
        except (OSError, RuntimeError) as error:
            logger.debug("%s stays uncached: %s", self._function.__qualname__, error)


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
