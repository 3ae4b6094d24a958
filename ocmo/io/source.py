"""A file of any format as chunks that a model can learn."""

from __future__ import annotations

import itertools
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.rows.batches import Batch
from ocmo.common.checks import integer, optional
from ocmo.io._input import Input, Location, name_of
from ocmo.io._lines import Block, Lines
from ocmo.io._problems import ReadError
from ocmo.io.options import Names, Options, names
from ocmo.io.pieces import Piece, resized
from ocmo.io.targets import ClassTargets, Targets

_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|$))')
_LIBSVM_PAIRS = re.compile(r"\s*(?:[^\s,;:\"]+(?:,\d+)*\s+)?(?:qid:\S+\s+)?\d+:[^\s:;]*(?:\s|$)")
_LIBSVM_LABEL = re.compile(r"\s*[-+]?[\d.]+\s*$")
_LIBSVM_NAME = re.compile(r"\.(libsvm|svm|svmlight)(\.gz|\.bz2|\.xz)?$", re.IGNORECASE)
_TABLE_NAME = re.compile(r"\.[ct]sv(\.gz|\.bz2|\.xz)?$", re.IGNORECASE)


class Chunk(NamedTuple):
    """`y` is None without labels, `w` is ones without a weight column, and `kept` holds arrays of str."""

    X: Batch
    y: np.ndarray | None
    w: np.ndarray
    kept: dict[str, np.ndarray]


class Source:
    """Iterate over it for the `Chunk`s of a file. It takes the options of `ocmo.io.read`, and these.

    Parameters
    ----------
    classes
        Those that a model has already, for cells that spell them in another way.
    keep
        Columns that come back in `Chunk.kept` as exact text, under the names given here. They are no
        features, unless they were in `like`.
    score
        The only feature: a column of numbers, none missing, under the name given here.
    beside_score
        Columns that stay features even then, since the rule reads them.
    rows
        The size of every chunk but the last. By default a chunk is about a MiB of the file.
    like
        The `reading` of an earlier file. Options given here take precedence over it.
    labelled
        Whether to read labels and weights. With None, labels are read if there is a target or the
        format has them.
    blank_labels
        Whether a label may be missing. `Chunk.kept[UNLABELLED]` then says where it is.
    constants
        Columns that are not in the file, with their value in every row.

    Attributes
    ----------
    fraction
        The share of the file that has been read, if that is known.
    """

    def __init__(
        self,
        path: Location,
        target: str | int | None = None,
        *,
        positive: Any = None,
        task: str = "binary",
        classes: Iterable[Any] = (),
        format: str | None = None,
        drop: Names = (),
        text: Names = (),
        categorical: Names = (),
        weight: str | int | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        dates: bool = False,
        keep: Names = (),
        score: str | None = None,
        beside_score: Names = (),
        rows: int | None = None,
        like: Mapping[str, Any] | None = None,
        labelled: bool | None = True,
        blank_labels: bool = False,
        constants: Mapping[str, str | None] | None = None,
    ) -> None:
        like = like or {}

        def inherited(option: str, given: Any) -> Any:
            return like.get(option) if given is None else str(given)

        self.name = name_of(path)
        self.fraction: float | None = None
        self._path, self._labelled = path, labelled
        self._rows = optional(integer(1)).check("rows", rows)
        self._options = Options(
            target=inherited("target", target),
            positive=inherited("positive", positive),
            task=task,
            format=format,
            drop=names(drop),
            text=names(text),
            categorical=names(categorical),
            weight=inherited("weight", weight),
            separator="\t" if separator in ("\\t", "tab") else separator,
            decimal=decimal,
            encoding=encoding,
            keep=names(keep),
            score=inherited("score", score),
            like=like,
            blank_labels=blank_labels,
            dates=dates,
            beside_score=names(beside_score),
            constants=constants or {},
        )
        self._classes = list(classes)
        self._targets = self._new_targets()
        self._reader: Any = None
        self._lines: Lines | None = None
        self._format: str | None = None

    def _new_targets(self) -> Any:
        options = self._options
        if options.task != "binary":
            return ClassTargets(options.task == "multiclass", self._classes)
        is_same = options.positive == options.like.get("positive")
        return Targets(options.positive, options.like.get("labels") if is_same else None)

    @property
    def label_names(self) -> tuple[str, str]:
        """The negative and the positive class, as the file spells them."""
        return self._targets.names

    @property
    def reading(self) -> dict[str, Any]:
        """How the file has been read so far, as plain data for `like`."""
        options = self._options
        return {
            **options.like,
            **{name: getattr(options, name) for name in ("target", "positive", "weight", "score")},
            "format": self._format or options.like.get("format"),
            "encoding": (self._lines and self._lines.code_page) or options.like.get("encoding"),
            **({"labels": list(self.label_names)} if options.task == "binary" else {}),
            **(self._reader.reading if self._reader else {}),
        }

    def __iter__(self) -> Generator[Chunk, None, None]:
        for X, y, w, kept in self.pieces():
            if not isinstance(X, Batch):
                from ocmo.base.rows.arrow import as_keyed

                X = as_keyed(X, len(w))
            yield Chunk(X, y, w, kept)

    def pieces(self) -> Generator[Piece, None, None]:
        self._targets = self._new_targets()
        with Input(self._path) as source:
            pieces = self._counted(source)
            yield from resized(pieces, self._rows) if self._rows else pieces
        self.fraction = 1.0
        self._targets.conclude(self.name)

    def _counted(self, source: Input) -> Iterator[Piece]:
        for piece in self._read(source):
            if piece.y is not None:
                self._targets.count(piece.y)
            self.fraction = self._reader.fraction if self._format == "parquet" else source.fraction
            if len(piece.w):
                yield piece

    def _read(self, source: Input) -> Iterator[Piece]:
        options = self._options
        blocks: Iterator[Block] = iter(())
        if options.format == "parquet" or (options.format is None and source.peek(5) == b"PAR1\x15"):
            self._format = "parquet"
        else:
            self._lines = Lines(source, options.encoding, options.like.get("encoding"))
            blocks = itertools.dropwhile(lambda block: not block.text.strip(), self._lines)
            if (first := next(blocks, None)) is None:
                raise ReadError(f"{self.name} is empty")
            self._format = options.format or _text_format(first.text, self.name)
            blocks = itertools.chain([first], blocks)
        is_libsvm, before = self._format == "libsvm", options.like.get("format")
        if before and (before == "libsvm") != is_libsvm:
            known = "by name, as in a table" if is_libsvm else "by number, as in LIBSVM"
            raise ReadError(f"{self.name} is {self._format}, but the model knows its features {known}")
        labelled = is_libsvm or options.target is not None if self._labelled is None else self._labelled
        targets = self._targets if labelled else None
        # Each format is imported when it is met: LIBSVM needs no pyarrow, and tables no parser to compile.
        if is_libsvm:
            from ocmo.io._libsvm import Libsvm

            self._reader = Libsvm(self.name, options, targets)
            return self._reader.pieces(blocks)
        from ocmo.io._table import Table

        self._reader = Table(self.name, options, targets)
        return self._reader.pieces(self._format, source, blocks)


def _text_format(text: bytes, name: str) -> str:
    lines = [line.partition("#")[0] for line in text.lstrip()[: 2**16].decode(errors="ignore").split("\n")]
    lines = [line[:1000] for line in lines if line.strip()][:100]
    objects = sum(line.lstrip().startswith('{"') for line in lines)
    if 2 * objects > len(lines) or (lines and _JSON_START.match(lines[0])):
        return "jsonl"
    pairs = sum(bool(_LIBSVM_PAIRS.match(line)) for line in lines)
    labels = sum(bool(_LIBSVM_LABEL.match(line)) for line in lines)
    starts_well = not lines or _LIBSVM_PAIRS.match(lines[0]) or _LIBSVM_LABEL.match(lines[0])
    # Rows of a table can pass for LIBSVM, such as a label and a time of day, but its header cannot.
    is_table = not starts_well and _TABLE_NAME.search(name)
    is_mostly = 2 * (pairs + labels) > len(lines) and (pairs or starts_well)
    return "libsvm" if _LIBSVM_NAME.search(name) or (is_mostly and not is_table) else "csv"
