from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from river import base

from ocmo.base import Stateful
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.frames import Frame
from ocmo.base.rows.keyed import Keyed, word_key
from ocmo.base.rows.values import as_mapping
from ocmo.common.checks import FLAG, Allowed, Setting, choice, is_missing, optional
from ocmo.common.text import shown
from ocmo.common.times import TimeReader, as_datetime
from ocmo.features.spelling import (
    CATEGORY,
    DATES,
    IGNORED,
    MISSING,
    NUMBER,
    TAGS,
    TEXT,
    as_category,
    as_number,
)

_OPTION_OF = {
    TEXT: "text",
    CATEGORY: "categorical",
    NUMBER: "numeric",
    TAGS: "tags",
    DATES: "dates",
    IGNORED: "drop",
}
_NAMES: Allowed[list[Hashable]] = Allowed(
    "a feature's name or a list of them",
    lambda given: isinstance(given, str | int | Iterable),
    lambda given: [given] if isinstance(given, str | int) else list(given),
)
_CELLS_BY_NAME: Allowed[dict[Hashable, list[str]]] = Allowed(
    "a dict from features' names to lists of strings",
    lambda given: isinstance(given, Mapping) and all(isinstance(one, list | tuple) for one in given.values()),
    lambda given: {name: list(cells) for name, cells in given.items()},
)
_ASCII_WORD = re.compile(r"[a-z0-9]+|\$")


class Reader(Stateful, base.Transformer):
    """Reads the values of raw events as the columns of a file are read. Other features pass as they are.

    Give it to `ThresholdClassifier(features=...)`, which saves it with the model.

    Parameters
    ----------
    text
        Free text. Each distinct word is a feature `"name:word"` of value 1.
    categorical
        Categories, even if they are numbers.
    numeric
        Numbers, even if they come as text such as "1,234.5", "$12" or "yes".
    tags
        Lists of strings, each a feature `"name:string"`.
    dates
        Datetimes, even if they come as text or as Unix times.
    drop
        Features to leave out.
    decimal
        The decimal mark, "." or ",".
    verbatim
        Keep categories as they are spelt. By default 3, "3" and "3.0" are one, as are True and "TRUE".
    literal
        Categories that would be taken for missing values, as in `{"discount": ["none"]}`.
    time_format
        How `dates` are written, where that is ambiguous: "dmy", "mdy", "ymd" or a `strptime` pattern.

    Examples
    --------
    >>> from ocmo import features
    >>> reader = features.Reader(text="note", categorical="shop", numeric="amount", drop="id")
    >>> reader.transform_one({"id": 7, "note": "Pay NOW!", "shop": 3.0, "amount": "$12"})
    {'note:pay': 1.0, 'note:now': 1.0, 'shop': '3', 'amount': 12.0}
    """

    transient = ("kinds", "_converted", "_times")
    text = Setting(_NAMES)
    categorical = Setting(_NAMES)
    numeric = Setting(_NAMES)
    tags = Setting(_NAMES)
    dates = Setting(_NAMES)
    drop = Setting(_NAMES)
    decimal = Setting(choice(".", ","))
    verbatim = Setting(FLAG)
    literal = Setting(optional(_CELLS_BY_NAME))
    time_format = Setting(optional(Allowed("a format of times", lambda given: isinstance(given, str))))

    def __init__(
        self,
        *,
        text: Any = (),
        categorical: Any = (),
        numeric: Any = (),
        tags: Any = (),
        dates: Any = (),
        drop: Any = (),
        decimal: str = ".",
        verbatim: bool = False,
        literal: Mapping[Hashable, list[str]] | None = None,
        time_format: str | None = None,
    ) -> None:
        self.text = text
        self.categorical = categorical
        self.numeric = numeric
        self.tags = tags
        self.dates = dates
        self.drop = drop
        self.decimal = decimal
        self.verbatim = verbatim
        self.literal = literal
        self.time_format = time_format
        self.configure()

    @classmethod
    def like(cls, reading: Mapping[str, Any]) -> Reader | None:
        """The reader for raw events like the rows of a file, from the notes on how that was read."""
        if not reading.get("columns"):
            return None
        reserved = [reading.get("target"), reading.get("weight"), *reading.get("label_columns", ())]
        kinds = dict.fromkeys(filter(None, reserved), IGNORED) | reading["columns"]
        names = {_OPTION_OF[kind]: [name for name in kinds if kinds[name] == kind] for kind in _OPTION_OF}
        return cls(
            **names,
            decimal=reading.get("decimal") or ".",
            verbatim=reading.get("verbatim", True),
            literal=reading.get("literal"),
            time_format=reading.get("time_format") if names["dates"] else None,
        )

    def reading(self) -> dict[str, Any]:
        """The reverse of `like`: the notes by which to read a file. They may leave columns open."""
        columns = {str(name): kind for name, kind in self.kinds.items()}
        spelling = {"decimal": self.decimal, "verbatim": self.verbatim}
        given = {name: getattr(self, name) for name in ("literal", "time_format") if getattr(self, name)}
        return {"columns": columns, "partial": True, **spelling, **given}

    def describe(self) -> str:
        return re.sub(r"\w+=\[\](, )?", "", super().describe()).replace(", )", ")")

    def configure(self) -> None:
        self.kinds: dict[Hashable, str] = {}
        for kind, option in _OPTION_OF.items():
            for name in getattr(self, option):
                if (other := self.kinds.setdefault(name, kind)) != kind:
                    raise ValueError(f"Reader: {name!r} is named by both {_OPTION_OF[other]}= and {option}=")
        self._times = TimeReader(self.time_format, "auto", warn=None)
        self._converted = {name for name, kind in self.kinds.items() if kind != NUMBER}

    def transform_one(self, x: dict[Any, Any]) -> dict[Any, Any]:
        """The features of one event."""
        if self._converted.isdisjoint(as_mapping(x)) and str not in set(map(type, x.values())):
            return x
        event = {}
        for name, value in x.items():
            kind = self.kinds.get(name)
            if kind is None or (kind == NUMBER and type(value) is float):
                event[name] = value
            elif kind in (TEXT, TAGS):
                event |= {word_key(name, word): 1.0 for word in self._words(kind, value) if word}
            elif kind != IGNORED and (read := self._value(name, value)) is not None:
                event[name] = read
        return event

    def transform_rows(self, batch: Batch) -> Batch:
        """The features of many events."""
        if isinstance(batch, Keyed):
            return batch  # A file's reader has been at work.
        if not isinstance(batch, Frame):
            has_columns = any(isinstance(name, int) for name in self._converted)
            return Keyed.of_events(list(map(self.transform_one, batch.events()))) if has_columns else batch
        cells: dict[Hashable, list[Any] | None] = {}
        for name in filter(self.kinds.__contains__, batch.names):
            if (kind := self.kinds[name]) == IGNORED:
                cells[name] = None
            elif kind in (TEXT, TAGS):
                cells[name] = [self._words(kind, cell) for cell in batch.cells(name)]
            elif kind != NUMBER or not batch.is_numeric(name):
                read = functools.lru_cache(typed=True, maxsize=None)(functools.partial(self._value, name))
                cells[name] = list(map(read, batch.cells(name)))
        return batch.with_cells(cells) if cells else batch

    def spellings(self, name: Hashable, value: Any) -> list[str]:
        """The category, the tag or the words that it makes of a value."""
        kind = self.kinds.get(name)
        if kind in (TEXT, TAGS):
            return self._words(kind, value)
        category = self._value(name, value) if kind == CATEGORY else None
        return [] if category is None else [category]

    def _value(self, name: Hashable, value: Any) -> Any:
        """A number, a category or a datetime; None if it is missing."""
        if self.kinds[name] == CATEGORY:
            if self.literal and isinstance(value, str) and value.strip() in self.literal.get(name, ()):
                return value.strip()
            return None if (text := _text(value)) is None else as_category(text, self.verbatim)
        if self.kinds[name] == DATES:
            try:
                return None if _text(value) is None else as_datetime(self._times.one(value))
            except (ValueError, OverflowError) as error:
                raise ValueError(f"feature {name!r}: {error}") from None
        if not isinstance(value, str):
            return value
        try:
            return None if (text := _text(value)) is None else as_number(text, self.decimal)
        except ValueError as error:
            raise ValueError(f"feature {name!r} must be a number, and {shown(value)} {error}") from None

    @staticmethod
    def _words(kind: str, value: Any) -> list[str]:
        if isinstance(value, Iterable) and not isinstance(value, str):
            return [str(item) for item in value if item is not None]
        if (text := _text(value)) is None or kind == TAGS:
            return [] if text is None else [text]
        if text.isascii():  # The same words as below, in a tenth of the time.
            return _ASCII_WORD.findall(text.lower())
        import pyarrow as pa

        from ocmo.features.columns import as_words

        return as_words(pa.array([text.encode(errors="replace").decode()])).flatten().to_pylist()


def _text(value: Any) -> str | None:
    """A value as the cell of a file would spell it; None if it is missing."""
    if not isinstance(value, str):
        if is_missing(value):
            return None
        value = str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
    return None if (text := value.strip()).lower() in MISSING else text


def with_categories_of(
    batch: Batch, reader: Reader | None, knows: Callable[[Hashable], bool | None]
) -> Reader | None:
    """A reader by which a number in a dict is the same category as in this frame's categorical column."""
    own = reader or Reader()
    names = batch.numbered_categories() if isinstance(batch, Frame) else []
    new = [name for name in names if name not in own.kinds and knows(name) is False]
    return own.clone({"categorical": [*own.categorical, *new]}) if new else reader
