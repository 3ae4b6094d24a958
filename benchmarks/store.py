"""A joiner with a store, as its pending events grow from 200,000 to 10 million."""

import multiprocessing
import random
import statistics
import tempfile
import time
from pathlib import Path

import psutil

import ocmo
from benchmarks.common import print_table, run_parts
from ocmo.consumers import LabelJoiner
from ocmo.consumers._entries import TAUGHT
from ocmo.consumers.store import _rows

SIZES = 200_000, 10_000_000
ROUNDS, EVENTS_A_ROUND, LABELS_A_ROUND = 10, 1000, 100
STRANDS = 1024


def event(rng):
    x = {name: f"{name[0]}{rng.randrange(1000)}" for name in ("card", "shop")}
    return x | {"amount": round(rng.lognormvariate(3, 1), 2), "items": rng.randrange(9), "abroad": False}


def old_id(at):
    """32 hex digits, spread over the range that random ones fall in."""
    return f"{at % STRANDS * 4:03x}{at // STRANDS:029x}"


def fill(path, size):
    """One served event's row is written under each id and time: deciding on all would take half an hour."""
    joiner = LabelJoiner(ocmo.ThresholdClassifier(), size, False, store=path)
    joiner.decide("model", event(random.Random(0)), 0.0)
    queue = joiner._ledger.pending
    pending = queue.pop("model")
    pending.stage = TAUGHT
    pending.since = pending.served.at = 0.125
    pieces = _rows.dumps(_rows.event_values(pending)).split(b"0.125")
    for at in range(size):
        queue._put(queue._name(old_id(at)), False, (b"%d.0" % at).join(pieces))
        if at % 200_000 == 0:
            joiner.checkpoint()
    joiner.advance(float(size))
    joiner.close()


def timed(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def work(path, size, turn, results):
    """Each decision also ends the oldest event's window, as on a stream in its steady state."""
    ocmo.ThresholdClassifier().warm_up(arrays=False)
    rng = random.Random(1)
    start = time.perf_counter()
    joiner = LabelJoiner.resume(path)
    restart = time.perf_counter() - start
    decisions, labels, checkpoints = [], [], []
    at = size
    for _ in range(ROUNDS):
        with turn:
            for _ in range(EVENTS_A_ROUND):
                at += 1
                decisions.append(timed(joiner.decide, f"{rng.getrandbits(128):032x}", event(rng), float(at)))
            for _ in range(LABELS_A_ROUND):
                labels.append(timed(joiner.label, old_id(rng.randrange(at - size, size)), True, float(at)))
            checkpoints.append(timed(joiner.checkpoint))
        time.sleep(0.01)
    stats = joiner.stats()
    assert stats["waiting_labels"] == stats["failed"] == 0
    results[size] = [
        f"{stats['pending']:,}",
        round(psutil.Process().memory_info().rss / 2**20),
        *(round(1e6 * statistics.median(times)) for times in (decisions, labels)),
        round(1e3 * statistics.median(checkpoints)),
        round(1e3 * restart),
        round(path.stat().st_size / size),
    ]
    joiner.close()


def sizes(_):
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Manager() as manager:
        results, turn = manager.dict(), manager.Lock()
        paths = {size: Path(folder, str(size)) for size in SIZES}
        for size, path in paths.items():
            fill(path, size)
        workers = [context.Process(target=work, args=(paths[size], size, turn, results)) for size in SIZES]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        header = [
            "pending",
            "MiB",
            "decision, µs",
            "label, µs",
            "checkpoint, ms",
            "restart, ms",
            "bytes each",
        ]
        print_table("Medians. The sizes take turns", header, (results[size] for size in SIZES))


def expiry(_):
    size = 50_000
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store")
        fill(path, size)
        joiner = LabelJoiner.resume(path)
        rows = []
        for windows in 0, 1.1, 2.2:
            joiner.advance(size * (1.0 + windows))
            joiner.checkpoint()
            rows.append([windows, joiner.stats()["pending"], f"{path.stat().st_size:,}"])
        joiner.close()
    print_table("After the last event", ["windows", "pending", "bytes"], rows)


if __name__ == "__main__":
    run_parts(__doc__, {"sizes": sizes, "expiry": expiry})
