"""What format 1 stored gives the figures that its own release gave, and goes on learning."""

import io
import json
import shutil

import pytest

import ocmo
from ocmo.consumers import LabelJoiner, PerKey, consume
from tests.io.specimens import FIXTURES, play

FOLDER = FIXTURES / "format-1"
FIGURES = json.loads((FOLDER / "figures.json").read_text())
COMMANDS = json.loads((FOLDER / "commands" / "answers.json").read_text())


def opened(name):
    thing = ocmo.load(FOLDER / f"{name}.ocmo")
    return thing["s0"] if isinstance(thing, PerKey) else thing


@pytest.mark.parametrize("name", FIGURES)
def test_thresholds_counts_and_pending_events_are_kept(name):
    thing, expected = opened(name), FIGURES[name]
    model = getattr(thing, "model", thing)
    assert (model.threshold, list(model.confusion)) == (expected["threshold"], expected["confusion"])
    if "stats" in expected:
        assert expected["stats"].items() <= thing.stats().items()
    if "flushed" in expected:
        thing.flush()
        assert list(model.confusion) == expected["flushed"] != expected["confusion"]
    before = model.confusion.total
    play(thing, 40, 80)
    assert model.confusion.total > before


@pytest.mark.parametrize("name", ["evaluated", "backfilled"])
def test_a_model_from_a_command_gains_its_reading(name):
    model = ocmo.load(FOLDER / "commands" / f"{name}.ocmo")
    model = model["a"] if isinstance(model, PerKey) else model
    scores = [model.score_one(x) for x in COMMANDS["events"]]
    assert scores == pytest.approx([answer["score"] for answer in COMMANDS[name]], rel=1e-6)


def test_a_checkpoint_resumes(tmp_path):
    checkpoint, output = shutil.copy(FOLDER / "commands" / "checkpoint.ocmo", tmp_path), io.StringIO()
    start = ocmo.load(FOLDER / "commands" / "backfilled.ocmo")
    messages = [{"id": 100 + n, "key": "a", "at": 11, "x": x} for n, x in enumerate(COMMANDS["events"])]
    models = consume(
        LabelJoiner(start.template, 5, False), messages, output, checkpoint=checkpoint, start=start
    )
    assert list(map(json.loads, output.getvalue().splitlines())) == list(
        map(pytest.approx, COMMANDS["checkpoint"])
    )
    assert models["a"].stats()["pending"] == 8
