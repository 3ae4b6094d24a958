"""One digest of all the source that can end up in a kernel, by which outdated code is told."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Container
from pathlib import Path

import numba

_PACKAGE = Path(__file__).parent.parent
_TOOLKIT = b"ocmo._kernels"
# A file that only asks about the cache, or fills it, defines no kernel.
_USE_OF_TOOLKIT = re.compile(rb"ocmo\._kernels(?!\.(ahead|cache|folders) import)")

# The package imports itself by absolute names. Parsing its files would slow every start many times more.
# An example in a docstring imports nothing.
_FROM_IMPORT = re.compile(rb"from (?<!>>> from )(ocmo[\w.]*) import (\([^)]*\)|.*)")
_PLAIN_IMPORT = re.compile(rb"import (?<!>>> import )(ocmo[\w.]*)")
_COMMENT_OR_ALIAS = re.compile(rb"#.*|\bas \w+")
_NAME = re.compile(rb"\w+")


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
    waiting = [
        name
        for name, source in sources.items()
        if name.startswith(_TOOLKIT) or _USE_OF_TOOLKIT.search(source)
    ]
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
def sources_digest() -> bytes:
    """A digest of every file that can put code or constants into a kernel."""
    return _digest_of(_PACKAGE)
