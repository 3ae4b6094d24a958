"""A quicker start for a process that is ocmo's own. A library could not take these liberties."""

from __future__ import annotations

import gc
import importlib.util
import sys

from ocmo.common.collecting import without_collections

# river's metrics import these, which takes longer than all else together. The commands use neither.
_RARELY_USED = ("scipy.stats", "scipy.integrate")


def _defer(name: str) -> None:
    """Let a module be imported now, and loaded when one of its attributes is first read."""
    spec = None if name in sys.modules else importlib.util.find_spec(name)
    if spec and spec.loader:
        spec.loader = loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        parent, _, child = name.rpartition(".")
        setattr(sys.modules[parent], child, module)


def load_library() -> None:
    if "ocmo.classifier" not in sys.modules:
        with without_collections():
            for name in _RARELY_USED:
                _defer(name)
            importlib.import_module("ocmo.classifier")
            gc.freeze()  # Nor need later collections look through what was imported.
