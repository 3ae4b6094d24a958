"""Messages for the consumers, and what an undisturbed run makes of them."""

import io
import json
import time
import urllib.request

import ocmo
from ocmo.consumers import LabelJoiner, consume
from ocmo.consumers._ledger import InMemory
from tests.helpers import linear_events, state_of

WINDOW = 40
OPTIONS = ["--window", str(WINDOW), "--missing", "false"]
thread_errors = []


def joiner():
    return LabelJoiner(ocmo.ThresholdClassifier(), WINDOW, False)


def messages(n, keys=8):
    """Events, each positive one followed by its label 30 events later."""
    events, sent = linear_events(n), []
    for at, (x, _) in enumerate(events):
        sent.append(
            {"id": at, "key": f"shop-{at % keys}", "at": at, "x": {k: round(v, 3) for k, v in x.items()}}
        )
        if at >= 30 and events[at - 30][1]:
            sent.append({"id": at - 30, "key": f"shop-{(at - 30) % keys}", "at": at, "y": True})
    return sent


def as_lines(sent):
    return "".join(json.dumps(message) + "\n" for message in sent).encode()


def states(models):
    return {key: state_of(in_memory(model)) for key, model in models.items()}


def in_memory(joiner):
    """The joiner, moved out of its store if it has one, so that it compares with any other."""
    if isinstance(joiner, LabelJoiner):
        joiner._ledger.move_to(InMemory.empty())
        joiner.max_pending = 10**6
    return joiner


def undisturbed(sent, **options):
    """The set of decisions, and each key's state."""
    output = io.BytesIO()
    models = consume(joiner(), sent, output, **options)
    return set(output.getvalue().splitlines()), states(models)


def wait_until(condition, *processes, seconds=200):
    """Fails at once if one of the processes has ended, or a consumer in a thread has failed."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        if thread_errors:
            raise thread_errors.pop()
        for process in processes:
            assert process.poll() is None, f"exit code {process.returncode}"
        time.sleep(0.02)


def scraped(port):
    """The value of each series on a metrics port."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics"
    ) as page:
        lines = [line.rpartition(" ") for line in page.read().decode().splitlines() if line[0] != "#"]
    return {name: float(value) for name, _, value in lines}
