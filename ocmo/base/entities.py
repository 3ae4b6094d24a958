"""An entity is one value of a feature, such as a card. These are the names under which it may be kept."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ocmo.base.rows.keyed import Feature, word_key


def entity_name(value: Any) -> str:
    """3, 3.0 and "3" are one entity, since a file, a frame and a message may each spell it their way."""
    is_whole = isinstance(value, float | np.floating) and math.isfinite(value) and value % 1 == 0
    return str(int(value) if is_whole else value)


def tag_name(feature: Hashable, value: Any) -> str:
    """The feature that a value becomes where it is a tag or a word."""
    return word_key(feature, entity_name(value))


def features_naming(feature: Hashable, value: Any) -> list[Feature]:
    """The entity as a category, and as a tag or a word."""
    return [(feature, entity_name(value)), (tag_name(feature, value), None)]
