"""The service over HTTP, within this process. tests/cli/test_serve.py has the real server."""

import asyncio
import contextlib
import json
from unittest import mock
from urllib.parse import quote

import pytest
from fastapi.testclient import TestClient

import ocmo
from ocmo import cpe
from ocmo.consumers import LabelJoiner
from ocmo.consumers._metrics import Metrics
from ocmo.consumers.http import _desk, _line
from ocmo.consumers.http._app import application
from ocmo.consumers.http._refusal import Refusal
from ocmo.consumers.http._requests import Request
from ocmo.consumers.http._tokens import Tokens
from ocmo.consumers.service import Service
from tests.consumers import traffic

EVENT = {"id": 1, "at": 0, "x": {"a": 1.5}}
CONTROL = {"Authorization": "Bearer boss"}


@contextlib.contextmanager
def serving(folder, joiner=None, token=None, max_live=1000, **options):
    """It ends as a crash would: with no checkpoint."""
    service = Service(joiner or traffic.joiner(), None, None, **options)
    desk = _desk.Desk(service, folder, 1000, max_live, False)
    desk.open()
    with contextlib.closing(desk), TestClient(application(desk, Tokens(token, "boss"))) as client:
        client.desk = desk
        yield client


def send(client, message):
    return client.post("/events" if "x" in message else "/labels", json=message)


def state(client):
    client.desk.checkpoint()
    return traffic.states(ocmo.load(client.desk._folder / _desk.STATE_FILE))


def test_it_decides_and_learns_as_standard_input_does_through_crashes(tmp_path):
    sent = traffic.messages(180, keys=3)
    decisions = set()
    for part in sent[:60], sent[60:130], sent[130:]:
        with serving(tmp_path, max_live=2) as client:
            answers = [send(client, message) for message in part]
            decisions |= {answer.content for answer in answers if "label" in answer.json()}
    with serving(tmp_path) as client:
        assert (decisions, state(client)) == traffic.undisturbed(sent)


def test_a_retry_gets_the_same_answer_and_is_counted_once(tmp_path):
    sent = [EVENT, {"id": 1, "at": 1, "y": True}, {"id": 9, "at": 1, "y": True}]
    with serving(tmp_path) as client:
        first = [send(client, message).json() for message in sent]
    with serving(tmp_path, LabelJoiner(ocmo.ThresholdClassifier(), 99, False)) as client:
        client.post("/controls", json={"control": "pin", "threshold": 0.1}, headers=CONTROL)
        assert [send(client, message).json() for message in sent] == first
        assert [answer.get("outcome") for answer in first] == [None, "joined", "waiting"]
        assert client.get("/decisions/1").json() == first[0] | {"id": "1", "at": 0, "y": True}
        assert client.desk.service.models[""].stats()["events"] == 1


def test_a_list_gets_a_list_and_a_lookup_needs_its_key(tmp_path):
    with serving(tmp_path, shared=True) as client:
        events = [{"id": "a/b", "key": key, "x": {"a": 1}} for key in ("shop", "other")]
        assert [answer["key"] for answer in client.post("/events", json=events).json()] == ["shop", "other"]
        assert client.post("/events", json=[]).json() == []
        assert client.get("/decisions/a/b?key=shop").json()["y"] is None
        assert "?key=" in client.get("/decisions/a/b").json()["error"]
        assert "ocmo_events_total 2.0" in client.get("/metrics").text
        assert client.get("/health").json() == {"status": "ok"}
        assert set(client.get("/openapi.json").json()["paths"]) >= {"/events", "/labels", "/decisions/{id}"}


def test_an_id_with_a_line_break_is_looked_up_as_itself(tmp_path):
    ids = ["7", "7\n", "a\r\nb"]
    with serving(tmp_path) as client:
        client.post("/events", json=[{**EVENT, "id": id, "at": at} for at, id in enumerate(ids)])
        assert [client.get(f"/decisions/{quote(id)}").json()["at"] for id in ids] == [0, 1, 2]


def test_bad_input_names_its_cause_and_changes_nothing(tmp_path):
    good = {**EVENT, "id": 2, "x": {"p": 0.5, "amount": 1}}
    model = ocmo.ThresholdClassifier(cpe.Precomputed("p"), "cost@fp=1,fn=amount")
    with serving(tmp_path, LabelJoiner(model, 5, False)) as client:
        send(client, {**good, "id": 1})
        before = state(client)
        for path, body, status, cause in [
            ("/events", b"", 400, "empty"),
            ("/events", b"{id", 400, "not JSON"),
            ("/events", b" " * (2**22 + 1), 413, "4,194,304 bytes"),
            ("/events", [good] * 1001, 413, "1,000 messages"),
            ("/events", 7, 422, "JSON object"),
            ("/events", {"id": 1, "y": True}, 422, "/labels"),
            ("/events", {"control": "release"}, 422, "/controls"),
            ("/events", {**good, "at": "soon"}, 422, "soon"),
            ("/events", [good, {"x": {}}], 422, 'message 2 of the list: "id"'),
            ("/events", [good, {**good, "id": 3, "x": {"p": "high"}}], 422, "message 2 of the list"),
            ("/events", [good, {**good, "id": 3, "x": {"p": 1, "amount": "?!"}}], 422, "amount"),
            ("/labels", good, 422, "/events"),
            ("/labels", [{"id": 1, "at": 1, "y": True}, {"id": 1, "y": "maybe"}], 422, "maybe"),
            ("/controls", {"control": "pin"}, 422, "must be given"),
            ("/controls", [], 422, "one JSON object"),
        ]:
            content = body if isinstance(body, bytes) else json.dumps(body)
            answer = client.post(path, content=content, headers=CONTROL)
            assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
        assert state(client) == before


def test_a_list_that_fails_halfway_is_undone_and_its_neighbours_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(Service, "check", lambda self, message: None)
    bodies = [EVENT, [{**EVENT, "id": 2}, {**EVENT, "id": 3, "y": "maybe"}], {**EVENT, "id": 4}]
    with serving(tmp_path) as client:
        send(client, {**EVENT, "id": 0})
        results = client.desk.apply(
            [Request.parsed(client.desk.service, "events", 0, json.dumps(body).encode()) for body in bodies]
        )
        assert [isinstance(result, Refusal) for result in results] == [False, True, False]
        assert [client.get(f"/decisions/{id}").status_code for id in range(5)] == [200, 200, 404, 404, 200]


def test_tokens(tmp_path):
    user = {"Authorization": "bearer user"}
    with serving(tmp_path, token="user") as client:
        for headers, statuses in [
            ({}, [401] * 4),
            (user, [200, 200, 200, 401]),
            (CONTROL, [401] * 3 + [200]),
        ]:
            answers = [
                client.post("/events", json=EVENT, headers=headers),
                client.get("/decisions/1", headers=headers),
                client.get("/metrics", headers=headers),
                client.post("/controls", json={"control": "release"}, headers=headers),
            ]
            assert [answer.status_code for answer in answers] == statuses
        assert client.get("/health").status_code == 200
    with serving(tmp_path) as client:
        for origin, status in ("http://elsewhere.test", 403), ("http://testserver", 200):
            assert client.post("/events", json=EVENT, headers={"Origin": origin}).status_code == status
    with pytest.raises(Refusal, match="controls are off"):
        Tokens("user", None).admit_control({"authorization": "Bearer user"})
    for tokens, cause in (("same", "same"), "of their own"), (("", None), "not be empty"):
        with pytest.raises(ValueError, match=cause):
            Tokens.checked(*tokens)


@pytest.mark.parametrize("file", ["journal", "store"])
def test_a_full_disk_gives_503_loses_nothing_and_passes(tmp_path, monkeypatch, file):
    monkeypatch.setattr(_desk, "_SECONDS_BETWEEN_REOPENINGS", 0)
    large = {"id": 2, "at": 1, "x": {"a": 1, "note": "a" * 100_000}}
    with serving(tmp_path) as client:
        send(client, EVENT)
        desk = client.desk
        (desk._journal._connection if file == "journal" else desk._models._database).execute(
            "PRAGMA max_page_count = 1"
        )
        answer = send(client, large)
        assert (answer.status_code, "disk is full" in answer.json()["error"]) == (503, True)
        assert [client.get(f"/decisions/{id}").status_code for id in (1, 2)] == [200, 404]
        assert send(client, large).status_code == 200


def test_a_forgotten_entity_is_in_no_file(tmp_path):
    with serving(tmp_path) as client:
        for id in range(40):
            send(client, {"id": id, "at": 2 * id, "x": {"card": "4929-secret" if id % 2 else "other"}})
        forget = {"control": "forget", "feature": "card", "value": "4929-secret"}
        assert client.post("/controls", json=forget, headers=CONTROL).json()["erased"] == 11
        assert not any(b"4929-secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_backlog_past_its_limit_is_refused():
    async def flood():
        line = _line.Line(None)
        request = Request.parsed(
            Service(traffic.joiner(), None, None), "events", 0, json.dumps([EVENT] * 1000).encode()
        )
        for _ in range(10):
            line.answer(request)
        with pytest.raises(Refusal, match="backlog") as refusal:
            line.answer(request)
        assert refusal.value.status == 429

    asyncio.run(flood())


def test_a_backlog_gives_the_same_answers_and_metrics_for_fewer_notes():
    sent = sorted(traffic.messages(120, keys=2), key=lambda message: message["key"])
    sent.append({"id": 0, "key": "shop-0", "at": 1000, "y": True})
    sent.append({"id": 0, "key": "shop-0", "at": 1001, "y": True})

    def run(as_backlog):
        service = Service(traffic.joiner(), None, None)
        metrics = service.metrics = Metrics(service.totals)
        metrics.watching = mock.Mock(wraps=metrics.watching)
        with service.backlog() if as_backlog else contextlib.nullcontext():
            answers = [service.take(service.parse(message)) for message in sent]
        return metrics.watching.call_count, (answers, metrics.figures, metrics._losses)

    (n_single, single), (n_in_backlog, in_backlog) = run(False), run(True)
    assert in_backlog == single
    assert (n_single, n_in_backlog) == (len(sent), 5)
