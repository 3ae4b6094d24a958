"""Between log odds and probabilities."""

from __future__ import annotations

import math

from ocmo._kernels import step


@step
def sigmoid(margin: float) -> float:
    odds = math.exp(-abs(margin))
    if margin >= 0:
        return 1 / (1 + odds)
    return odds / (1 + odds) if margin < 0 else 0.5  # An overflow must not turn into a NaN score.


@step
def logit(probability: float) -> float:
    probability = min(max(probability, 1e-300), 1 - 1e-16)
    return math.log(probability / (1 - probability))
