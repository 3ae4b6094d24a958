"""Online classifiers that learn the probability and the best threshold together."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ocmo.common.collecting import without_collections

if TYPE_CHECKING:
    from ocmo import (
        base,
        baselines,
        batch,
        checks,
        consumers,
        cpe,
        evaluate,
        features,
        io,
        metrics,
        thresholds,
    )
    from ocmo.classifier import ThresholdClassifier
    from ocmo.many.multi_class import MultiClassClassifier
    from ocmo.many.multi_label import MultiLabelClassifier
    from ocmo.persist.saved import from_bytes, load, save, to_bytes

__version__ = "0.1.0"
__all__ = [
    "MultiClassClassifier",
    "MultiLabelClassifier",
    "ThresholdClassifier",
    "base",
    "baselines",
    "batch",
    "checks",
    "consumers",
    "cpe",
    "evaluate",
    "features",
    "from_bytes",
    "io",
    "load",
    "metrics",
    "save",
    "thresholds",
    "to_bytes",
]

# Names load on first use, so that the command line starts without numba and river.
_HOMES = {
    "ThresholdClassifier": "classifier",
    "MultiClassClassifier": "many.multi_class",
    "MultiLabelClassifier": "many.multi_label",
} | dict.fromkeys(["save", "load", "to_bytes", "from_bytes"], "persist.saved")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ocmo' has no attribute {name!r}")
    with without_collections():
        module = importlib.import_module(f"ocmo.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
