"""The cut for a metric or a goal, from the estimate that young outcomes give."""

from __future__ import annotations

import math
import sys

import numpy as np

from ocmo.base import Metric
from ocmo.metrics.cuts import evaluate_cuts
from ocmo.thresholds._young import Estimate

# A cut is e times less likely the best if it trails by this share of the metric's range, over the root of
# the number of reports.
_NOISE = 0.3
# A young stream is judged together with a future of this many positives, which a model with skill decides.
# Otherwise the flood of alerts that suits an untrained model would outweigh the whole run.
_FUTURE_POSITIVES = 30.0


def thresholds_of(estimate: Estimate, is_unbounded: bool) -> np.ndarray:
    """For each cut. The outer two leave room for scores beyond those seen."""
    lowest = float(estimate.lowest)
    highest = float(estimate.highest)
    if is_unbounded or lowest < 0 or highest > 1:
        span = highest - lowest
        floor = lowest - span
        ceiling = highest + span
    else:
        floor = 0.0
        ceiling = 1.0
    floor = min(floor, math.nextafter(lowest, -math.inf))
    largest = sys.float_info.max
    return np.concatenate([[max(floor, -largest)], estimate.edges, [min(ceiling, largest)]])


def _utilities(metric: Metric, tp: np.ndarray, fp: np.ndarray, future: float) -> np.ndarray:
    """In that future half of the positives are caught, and half of the alerts are right."""
    negatives = future * fp[0] / tp[0]
    false_alerts = min(future, negatives / 2) / 2
    all_tp = np.append(tp[::-1] + future / 2, tp[0] + future)
    all_fp = np.append(fp[::-1] + false_alerts, fp[0] + negatives)
    values = evaluate_cuts(metric, all_tp, all_fp)[0][-2::-1]
    return values if metric.bigger_is_better else -values


def cut_for_metric(metric: Metric, estimate: Estimate, n_reports: int) -> int:
    """The median of the cuts, each weighted by how likely it is the best: the middle of a broad peak."""
    future = _FUTURE_POSITIVES**2 / (_FUTURE_POSITIVES + max(n_reports, 0))
    utilities = np.array(
        [_utilities(metric, *row, future) for row in zip(estimate.tp, estimate.fp, strict=True)]
    )
    utilities = np.where(np.isfinite(utilities), utilities, np.nanmin(utilities))
    best = utilities.max()
    noise = _NOISE * (best - utilities.min()) / math.sqrt(estimate.tp[0, 0])
    likelihoods = np.exp((utilities - best) / max(noise, sys.float_info.min))
    # A cut stands for the positives and the events on either side of it, however close the cuts lie.
    passed = (
        estimate.tp / estimate.tp[:, :1] + (estimate.tp + estimate.fp) / (estimate.tp + estimate.fp)[:, :1]
    )
    steps = passed[:, :-1] - passed[:, 1:]
    widths = np.full_like(passed, 1e-9)
    widths[:, 1:] += steps
    widths[:, :-1] += steps
    cumulative = (likelihoods * widths).sum(axis=0).cumsum()
    return int(cumulative.searchsorted(cumulative[-1] / 2))
