"""A file of any format as chunks that a model can learn."""

from __future__ import annotations

import itertools
import re
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.rows.batches import Batch
from ocmo.common.checks import integer, optional
from ocmo.io._blocks import Block, Blocks
from ocmo.io._files import File
from ocmo.io._problems import ReadError
from ocmo.io.options import Location, Names, Options, name_of
from ocmo.io.pieces import Piece, resized
from ocmo.io.targets import ClassTargets, Targets

_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|$))')
_ARFF_START = re.compile(rb"(?>(?:\s*%.*\n)*)\s*@(relation|attribute)\s", re.IGNORECASE)
# A label that touches the bar, or bare numbers after it, are more likely the cells of a table.
_VW_LINE = re.compile(r"\s*(?:[-+]?[\d.,]+(?: +[\d.e]+){0,2} +)?(?:'[^\s|]* *|(?<= )[^\s|]+)?\|")
_VW_FEATURES = re.compile(r"\|\S* +[^\s|]+:\S|\|[^\s|]+ +[^\s|]|^[^|]*\|[^|]*[a-z][^|]*$", re.IGNORECASE)
_LIBSVM_PAIRS = re.compile(r"\s*(?:[^\s,;:\"]+(?:,\d+)*\s+)?(?:qid:\S+\s+)?\d+:[^\s:;]*(?:\s|$)")
_LIBSVM_LABEL = re.compile(r"\s*[-+]?[\d.]+\s*$")
_ENDING = re.compile(r"(?:\.(\w+?))?(?:\.(?:gz|bz2|xz|zst|zip))?$")


class Chunk(NamedTuple):
    """`y` is None without labels, `w` is ones without a weight column, and `kept` holds arrays of str."""

    X: Batch
    y: np.ndarray | None
    w: np.ndarray
    kept: dict[str, np.ndarray]


class Source:
    """Iterate over it for the `Chunk`s of a file. It takes `Options` as keywords.

    `classes` are those that a model has, for cells that spell them in another way. With `labelled` None,
    labels are read if there is a target or the format has them. `fraction` is the share read, if known.
    """

    def __init__(
        self,
        path: Location,
        target: Names = None,
        *,
        classes: Iterable[Any] = (),
        rows: int | None = None,
        labelled: bool | None = True,
        **options: Any,
    ) -> None:
        self.name = name_of(path)
        self.fraction: float | None = None
        self._path = path
        self._labelled = labelled
        self._classes = list(classes)
        self._rows = optional(integer(1)).check("rows", rows)
        self._options = Options(target, **options)
        self._targets = self._new_targets()
        self._blocks = Blocks(self.name, self._options.encoding, self._options.like.get("encoding"))
        self._reader: Any = None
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
            "encoding": self._blocks.code_page,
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
        with File() as source:
            source.open(self._path)
            pieces = self._counted(source)
            yield from resized(pieces, self._rows) if self._rows else pieces
        self.fraction = 1.0
        self._targets.conclude(self.name)

    def _counted(self, source: File) -> Iterator[Piece]:
        for piece in self._read(source):
            if piece.y is not None:
                self._targets.count(piece.y)
            self.fraction = self._reader.fraction if self._format == "parquet" else source.fraction
            if len(piece.w):
                yield piece

    def _read(self, source: File) -> Iterator[Piece]:
        options = self._options
        blocks: Iterator[Block] = iter(())
        if source.is_workbook:
            self._format = "xlsx"
        elif options.sheet is not None:
            raise ReadError(f"{self.name} is no Excel workbook, so sheet= does not apply")
        elif options.format == "parquet" or (not options.format and source.stream.peek()[:5] == b"PAR1\x15"):
            self._format = "parquet"
        else:
            self._format = options.format
            blocks = self._blocks.of(source.stream)
        if self._format not in ("parquet", "xlsx"):
            if (first := next((block for block in blocks if block.text.strip()), None)) is None:
                raise ReadError(f"{self.name} is empty")
            self._format = self._format or _text_format(first.text, self.name, options.target or "")
            blocks = itertools.chain([first], blocks)
            has_labels = self._labelled is not None or first.text.lstrip()[0] not in b"|'"
            options.target = "label" if self._format == "vw" and has_labels else options.target
        is_libsvm = self._format == "libsvm"
        before = options.like.get("format")
        if before and (before == "libsvm") != is_libsvm:
            known = "by name, as in a table" if is_libsvm else "by number, as in LIBSVM"
            raise ReadError(f"{self.name} is {self._format}, but the model knows its features {known}")
        has_own_labels = is_libsvm or (self._format == "arff" and options.task == "multilabel")
        labelled = has_own_labels or options.target is not None if self._labelled is None else self._labelled
        targets = self._targets if labelled else None
        # Each format is imported when it is met: LIBSVM needs no pyarrow, and tables no parser to compile.
        if is_libsvm:
            from ocmo.io._libsvm import Libsvm

            self._reader = Libsvm(self.name, options, targets)
            return self._reader.pieces(blocks)
        from ocmo.io._table import Table

        self._reader = Table(self.name, options, targets)
        return self._reader.pieces(self._format, source, blocks)


def _text_format(text: bytes, name: str, target: str) -> str:
    if _ARFF_START.match(text):
        return "arff"
    ending = _ENDING.search(name.lower())[1]  # type: ignore[index]
    lines = [line.partition("#")[0] for line in text.lstrip()[: 2**16].decode(errors="ignore").split("\n")]
    lines = [line[:1000] for line in lines if line.strip()][:100]
    objects = sum(line.lstrip().startswith('{"') for line in lines)
    if 2 * objects > len(lines) or (lines and _JSON_START.match(lines[0])):
        return "jsonl"
    is_barred = lines and all(map(_VW_LINE.match, lines[:2])) and any(map(_VW_FEATURES.search, lines))
    if ending == "vw" or (is_barred and target.lower() in ("", "label")):
        return "vw"
    pairs = sum(bool(_LIBSVM_PAIRS.match(line)) for line in lines)
    labels = sum(bool(_LIBSVM_LABEL.match(line)) for line in lines)
    starts_well = not lines or _LIBSVM_PAIRS.match(lines[0]) or _LIBSVM_LABEL.match(lines[0])
    # Rows of a table can pass for LIBSVM, such as a label and a time of day, but its header cannot.
    is_table = not starts_well and ending in ("csv", "tsv")
    is_mostly = 2 * (pairs + labels) > len(lines) and (pairs or starts_well)
    return "libsvm" if ending in ("libsvm", "svm", "svmlight") or (is_mostly and not is_table) else "csv"
