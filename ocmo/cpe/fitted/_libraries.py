"""Which library a model is from. None is imported until one of its models is met."""

from __future__ import annotations

from typing import Any

from ocmo.cpe.fitted._adapter import METHODS, Adapter


def libraries_of(model: Any) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(model).__mro__}


def booster_in(model: Any) -> Adapter | None:
    """The adapter for a model of LightGBM or XGBoost."""
    libraries = libraries_of(model)
    if "lightgbm" in libraries:
        from ocmo.cpe.fitted._lightgbm import LightGBM

        return LightGBM(model)
    if "xgboost" in libraries:
        from ocmo.cpe.fitted._xgboost import XGBoost

        return XGBoost(model)
    return None


def scores_as_its_library(model: Any) -> bool:
    """Whether no subclass has changed how it scores, so that its booster may be asked directly."""
    own = (kind for kind in type(model).__mro__ if not kind.__module__.startswith(("lightgbm", "xgboost")))
    return all(vars(kind).keys().isdisjoint(METHODS) for kind in own)
