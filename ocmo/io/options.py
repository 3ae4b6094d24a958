"""The options of a reader, checked."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

FORMATS = ("csv", "tsv", "jsonl", "parquet", "libsvm", "arff", "vw")
TASKS = ("binary", "multiclass", "multilabel")
# The name under which a chunk keeps the rows that have no label. No column's starts with a NUL.
UNLABELLED = "\0unlabelled"

Names = str | int | Iterable[str | int] | None
Location = str | os.PathLike[str] | IO[bytes]


def name_of(location: Location) -> str:
    if isinstance(location, str | os.PathLike):
        return "standard input" if location == "-" else os.fsdecode(location)
    if isinstance(location, io.TextIOBase) or not hasattr(location, "read"):
        raise TypeError(f"path must be a path, '-' or a file opened with 'rb', got {type(location).__name__}")
    name = getattr(location, "name", None)
    return name if isinstance(name, str) and name else "the file"


def task_options(classes: Any) -> dict[str, Any]:
    """What a `Source` needs to read labels for a model with these `Classes`."""
    return {"task": TASKS[2 - classes.exclusive], "classes": list(classes.places)}


@dataclass
class Options:
    """Those of `ocmo.io.read`, and more for ocmo's own commands."""

    target: Any = None
    positive: Any = None
    task: str = "binary"
    format: str | None = None
    drop: Any = ()
    text: Any = ()
    categorical: Any = ()
    weight: Any = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    dates: bool = False
    time_format: str | None = None
    sheet: str | int | None = None
    keep: Any = ()  # Columns that come in `Chunk.kept` as exact text. They are no features, unless in `like`.
    score: Any = None  # The only feature: a column of numbers, none missing.
    rule_reads: Any = ()  # Columns that must be there, and stay features even then.
    like: Any = None  # The `reading` of an earlier file, for what the other options leave open.
    blank_labels: bool = False  # Whether a label may be missing. `Chunk.kept[UNLABELLED]` says where it is.
    label_columns: tuple[str, ...] = ()  # A 0/1 column for each label, of which `target` is the first.
    constants: Mapping[str, str | None] = field(default_factory=dict)  # Columns that are not in the file.

    def __post_init__(self) -> None:
        self.like = self.like or {}
        if isinstance(self.target, list | tuple):
            if self.task != "multilabel" or not self.target:
                raise ValueError("target= as a list has a column for each label, and needs task='multilabel'")
            self.label_columns = tuple(map(str, self.target))
            self.target = self.label_columns[0]
        elif self.target is None:
            self.label_columns = tuple(self.like.get("label_columns", ()))
        for option in "target", "positive", "weight", "score":
            given = getattr(self, option)
            setattr(self, option, self.like.get(option) if given is None else str(given))
        for option in "drop", "text", "categorical", "keep", "rule_reads":
            given = () if (given := getattr(self, option)) is None else given
            is_several = isinstance(given, Iterable) and not isinstance(given, str)
            setattr(self, option, tuple(map(str, given if is_several else [given])))
        self.separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(str(self.separator), self.separator)
        if self.header not in (None, True, False) or type(self.header) is int:
            raise ValueError(f"header must be True, False or None, got {self.header!r}")
        if self.format not in (None, *FORMATS):
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, got {self.format!r}")
        if self.task not in TASKS:
            raise ValueError(f"task must be one of {', '.join(TASKS)}, got {self.task!r}")
        if self.task != "binary" and self.positive is not None:
            raise ValueError(f"positive= makes two classes, so it does not go with task={self.task!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {self.decimal!r}")
        mark = self.separator
        if mark is not None and not (
            isinstance(mark, str) and len(mark.encode()) == 1 and mark not in '"\r\n\0'
        ):
            raise ValueError(f"separator must be one ASCII character, and no quote or line end, got {mark!r}")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise ValueError(
                f"encoding must name a text encoding, such as 'cp1252', got {self.encoding!r}"
            ) from None
