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
import re
import sys
import uuid
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

logger = logging.getLogger("ocmo")

_PACKAGE = Path(__file__).parent.parent
_TOOLKIT = b"ocmo._kernels"
_DIGEST_SIZE = hashlib.sha256().digest_size

# The package imports itself by absolute names. Parsing its files would slow every start many times more.
_FROM_IMPORT = re.compile(rb"from (ocmo[\w.]*) import (\([^)]*\)|.*)")
_PLAIN_IMPORT = re.compile(rb"import (ocmo[\w.]*)")
_COMMENT_OR_ALIAS = re.compile(rb"#.*|\bas \w+")
_NAME = re.compile(rb"\w+")

_loaded: list[str] = []


def kernels_loaded() -> list[str]:
    """The kernels that this process has loaded or compiled, in order, once for each signature."""
    return list(_loaded)


def _read_modules(package: Path) -> dict[bytes, bytes]:
    """The source of each module, by the module's full name."""
    sources = {}
    for path in package.rglob("*.py"):
        parts = path.with_suffix("").parts[len(package.parts) :]
        name = ".".join(("ocmo", *parts)).removesuffix(".__init__")
        sources[name.encode()] = path.read_bytes()
    return sources


def _imported_by(source: bytes, modules: Container[bytes]) -> set[bytes]:
    """The modules that `source` takes names from."""
    imported = set(_PLAIN_IMPORT.findall(source))
    for module, names in _FROM_IMPORT.findall(source):
        for name in _NAME.findall(_COMMENT_OR_ALIAS.sub(b"", names)):
            submodule = module + b"." + name
            imported.add(submodule if submodule in modules else module)
    return {module for module in imported if module in modules}


def _digest_of(package: Path) -> bytes:
    """A digest of the files that use this toolkit, and of all that they import, however indirectly."""
    sources = _read_modules(package)
    waiting = [name for name, source in sources.items() if name.startswith(_TOOLKIT) or _TOOLKIT in source]
    reached = set(waiting)
    while waiting:
        new = _imported_by(sources[waiting.pop()], sources) - reached
        reached.update(new)
        waiting.extend(new)
    digest = hashlib.sha256(numba.__version__.encode())
    for name in sorted(reached):
        digest.update(name)
        digest.update(sources[name])
    return digest.digest()


@functools.cache
def _sources_digest() -> bytes:
    """A digest of every file that can put code or constants into a kernel."""
    return _digest_of(_PACKAGE)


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
        self._name = f"{function.__module__}.{function.__qualname__}"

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
        key = hashlib.sha256(repr(target).encode()).hexdigest()[:16]
        return Path(self._codec.locator.get_cache_path(), f"{self._name}-{key}.nbc")

    def load_overload(self, signature: Any, context: Any) -> Any:
        _loaded.append(self._name)
        # All that loading needs of context.refresh(), which spends a second on preparing to compile.
        rtsys.initialize(context)
        try:
            stored = self._path(signature, context.codegen()).read_bytes()
        except (OSError, RuntimeError):
            stored = b""
        seal = stored[:_DIGEST_SIZE]
        payload = stored[_DIGEST_SIZE:]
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
