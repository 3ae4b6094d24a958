from __future__ import annotations

import math

from ocmo._kernels import Record, step
from ocmo._kernels.records import doubles
from ocmo.common.checks import Setting, integer, number, optional
from ocmo.metrics.names import MetricLike
from ocmo.thresholds._kernels import RuleKernels
from ocmo.thresholds.compiled import CompiledRule

# The first length that an endless stream assumes. The paper's proof needs at least 100.
_FIRST_LENGTH = 128.0
_FEWEST_FOR_STAGES = 4  # The formula for the number of stages needs at least this many events.
_RATE_DIVISOR = 10  # The paper's step is the radius over the root of this times the stage's length.


@step
def _schedule(length: float) -> tuple[float, float]:
    """How many stages a stream of this length gets, and the events in each."""
    if length < _FEWEST_FOR_STAGES:
        return 1.0, max(length, 1.0)
    stages = max(math.floor(0.5 * math.log2(2 * length / math.log2(length))) - 1.0, 1.0)
    return stages, length // stages


@step
def _start_stage(state: Record, stage: float) -> None:
    beta_squared = state.a
    state.stage = stage
    state.stage_events = 0.0
    state.radius = 0.5**stage / (1 + beta_squared)
    state.centre = state.threshold
    state.iterate = state.threshold


@step
def _descend(state: Record, score: float, positive: bool, weight: float, alert: bool) -> None:
    beta_squared = state.a
    total = state.tp + state.fp + state.fn + state.tn
    state.events += 1
    state.stage_events += 1
    slope = beta_squared * (state.tp + state.fn) / total * state.iterate - max(score - state.iterate, 0.0)
    stage_rate = state.radius / math.sqrt(_RATE_DIVISOR * max(state.stage_length, 1.0))
    rate = stage_rate * weight * state.events / total
    low = max(state.centre - state.radius, 0.0)
    high = min(state.centre + state.radius, 1 / (1 + beta_squared))
    state.iterate = min(max(state.iterate - rate * slope, low), high)
    state.threshold += (state.iterate - state.threshold) / (state.stage_events + 1)
    if state.stage_events < state.stage_length:
        return
    if state.stage + 1 < state.stages:
        _start_stage(state, state.stage + 1)
    elif state.endless:
        state.length *= 2
        state.stages, state.stage_length = _schedule(state.length)
        _start_stage(state, 0.0)


class FOFO(CompiledRule):
    """Fast online F-measure optimisation: staged stochastic gradient descent on the threshold.

    From Liu et al. [^1]. It minimises `E[max(p - t, 0)²] + beta² * P(y=1) * t²`, whose minimiser is
    the best threshold. Each stage descends inside an interval around the last stage's average, and
    then the interval halves. It assumes calibrated probabilities.

    The paper's supplement fixes the objective, stages, step, projection and averaging. The start, the
    first radius (the domain's width), deciding by the stage's running average, and letting the last
    stage run on are reconstructed. Doubling and weights are extensions.

    Parameters
    ----------
    metric
        F1, any F-beta, or Jaccard.
    n
        The length of the stream, as the paper assumes. Without it the rule plans for 128 events and
        then starts again from its current threshold with twice as many, for ever.
    start
        The first threshold, in `[0, 1 / (1 + beta²)]`; by default the middle. With rare positives
        the rule moves slowly, so this matters.

    Examples
    --------
    >>> import numpy as np
    >>> from ocmo import thresholds
    >>> rng = np.random.default_rng(0)
    >>> p = rng.beta(0.3, 2.7, 20_000)
    >>> rule = thresholds.FOFO("f1", n=len(p), start=0.0)
    >>> decisions = rule.decide_update_many(p, rng.random(len(p)) < p)
    >>> round(rule.threshold, 2)
    0.22

    References
    ----------
    [^1]: Liu, Zhang, Zhou and Yang, NeurIPS 2018. Faster online learning of optimal threshold for
        consistent F-measure optimization.
    """

    _kernels = RuleKernels(
        "fofo",
        _descend,
        learned=[
            *doubles("events", "length", "stages", "stage_length"),
            *doubles("stage", "stage_events", "radius", "centre", "iterate"),
        ],
        settings=[("endless", "i8")],
    )
    _f_measures_only = True
    n = Setting(optional(integer(1)), mutable=False)
    start = Setting(optional(number(0, 1)), mutable=False)

    def __init__(
        self, metric: MetricLike = "f1", *, n: int | None = None, start: float | None = None
    ) -> None:
        self.n = n
        self.start = start
        super().__init__(metric)
        width = self._highest_threshold()
        first = width / 2 if self.start is None else self.start
        length = float(self.n or _FIRST_LENGTH)
        stages, stage_length = _schedule(length)
        self._set(threshold=first, centre=first, iterate=first, radius=width, endless=self.n is None)
        self._set(length=length, stages=stages, stage_length=stage_length)

    def configure(self) -> None:
        super().configure()
        if self.start is not None:
            number(0, self._highest_threshold()).check("FOFO: start", self.start)

    def _highest_threshold(self) -> float:
        beta_squared = self._get("a")
        return 1 / (1 + beta_squared)
