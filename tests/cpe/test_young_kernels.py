"""The young trees' kernels beside slow twins, and what their buffer promises."""

import math

import numpy as np
import pytest

from ocmo.base.maturity import Maturity, Report
from ocmo.cpe.boosted._layout import BLOCK, ROWS, TREES
from ocmo.cpe.boosted._trees import unpacked
from ocmo.cpe.boosted.young._buffer import MOST_REPORTED
from ocmo.cpe.boosted.young._forest import Forest, Seen
from ocmo.cpe.boosted.young._layout import DEPTH, FOREST, SHARES

AGES = 1000 * np.linspace(0, 1, 65) ** 3
NO_NUMBERS = np.zeros(0)


def maturity_at(now):
    """Delays are uniform up to 1,000."""
    return Maturity(float(now), AGES, AGES / 1000, 100.0)


def new_forest(width=2):
    forest = Forest(seed=0)
    forest.set_sources(range(width))
    return forest


def serve(forest, values, now, weight=1.0, horizon=-1.0):
    row, margin = forest.score(NO_NUMBERS, np.array(values, np.float32))
    seen = Seen(row, (horizon, margin, forest.is_fitted))
    return seen, forest.await_report(seen, float(now), weight)


def report(forest, seen, event, weight=1.0):
    forest.hear_report(seen, event, Report(float(event), float(event), weight))


def chance_of(values):
    return 0.5 if values[0] > 0.5 else 0.05


def trained(n, seed=0):
    rng = np.random.default_rng(seed)
    forest = new_forest()
    due = {}
    for now in range(n):
        for served in due.pop(now, ()):
            report(forest, *served)
        values = rng.random(), rng.random() if now % 5 else math.nan
        served = serve(forest, values, now)
        if rng.random() < chance_of(values):
            due.setdefault(now + rng.integers(1, 1000), []).append(served)
        if now % 16 == 15:
            forest.follow_maturity(maturity_at(now))
    return forest


def slow_margin(state, row):
    total = state["bases"][FOREST]
    for tree in range(min(state["fits"][FOREST], TREES)):
        place = 1
        for _ in range(DEPTH):
            column, cut, shift = unpacked(state["nodes"][FOREST, tree, place])
            if math.isnan(row[column]):
                is_low = cut > 0 and not shift
            else:
                is_low = 1 + (row[column] > state["cuts"][column]).sum() - shift < cut
            place = 2 * place + is_low
        total += state["leaves"][FOREST, tree, place - 2**DEPTH]
    return total


@pytest.fixture(scope="module")
def forest():
    return trained(1600)


def test_a_score_is_the_sum_of_the_leaves_that_the_row_reaches(forest):
    for values in [(0.1, 0.2), (0.9, math.nan), (math.nan, 0.7), (math.inf, -1e30)]:
        row, margin = forest.score(NO_NUMBERS, np.array(values, np.float32))
        assert margin == pytest.approx(slow_margin(forest._state, row), abs=1e-4)


def test_a_row_takes_each_value_from_its_source():
    forest = Forest(seed=0)
    forest.set_sources([1, ~0, 5, ~1])
    row, _ = forest.score(np.array([7.0, 1e300]), np.array([2.0, 3.0], np.float32))
    np.testing.assert_array_equal(row, [math.nan, 3, 7, math.nan, np.finfo(np.float32).max])


def test_each_row_has_the_maturity_of_its_age(forest):
    expected = maturity_at(1599).of(np.arange(1600.0))
    np.testing.assert_allclose(forest._state["maturities"][:1600], expected, atol=1e-6)


def test_each_value_is_in_its_bin_and_each_column_is_cut_at_its_quantiles(forest):
    state = forest._state
    slots = np.arange(1600)
    for column in 1, 2:
        bins = state["bins"][slots // BLOCK, column, slots % BLOCK]
        expected = 1 + (state["values"][column, :1600, None] > state["cuts"][column]).sum(axis=1)
        np.testing.assert_array_equal(bins, np.where((slots % 5 == 0) & (column == 2), 0, expected))
        assert state["cuts"][column, 30] == pytest.approx(0.5, abs=0.06)


def test_a_silent_row_is_pulled_to_the_chance_that_it_is_yet_to_be_reported():
    forest = trained(1600)
    state = forest._state
    state["review_at"] = 10**9
    for _ in range(3):  # Mends the margins that the last change of bins left stale.
        forest._kernels.follow(forest._states, (1599.0, AGES, AGES / 1000), 1, (0.045, 20.0), False)
    state["leaves"][FOREST, (state["fits"][FOREST] - 1) % TREES] = 0  # It was fitted to these errors.
    rows = np.column_stack([np.full(1600, math.nan), state["values"][1:3, :1600].T]).astype(np.float32)
    rows[::5, 2] = math.nan
    slots = np.arange(0, 1600, 23)
    p = 1 / (1 + np.exp(-np.array([slow_margin(state, row) for row in rows[slots]])))
    mature = maturity_at(1599).of(slots)
    is_reported = state["report_weights"][slots] > 0
    targets = np.where(is_reported, 1, p * (1 - mature) / (1 - p * mature))
    assert 0 < is_reported.sum() < len(slots)
    np.testing.assert_allclose(state["gradients"][slots], targets - p, atol=1e-3)
    curvatures = np.where(is_reported, p, p - targets) * (1 - p)
    np.testing.assert_allclose(state["curvatures"][slots], curvatures, atol=1e-3)


def test_scores_are_chances_of_the_final_label_though_a_third_of_the_reports_are_out(forest):
    for first in 0.2, 0.8:
        margins = [forest.score(NO_NUMBERS, np.array([first, n / 9], np.float32))[1] for n in range(10)]
        assert np.mean(1 / (1 + np.exp(-np.array(margins)))) == pytest.approx(chance_of([first]), abs=0.06)


def test_each_blend_is_judged_by_the_likelihood_of_what_it_would_have_served():
    forest = trained(800)
    forest._kernels.follow(forest._states, (799.0, AGES, AGES / 1000), 0, (0.0, 0.0), True)
    state = forest._state
    expected = np.zeros(len(SHARES))
    for slot in np.flatnonzero(state["is_judged"]):
        for blend, share in enumerate(SHARES):
            margin = share * state["served_young"][slot] + (1 - share) * state["served_horizon"][slot]
            p = 1 / (1 + math.exp(-margin))
            chance = p if state["report_weights"][slot] else 1 - p * maturity_at(799).of(slot)
            expected[blend] += ((slot + 1) / 800) ** 2 * math.log(chance)
    assert expected.max() < 0
    np.testing.assert_allclose(forest.log_likelihoods, expected, rtol=1e-3)


@pytest.fixture(scope="module")
def busy():
    """Three buffers of events, of which a tenth score high. One in 500 is reported, some of them late."""
    forest = trained(1600)
    late = []
    for now in range(1600, 3 * ROWS):
        served = serve(forest, [0.9 if now % 10 == 0 else 0.1, 0.5], now)
        if now % 1000 == 1:
            report(forest, *served)
        elif now % 1000 == 501:
            late.append(served)
    return forest.export(), late


def restored(exported):
    forest = new_forest()
    forest.restore(exported)
    return forest


def test_a_full_buffer_keeps_every_report_and_a_fair_sample_that_favours_high_scores(busy):
    saved, _ = busy
    events = saved["events"]
    weights = saved["sample_weights"]
    assert set(range(2001, 3 * ROWS, 1000)) <= set(events[saved["report_weights"] > 0].tolist())
    is_high = events % 10 == 0
    for part, size in [(events < ROWS, ROWS), (events >= 2 * ROWS, ROWS), (is_high, 0.3 * ROWS)]:
        assert weights[part].sum() == pytest.approx(size, rel=0.03)
    assert is_high[weights > 0].mean() > 0.2


def test_a_row_that_was_thinned_out_comes_back_for_its_report_and_leaves_if_that_is_taken_back(busy):
    saved, late = busy
    forest = restored(saved)
    state = forest._state
    kept = set(saved["events"][saved["sample_weights"] > 0].tolist())
    assert 0 < sum(event in kept for _, event in late) < len(late)
    for seen, event in late:
        report(forest, seen, event)
        (slot,) = np.flatnonzero((state["events"] == event) & (state["report_weights"] == 1))
        np.testing.assert_array_equal(state["values"][1:3, slot], seen.row[1:])
    for seen, event in late:
        report(forest, seen, event, -1.0)
    assert state["report_weights"].sum() == saved["report_weights"].sum()
    assert state["sample_weights"].sum() == pytest.approx(saved["sample_weights"].sum())


def test_with_too_many_reports_the_oldest_events_go_whatever_their_label():
    forest = new_forest()
    first = serve(forest, [0.0, 0.0], 0)
    for now in range(1, ROWS + 2):
        served = serve(forest, [0.0, 0.0], now)
        if now % 4:
            report(forest, *served)
    report(forest, *first)
    saved = forest.export()
    reported = saved["events"][saved["report_weights"] > 0]
    silent = saved["events"][(saved["sample_weights"] > 0) & (saved["report_weights"] == 0)]
    assert len(reported) == MOST_REPORTED + 1
    assert abs(reported.min() - silent.min()) < 4
    assert len(silent) == pytest.approx(len(reported) / 3, abs=2)


def test_rows_keep_their_ages_when_another_stream_begins():
    forest = new_forest()
    for now in 100, 130, 5, 6:
        serve(forest, [0.0, 0.0], now)
    assert forest.export()["times"].tolist() == [-25, 5, 5, 6]


@pytest.mark.parametrize("seed", range(6))
def test_wrong_saved_numbers_are_refused_or_stay_within_the_record(busy, seed):
    rng = np.random.default_rng(seed)
    saved, late = busy
    for name in rng.permutation(sorted(saved))[:12].tolist():
        value = np.asarray(saved[name])
        wrong = rng.choice([-(2**62), -1, 0, 255, 65535, 2**62], value.shape).astype(value.dtype)
        try:
            forest = restored(saved | {name: wrong})
        except ValueError:
            continue
        forest._state["next_slot"] |= ROWS  # The next row finds the buffer full.
        for now in range(3 * ROWS, 3 * ROWS + 130):
            serve(forest, [0.3, 0.3], now)
        report(forest, *late[0])
        forest.follow_maturity(maturity_at(now))
        assert not forest._state["margins"][FOREST + 1 :].any()
        assert not forest._state["values"][3:8].any()
        assert not forest._state["nodes"][FOREST + 1 :].any()
        assert forest._state["sources"][:4].tolist() == [0, 0, 1, 0]
