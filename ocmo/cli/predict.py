"""`ocmo predict`: a score and a decision for each row of a file."""

from __future__ import annotations

import argparse
import contextlib
import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ocmo.cli._files import add_file_options, check_input, check_output, read_ahead, source_of
from ocmo.cli._saved import add_pickle_option, load_classifier
from ocmo.cli._startup import load_library
from ocmo.common.files import replacing
from ocmo.common.progress import progress_bar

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
    from ocmo.common.times import required_times
    from ocmo.many import ManyClassifier
    from ocmo.replay import replayer_of
    from ocmo.thresholds.bands import has_bands
    from ocmo.thresholds.policy import Policy

    model, like = load_classifier(options.model, options.allow_pickle)
    has_many = isinstance(model, ManyClassifier)
    model = model if options.live or has_many else model.steady()
    replayer, time = replayer_of(model), options.time or like.get("time")
    keep = [*options.keep, time] if time else options.keep
    source = source_of(
        options,
        like=like,
        keep=keep,
        labelled=False,
        dates=replayer.reads_times,
        beside_score=replayer.rule_reads,
    )
    names, is_policy = source.label_names, isinstance(model.rule, Policy)
    if options.explain < 0:
        raise ValueError(f"--explain must be at least 0, got {options.explain}")
    if options.explain and has_many:
        raise ValueError("--explain is for two classes")
    if options.explain:
        model.explain_one({})  # A model that cannot is refused before any output.
    more = [*["band"] * has_bands(model.rule), *["reasons"] * bool(options.explain)]
    # The header waits for the first rows, so that a file which cannot be read leaves no output.
    header, done = _as_csv([[*dict.fromkeys(options.keep), "score", "decision", *more]], options.raw), 0
    with (
        contextlib.closing(read_ahead(iter(source), options.file)) as chunks,
        progress_bar(progress) as advance,
    ):
        for X, _, _, kept in chunks:
            try:
                times = required_times(kept[time]) if time else None
            except RowError as error:
                raise ValueError(f"{source.name}, row {done + error.row + 1:,}: {error}") from None
            extras: dict[str, list[Any]] = {}
            if has_many:
                scores, chosen = replayer.serve(X, times)
                decisions = [";".join(map(str, own)) for own in chosen]
            else:
                if is_policy or options.explain:
                    scores, alerts, extras = _one_by_one(model, X, times, options.explain)
                else:
                    scores, alerts = replayer.serve(X, times)
                decisions = list(map(names.__getitem__, alerts.tolist()))
            columns = (kept[name] for name in dict.fromkeys(options.keep))
            yield header + _as_csv(
                zip(*columns, scores.tolist(), decisions, *map(extras.__getitem__, more), strict=True),
                options.raw,
            )
            header, done = b"", done + len(X)
            advance(done, source.fraction)
    yield header


def _one_by_one(model: Any, X: Any, times: Any, n_reasons: int) -> tuple[Any, Any, dict[str, list[Any]]]:
    import numpy as np

    decisions, reasons = [], []
    for row, x in enumerate(X.events()):
        decisions.append(served := model.serve_one(x, None if times is None else float(times[row])))
        top = model.explain_one(x, served=served).top(n_reasons) if n_reasons and served.alert else []
        reasons.append("; ".join(f"{name} {size:+.2f}" for name, size in top))
    scores, alerts = (
        np.array([getattr(served, name) for served in decisions]) for name in ("score", "alert")
    )
    return scores, alerts, {"band": [served.band for served in decisions], "reasons": reasons}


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
