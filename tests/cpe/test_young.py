"""`Boosted` in a stream where only positives are reported."""

import contextlib
import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo.base.entities import tag_name
from ocmo.base.links import logit
from ocmo.consumers import LabelJoiner
from ocmo.cpe import Boosted, Calibrated, WithHistory
from ocmo.cpe.boosted.young._columns import Columns
from ocmo.persist.saved import from_bytes, to_bytes
from tests.helpers import state_of

START = 1.7e9
GAP = 600.0
WINDOW = 1500 * GAP
N = 2400


def payments(n=N, seed=0):
    """A terminal is compromised for 400 events, and then another. Reports come within 150 events."""
    rng = np.random.default_rng(seed)
    for number in range(n):
        terminal = int(rng.integers(12))
        x = {"terminal": f"t{terminal}", "amount": float(rng.lognormal(3)), "items": int(rng.integers(4))}
        is_fraud = rng.random() < (0.9 if terminal == number // 400 % 12 else 0.005)
        yield x, number + int(rng.integers(1, 150)) if is_fraud else None


PAYMENTS = list(payments(N + 200))
FRAUDS = np.array([due is not None for _, due in PAYMENTS])


def run(joiner, start=0, stop=N, stream=PAYMENTS, w=1.0):
    reports = {}
    for number, (_, due) in enumerate(stream):
        reports.setdefault(due, []).append(number)
    scores = []
    for number in range(start, stop):
        at = START + GAP * number
        for reported in reports.get(number, ()):
            joiner.label(reported, True, at)
        scores.append(joiner.decide(number, stream[number][0], at, w=w).score)
    return np.array(scores)


def joiner_of(model):
    return LabelJoiner(ocmo.ThresholdClassifier(model), WINDOW, missing=False)


@pytest.fixture(scope="module")
def served():
    joiner = joiner_of(Boosted())
    return joiner, run(joiner)


@pytest.fixture
def joiner(served):
    return copy.deepcopy(served[0])


def share_of(model):
    return model.classifier._inner.share


def test_a_terminal_scores_high_soon_after_its_first_reports(served):
    joiner, scores = served
    is_late = (np.arange(N) > 1200) & (np.arange(N) % 400 > 150)
    assert scores[is_late & FRAUDS[:N]].mean() > 0.45
    assert scores[is_late & ~FRAUDS[:N]].mean() < 0.06
    assert share_of(joiner.model) > 0.6


def test_the_same_seed_gives_the_same_scores_in_any_order_of_features_and_unit_of_weight(served):
    _, scores = served
    reordered = [(dict(reversed(x.items())), due) for x, due in PAYMENTS]
    np.testing.assert_array_equal(run(joiner_of(Boosted()), stop=500), scores[:500])
    np.testing.assert_allclose(run(joiner_of(Boosted()), stop=500, stream=reordered), scores[:500], atol=1e-4)
    np.testing.assert_allclose(run(joiner_of(Boosted()), stop=500, w=2.0**100), scores[:500], atol=0.02)


def test_a_report_that_has_not_come_changes_no_score(served):
    without = [(x, None if due and due >= 500 else due) for x, due in PAYMENTS]
    scores = run(joiner_of(Boosted()), stop=600, stream=without)
    np.testing.assert_array_equal(scores[:500], served[1][:500])
    assert not np.array_equal(scores[500:], served[1][500:600])


def test_a_report_moves_the_next_score_and_taking_it_back_undoes_that(joiner):
    now = START + GAP * (N - 1)
    x = {"terminal": "t11", "amount": 20.0, "items": 1}
    good = [n for n in range(N - 150, N) if PAYMENTS[n][0]["terminal"] == "t11" and not FRAUDS[n]]
    before = joiner.model.score_one(x)
    weights = joiner.model.classifier.export_state()["young"]["forest"]["report_weights"]
    for number in good:
        joiner.label(number, True, now)
    assert joiner.model.score_one(x) > 3 * before
    for number in good:
        joiner.label(number, False, now)
    assert joiner.model.score_one(x) == pytest.approx(before, rel=1e-6)
    after = joiner.model.classifier.export_state()["young"]["forest"]["report_weights"]
    np.testing.assert_array_equal(after, weights)


def test_a_stream_without_reports_has_no_young_trees():
    model = Boosted()
    model.warm_up(arrays=False)
    run(LabelJoiner(ocmo.ThresholdClassifier(model), 50 * GAP, missing=False, wait=True), stop=100)
    assert model.export_state()["young"] is None
    assert model.vectorised


@pytest.mark.parametrize(
    "copied", [lambda thing: from_bytes(to_bytes(thing, allow_pickle=False)), pickle.dumps]
)
@pytest.mark.parametrize("stop", [2, 700])
def test_a_saved_joiner_resumes_exactly(served, copied, stop):
    joiner = joiner_of(Boosted())
    run(joiner, stop=stop)
    saved = copied(joiner)
    resumed = pickle.loads(saved) if isinstance(saved, bytes) else saved
    np.testing.assert_array_equal(run(resumed, stop, stop + 300), served[1][stop : stop + 300])


def test_an_error_undoes_all_even_the_young_trees_themselves(joiner):
    for own, start in (joiner, N), (joiner_of(Boosted()), 0):
        before = state_of(own.model)
        with contextlib.suppress(KeyError), own.model.undone_on_error():
            run(own, start, start + 100)
            assert state_of(own.model) != before
            raise KeyError
        assert state_of(own.model) == before


def test_a_bad_event_changes_nothing(joiner):
    before = state_of(joiner.model)
    with pytest.raises((TypeError, ValueError), match="amount"):
        joiner.model.serve_one({"terminal": "t1", "amount": [1]})
    assert state_of(joiner.model) == before


def test_frames_equal_events(joiner):
    events = [x for x, _ in PAYMENTS[N : N + 60]]
    frame = pd.DataFrame(events)
    labels = FRAUDS[N : N + 60]
    times = START + GAP * np.arange(N, N + 60)
    model = joiner.model
    before = state_of(model)
    np.testing.assert_allclose(model.classifier.score_many(frame), [model.score_one(x) for x in events])
    assert state_of(model) == before
    by_event = copy.deepcopy(model)
    model.learn_many(frame, labels, at=times)
    for x, label, at in zip(events, labels, times, strict=True):
        by_event.learn_one(x, label, at=at)
    assert state_of(model.classifier) == state_of(by_event.classifier)


def test_reasons_add_up_and_name_the_figures(joiner):
    x = {"terminal": "t5", "amount": 20.0, "items": 1}
    served = joiner.model.serve_one(x, START + GAP * N)
    for _ in range(5):
        joiner.model.serve_one(x, START + GAP * N)
    for reasons, score in [
        (joiner.model.explain_one(x, served=served), served.score),
        (joiner.model.explain_one(x), joiner.model.score_one(x)),
    ]:
        assert reasons.baseline + sum(reasons.contributions.values()) == pytest.approx(logit(score), abs=1e-3)
        assert reasons.top(1)[0][0] == "terminal"
        assert reasons.figures[0].name.startswith("terminal: ")
        assert "report" in reasons.figures[0].name
        assert reasons.figures[0].value > 0
    strengths = joiner.model.classifier.strengths()
    assert "report" in max(strengths, key=strengths.get)


def test_the_steady_counts_are_those_of_the_blended_score(served, joiner):
    scores, counts = joiner.model.classifier.settle_down()
    recency = np.arange(N) ** 2.0
    for side, is_side in enumerate([~FRAUDS[:N], FRAUDS[:N]]):
        expected = np.average(served[1][is_side], weights=recency[is_side])
        assert np.average(scores, weights=counts[:, side]) == pytest.approx(expected, abs=0.06)


def test_a_steady_copy_hears_of_reports_but_fits_no_tree(joiner):
    steady = joiner.model.steady()
    leaves = steady.classifier.export_state()["young"]["forest"]["leaves"]
    frozen = LabelJoiner(steady, WINDOW, missing=False)
    x = {"terminal": "t11", "amount": 20.0, "items": 1}
    for number in range(40):
        assert not frozen.decide(number, x, START + GAP * (N + number)).label
    for number in range(20, 40):
        frozen.label(number, True, START + GAP * (N + 40))
    assert frozen.decide(40, x, START + GAP * (N + 40)).label
    np.testing.assert_array_equal(steady.classifier.export_state()["young"]["forest"]["leaves"], leaves)


def test_the_young_trees_fade_under_plain_labels_and_return_with_reports(joiner):
    model = joiner.model
    for number in range(1300):
        model.learn_one(PAYMENTS[number][0], FRAUDS[number])
    assert share_of(model) < 0.01
    run(joiner, N, N + 100)
    assert share_of(model) > 0.3


def test_a_model_that_has_been_taught_much_is_not_diluted_by_trees_that_know_little():
    model = ocmo.ThresholdClassifier(Boosted())
    stream = [({"n": number % 10 / 1.0}, number + 5 if number % 10 == 0 else None) for number in range(3000)]
    for x, due in stream:
        model.learn_one(x, due is not None)
    scores = run(LabelJoiner(model, WINDOW, missing=False), stop=150, stream=stream)
    assert 0 < share_of(model) < 0.15
    assert scores[::10].min() > 0.8


@pytest.mark.parametrize("wrapper", [Calibrated, WithHistory])
def test_young_trees_work_inside_a_wrapper(wrapper):
    joiner = joiner_of(wrapper(Boosted()))
    run(joiner, stop=300)
    forest = joiner.model.classifier.model.export_state()["young"]["forest"]
    assert forest["n_events"] == 299
    assert forest["report_weights"].sum() == sum(due is not None and due < 300 for _, due in PAYMENTS[1:])


def test_a_forgotten_entity_loses_its_reports_and_a_forgotten_tag_its_column():
    tag = tag_name("tags", "secret")
    joiner = joiner_of(Boosted())
    run(joiner, stop=300, stream=[(x | {tag: 1.0}, due) for x, due in PAYMENTS])
    model = joiner.model.classifier
    x = {"terminal": "t0"}
    assert model.history_figures(x, None)["terminal: reports this week"] > 1
    column = 1 + model.export_state()["young"]["columns"]["names"].index(tag)
    model.forget("terminal", "t0")
    model.forget("tags", "secret")
    assert model.history_figures(x, None)["terminal: reports this week"] == 0
    young = from_bytes(to_bytes(model)).export_state()["young"]
    assert tag not in young["columns"]["names"]
    assert not young["forest"]["values"][column].any()


def test_ids_and_amounts_can_be_named():
    joiner = joiner_of(Boosted(ids=("items",), amounts=["amount"]))
    run(joiner, stop=50)
    names = set(from_bytes(to_bytes(joiner.model.classifier)).strengths())
    assert {"items: reports this week", "amount: against the usual for items", "amount", "@at:hour"} <= names
    assert "terminal: reports this week" not in names
    assert repr(joiner.model.classifier.clone()) == "Boosted(ids=['items'], amounts=['amount'])"


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"ids": "card"}, "ids must be"),
        ({"ids": ["a"], "amounts": ["a"]}, "both"),
        ({"ids": range(13)}, "12"),
    ],
)
def test_bad_names_are_refused_at_once(names, cause):
    with pytest.raises(ValueError, match=cause):
        Boosted(**names)


def test_only_the_horizon_member_has_the_figures_that_come_late_and_only_the_young_trees_the_others(joiner):
    saved = joiner.model.classifier.export_state()
    young = set(saved["young"]["columns"]["names"])
    late = {name for name, _ in saved["model"]["names"]}
    assert young & late == {"amount", "items", "@at:hour", "@at:weekday"}


def test_a_column_is_for_a_frequent_number_and_there_is_a_limit():
    columns = Columns()
    for number in range(100):
        columns.survey({"often": 1.0, f"word {number % 20}": 1.0, "text": "a", "blank": None})
    assert columns.names == ["often"]
    assert math.isnan(columns.numbers_of({"often": "a string"})[0])
    assert math.isnan(columns.numbers_of({"often": None})[0])
    for _ in range(4):
        columns.survey(dict.fromkeys(range(1000), 1.0))
    assert len(columns.names) == 128
