"""The options of a reader, checked."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

FORMATS = ("csv", "tsv", "jsonl", "parquet", "libsvm")
TASKS = ("binary", "multiclass", "multilabel")
# The name under which a chunk keeps the rows that have no label. No column's starts with a NUL.
UNLABELLED = "\0unlabelled"

Names = str | int | Iterable[str | int] | None


def names(given: Names) -> tuple[str, ...]:
    if given is None:
        return ()
    return (
        tuple(map(str, given))
        if isinstance(given, Iterable) and not isinstance(given, str)
        else (str(given),)
    )


def task_options(classes: Any) -> dict[str, Any]:
    """What a `Source` needs to read labels for a model with these `Classes`."""
    return {"task": TASKS[2 - classes.exclusive], "classes": list(classes.places)}


@dataclass(frozen=True)
class Options:
    """See `ocmo.io.read` and `Source`. `like` is empty if there was no earlier file."""

    target: str | None
    positive: Any
    task: str
    format: str | None
    drop: tuple[str, ...]
    text: tuple[str, ...]
    categorical: tuple[str, ...]
    weight: str | None
    separator: str | None
    decimal: str | None
    encoding: str | None
    keep: tuple[str, ...]
    score: str | None
    like: Mapping[str, Any]
    blank_labels: bool
    dates: bool
    beside_score: tuple[str, ...]
    constants: Mapping[str, str | None]

    def __post_init__(self) -> None:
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
