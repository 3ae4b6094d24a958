"""`ocmo predict`: a score and a decision for each row of a file."""

from __future__ import annotations

import argparse
import contextlib
import csv
import io
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ocmo.cli._files import add_file_options, check_input, check_output, read_ahead, source_of
from ocmo.cli._saved import add_pickle_option, load_classifier
from ocmo.cli._startup import load_library
from ocmo.cli._times import add_time_options, time_reader
from ocmo.common.files import replacing
from ocmo.common.progress import progress_bar

if TYPE_CHECKING:
    import numpy as np

    from ocmo.base.rows.batches import Batch
    from ocmo.engine import Engine

_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|\t")
_NUMBER = re.compile(r" *[-+][0-9.,]+([eE][-+]?[0-9]+)?%? *")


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
    add_time_options(parser)
    output = parser.add_argument_group("output")
    output.add_argument(
        "--keep", metavar="COL", action="append", default=[], help="copy a column, such as an id; repeatable"
    )
    output.add_argument(
        "--explain", metavar="N", type=int, default=0, help="give each alert its N strongest reasons"
    )
    output.add_argument(
        "--raw", action="store_true", help="do not put ' before text that looks like a formula"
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

    if options.explain < 0:
        raise ValueError(f"--explain must be at least 0, got {options.explain}")
    model, like = load_classifier(options.model, options.allow_pickle)
    model = model if options.live else model.steady()
    rule = model.active_rule
    time = options.time or like.get("time")
    reader = time_reader(options, rule.needs_time, like)
    if options.explain:
        model.explain_one({})  # A model that cannot is refused before any output.
    source = source_of(
        options,
        like=like,
        keep=[*options.keep, time] if time else options.keep,
        time_format=reader.format,
        labelled=False,
        dates=model.active_scorer.reads_times,
        rule_reads=rule.reads,
    )
    label_names = source.label_names
    copied = list(dict.fromkeys(options.keep))
    names = ["score", "decision", *["band"] * rule.has_bands, *["reasons"] * bool(options.explain)]
    # The header waits for the first rows, so that a file which cannot be read leaves no output.
    header = _as_csv([[*copied, *names]], options.raw)
    done = 0
    with (
        contextlib.closing(read_ahead(iter(source), options.file)) as chunks,
        progress_bar(progress) as advance,
    ):
        for X, _, _, kept in chunks:
            try:
                times = reader.required(kept[time])[0] if time else None
            except RowError as error:
                raise ValueError(f"{source.name}, row {done + error.row + 1:,}: {error}") from None
            if not done and times is not None and rule.rewind(float(times[0])):
                warnings.warn(
                    f"{source.name} starts before the last event that the model has seen, so its rows get a "
                    "budget of their own",
                    stacklevel=1,
                )
            found = (
                _explained(model, X, times, options.explain) if options.explain else _served(model, X, times)
            )
            found["decision"] = [_spelt(truth, label_names) for truth in found["decision"]]
            columns = [*(kept[name] for name in copied), *(found[name] for name in names)]
            yield header + _as_csv(zip(*columns, strict=True), options.raw)
            header = b""
            done += len(X)
            advance(done, source.fraction)
    yield header


def _served(model: Engine, rows: Batch, times: np.ndarray | None) -> dict[str, list[Any]]:
    return dict(zip(("score", "decision", "band"), model.serve_rows(rows, times), strict=True))


def _explained(model: Engine, rows: Batch, times: np.ndarray | None, n_reasons: int) -> dict[str, list[Any]]:
    from ocmo.engine.columns import under_names

    found: dict[str, list[Any]] = {"score": [], "decision": [], "band": [], "reasons": []}
    blanks = dict.fromkeys(model.active_rule.reads)
    for row, x in enumerate(rows.events()):
        event = {**blanks, **under_names(x, list(blanks))}
        served = model.serve_one(event, None if times is None else float(times[row]))
        top = model.explain_one(x, served=served).top(n_reasons) if served.alert else []
        found["score"].append(served.score)
        found["decision"].append(served.alert)
        found["band"].append(served.band)
        found["reasons"].append("; ".join(f"{name} {size:+.2f}" for name, size in top))
    return found


def _spelt(truth: bool | Sequence[Any], label_names: tuple[str, str]) -> str:
    return label_names[truth] if type(truth) is bool else ";".join(map(str, truth))


def _as_text(cell: Any) -> Any:
    """With an apostrophe before it, if a spreadsheet would take it for a formula."""
    if type(cell) is not str:
        return cell
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # The csv module may leave a return unquoted.
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _as_csv(rows: Iterable[Iterable[Any]], raw: bool) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows if raw else (map(_as_text, row) for row in rows))
    return text.getvalue().encode(errors="backslashreplace")
