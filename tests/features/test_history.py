"""The features that come from times and from earlier events."""

import datetime
import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import linear_model

import ocmo
from ocmo import cpe, features
from ocmo.base import Scorer
from ocmo.evaluate import progressive
from ocmo.features._entities import _STEPS, FIGURES
from tests.catalogue import each
from tests.helpers import refused, state_of, train

MODELS = [
    cpe.Boosted(hash_bits=10),
    cpe.WithHistory(cpe.Logistic()),
    cpe.Calibrated(cpe.Boosted(hash_bits=10)),
]
FRIDAY = datetime.datetime(2025, 1, 31, 9, 30)


class Spy(Scorer):
    def __init__(self):
        self.scored, self.learned = [], []

    def score_one(self, x):
        self.scored.append(x)
        return 0.5

    def learn_one(self, x, y):
        self.learned.append(x)


def spied():
    spy = Spy()
    return spy, ocmo.ThresholdClassifier(cpe.WithHistory(spy))


def payments(n, seed=0):
    """Fraud comes in bursts on one card, at night, and from new accounts."""
    rng = np.random.default_rng(seed)
    at = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.cumsum(rng.integers(1, 600, n)), "s")
    card, is_burst = rng.integers(n, size=n), rng.random(n) < 0.05
    card[is_burst] = np.roll(card, 1)[is_burst]
    age = rng.integers(100, size=n)
    return pd.DataFrame(
        {
            "at": at,
            "known_at": at + pd.to_timedelta(rng.integers(20_000, size=n), "s"),
            "card": [f"c{number}" for number in card],
            "shop": rng.choice(["a", "b", None], n),
            "opened": (at - pd.to_timedelta(age, "D")).where(rng.random(n) < 0.9),
            "amount": rng.normal(size=n),
            "label": is_burst | (at.hour == 3) | (age < 4),
        }
    )


TIMING = {"target": "label", "time": "at", "label_time": "known_at"}


def slow_figures(value, now, served, labelled):
    """From every event so far, as (value, time), and every label, as (value, positive, weight)."""
    weights = np.array([w for *_, w in labelled])
    weights = weights / (np.cumsum(weights) / np.arange(1, len(weights) + 1))
    own, y = np.array([[v == value, p] for v, p, _ in labelled], bool).reshape(-1, 2).T
    figures = []
    for half_life in ocmo.features._entities._LABEL_HALF_LIVES:
        faded = weights * 0.5 ** (np.arange(len(weights))[::-1] / half_life)
        usual, prior = (faded[y].sum() + 0.5) / (faded.sum() + 1), ocmo.features._entities._PRIOR_EVENTS
        rate = (faded[own & y].sum() + prior * usual) / (faded[own].sum() + prior)
        figures.append(math.log(rate / (1 - rate) / (usual / (1 - usual))))
    ages = np.array([now - at for v, at in served if v == value])
    if not len(ages):
        return [*figures, 0, 0, 0, math.nan]
    faded = 0.5 ** (np.arange(len(served))[::-1] / 10_000)
    share = faded[[v == value for v, _ in served]].sum() / faded.sum()
    counts = (0.5 ** (ages / 86_400)).sum(), (0.5 ** (ages / 3_600)).sum()
    return [*figures, *np.log1p([10_000 * share, *counts, ages.min()])]


def test_figures_are_those_of_a_slow_count_and_are_learned_as_they_were_served():
    (spy, model), rng = spied(), np.random.default_rng(0)
    served, labelled, pending, now = [], [], [], 0.0
    for _ in range(700):
        value, now = f"v{rng.geometric(0.15)}", now + rng.exponential(900)
        decision = model.serve_one({"k": value}, at=now)
        got = np.array([spy.scored[-1][f"k:{figure}"] for figure in FIGURES])
        expected = slow_figures(value, now, served, labelled)
        assert got / _STEPS == pytest.approx(np.divide(expected, _STEPS), abs=0.501, nan_ok=True)
        served.append((value, now))
        pending.append((value, decision, spy.scored[-1]))
        while pending and rng.random() < 0.49:
            value, decision, event = pending.pop(rng.integers(len(pending)))
            labelled.append((value, rng.random() < (0.7 if value == "v1" else 0.1), rng.choice([1.0, 3.0])))
            model.learn_one({"k": value}, *labelled[-1][1:], served=decision)
            assert repr(spy.learned[-1]) == repr(event)
    assert len(labelled) > 500


@given(st.integers(0, 100), st.integers(50, 399))
def test_a_label_that_has_not_come_cannot_change_a_score(seed, row):
    frame = payments(400, seed)
    is_pending = frame["known_at"] >= frame["at"][row]

    def scores(data):
        seen = []

        class Noting(ocmo.thresholds.Fixed):
            def decide(self, score):
                seen.append(score)
                return False

        progressive(ocmo.ThresholdClassifier(cpe.Boosted(hash_bits=8), rule=Noting()), data, **TIMING)
        return seen

    assert scores(frame)[: row + 1] == scores(frame.assign(label=frame["label"] ^ is_pending))[: row + 1]


@pytest.mark.parametrize(
    "opened",
    [
        datetime.datetime(2025, 1, 28, 21, 30),
        datetime.datetime(2025, 1, 28, 22, 30, tzinfo=datetime.timezone(datetime.timedelta(hours=1))),
        np.datetime64("2025-01-28T21:30"),
        pd.Timestamp("2025-01-28 21:30"),
    ],
)
def test_the_calendar(opened):
    spy, model = spied()
    model.serve_one({"opened": opened, "born": datetime.date(2025, 1, 1), "gone": pd.NaT}, at=FRIDAY)
    expected = {
        **{"@at:hour": 9.5, "@at:weekday": 4, "opened:hour": 21.5, "opened:weekday": 1, "born:hour": 0},
        **{"born:weekday": 2, "opened:days to @at": 2.5, "born:days to @at": 30 + 9.5 / 24},
        "opened:days to born": -27 - 21.5 / 24,
    }
    assert {name: spy.scored[-1][name] for name in spy.scored[-1].keys() - {"gone"}} == pytest.approx(
        expected
    )


def test_looking_counts_nothing_and_takes_the_last_time_unless_given_one():
    spy, model = spied()
    model.serve_one({"card": "a"}, at=FRIDAY)
    for _ in range(3):
        model.predict_one({"card": "a"})
    assert spy.scored[-1] == spy.scored[-3]
    assert spy.scored[-1]["@at:hour"] == 9.5
    model.predict_one({"card": "a"}, at="2025-01-31T12:00")
    assert spy.scored[-1]["@at:hour"] == 12


@each("template", MODELS)
@pytest.mark.parametrize(
    "timing", [TIMING, {"target": "label", "time": "at"}, {"target": "label", "delay": 30}]
)
def test_frames_in_chunks_are_the_same_as_dicts(template, timing):
    frame = payments(900)
    frame = frame.drop(columns=[name for name in ("at", "known_at") if name not in timing.values()])
    X, y, timing = frame.drop(columns="label"), frame["label"], {**timing, "target": None}
    by_frame, by_dict = (ocmo.ThresholdClassifier(template.clone()) for _ in range(2))
    chunks = ((X[start : start + 70], y[start : start + 70]) for start in range(0, len(y), 70))
    first = progressive(by_frame, chunks, **timing)
    second = progressive(by_dict, zip(X.to_dict("records"), y, strict=True), **timing)
    assert first.confusion == second.confusion
    assert state_of(by_frame.classifier) == state_of(by_dict.classifier)
    expected = [by_dict.score_one(x) for x in X.to_dict("records")[:40]]
    for rows in X[:40], pl.from_pandas(X[:40]), pa.Table.from_pandas(X[:40]):
        assert np.asarray(by_frame.score_many(rows)) == pytest.approx(expected)


def test_boosted_finds_bursts_nights_and_new_accounts_with_no_set_up():
    frame = payments(12_000)
    assert progressive(ocmo.ThresholdClassifier(cpe.Boosted()), frame, **TIMING).value > 0.85


def test_a_river_model_can_opt_in():
    model = cpe.WithHistory(linear_model.LogisticRegression())
    model.learn_one({"amount": 1.0, "opened": FRIDAY}, True)
    assert set(model.model.weights) == {"amount", "opened:hour", "opened:weekday"}


def test_a_frozen_model_goes_on_counting_events():
    frame, model = payments(12_000), ocmo.ThresholdClassifier(cpe.Boosted())
    progressive(model, frame[:10_000], **TIMING)
    assert progressive(model.steady(), frame[10_000:], **TIMING).value > 0.85


@each("template", MODELS)
def test_a_refused_event_is_not_counted(template):
    model = ocmo.ThresholdClassifier(template.clone())
    model.learn_one({"card": "a"}, True)
    with refused(model, "feature 'amount' is inf"):
        model.serve_one({"card": "a", "amount": math.inf}, at=5)
    with refused(model, "feature 'amount' is inf"):
        model.learn_one({"card": "a", "amount": math.inf}, True)


def test_pending_decisions_survive_a_restart_and_another_models_do_no_harm():
    model, x = ocmo.ThresholdClassifier(cpe.Boosted(hash_bits=8)), {"card": "a", "opened": FRIDAY}
    joiner = ocmo.consumers.LabelJoiner(model, window=10, missing=False)
    joiner.decide(1, x, at=0)
    resumed = pickle.loads(pickle.dumps(joiner))
    for one in joiner, resumed:
        one.decide(2, x, at=20)
    assert state_of(resumed.model) == state_of(model)
    model.learn_one(x, True, served=ocmo.ThresholdClassifier().serve_one({"card": "a"}))
    assert model.confusion.total == 2


@pytest.mark.parametrize("as_rows", [False, True])
def test_other_models_leave_datetimes_out_and_say_so(as_rows):
    frame, with_dates, without = payments(50), cpe.Logistic(), cpe.Logistic()
    without.learn_many(frame[["amount"]], frame["label"])
    X, y = frame[["opened", "amount"]], frame["label"]
    with pytest.warns(UserWarning, match="feature 'opened' is a datetime, which this model leaves out"):
        with_dates.learn_many(X, y) if as_rows else train(
            with_dates, zip(X.to_dict("records"), y, strict=True)
        )
    assert state_of(with_dates) == state_of(without)


def test_a_reader_turns_text_into_datetimes():
    reader = features.Reader(dates="opened")
    assert reader.transform_one({"opened": "2025-01-31T10:30+01:00"}) == {"opened": FRIDAY}
    assert reader.transform_one({"opened": "n/a"}) == {}
    with pytest.raises(ValueError, match="feature 'opened': a time must be"):
        reader.transform_one({"opened": "soon"})
