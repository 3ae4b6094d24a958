"""The consumer with no broker, as a Python call."""

import datetime
import io
import json

import numpy as np
import pytest
from river import linear_model

import ocmo
from ocmo.common.files import exclusive
from ocmo.consumers import LabelJoiner, PerKey, consume
from tests.consumers import traffic
from tests.helpers import linear_events, state_of, train

SENT = traffic.messages(300)
EVENT = {"id": 1, "at": 0, "x": {"a": 1}}


def run(messages, joiner=None, **options):
    output, dead = io.StringIO(), io.StringIO()
    models = consume(joiner or traffic.joiner(), messages, output, dead_letters=dead, **options)
    return models, *([json.loads(line) for line in file.getvalue().splitlines()] for file in (output, dead))


def test_it_equals_a_joiner_per_key():
    template, twins, expected = traffic.joiner(), {}, []
    for message in SENT:
        twin, id = twins.setdefault(message["key"], traffic.joiner()), message["id"]
        if "x" in message:
            decision = twin.decide(str(id), message["x"], message["at"])
            expected.append({"id": id, "key": message["key"], **decision._asdict()})
        else:
            twin.label(str(id), message["y"], message["at"])
    models, decisions, dead = run(SENT, template, max_live=3)
    assert (decisions, dead) == (expected, [])
    assert {key: joiner.stats() for key, joiner in models.items()} == {
        key: twins[key].stats() for key in twins
    }
    assert state_of(template) == state_of(traffic.joiner())


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"{oops", "not JSON"),
        (b"\xff\xfe", "not JSON in UTF-8"),
        (b"[" * 100_000, "not JSON"),
        (b"[1]", "JSON object"),
        (b"9" * (2**24 + 1), "longer than"),
        ({"id": 1, "at": 0}, "neither"),
        ({**EVENT, "id": None}, '"id" must be'),
        ({**EVENT, "id": "x" * 2000}, '"id" must be'),
        ({**EVENT, "key": 1.5}, '"key" must be'),
        ({**EVENT, "at": None}, "no time"),
        ({**EVENT, "at": "soon"}, "ISO 8601"),
        ({**EVENT, "at": float("nan")}, "a time must be"),
        ({**EVENT, "x": [1]}, '"x" must be'),
        ({**EVENT, "x": {"a": [1]}}, "'a' is nested"),
        ({**EVENT, "x": {"a": object()}}, "'a' is nested"),
        ({**EVENT, "key": "new", "x": {"a": float("inf")}}, "feature 'a'"),
        ({**EVENT, "key": "shop-1", "at": 1e9, "x": {"a": 10**400}}, "feature 'a'"),
        ({**EVENT, "key": "shop-1", "y": "maybe"}, "label 'maybe'"),
        ({**EVENT, "y": float("nan")}, "missing"),
        ({**EVENT, "y": [1]}, '"y" must be'),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_message_is_a_dead_letter_and_changes_nothing(bad, reason):
    models, decisions, (letter,) = run([*SENT[:20], bad, *SENT[20:60]])
    assert reason in letter["reason"]
    assert letter["line"] == 21
    assert letter["message"]
    clean_models, clean_decisions, _ = run(SENT[:60])
    assert (decisions, traffic.states(models)) == (clean_decisions, traffic.states(clean_models))


def test_ids_times_and_labels_in_their_usual_spellings():
    noon = datetime.datetime(2025, 1, 1, 12, tzinfo=datetime.UTC)
    messages = [
        '\ufeff{"id": 7, "key": 5, "at": "2025-01-01T12:00:00Z", "x": {"a": null, "b": "é", "c": NaN}}\r\n',
        "",
        {"id": "7", "key": "5", "at": "2025-01-01T13:00:09+01:00", "y": " Yes"},
        {"id": 'say "8"\n', "key": 5, "at": noon, "x": {"a": np.float32(1)}, "y": -1},
        {"id": 9, "key": 5, "at": noon.timestamp() + 1, "x": {}, "y": 0},
        {"id": 10, "key": 5, "at": "2025-01-02", "x": {}},
    ]
    models, decisions, dead = run(messages)
    assert dead == []
    assert [decision["id"] for decision in decisions] == [7, 'say "8"\n', 9, 10]
    assert tuple(models["5"].model.confusion) == (0, 0, 1, 2)
    assert models["5"].stats()["unlabelled"] == 0


def test_with_a_positive_label_all_others_are_negative():
    joiner = LabelJoiner(ocmo.ThresholdClassifier(pos_label="fraud"), 0)
    labels = ["fraud", "ok", "FRAUD", "refund", True]
    models, _, dead = run([{"id": id, "at": 0, "x": {}, "y": y} for id, y in enumerate(labels)], joiner)
    models[""].flush()
    assert (tuple(models[""].model.confusion), dead) == ((0, 0, 3, 2), [])


@pytest.mark.parametrize("second", [SENT, SENT[100:], SENT[:50]], ids=["replayed", "continued", "shorter"])
def test_a_run_resumes_from_its_checkpoint(tmp_path, second):
    path = tmp_path / "state.ocmo"
    decisions = [run(part, checkpoint=path, max_live=3)[1] for part in (SENT[:100], second, SENT[:100])]
    whole = SENT[:100] if len(second) < 100 else SENT
    models, expected, _ = run(whole)
    assert decisions[0] + decisions[1] == expected
    assert decisions[2] == []
    assert traffic.states(ocmo.load(path)) == traffic.states(models)


def test_an_input_that_differs_from_the_checkpoints_is_refused(tmp_path):
    path = tmp_path / "state.ocmo"
    run(SENT[:50], checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="first 50 messages differ"):
        run(SENT[:10] + SENT[11:], checkpoint=path)
    assert path.read_bytes() == before


def test_new_settings_take_effect_and_another_model_is_reported(tmp_path, caplog):
    run(SENT[:50], checkpoint=tmp_path / "state")
    changed = LabelJoiner(ocmo.ThresholdClassifier(metric="mcc"), 7)
    models, _, _ = run([*SENT, {**EVENT, "key": "new"}], changed, checkpoint=tmp_path / "state")
    assert [(models[key].window, models[key].stats()["metric"]) for key in ("shop-1", "new")] == [
        (7, "f1"),
        (7, "mcc"),
    ]
    assert caplog.text.count("saved keys keep") == 1


def test_it_starts_from_trained_models_or_joiners():
    history = PerKey(ocmo.ThresholdClassifier())
    train(history["shop-0"], linear_events(100))
    models, decisions, _ = run(SENT[:2], start=history)
    assert [decision["score"] for decision in decisions] == [history["shop-0"].score_one(SENT[0]["x"]), 0.5]
    assert list(history) == ["shop-0"]
    assert run(SENT[2:], start=models)[1] == run(SENT, start=history)[1][2:]


def test_mistakes_are_refused_before_any_message_is_read(tmp_path):
    path = tmp_path / "model.ocmo"
    ocmo.save(ocmo.ThresholdClassifier(), path)
    foreign = LabelJoiner(ocmo.ThresholdClassifier(linear_model.LogisticRegression()), 1)
    for options, match in [
        ({"checkpoint": path}, "no checkpoint of a consumer"),
        ({"checkpoint": tmp_path / "no" / "such"}, "no folder"),
        ({"checkpoint": tmp_path / "new", "joiner": foreign}, "allow_pickle"),
        ({"joiner": ocmo.ThresholdClassifier()}, "needs a LabelJoiner"),
        ({"start": ocmo.ThresholdClassifier()}, "must be a PerKey"),
    ]:
        messages = iter(SENT)
        with pytest.raises((ValueError, TypeError, OSError), match=match):
            run(messages, **options)
        assert next(messages) == SENT[0]
    with exclusive(path), pytest.raises(ValueError, match="in use"):
        run(SENT, checkpoint=path)
    with pytest.raises(TypeError, match="open file"):
        run("events.jsonl")


def test_no_checkpoint_covers_a_decision_that_was_not_written(tmp_path):
    class Full(io.StringIO):
        def write(self, text):
            if self.tell() > 2000:
                raise OSError("disk full")
            return super().write(text)

    path, output = tmp_path / "state", Full()
    with pytest.raises(OSError, match="disk full"):
        consume(traffic.joiner(), SENT, output, checkpoint=path, checkpoint_every=0)
    consume(traffic.joiner(), SENT, rest := io.StringIO(), checkpoint=path)
    decisions = set((output.getvalue() + rest.getvalue()).encode().splitlines())
    assert (decisions, traffic.states(ocmo.load(path))) == traffic.undisturbed(SENT)
