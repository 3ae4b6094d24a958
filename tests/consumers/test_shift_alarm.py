"""The alarm for shifted scores is silent on a steady stream, and fires when the scores really move."""

import numpy as np
import pytest

import ocmo
from ocmo import cpe
from ocmo.consumers import LabelJoiner


def stream(length, share, separation, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(length) < share
    return 3 + rng.normal(separation * y), y


def joiner_of(model, wait=True):
    return LabelJoiner(ocmo.ThresholdClassifier(model), window=1000, missing=False, wait=wait)


def alarms(caplog, joiner, risks, y, start=0, delay=0):
    caplog.clear()
    for row, risk in enumerate(risks.tolist()):
        at = start + row
        joiner.decide(at, {"risk": risk}, at)
        if row >= delay and y[row - delay]:
            joiner.label(at - delay, True, at)
    return [message for message in caplog.messages if "the scores have shifted" in message]


@pytest.mark.parametrize("wait", [True, "auto"])
@pytest.mark.parametrize(
    ("model", "share", "separation"),
    [
        (cpe.Logistic(), 0.03, 4),
        (cpe.Logistic(), 0.002, 3),
        (cpe.Boosted(hash_bits=12), 0.2, 8),
    ],
    ids=["sharp", "rare", "boosted"],
)
def test_a_model_that_sharpens_on_a_steady_stream_raises_no_alarm(model, share, separation, wait, caplog):
    assert not alarms(caplog, joiner_of(model.clone(), wait), *stream(12_000, share, separation))


@pytest.mark.parametrize(("share", "separation"), [(0.01, 2), (0.02, 0)])
def test_a_rule_that_changes_its_cut_on_steady_scores_raises_no_alarm(share, separation, caplog):
    assert not alarms(caplog, joiner_of(cpe.Precomputed("risk")), *stream(6000, share, separation))


@pytest.mark.filterwarnings("ignore:.*only alerts get a label")
def test_scores_in_two_heaps_that_part_at_the_90th_percentile_raise_no_alarm(caplog):
    margins, y = stream(12_000, 0.085, 16)
    assert not alarms(caplog, joiner_of(cpe.Precomputed("risk")), 1 / (1 + np.exp(11 - margins)), y)


@pytest.mark.parametrize(
    ("model", "wait"),
    [(cpe.Precomputed("risk"), True), (cpe.Logistic(), True), (cpe.Logistic(), "auto")],
    ids=["upstream", "waiting", "learning early"],
)
@pytest.mark.parametrize(
    "change",
    [lambda risks: risks * 100, lambda risks: risks / 100, lambda risks: np.full_like(risks, 3)],
    ids=["larger unit", "smaller unit", "stuck"],
)
def test_a_changed_unit_or_a_stuck_score_raises_the_alarm(model, wait, change, caplog):
    joiner = joiner_of(model.clone(), wait)
    assert not alarms(caplog, joiner, *stream(7000, 0.03, 3), delay=300)
    risks, y = stream(1000, 0.03, 3, seed=1)
    assert len(alarms(caplog, joiner, change(risks), y, start=7000, delay=300)) == 1


def test_a_flood_of_alerts_from_a_few_high_scores_raises_the_alarm(caplog):
    joiner = joiner_of(cpe.Precomputed("risk"))
    margins, y = stream(13_000, 0.005, 5)
    margins -= 7
    margins[12_000::13] += 4.5
    assert not alarms(caplog, joiner, margins[:12_000], y[:12_000])
    (alarm,) = alarms(caplog, joiner, margins[12_000:], y[12_000:], start=12_000)
    assert "get an alert" in alarm
