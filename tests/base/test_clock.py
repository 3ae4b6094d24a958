"""One clock: a stray time does next to nothing, in a joiner, in evaluation and in a budget."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ocmo
from ocmo import cpe, thresholds
from ocmo.consumers import LabelJoiner
from ocmo.evaluate import progressive
from ocmo.thresholds import _pacing
from tests.helpers import calibrated_scores

pytestmark = pytest.mark.filterwarnings("ignore:the rows are not in order", "ignore:LabelJoiner")

SCORES, LABELS = calibrated_scores(500, positives=0.3)
# From a row, for so many rows, the times are off by this much.
FAULTS = st.tuples(
    st.integers(0, 499), st.sampled_from([1, 3, 25, 500]), st.sampled_from([-1e9, -40, 7, 300, 1e12])
)


def on_scores(metric=None, **options):
    return ocmo.ThresholdClassifier(cpe.Precomputed("p"), metric, **options)


@settings(max_examples=30)
@given(st.lists(FAULTS, max_size=3), st.sampled_from([0, 5, 120]), st.sampled_from([37, 500]))
def test_progressive_equals_a_joiner_whatever_the_times(faults, window, chunk):
    times = np.arange(500.0)
    for start, count, error in faults:
        times[start : start + count] += error
    joiner, alerts = LabelJoiner(on_scores(rule=thresholds.OFO()), window), []
    for row, (score, label, at) in enumerate(
        zip(SCORES.tolist(), LABELS.tolist(), times.tolist(), strict=True)
    ):
        alerts.append(joiner.decide(row, {"p": score}, at).label)
        joiner._ledger.pending[row].positive = label  # A label's own time would move the clock too.
    joiner.flush()
    table, model = pd.DataFrame({"p": SCORES, "at": times}), on_scores(rule=thresholds.OFO())
    chunks = [(table[start : start + chunk], LABELS[start : start + chunk]) for start in range(0, 500, chunk)]
    report = progressive(model, chunks, time="at", window=window)
    assert report.confusion == model.confusion == joiner.model.confusion
    assert model.threshold == joiner.model.threshold


def test_a_stray_time_does_not_bring_labels_early():
    def thresholds_of(times):
        table = pd.DataFrame({"p": SCORES, "at": times, "known": times + 50, "y": LABELS})
        report = progressive(
            on_scores(rule=thresholds.OFO()), table, target="y", time="at", label_time="known"
        )
        return report.history["threshold"]

    times = np.arange(500.0)
    with_stray = thresholds_of(np.where(times == 5, 1e12, times))
    assert with_stray[:6] == [0.5] * 6  # No label comes in the first 48 rows.
    assert with_stray[-10:] == pytest.approx(thresholds_of(times)[-10:], abs=0.01)


@pytest.mark.parametrize("spoil", [lambda at: at - 30 * 86_400, lambda at: 0 * at, lambda at: 1000 * at])
def test_stray_times_leave_a_budgets_pacing_alone(spoil):
    scores = calibrated_scores(2400)[0].tolist()
    times = 1_735_689_600 + 288.0 * np.arange(2400)
    is_stray = np.arange(2400) % 170 == 169

    def alerts(given):
        model = on_scores("alerts=10/1d")
        return np.array(
            [model.serve_one({"p": p}, at).alert for p, at in zip(scores, given.tolist(), strict=True)]
        )

    clean, spoilt = alerts(times), alerts(np.where(is_stray, spoil(times), times))
    assert spoilt.reshape(8, 300).sum(axis=1).max() == 10
    assert (clean & spoilt).sum() >= 0.9 * clean.sum()


def test_times_out_of_order_neither_break_the_cap_nor_rebuild_the_forecast(monkeypatch):
    built, build = [], _pacing.Forecast.__init__
    monkeypatch.setattr(_pacing.Forecast, "__init__", lambda *given: (built.append(1), build(*given))[1])
    rng = np.random.default_rng(0)
    times = 86.4 * np.arange(2000) - rng.random(2000) * 7200 + 86_400
    model = on_scores("alerts=10/1d")
    alerts = np.array([model.serve_one({"p": rng.random()}, at).alert for at in times.tolist()])
    assert np.bincount((times[alerts] // 86_400).astype(int)).max() <= 10
    assert len(built) <= 2 * _pacing.SLOTS + 2
