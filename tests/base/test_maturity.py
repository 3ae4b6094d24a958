"""The delay curve: right while most events are young, bounded in memory, and watchful of its feed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocmo.base.maturity import DelayCurve, Report


def fed(since, delays, now, window, size=128, tidy_every=10**9):
    curve = DelayCurve(window, size)
    for count, place in enumerate(np.argsort(since + delays), 1):
        if (at := since[place] + delays[place]) <= now:
            curve.add_report(Report(since[place], at, 1.0))
            if count % tidy_every == 0:
                curve.tidy(at)
    return curve


def chain_ladder(since, delays, now, edges):
    """The slow twin: each bin's share of what has come by its end, among events that lived through it."""
    shares = [1.0]
    for start, end in zip(edges[-2:0:-1], edges[:1:-1], strict=True):
        ages = [
            delay for born, delay in zip(since, delays, strict=True) if now - born >= end and delay <= end
        ]
        shares.append(shares[-1] * (1 - sum(age > start for age in ages) / (len(ages) + 0.5)))
    return [0.0, *shares[::-1]]


@given(st.integers(0, 1000), st.integers(0, 60), st.floats(1, 300))
def test_the_curve_is_a_chain_ladder(seed, n, now):
    rng = np.random.default_rng(seed)
    since, delays = rng.random(n) * now, rng.random(n) ** 2 * 100
    maturity = fed(since, delays, now, 100.0).maturity(now)
    assert maturity.shares == pytest.approx(chain_ladder(since, delays, now, maturity.ages))


@pytest.mark.parametrize("window", [60, 6000])
@pytest.mark.parametrize("size", [64, 128])
def test_young_events_do_not_shorten_it(window, size):
    rng = np.random.default_rng(0)
    since = 70 * rng.random(30_000) ** 0.3  # A stream that grows, so that most events are young.
    delays = rng.uniform(0, 40, len(since))
    curve = fed(since, delays, 70, window, size, tidy_every=40)
    assert np.median(delays[since + delays <= 70]) < 12
    assert curve.update(70).age_at(0.5) == pytest.approx(20, rel=0.2)
    assert curve.export()["n_cohorts"] <= size


def run(report_times, n=3000):
    """Whether the feed has stopped, at every 20th event. Every 10th is reported at `report_times(event)`."""
    curve, coming, stops = DelayCurve(1000.0), [], []
    for at in range(n):
        curve.add_event(at, 1.0)
        coming += [Report(at, report_times(at), 1.0)] * (at % 10 == 0)
        for report in [report for report in coming if report.at <= at]:
            curve.add_report(report)
            coming.remove(report)
        if at % 20 == 0:
            maturity = curve.update(at)
            assert maturity.now < at or not curve.has_stopped
            stops.append(curve.has_stopped)
    return np.array(stops)


def test_a_feed_that_stops_is_noticed_and_time_stands_still():
    stops = run(lambda at: at + 50 if at < 2000 else np.inf)
    assert not stops[:105].any()
    assert stops[115:].all()


def test_a_feed_that_comes_in_batches_is_soon_known_for_one():
    assert not run(lambda at: at // 300 * 300 + 300)[50:].any()
