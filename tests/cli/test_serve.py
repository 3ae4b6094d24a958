"""`ocmo serve` as a process."""

import re
import socket
import subprocess
import sys

import httpx
import pytest

import ocmo
from ocmo.cli import main
from tests.consumers import traffic


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(*options):
        command = [sys.executable, "-m", "ocmo", "serve", "--port=0", *options]
        processes.append(
            process := subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
        )
        address = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
        return process, httpx.Client(base_url=address, trust_env=False, timeout=100)

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_a_kill_loses_nothing_and_sigterm_ends_it_cleanly(start, tmp_path):
    sent = traffic.messages(120, keys=2)
    decisions = set()
    for part, is_killed in (sent[:70], True), (sent[70:], False):
        process, client = start(*traffic.OPTIONS)
        for message in part:
            answer = client.post("/events" if "x" in message else "/labels", json=message).raise_for_status()
            decisions |= {answer.content} if "x" in message else set()
        client.close()
        process.kill() if is_killed else process.terminate()
        assert process.wait(100) == (-9 if is_killed else 0)
    assert (
        decisions,
        traffic.states(ocmo.load(tmp_path / "ocmo-state" / "state.ocmo")),
    ) == traffic.undisturbed(sent)


def test_mistakes_are_refused_before_any_state_is_made(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OCMO_TOKEN", raising=False)
    (tmp_path / "empty").write_text("\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in [
            (["--host", "0.0.0.0"], "needs a token"),
            (["--token-file", "empty"], "not be empty"),
            (["--token-file", "absent"], "No such file"),
            (["--port", str(taken.getsockname()[1])], "cannot listen"),
        ]:
            assert main(["serve", "--window=5", *options]) == 1
            assert cause in capsys.readouterr().err
    assert not (tmp_path / "ocmo-state").exists()
