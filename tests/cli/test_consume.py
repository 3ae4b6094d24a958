"""`ocmo consume` on standard input, as real processes."""

import io
import json
import subprocess
import sys

import pytest

import ocmo
from ocmo.cli import main
from tests.consumers import traffic
from tests.consumers.traffic import as_lines, wait_until
from tests.helpers import linear_events, train

SENT = traffic.messages(900)


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(*options):
        command = [
            sys.executable,
            "-m",
            "ocmo",
            "consume",
            *traffic.OPTIONS,
            "--checkpoint=state",
            "--output=out",
        ]
        processes.append(
            subprocess.Popen([*command, *options], cwd=tmp_path, stdin=subprocess.PIPE, bufsize=0)
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def feed(process, tmp_path, messages):
    """Returns once the last event has been answered, with the pipe still open."""
    process.stdin.write(as_lines(messages))
    last = b'{"id":%d,' % max(message["id"] for message in messages)
    wait_until(lambda: (tmp_path / "out").exists() and last in (tmp_path / "out").read_bytes(), process)


def result(tmp_path):
    return set((tmp_path / "out").read_bytes().splitlines()), traffic.states(ocmo.load(tmp_path / "state"))


def has_checkpoint(path):
    try:
        return len(ocmo.load(path)) > 0
    except ValueError:
        return False


def test_sigkill_then_a_dying_producer_then_a_replay(start, tmp_path):
    process = start("--checkpoint-every=1")
    feed(process, tmp_path, SENT[:300])
    wait_until(
        lambda: has_checkpoint(tmp_path / "state"), process
    )  # It is written while the input is quiet, too.
    feed(process, tmp_path, SENT[300:500])
    process.kill()
    process.wait()
    for text in as_lines(SENT[:700])[:-9], as_lines(SENT):
        process = start()
        process.communicate(text)
        assert process.returncode == 0
    assert result(tmp_path) == traffic.undisturbed(SENT)


def test_sigterm_checkpoints_and_exits_cleanly(start, tmp_path):
    events = [message for message in SENT if "x" in message]
    for part in events[:300], events[300:]:
        process = start("--checkpoint-every=1h")
        feed(process, tmp_path, part)
        process.terminate()
        assert process.wait(100) == 0
    assert result(tmp_path) == traffic.undisturbed(events)


def run(monkeypatch, capsys, text, *options):
    monkeypatch.setattr(sys, "stdin", io.StringIO(text))
    return main(["consume", *map(str, options)]), *capsys.readouterr()


def test_a_saved_model_is_the_start_of_every_key(tmp_path, monkeypatch, capsys):
    model, path, state = ocmo.ThresholdClassifier(), tmp_path / "model", tmp_path / "state"
    train(model, linear_events(100))
    ocmo.save(model, path)
    text = "oops\n" + as_lines(SENT[:1]).decode()
    options = (
        "--window=2h",
        "--start",
        path,
        "--metric=mcc",
        "--positive=bad",
        "--missing=fine",
        "--checkpoint",
        state,
    )
    code, out, err = run(monkeypatch, capsys, text, *options)
    assert (code, json.loads(out)["score"]) == (0, model.score_one(SENT[0]["x"]))
    assert json.loads(err.splitlines()[0])["message"] == "oops"
    assert "events 1, alerts 0, labels 0, rejected 1" in err
    joiner = ocmo.load(state)["shop-0"]
    assert (joiner.window, joiner.missing, joiner.stats()["metric"]) == (7200, False, "mcc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--topic=a"], "needs --broker"),
        (["--broker=127.0.0.1:1"], "needs --topic"),
        (["--missing=maybe"], "--missing: cannot tell"),
        (["--explore=7"], "explore must be"),
        (["--start=nothing"], "No such file"),
        (["--start=a", "--model=network"], "its own model"),
    ],
)
def test_mistakes(monkeypatch, capsys, options, message):
    code, out, err = run(monkeypatch, capsys, "", "--window=1", *options)
    assert (code, out) == (1, "")
    assert message in err
