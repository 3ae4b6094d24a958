import copy
import math
import pickle

import numpy as np
import pytest

from ocmo.base.maturity import Maturity, Report
from ocmo.features import report_history
from ocmo.features.report_history import ReportHistory, readable
from tests.helpers import state_of

DAY = 86_400.0
START = 1.7e9
SPANS = {"hour": DAY / 24, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "year": 365 * DAY}


def figures_of(history, x, at=None):
    figures = history.look(x, at)
    return dict(zip(figures.names, figures.values.tolist(), strict=True))


def serve(history, x, at):
    history.commit(history.look(x, at))


def report(history, x, since, weight=1.0):
    history.hear_report(x, Report(since, since, weight))


def same(figures):
    return pytest.approx(figures, rel=1e-4, abs=1e-5, nan_ok=True)


def slow_figures(key, x, now, events, reported):
    """From every event so far and every reported one, each as (x, time)."""

    def own(some):
        return [(other, time) for other, time in some if other[key] == x[key]]

    def faded(some, span):
        return sum(0.5 ** ((now - time) / SPANS[span]) for _, time in some)

    def days_since(some):
        return min(((now - time) / DAY for _, time in some), default=math.nan)

    found = {}
    for span in SPANS:
        expected = faded(own(events), span) * faded(reported, span) / (faded(events, span) + 1)
        found[f"events this {span}"] = faded(own(events), span)
        found[f"report rate this {span}"] = (faded(own(reported), span) + 0.5) / (expected + 0.5)
    found["reports this week"] = faded(own(reported), "week")
    found["reports this month"] = faded(own(reported), "month")
    found["days since its last event"] = days_since(own(events))
    found["days since its last reported event"] = days_since(own(reported))
    usual = math.nan
    for count, (other, _) in enumerate(own(events), 1):
        amount = math.log1p(other["amount"])
        usual = amount if count == 1 else usual + (amount - usual) / min(count, 100)
    found = {f"{key}: {name}": value for name, value in found.items()}
    return found | {f"amount: against the usual for {key}": math.log1p(x["amount"]) - usual}


@pytest.mark.parametrize("seed", range(2))
def test_the_kernels_agree_with_a_slow_twin(seed):
    rng = np.random.default_rng(seed)
    history = ReportHistory(["card", "shop"], ["amount"])
    events, reported, now = [], [], START
    for _ in range(250):
        now += rng.exponential(DAY / 5)
        x = {"card": int(rng.integers(20)), "shop": "aé"[rng.integers(2)], "amount": rng.exponential(50)}
        slow = slow_figures("card", x, now, events, reported) | slow_figures("shop", x, now, events, reported)
        assert figures_of(history, x, now) == same(slow)
        serve(history, x, now)
        events.append((x, now))
        old = events[rng.integers(len(events))]
        if rng.random() < 0.3 and old not in reported:
            history.hear_report(old[0], Report(old[1], now, rng.uniform(0.5, 20)))
            reported.append(old)


def busy(n=300, history=None, start=START, gap=600.0):
    history = history or ReportHistory()
    for row in range(n):
        x = {"card": f"c{row % 7}", "amount": row * 37 % 101 + 0.5}
        serve(history, x, None if start is None else start + gap * row)
        if row % 10 == 0:
            report(history, x, (start or 0.0) + gap * row)
    return history


@pytest.mark.parametrize("start", [START, 0.0, None])
@pytest.mark.parametrize("card", ["c3", "new"])
@pytest.mark.parametrize("age", [0, 200])
def test_a_report_that_is_taken_back_leaves_no_trace(start, card, age):
    told, x = busy(start=start, gap=1.0), {"card": card}
    serve(told, x, start and start + 300)
    untold = copy.deepcopy(told)
    first = start or 0.0
    told.hear_report(x, Report(first + 300 - age, first + 300, 2.0))
    assert figures_of(told, x) != same(figures_of(untold, x))
    for history in told, untold:
        serve(history, x, start and start + 301)
    told.hear_report(x, Report(first + 300 - age, first + 301, -2.0))
    assert figures_of(told, x) == same(figures_of(untold, x))


def test_looking_changes_nothing_and_names_are_cached():
    history = busy()
    before = state_of(history.export())
    first = history.look({"card": "new", "other": "text"}, START + 1e9)
    assert history.look({}, None).names is first.names
    assert np.isnan(history.look({}, None).values).all()
    assert state_of(history.export()) == before


def test_roles_are_found_whatever_the_order_of_keys():
    rng = np.random.default_rng(0)
    forward, backward = ReportHistory(), ReportHistory()
    for row in range(200):
        x = {"shop": "ab"[row % 2], "card": f"c{row % 9}", "items": row % 5, "gain": rng.normal()}
        x |= {"price": rng.exponential(), "cents": row * 3, "flag": True, "blank": None}
        serve(forward, x, START + row)
        serve(backward, dict(reversed(x.items())), START + row)
    assert forward.ids == ("card", "shop")
    assert forward.amounts == ("cents", "price")
    assert state_of(forward.export()) == state_of(backward.export())


def test_a_wide_event_has_few_figures_and_keeps_its_most_varied_ids():
    rng = np.random.default_rng(0)
    history = ReportHistory()
    for row in range(300):
        x = {f"kind {k}": "ab"[row % 2] for k in range(20)} | {f"sum {k}": rng.random() for k in range(300)}
        serve(history, x | {"terminal": f"t{row % 90}"}, START + row)
    assert history.ids[0] == "terminal"
    assert (len(history.ids), len(history.amounts)) == (12, 3)


def test_a_named_id_may_be_a_number():
    history = ReportHistory(ids=["card"])
    for card in 7, 7.0, "7", np.int32(7), 2**70, None, math.nan:
        serve(history, {"card": card, "shop": "a"}, START)
    assert figures_of(history, {"card": 7})["card: events this day"] == 4
    assert figures_of(history, {"card": 2**70 + 1})["card: events this day"] == 0
    assert history.ids == ("card",)


def test_a_name_that_no_event_has_is_warned_of():
    with pytest.warns(UserWarning, match="events has 'crad', named"):
        busy(history=ReportHistory(["card", "crad"], ["amount"]))


@pytest.mark.parametrize(
    ("ids", "amounts", "message"),
    [
        ("card", None, "must be a list"),
        (range(13), None, "12 features at most"),
        (["a"], ["a"], "both as an id and as an amount"),
        (range(10), list("abcd"), "ids times amounts"),
    ],
)
def test_bad_names_are_refused(ids, amounts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ReportHistory(ids, amounts)


def test_bad_input_is_refused_and_changes_nothing():
    history = busy()
    before = state_of(history.export())
    with pytest.raises(ValueError, match="time must be finite"):
        history.look({}, math.nan)
    with pytest.raises(ValueError, match="times must be finite"):
        report(history, {"card": "c1"}, math.inf)
    with pytest.raises(TypeError, match="'card' is a list"):
        report(history, {"card": []}, START)
    assert state_of(history.export()) == before


@pytest.mark.parametrize("amount", [-5.0, math.inf, math.nan, None, "n/a"])
def test_what_is_no_amount_leaves_the_usual_alone(amount):
    history = ReportHistory(["card"], ["amount"])
    for value in 9, amount:
        serve(history, {"card": "a", "amount": value}, START)
    figures = history.look({"card": "a", "amount": 29}, START)
    assert readable(figures.names, figures.values)["amount: against the usual for card"] == pytest.approx(3)


def test_an_entity_with_a_report_outlives_a_flood(monkeypatch):
    monkeypatch.setattr(report_history, "ENTITIES", 64)
    history = ReportHistory()
    for card in "reported", "silent":
        serve(history, {"card": card}, START)
    report(history, {"card": "reported"}, START)
    for row in range(3000):
        serve(history, {"card": f"once {row}"}, START + 600 * row)
    assert figures_of(history, {"card": "reported"})["card: reports this month"] > 0.5
    assert figures_of(history, {"card": "silent"})["card: events this year"] == 0
    assert figures_of(history, {"card": "once 2999"})["card: events this hour"] == 1
    assert len(history.export()["places"]) == 64


@pytest.mark.parametrize("unit", [1.0, 1e-3, 1e9])
def test_in_another_unit_a_day_is_a_sixtieth_of_the_window(unit):
    history, x = ReportHistory(), {"card": "a"}
    history.follow_maturity(Maturity(0.0, np.array([0.0, 1800 * unit]), np.array([0.0, 1.0]), 0.0))
    serve(history, x, 0.0)
    report(history, x, 0.0)
    figures = figures_of(history, x, 210 * unit)
    assert figures["card: reports this week"] == pytest.approx(0.5)
    assert figures["card: days since its last reported event"] == pytest.approx(7)


@pytest.mark.parametrize("stray", [0.0, -1e300, 1000 * START, 1e300])
def test_a_stray_time_counts_as_the_latest(stray):
    strayed, clean, x = busy(), busy(), {"card": "c1", "amount": 3.0}
    assert not np.isinf(strayed.look(x, stray).values).any()
    serve(strayed, x, stray)
    serve(clean, x, None)
    for history in strayed, clean:
        busy(5, history, START + 600 * 300)
    assert figures_of(strayed, x) == same(figures_of(clean, x))


@pytest.mark.parametrize("stray", [0.0, 1000 * START])
def test_a_stray_first_time_is_got_over(stray):
    strayed, x = ReportHistory(), {"card": "c1"}
    serve(strayed, x, stray)
    report(strayed, x, stray)
    found, clean = figures_of(busy(3000, strayed), x), figures_of(busy(3000), x)
    for figure in "events this day", "report rate this day", "days since its last reported event":
        assert found[f"card: {figure}"] == pytest.approx(clean[f"card: {figure}"], rel=1e-3)


@pytest.mark.parametrize("n_before", [0, 20, 300])
def test_a_copy_goes_on_as_the_original(n_before):
    history = busy(n_before)
    twin = pickle.loads(pickle.dumps(history))
    for one in history, twin:
        busy(100, one, START + 600 * n_before)
    assert state_of(twin.export()) == state_of(history.export())


@pytest.mark.parametrize("place", [-1, 2**18, "twice"])
def test_a_damaged_state_is_refused(place):
    exported = busy().export()
    exported["places"][0] = exported["places"][1] if place == "twice" else place
    with pytest.raises(ValueError, match="damaged"):
        ReportHistory().restore(exported)
