"""`ocmo predict`: a score and a decision for each row of a file."""

from __future__ import annotations

import argparse
import contextlib
import csv
import io
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ocmo.cli._files import add_file_options, check_input, check_output, read_ahead, source_of
from ocmo.cli._saved import add_pickle_option, load_classifier
from ocmo.cli._startup import load_library
from ocmo.common.files import replacing
from ocmo.common.progress import progress_bar


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "predict",
        help="write a score and a decision for each row of a file",
        usage="%(prog)s MODEL FILE [options]",
        description="Write CSV with a score and a decision for each row, in order. The file is read as the "
        "training file was, and needs no labels. The model learns nothing, and uses its steady weights and "
        "threshold.",
        epilog="example: ocmo predict fraud.ocmo today.csv --keep id --output alerts.csv",
    )
    parser.add_argument("model", metavar="MODEL", help="a file from `ocmo evaluate --save` or ocmo.save")
    add_file_options(parser, labelled=False)
    add_pickle_option(parser)
    parser.add_argument(
        "--live", action="store_true", help="use the weights and threshold of the moment it was saved"
    )
    parser.add_argument(
        "--time", metavar="COL", help="each row's time, for a model that uses it (default: as in training)"
    )
    output = parser.add_argument_group("output")
    output.add_argument(
        "--keep", metavar="COL", action="append", default=[], help="copy a column, such as an id; repeatable"
    )
    output.add_argument("--output", "-o", metavar="FILE", help="where to write (default: standard output)")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    path = None if options.output == "-" else options.output
    check_input(options.model)
    check_input(options.file)
    check_output("--output", path, options.file, options.model)
    load_library()
    with contextlib.closing(_predictions(options, progress=None if path else False)) as texts:  # type: ignore[type-var]
        if path is None:
            sys.stdout.buffer.writelines(texts)
        else:
            with replacing(path) as file:
                file.writelines(texts)


def _predictions(options: argparse.Namespace, progress: bool | None) -> Iterator[bytes]:
    from ocmo.common.checks import RowError
    from ocmo.common.times import required_times
    from ocmo.replay import Replayer

    model, like = load_classifier(options.model, options.allow_pickle)
    model = model if options.live else model.steady()
    replayer, time = Replayer(model), options.time or like.get("time")
    keep = [*options.keep, time] if time else options.keep
    source = source_of(options, like=like, keep=keep, labelled=False, dates=replayer.reads_times)
    names = source.label_names
    # The header waits for the first rows, so that a file which cannot be read leaves no output.
    header, done = _as_csv([[*dict.fromkeys(options.keep), "score", "decision"]]), 0
    with (
        contextlib.closing(read_ahead(iter(source), options.file)) as chunks,
        progress_bar(progress) as advance,
    ):
        for X, _, _, kept in chunks:
            try:
                scores, alerts = replayer.serve(X, required_times(kept[time]) if time else None)
            except RowError as error:
                raise ValueError(f"{source.name}, row {done + error.row + 1:,}: {error}") from None
            columns = (kept[name] for name in dict.fromkeys(options.keep))
            decisions = map(names.__getitem__, alerts.tolist())
            yield header + _as_csv(zip(*columns, scores.tolist(), decisions, strict=True))
            header, done = b"", done + len(X)
            advance(done, source.fraction)
    yield header


def _as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
