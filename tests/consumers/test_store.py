"""A joiner whose pending events are on disk. Its twin is the one that keeps them in memory."""

import copy
import datetime
import io
import math
import pickle
import random
import sqlite3
import tracemalloc

import numpy as np
import pytest

import ocmo
from ocmo import cpe
from ocmo.consumers import LabelJoiner, PerKey, consume
from tests.consumers import traffic
from tests.helpers import state_of


def model():
    return ocmo.ThresholdClassifier(cpe.Precomputed("p"))


def calls(seed, n=600):
    """Events, labels before and after them, repeats, corrections, stray times and erasures."""
    rng = random.Random(seed)
    for at in range(n):
        id = rng.choice([at, str(at), ("order", at), at - rng.randrange(30)])
        other = rng.choice([math.nan, None, "é\ud800", 2**70, datetime.date(2025, 1, 1), 1.5])
        x = {"p": rng.random(), "card": rng.randrange(9), "other": other}
        yield "decide", (id, x, at + rng.choice([0] * 50 + [-7, 10**7]))
        if rng.random() < 0.4:
            yield "label", (at - rng.randrange(-3, 45), rng.random() < 0.8, at)
        if rng.random() < 0.01:
            yield "forget", ("card", rng.randrange(9))
        yield "lookup", (float(at - rng.randrange(60)),)


def comparable(joiner):
    return repr(state_of(traffic.in_memory(copy.deepcopy(joiner))))


@pytest.mark.filterwarnings("ignore:LabelJoiner")
@pytest.mark.parametrize(
    "options", [{}, {"wait": True}, {"wait": False}, {"explore": 0.3}, {"max_pending": 12}], ids=str
)
def test_it_does_as_one_in_memory_also_after_each_restart(tmp_path, options):
    twin = LabelJoiner(model(), 20, False, **options)
    joiner = LabelJoiner(model(), 20, False, store=tmp_path / "store", **options)
    for count, (name, arguments) in enumerate(calls(len(str(options)))):
        assert getattr(joiner, name)(*arguments) == getattr(twin, name)(*arguments)
        if count % 400 == 399:
            joiner.close()
            joiner = LabelJoiner.resume(tmp_path / "store")
    assert joiner.stats()["learned"] > 50
    assert comparable(joiner) == comparable(twin)


def test_many_classes_are_stored_and_looked_up(tmp_path):
    twin, joiner = (
        LabelJoiner(ocmo.MultiClassClassifier(), 5, store=store) for store in (None, tmp_path / "store")
    )
    for at in range(60):
        for one in joiner, twin:
            answer = one.decide(at, {"a": at % 3}, at)
            one.label(at, "abc"[at % 3], at)
            assert one.lookup(at).label == answer.label
        assert joiner.lookup(at - 8) == twin.lookup(at - 8)
    assert (joiner.lookup(51).y, joiner.lookup(51).label) == ("a", "a")


def test_a_crash_goes_back_to_the_last_checkpoint(tmp_path):
    joiner = LabelJoiner(model(), 100, False, store=tmp_path / "store")
    for at in range(30):
        joiner.decide(at, {"p": 0.3}, at)
    joiner.checkpoint()
    before = comparable(joiner)
    joiner.label(3, True, 200)
    assert comparable(ocmo.load(tmp_path / "store")) == before  # While its writer runs.
    joiner._store._database.close()
    assert comparable(LabelJoiner.resume(tmp_path / "store")) == before


@pytest.mark.parametrize(
    "copied",
    [copy.deepcopy, lambda j: pickle.loads(pickle.dumps(j)), lambda j: ocmo.from_bytes(ocmo.to_bytes(j))],
)
def test_a_saved_joiner_is_whole_and_leaves_the_store_alone(tmp_path, copied):
    joiner = LabelJoiner(model(), 100, False, store=tmp_path / "store")
    for at in range(30):
        joiner.decide(at, {"p": 0.3}, at)
    other = copied(joiner)
    assert other.label(7, True, 31) == "joined"
    assert joiner.lookup(7).y is None
    joiner.close()
    (tmp_path / "store").unlink()
    other.flush()
    assert (other.store, other.model.confusion.total) == (None, 30)


def test_memory_does_not_grow_and_space_is_given_back(tmp_path):
    path = tmp_path / "store"
    joiner = LabelJoiner(model(), 10**4, False, wait=True, store=path)
    joiner.decide("first", {"p": 0.5}, 0)
    tracemalloc.start()
    for at in range(4000):
        joiner.decide(at, {"p": 0.3, "note": f"{at:200}"}, at)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    joiner.checkpoint()
    full = path.stat().st_size
    assert held < 200_000 < 800_000 < full
    for at in 20_000, 40_000:
        joiner.advance(at)
    joiner.checkpoint()
    assert path.stat().st_size < full / 10


def test_mistakes_are_refused_and_change_nothing(tmp_path):
    path = tmp_path / "store"
    joiner = LabelJoiner(model(), 5, False, store=path)
    joiner.decide(np.int64(1), {"p": 0.5}, 0)
    before = comparable(joiner)
    for id, x in (2, {"p": 0.5, "thing": object()}), (frozenset([object()]), {"p": 0.5}):
        with pytest.raises(ValueError, match="only plain data"):
            joiner.decide(id, x, 50)
    assert comparable(joiner) == before
    assert joiner.lookup(1.0) is not None
    with pytest.raises(ValueError, match="in use"):
        LabelJoiner.resume(path)
    with pytest.raises(ValueError, match="cannot share"):
        PerKey(joiner)
    joiner.close()
    with pytest.raises(ValueError, match="is closed"):
        joiner.decide(3, {"p": 0.5}, 1)
    with pytest.raises(ValueError, match=r"holds a checkpoint. LabelJoiner.resume"):
        LabelJoiner(model(), 5, store=path)
    with pytest.raises(ValueError, match="no checkpoint of a consumer"):
        consume(traffic.joiner(), [], io.StringIO(), checkpoint=path)
    with pytest.raises(ValueError, match="needs store="):
        LabelJoiner(model(), 5).checkpoint()


def test_another_file_is_refused_and_left_as_it_is(tmp_path):
    (tmp_path / "text").write_text("some notes\n" * 100)
    theirs = sqlite3.connect(tmp_path / "theirs")
    theirs.executescript("CREATE TABLE orders (id)")
    theirs.close()
    for path in tmp_path / "text", tmp_path / "theirs":
        content = path.read_bytes()
        with pytest.raises(ValueError, match="no store of ocmo's"):
            LabelJoiner(model(), 5, store=path)
        assert path.read_bytes() == content
    with pytest.raises(ValueError, match="no store of ocmo's"):
        ocmo.load(tmp_path / "theirs")


def test_a_full_disk_stops_the_joiner_and_keeps_its_checkpoint(tmp_path):
    joiner = LabelJoiner(model(), 10**6, False, store=tmp_path / "store")
    joiner.decide("kept", {"p": 0.5}, 0)
    joiner.checkpoint()
    joiner._store._database.execute("PRAGMA max_page_count = 1")
    for _ in range(2):
        with pytest.raises(OSError, match="disk is full"):
            joiner.decide("large", {"p": 0.5, "note": "a" * 100_000}, 1)
    with pytest.raises(OSError, match="disk is full"):
        joiner.close()
    assert LabelJoiner.resume(tmp_path / "store").stats()["events"] == 1
