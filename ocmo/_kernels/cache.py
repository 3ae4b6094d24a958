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
import platform
import re
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core import caching, compiler, registry, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from ocmo._kernels.digest import sources_digest
from ocmo._kernels.folders import folder_to_write, folders_to_read
from ocmo.common.collecting import without_collections

logger = logging.getLogger("ocmo")

# A CPU as LLVM sees it: a name and its features.
Cpu = tuple[str, str]
# Has only the instructions that every CPU of this family has.
ANY_CPU: Cpu = ("generic", "")

# The system frees the lock of a process that dies. This is for one that was stopped, or hangs.
_LONGEST_WAIT_SECONDS = 300.0
_SEAL_SIZE = hashlib.sha256().digest_size

_loaded: list[str] = []
_compiled: list[str] = []


def kernels_loaded() -> list[str]:
    """The kernels that this process has loaded or compiled, in order, once for each signature."""
    return list(_loaded)


def kernels_compiled() -> list[str]:
    """Those of them that it did not find on disk."""
    return list(_compiled)


class CachedKernel(registry.CPUDispatcher):
    """A numba function that compiles only what no process has compiled before, or is compiling now."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions=options)
        self._cache = DiskCache(function)

    def compile(self, signature: Any) -> Any:
        # Under numba's lock, only one thread of a process holds locks on files. It takes a caller's
        # before its callee's, as every process does, so no two can wait for each other.
        with global_compiler_lock, self._cache.held_locks, without_collections():
            return super().compile(signature)


class DiskCache(caching.NullCache):
    """What a numba dispatcher asks before it compiles, and tells after."""

    # While the cache is being filled, code for any CPU won't do for this one, and a write must succeed.
    is_ahead = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = f"{function.__module__}.{function.__qualname__}"
        self.held_locks = contextlib.ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """The stored code. If there is none, returns None, and holds the lock for compiling it."""
        _loaded.append(self._name)
        # All that loading needs of context.refresh(), which spends a second on preparing to compile.
        rtsys.initialize(context)
        cpu = _cpu_of(context.codegen())
        payload = self._read(signature, cpu)
        if payload is None and not self.is_ahead:
            payload = self._read(signature, ANY_CPU)
        if payload is None:
            if not self.is_ahead:
                _say_why_it_waits()
            self._lock(signature, cpu)
            payload = self._read(signature, cpu)  # Whoever held the lock has probably written it.
        if payload is None:
            _compiled.append(self._name)
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        folder = folder_to_write()
        # A dynamic global is an address, which means nothing in another process.
        if folder is None or compiled.library.has_dynamic_globals:
            return
        # The annotation is a listing for debuggers, with the paths of this machine.
        payload = serialize.dumps(compiled._replace(type_annotation="")._reduce())
        path = folder / self._file_name(signature, _cpu_of(compiled.codegen))
        try:
            _replace(path, _seal(payload) + payload)
        except OSError as error:
            if self.is_ahead:
                raise
            logger.debug("%s stays uncached: %s", self._name, error)

    def _file_name(self, signature: Any, cpu: Cpu) -> str:
        system = sys.platform, platform.machine(), sys.implementation.cache_tag, object.__basicsize__
        key = repr((self._name, signature, cpu, system, os.getenv("NUMBA_BOUNDSCHECK")))
        name = re.sub(r"[^\w.]", "", self._name)  # Windows refuses the brackets of "<locals>".
        return f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc"

    def _read(self, signature: Any, cpu: Cpu) -> bytes | None:
        name = self._file_name(signature, cpu)
        for folder in folders_to_read():
            with contextlib.suppress(OSError):
                stored = (folder / name).read_bytes()
                payload = stored[_SEAL_SIZE:]
                if stored[:_SEAL_SIZE] == _seal(payload):
                    return payload
        return None

    def _lock(self, signature: Any, cpu: Cpu) -> None:
        """Wait for any process that compiles the same. Going on without the lock only repeats its work."""
        import filelock

        folder = folder_to_write()
        if folder is None:
            return
        path = (folder / self._file_name(signature, cpu)).with_suffix(".lock")
        try:
            self.held_locks.enter_context(filelock.FileLock(path, timeout=_LONGEST_WAIT_SECONDS))
        except (OSError, NotImplementedError) as error:  # A timeout is an OSError.
            logger.debug("%s is compiled without its lock: %s", self._name, error)


def _cpu_of(codegen: Any) -> Cpu:
    _, name, features = codegen.magic_tuple()
    return name, features


def _seal(payload: bytes) -> bytes:
    return hashlib.sha256(sources_digest() + payload).digest()


@functools.cache
def _say_why_it_waits() -> None:
    """Once, and only to a person."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.stderr.isatty():
            message = "ocmo: compiling; later runs reuse the result, and `ocmo compile` does it all ahead"
            print(message, file=sys.stderr, flush=True)


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
