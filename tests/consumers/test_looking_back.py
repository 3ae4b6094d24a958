"""A past decision is looked up, and an entity is forgotten."""

import io
import json

import pytest

import ocmo
from ocmo import cpe, thresholds
from ocmo.consumers import LabelJoiner, consume
from tests.consumers import traffic

CARD = "4929-secret"


def test_a_decision_keeps_the_reasons_that_it_had():
    joiner = LabelJoiner(ocmo.ThresholdClassifier(), 400, explain=1, wait=False)
    for at in range(300):
        joiner.decide(at, {"a": at * 37 % 100, "b": at * 11 % 100}, at)
        joiner.label(at, at * 37 % 100 > 80, at)
    x = {"a": 99, "b": 99}
    decision = joiner.decide("alert", x, 300)
    then = dict(joiner.model.explain_one(x).top(1))
    for at in range(301, 650):
        joiner.decide(at, {"a": at * 37 % 100, "b": at * 11 % 100}, at)
        joiner.label(at, at * 11 % 100 > 80, at)
    assert dict(joiner.model.explain_one(x).top(1)) != then
    assert joiner.lookup("alert") == (True, *decision[1:], None, 300, None, then, [])
    joiner.label("alert", True, 660)
    joiner.advance(1000)
    assert ocmo.from_bytes(ocmo.to_bytes(joiner)).lookup("alert") == (*decision, None, 300, True, then, [])
    joiner.advance(1100)
    assert joiner.lookup("alert") is None


def test_a_model_without_reasons_is_refused_at_once():
    with pytest.raises(ValueError, match="reasons"):
        LabelJoiner(ocmo.ThresholdClassifier(cpe.Precomputed("p")), 5, explain=2)


def test_a_retry_gets_its_first_answer_even_if_the_event_is_not_kept():
    joiner = LabelJoiner(ocmo.ThresholdClassifier(cpe.Precomputed("p")), 5, False, explore=1e-6)
    first = joiner.decide(1, {"p": 0.1}, 0)
    joiner.pin(0.01)
    assert (joiner.stats()["pending"], joiner.decide(1, {"p": 0.1}, 1)) == (0, first)


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_forgotten_entity_is_nowhere_and_the_others_go_on(tmp_path, is_on_disk):
    model = ocmo.ThresholdClassifier(rule=thresholds.Segmented("card", "f1"))
    joiner = LabelJoiner(model, 20, False, store=tmp_path / "store" if is_on_disk else None)
    for at in range(60):
        joiner.decide(at, {"card": CARD if at % 3 else 17.0, "amount": at}, at)
    if is_on_disk:
        joiner.checkpoint()
    assert CARD.encode() in ocmo.to_bytes(joiner)
    assert (joiner.forget("card", CARD), joiner.forget("amount", CARD)) == (14, 0)
    assert not any(CARD.encode() in data for data in [ocmo.to_bytes(joiner), *files_in(tmp_path)])
    assert (joiner.lookup(59), joiner.lookup(57).at) == (None, 57)
    assert joiner.forget("card", "17") == 7
    joiner.decide(60, {"card": 3, "amount": 1}, 60)
    joiner.flush()
    assert (joiner.stats()["learned"], joiner.stats()["failed"]) == (40, 0)


@pytest.mark.parametrize("width", range(0, 40, 4))
def test_no_copy_of_a_row_that_has_moved_in_the_store_outlives_a_forget(tmp_path, width):
    joiner = LabelJoiner(ocmo.ThresholdClassifier(cpe.Precomputed("p")), 20, False, store=tmp_path / "store")
    for at in range(120):
        joiner.decide(at, {"card": CARD if at % 3 else "x" * width, "p": 0.1}, at)
    joiner.forget("card", CARD)
    assert not any(CARD.encode() in data for data in files_in(tmp_path))


def files_in(folder):
    return [path.read_bytes() for path in folder.iterdir()]


def test_controls_forget_and_change_the_metric_and_that_outlives_a_restart(tmp_path):
    def run(*sent):
        refused = io.StringIO()
        options = {"checkpoint": tmp_path / "state", "keep_checkpoints": 0, "control": True}
        models = consume(traffic.joiner(), sent, io.StringIO(), dead_letters=refused, **options)
        return models, [json.loads(line)["reason"] for line in refused.getvalue().splitlines()]

    def event(id, key):
        return {"id": id, "key": key, "at": id, "x": {"card": CARD}}

    models, reasons = run(
        event(1, "a"),
        event(2, "b"),
        {"control": "forget", "feature": "card", "value": CARD, "key": "a"},
        {"control": "metric", "metric": "f2"},
        {"control": "metric", "metric": "f2 or so"},
        {"control": "forget", "feature": "card"},
    )
    assert [models[key].stats()["pending"] for key in "ab"] == [0, 1]
    assert ["f2 or so" in reasons[0], '"value"' in reasons[1]] == [True, True]
    models, _ = run(event(3, "b"), event(4, "new"), {"control": "forget", "feature": "card", "value": CARD})
    assert [models[key].stats()["metric"] for key in ("b", "new")] == ["f2", "f2"]
    assert not any(CARD.encode() in data for data in files_in(tmp_path))


@pytest.mark.parametrize(("shared", "is_said"), [(False, True), (True, False)])
def test_a_budget_for_each_key_says_so(caplog, shared, is_said):
    model = ocmo.ThresholdClassifier(cpe.Precomputed("p"), "alerts=10/1d")
    consume(LabelJoiner(model, 5), [], io.StringIO(), shared=shared)
    assert ("the budget applies to each key" in caplog.text) == is_said


def test_a_shared_model_refuses_a_backfill_whose_events_wait():
    start = ocmo.consumers.PerKey(traffic.joiner())
    start.reading = {"id": "payment"}
    with pytest.raises(ValueError, match="no label would find"):
        consume(traffic.joiner(), [], io.StringIO(), start=start, shared=True)
