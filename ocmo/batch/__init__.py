"""Thresholds for data at rest, and a scikit-learn estimator."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ocmo.batch.search import SearchResult, best_threshold
from ocmo.common.extras import require

if TYPE_CHECKING:
    from ocmo.batch.tuned import TunedThreshold

__all__ = ["SearchResult", "TunedThreshold", "best_threshold"]


def __getattr__(name: str) -> Any:
    if name != "TunedThreshold":
        raise AttributeError(f"module 'ocmo.batch' has no attribute {name!r}")
    require("sklearn", extra="sklearn", purpose="TunedThreshold")
    from ocmo.batch.tuned import TunedThreshold

    return TunedThreshold
