"""The options that say how to read a file, and the checks on where to write."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar

from ocmo.io.options import FORMATS

if TYPE_CHECKING:
    from ocmo.io.source import Source

T = TypeVar("T")

_READ_OPTIONS = (
    "target positive weight score drop text categorical format sheet header separator decimal encoding"
)


def add_file_options(parser: argparse.ArgumentParser, *, labelled: bool = True) -> None:
    """The FILE argument, and the options that `source_of` reads."""
    parser.add_argument(
        "file",
        metavar="FILE",
        help="CSV, xlsx, JSON Lines, Parquet, ARFF, LIBSVM or VW, perhaps compressed; - for standard input",
    )
    add_reading_options(parser, labelled=labelled)


def add_reading_options(parser: argparse.ArgumentParser, *, labelled: bool = True) -> None:
    columns = parser.add_argument_group("columns", "Letter case and spacing in a name do not matter.")
    if labelled:
        columns.add_argument(
            "--target",
            metavar="COL",
            help="the label column, or for many labels a,b,c or 'tag_*'; LIBSVM and VW need none",
        )
        columns.add_argument(
            "--positive",
            metavar="LABEL",
            help="the positive label, all others being negative; 0/1, -1/+1, false/true, no/yes and ham/spam "
            "need none",
        )
        columns.add_argument("--weight", metavar="COL", help="the column of each row's weight")
    for name, purpose in [
        ("--drop", "leave a column out"),
        ("--text", "read a column as a bag of words"),
        ("--categorical", "read a column of numbers or dates as categories"),
    ]:
        columns.add_argument(name, metavar="COL", action="append", default=[], help=f"{purpose}; repeatable")
    layout = parser.add_argument_group("layout", "Each is told from the content unless it is given.")
    layout.add_argument("--format", type=str.lower, choices=FORMATS, help="the kind of file")
    layout.add_argument("--sheet", metavar="NAME", help="a workbook's sheet, by name or by place from 1")
    layout.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="without one, columns are 1, 2, ..."
    )
    layout.add_argument("--separator", metavar="CHAR", help="the character between cells, 'tab' or 'space'")
    layout.add_argument("--decimal", metavar="MARK", choices=".,", help="the decimal mark: '.' or ','")
    layout.add_argument("--encoding", metavar="NAME", help="the text encoding, such as cp1252")


def source_of(options: argparse.Namespace, **others: Any) -> Source:
    """The file that the options describe. `others` are further arguments of `Source`."""
    from ocmo.io.source import Source

    return Source(options.file, **reading_options(options) | others)


def reading_options(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in _READ_OPTIONS.split() if hasattr(options, name)}


def check_input(path: str) -> None:
    """Fail before the library is loaded, which takes seconds."""
    if path != "-":
        os.stat(path)
    elif sys.stdin is None or sys.stdin.isatty():
        raise ValueError("- reads standard input, but nothing is piped into it")


def check_output(option: str, path: str | None, *others: str | None) -> None:
    """Fail now, not after a long run, if `path` cannot be written or is one of the `others` in use."""
    if path is None:
        return
    target = os.path.realpath(path)
    if os.path.isdir(target) or path.endswith(os.sep):
        raise ValueError(f"{option} takes the name of a file, and {path!r} is a folder")
    if any(other is not None and os.path.realpath(other) == target for other in others):
        raise ValueError(f"{option} would overwrite {path}, which the command also uses")
    if os.path.isfile(path) or not os.path.exists(path):
        try:
            tempfile.TemporaryFile(dir=os.path.dirname(target)).close()
        except OSError as error:
            raise ValueError(f"{option} cannot write in the folder of {path}: {error.strerror}") from None


def read_ahead(items: Generator[T, None, None], path: str) -> Generator[T, None, None]:
    """The same items, each made on another thread while the one before it is in use."""
    from concurrent.futures import ThreadPoolExecutor

    try:
        if not os.path.isfile(path):  # Ctrl-C could not end a thread that waits on a pipe.
            yield from items
            return
        with ThreadPoolExecutor(1) as thread:
            item = next(items, None)
            while item is not None:
                coming = thread.submit(next, items, None)
                yield item
                item = coming.result()
    finally:
        items.close()
