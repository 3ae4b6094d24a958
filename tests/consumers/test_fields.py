"""Flat records."""

import io
import json

import pytest

import ocmo
from ocmo.cli import main
from ocmo.consumers import LabelJoiner, consume
from tests.consumers import traffic
from tests.consumers.test_merging import EVENTS, LABELS, SENT, run

FIELDS = {"id": "order", "time": "when", "key": "shop", "label": "fraud"}


def flat(message):
    names = {"id": "order", "at": "when", "key": "shop", "y": "fraud"}
    return {names[role]: value for role, value in message.items() if role != "x"} | message.get("x", {})


def features_of(record, **options):
    joiner = LabelJoiner(ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p")), 10)
    models = consume(joiner, [record], io.StringIO(), fields=FIELDS, **options)
    (model,) = (model for _, model in models.items())
    return model._ledger.pending.first().x


def test_flat_records_give_what_messages_do():
    expected = run(SENT)
    assert run(map(flat, SENT), fields=FIELDS) == expected
    every_field = dict.fromkeys([*flat(EVENTS[0]), "fraud"])
    assert run((every_field | flat(message) for message in SENT), fields=FIELDS) == expected


def test_reports_need_no_label_field_and_may_have_a_time_of_their_own(caplog):
    reports = [
        {"order": one["id"], "shop": one["key"], "when": 0, "filed": one["at"], "by": "a"} for one in LABELS
    ]
    fields = {"id": "order", "time": "when", "key": "shop", "label_time": "filed"}
    assert run(map(flat, EVENTS), labels=reports, fields=fields) == run(SENT)
    assert "reports a positive" in caplog.text
    with pytest.raises(ValueError, match="need --label-field"):
        run([], fields=fields)


def test_nested_fields_are_named_by_their_paths_and_lists_are_left_out(caplog):
    record = {
        "order": 1,
        "when": 0,
        "shop": "a",
        "fraud": True,
        "p": 0.5,
        "card": {"bin": "4929"},
        "items": [1],
    }
    assert features_of(record) == {"p": 0.5, "card.bin": "4929"}
    assert "'items' is a list" in caplog.text
    assert features_of(record, one_model=True) == {"p": 0.5, "card.bin": "4929", "shop": "a"}


@pytest.mark.parametrize(
    ("record", "fields", "reason"),
    [
        ({"Order": 1, "when": 0, "a": 1}, FIELDS, "no 'order' for its id; it has 'Order'"),
        ({"order": 1, "a": 1}, FIELDS, "no 'when' for its time"),
        ({"order": 1.5, "when": 0, "a": 1}, FIELDS, '"order" must be'),
        ({"order": 1, "when": 0, "a": 1}, None, "--id-field"),
        (json.loads('{"a":' * 40 + "1" + "}" * 40), FIELDS, "nested more than"),
    ],
)
def test_a_record_that_does_not_fit_is_a_dead_letter(record, fields, reason):
    refused = io.StringIO()
    assert run([record], fields=fields, dead_letters=refused) == ([], {})
    assert reason in json.loads(refused.getvalue())["reason"]


def test_a_misspelt_role_is_refused():
    with pytest.raises(ValueError, match="got 'at'"):
        run([], fields=FIELDS | {"at": "when"})


def test_the_command_takes_flat_events_and_a_file_of_labels(tmp_path, monkeypatch):
    (tmp_path / "labels").write_bytes(traffic.as_lines(map(flat, LABELS)))
    monkeypatch.setattr("sys.stdin", io.StringIO(traffic.as_lines(map(flat, EVENTS)).decode()))
    options = [f"--{role}-field={name}" for role, name in FIELDS.items()]
    options += [f"--labels-file={tmp_path / 'labels'}", f"--output={tmp_path / 'out'}"]
    assert main(["consume", *traffic.OPTIONS, *options]) == 0
    assert (tmp_path / "out").read_bytes().splitlines() == run(SENT)[0]
