"""`ocmo evaluate`: progressive validation on a file."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
from typing import TYPE_CHECKING, Any

from ocmo.cli._files import add_file_options, check_input, check_output, read_ahead, source_of
from ocmo.cli._labels import add_wait_option, duration, missing_label
from ocmo.cli._models import add_model_options, check_brings_model, new_models
from ocmo.cli._saved import add_pickle_option, load_classifier
from ocmo.cli._startup import load_library
from ocmo.cli._times import add_time_options, time_reader
from ocmo.common.extras import require

if TYPE_CHECKING:
    from ocmo.common.times import TimeReader
    from ocmo.evaluate import Report
    from ocmo.io.source import Source

_DESCRIPTION = """\
Decide on each row of a file, then learn it, in one pass. The report sets the
learned threshold beside a fixed 0.5, a cut that is re-tuned now and then, and
the best fixed one in hindsight."""
_EXAMPLES = """\
examples:
  ocmo evaluate payments.csv --target fraud --drop id --save fraud.ocmo
  ocmo evaluate orders.csv --target returned --model boosted \\
      --time at --label-time known_at --score-from 60d \\
      --champion blocked --report page.html
  ocmo evaluate sms.csv --target label --text message --plot report.png
  ocmo evaluate tickets.csv --target team --task multiclass
  ocmo evaluate log.parquet --target y --score p --metric recall@precision=0.9"""


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "evaluate",
        help="learn from a labelled file, and report what a learned threshold gains",
        usage="%(prog)s FILE [--target COL] [options]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_file_options(parser)
    model = add_model_options(parser, several=True)
    model.add_argument(
        "--score", metavar="COL", help="take the scores from a column; learn only the threshold"
    )
    model.add_argument("--resume", metavar="FILE", help="carry on from a saved model, reading as it did")
    add_pickle_option(model)
    add = parser.add_argument_group(
        "late labels", "Without these, each label is learned at once."
    ).add_argument
    add("--delay", metavar="N", type=int, default=0, help="learn each label N rows late")
    add("--time", metavar="COL", help="when each event is decided: a date or a number; rows in this order")
    add("--label-time", metavar="COL", help="when its label is known")
    add(
        "--window", metavar="TIME", type=duration, help="learn each event this long after it came: 90, 2h, 7d"
    )
    add(
        "--missing",
        metavar="LABEL",
        help="the label of an event that got none by then; by default it is dropped",
    )
    add_wait_option(add)
    add_time_options(parser)
    add = parser.add_argument_group("what is compared").add_argument
    add(
        "--score-from",
        metavar="WHEN",
        help="learn earlier rows, but do not count them: a time, a duration such as 30d, or a number of rows",
    )
    add("--champion", metavar="COL", help="the decisions or scores of your present system; it is no feature")
    add(
        "--champion-threshold",
        metavar="SCORE",
        type=float,
        help="its scores alert above this; by default their cut is re-tuned as labels come",
    )
    output = parser.add_argument_group("output")
    output.add_argument("--report", metavar="FILE", help="write the report as one HTML page")
    output.add_argument("--json", action="store_true", help="print the report as one JSON object")
    output.add_argument("--plot", metavar="FILE", help="draw the report in a .png, .svg or .pdf file")
    output.add_argument("--save", metavar="FILE", help="save the model, and how the file was read")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    _check(options)
    load_library()
    models, like = _resumed(options) if options.resume else (new_models(options), {"verbatim": False})
    if options.save and len(models) > 1:
        raise ValueError("--save keeps one model, so it takes one --model and one --rule")
    has_budget = any(model.active_rule.needs_time for model in models.values())
    times = time_reader(options, has_budget, like if "time" in like else None)
    source, reports = _validated(models, like, times, options)

    from ocmo.engine import Replayer
    from ocmo.evaluate import Comparison
    from ocmo.features import Reader
    from ocmo.persist import saved

    result = reports[0] if len(reports) == 1 else Comparison(reports)
    try:
        if options.save:
            (model,) = models.values()
            model.features = Reader.like(source.reading)
            timing = {"time": options.time} if options.time and Replayer(model).wants_times else {}
            saved.write(
                options.save,
                model,
                {"reading": source.reading | (times.notes if options.time else {}) | timing},
            )
        if options.report:
            result.to_html(options.report)
        if options.plot:
            result.plot(options.plot)
    finally:  # A full disk does not cost the report, nor a closed pipe the model.
        print(json.dumps(result.to_dict()) if options.json else result)


def _check(options: argparse.Namespace) -> None:
    if options.delay < 0:
        raise ValueError(f"--delay must be at least 0, got {options.delay}")
    if options.resume:
        check_brings_model(options, "--resume")
    check_input(options.file)
    check_output("--save", options.save, options.file)
    check_output("--plot", options.plot, options.file, options.save, options.resume)
    check_output("--report", options.report, options.file, options.save, options.resume, options.plot)
    if options.plot:
        canvas = require("matplotlib.backend_bases", extra="plot", purpose="--plot").FigureCanvasBase
        if os.path.splitext(options.plot)[1][1:].lower() not in canvas.get_supported_filetypes():
            raise ValueError(
                f"--plot takes a name that ends in .png, .svg, .pdf or the like, got {options.plot!r}"
            )


def _resumed(options: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    from ocmo.evaluate.validation import default_name
    from ocmo.io.targets import canonical

    model, like = load_classifier(options.resume, options.allow_pickle)
    before = like.get("positive")
    if None not in (before, options.positive) and canonical(before) != canonical(options.positive):
        raise ValueError(f"{options.resume} has learned to find {before!r}, so --positive cannot change")
    options.time = options.time or like.get("time")
    if options.metric is not None:
        model.metric = options.metric
    return {default_name(model): model}, like


def _validated(
    models: dict[str, Any], like: dict[str, Any], times: TimeReader, options: argparse.Namespace
) -> tuple[Source, list[Report]]:
    from ocmo.evaluate.chunks import file_options, of_file
    from ocmo.evaluate.run import Run
    from ocmo.evaluate.timetable import Timetable
    from ocmo.evaluate.validation import any_reads_times, classes_of, validate

    missing = missing_label(options, next(iter(models.values())), like.get("positive"))
    reads = [name for model in models.values() for name in model.active_rule.reads]
    timetable = Timetable(
        options.delay, options.time, options.label_time, options.window, missing, options.wait, times
    )
    positive = options.positive or like.get("positive")
    run = Run(timetable, options.score_from, options.champion, options.champion_threshold, positive)
    source = source_of(
        options,
        like=like,
        rule_reads=reads,
        **file_options(timetable, any_reads_times(models), classes_of(models)),
    )
    ahead = functools.partial(read_ahead, path=options.file)
    with contextlib.closing(ahead(of_file(source, timetable))) as chunks:
        return source, validate(models, chunks, None, run, None, lambda _: source.fraction, ahead)
