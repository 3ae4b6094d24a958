"""From history to live: a backfill of half a stream and a consumer for the rest, against one unbroken run."""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

import ocmo
from benchmarks.common import parser, print_table
from benchmarks.report_tables import load, records, reports_in_order
from ocmo.consumers import LabelJoiner, consume

MODELS = {"logistic": ocmo.cpe.Logistic, "boosted": ocmo.cpe.Boosted}
COMPARED = ("label", "score", "threshold")


def first_rows(table, count):
    return table._replace(
        features=table.features[:count],
        times=table.times[:count],
        labels=table.labels[:count],
        report_times=table.report_times[:count],
    )


def as_dates(seconds):
    return pd.to_datetime(np.where(np.isfinite(seconds), seconds, np.nan), unit="s")


def export(table, path):
    """The whole table, with what came after the handover too."""
    table.features.assign(
        id=np.arange(len(table.times)),
        at=as_dates(table.times),
        known_at=as_dates(table.report_times),
        label=table.labels.astype(int),
    ).to_csv(path, index=False)


def messages(table):
    """Each event after the reports that have come by then, as a time and a line of JSON."""
    reported, n_reported = reports_in_order(table)
    n_given = 0
    for row, x in enumerate(records(table.features)):
        for positive in reported[n_given : n_reported[row]].tolist():
            at = float(table.report_times[positive])
            yield at, orjson.dumps({"id": positive, "at": at, "y": True})
        n_given = n_reported[row]
        at = float(table.times[row])
        yield at, orjson.dumps({"id": row, "at": at, "x": x})


def consumed(joiner, lines, start=None):
    """The decisions, by id."""
    output = io.BytesIO()
    consume(joiner, lines, output, start=start)
    return pd.DataFrame(map(orjson.loads, output.getvalue().splitlines())).set_index("id")


def backfilled(table, model, as_of):
    """What the command saves, and the seconds that it takes."""
    with tempfile.TemporaryDirectory() as name:
        history = Path(name) / "history.csv"
        saved = Path(name) / "start.ocmo"
        export(table, history)
        command = [sys.executable, "-m", "ocmo", "backfill", history, f"--save={saved}", f"--model={model}"]
        command += ["--target=label", "--id=id", "--time=at", "--label-time=known_at", "--missing=0"]
        command += [f"--window={table.window}", f"--as-of={pd.Timestamp(as_of, unit='s')}", "--workers=1"]
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=sys.stderr)
        took = time.perf_counter() - began
        return ocmo.load(saved), took


def compared(table, model):
    as_of = table.times[len(table.times) // 2]
    n_history = int((table.times <= as_of).sum())
    timed_lines = list(messages(table))
    joiner = LabelJoiner(ocmo.ThresholdClassifier(MODELS[model]()), table.window, missing=False)
    joiner.warm_up()
    began = time.perf_counter()
    unbroken = consumed(joiner, [line for _, line in timed_lines])
    consume_seconds = time.perf_counter() - began
    start, backfill_seconds = backfilled(table, model, as_of)
    pending = start[""].stats()["pending"]
    rest = consumed(start.template, [line for at, line in timed_lines if at > as_of], start)
    expected = unbroken[n_history:]
    return {
        "model": model,
        "rows backfilled": n_history,
        "handed over waiting": pending,
        "decisions after": len(rest),
        "alerts": int(rest["label"].sum()),
        **{f"{name}s that differ": int((rest[name] != expected[name]).sum()) for name in COMPARED},
        "backfill, rows/s": round(n_history / backfill_seconds),
        "consume, rows/s": round(len(unbroken) / consume_seconds),
    }


def main():
    arguments = parser(__doc__, MODELS)
    arguments.add_argument("--rows", type=int, help="use only so many of the first rows")
    options = arguments.parse_args()
    table = first_rows(load(options.data, "cards"), options.rows)
    results = [compared(table, model) for model in options.only]
    print_table(f"cards, {len(table.times):,} rows", list(results[0]), (row.values() for row in results))
    if any(result[f"{name}s that differ"] for result in results for name in COMPARED):
        sys.exit("the handover changed some decisions")


if __name__ == "__main__":
    main()
