"""From the cells of a table, in any format, to features, labels and weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ocmo._kernels.events import MAX_VALUE
from ocmo.base.rows.arrow import as_keyed, encoded
from ocmo.base.rows.keyed import Column, Keyed
from ocmo.common.checks import MAX_WEIGHT, RowError
from ocmo.common.text import shown
from ocmo.common.times import TimeReader
from ocmo.features.columns import (
    as_categories,
    as_tags,
    as_text,
    as_timestamps,
    as_words,
    is_list,
    kind_of,
    words_for_absence,
)
from ocmo.features.spelling import CATEGORY, DATES, IGNORED, NUMBER, TEXT
from ocmo.io._arff import arff_cells
from ocmo.io._blocks import Block
from ocmo.io._cells import Cells
from ocmo.io._csv import Csv
from ocmo.io._files import File
from ocmo.io._jsonl import json_cells
from ocmo.io._label_columns import label_matrix
from ocmo.io._parquet import Parquet
from ocmo.io._problems import ReadError, warn
from ocmo.io._schema import Schema
from ocmo.io._suspects import suspicion
from ocmo.io._vw import vw_cells
from ocmo.io.options import UNLABELLED, Options
from ocmo.io.pieces import Piece
from ocmo.io.targets import ClassTargets, Targets


class Table:
    def __init__(self, name: str, options: Options, targets: Targets | None) -> None:
        self._name = name
        self._options = options
        self._targets = targets
        self._schema = Schema(name, options, labelled=targets is not None)
        self._literal = {name: list(cells) for name, cells in options.like.get("literal", {}).items()}
        self._parquet = Parquet(name, self._schema)
        self._times = TimeReader(options.time_format or options.like.get("time_format"), "auto", warn=None)

    @property
    def reading(self) -> dict[str, Any]:
        numbers = self._schema.numbers
        layout: dict[str, Any] = {"decimal": numbers.decimal, "separator": numbers.separator}
        layout |= {"header": False} if self._schema.is_numbered else {}
        layout |= {"time_format": self._times.format} if self._times.format else {}
        layout |= {"literal": self._literal} if self._literal else {}
        if labels := self._schema.label_columns:
            layout |= {"target": labels[0], "label_columns": labels}
        elif "label_columns" in self._options.like:
            layout |= {"label_columns": []}
        kinds = self._schema.kinds
        in_order = {name: kinds[name] for name in self._schema.features.values() if name in kinds}
        return {"columns": in_order | kinds, **layout}

    @property
    def fraction(self) -> float:
        return self._parquet.fraction

    def pieces(self, format: str, source: File, blocks: Iterator[Block]) -> Iterator[Piece]:
        name = self._name
        options = self._options
        schema = self._schema
        if format == "parquet":
            batches = self._parquet.cells(source)
        elif format == "xlsx":
            from ocmo.io._workbook import Workbook

            batches = Workbook(source, options, schema).cells()
        elif format == "jsonl":
            batches = json_cells(name, schema, blocks)
        elif format == "arff":
            batches = arff_cells(name, options, schema, blocks)
        elif format == "vw":
            batches = vw_cells(name, schema, blocks, self._targets is not None and options.weight is None)
        else:
            separator = options.separator or ("\t" if format == "tsv" else None)
            batches = Csv(name, options, schema).cells(blocks, separator)
        for cells in batches:
            for name, value in self._options.constants.items():
                cells.columns.setdefault(name, pa.repeat(pa.scalar(value, pa.string()), cells.n_rows))
            self._schema.start(cells.columns, complete=False)
            try:
                piece = self._piece(cells)
            except RowError as error:
                raise ReadError(f"{self._name}, {cells.place(error.row)}: {error}") from None
            yield piece
        if not self._schema.is_complete:
            self._schema.finish()

    def _piece(self, cells: Cells) -> Piece:
        options = self._options
        schema = self._schema

        def asked(name: str) -> pa.Array:
            return self._single(name, cells.columns.get(schema.column(name), pa.nulls(cells.n_rows)))

        y = is_blank = None
        if self._targets and schema.label_columns:
            y, is_blank = self._label_lists(
                {schema.column(name): asked(name) for name in schema.label_columns}
            )
        elif self._targets:
            y, is_blank = self._sides(self._targets, asked(options.target or ""))
        arrays = {
            feature: cells.columns[name] for name, feature in schema.features.items() if name in cells.columns
        }
        new = [
            feature
            for feature in arrays
            if feature not in schema.kinds and self._meet(feature, arrays[feature])
        ]
        arrays = {
            feature: array
            for feature, array in arrays.items()
            if schema.kinds.get(feature, IGNORED) != IGNORED
        }
        weight = options.weight if self._targets else None
        numeric = [array for feature, array in arrays.items() if schema.kinds[feature] == NUMBER]
        schema.numbers.settle(
            [*numeric, *(asked(name) for name in (weight, options.score) if name is not None)]
        )
        features = {feature: self._converted(feature, array) for feature, array in arrays.items()}
        typed = [feature for feature in features if feature in schema.unseen]
        for feature in [*new, *typed]:
            if self._targets and (doubt := suspicion(feature, features[feature], feature in schema.unseen)):
                warn(self._name, doubt)
        schema.unseen.difference_update(typed)
        if options.score is not None:
            scores = self._bounded("score", options.score, asked(options.score), -MAX_VALUE, MAX_VALUE)
            features[options.score] = pa.array(scores)
        w = (
            np.ones(cells.n_rows)
            if weight is None
            else self._bounded("weight", weight, asked(weight), 0, MAX_WEIGHT)
        )
        kept = {
            name: as_text(name, asked(name)).fill_null("").to_numpy(zero_copy_only=False)
            for name in options.keep
        }
        kept |= {UNLABELLED: is_blank} if options.blank_labels and is_blank is not None else {}
        no_columns = pa.table({"": pa.nulls(cells.n_rows)}).select([])  # Unlike an empty table, it has rows.
        X = pa.table(features) if features else no_columns
        if cells.sparse is not None:
            X = Keyed.of(
                [as_keyed(X, cells.n_rows).as_column(), _as_column(cells.sparse)],
                cells.n_rows,
            )
        return Piece(X, y, w, kept)

    def _single(self, name: str, array: pa.Array) -> pa.Array:
        """A column that an option names has one value a row, unless it is the labels of many."""
        are_labels = name == self._options.target and is_list(array.type)
        if not pa.types.is_nested(array.type) or array.null_count == len(array):
            return array
        if are_labels and self._targets and self._targets.dtype is object:
            return array
        hint = ": read it with task='multilabel'" if are_labels and self._targets else ", and not one value"
        raise RowError(array.is_valid().index(True).as_py(), f"column {shown(name)} holds {array.type}{hint}")

    def _meet(self, feature: str, array: pa.Array) -> bool:
        """Note the kind of a column, and return whether it has now become a feature."""
        kind = kind_of(feature, array)
        if kind == DATES and (why := self._against_dates(feature, array)):
            kind = IGNORED
            warn(self._name, f"column {shown(feature)} holds dates or times, and is left out{why}")
        if kind is not None:
            self._schema.kinds[feature] = kind
        return kind not in (None, IGNORED)

    def _against_dates(self, feature: str, array: pa.Array) -> str | None:
        if not self._options.dates:
            return "; drop= silences this"
        try:
            as_timestamps(feature, array, self._times)
        except RowError as error:
            return f": {error}"
        return None

    def _converted(self, feature: str, array: pa.Array) -> pa.Array:
        kind = self._schema.kinds[feature]
        if kind == CATEGORY:
            strings = as_text(feature, array)
            if feature in self._schema.declared and (words := words_for_absence(strings)):
                self._literal[feature] = sorted({*self._literal.get(feature, ()), *words})
            verbatim = self._options.like.get("verbatim", True)
            return as_categories(strings, verbatim, self._literal.get(feature, ()))
        if kind == DATES:
            return as_timestamps(feature, array, self._times)
        if kind == TEXT and not pa.types.is_nested(array.type):
            return as_words(as_text(feature, array))
        if kind != NUMBER:
            return as_tags(feature, array)
        values = self._schema.numbers.read(feature, array)
        if values.min(initial=0) >= -MAX_VALUE and values.max(initial=0) <= MAX_VALUE:
            return pa.array(values)
        if (extreme := np.abs(values) > MAX_VALUE).any():
            row = extreme.argmax()
            raise RowError(
                row, f"column {shown(feature)} is {values[row]}, and must be finite and within ±{MAX_VALUE:g}"
            )
        return pa.array(values, mask=np.isnan(values))

    def _bounded(self, role: str, name: str, array: pa.Array, low: float, high: float) -> np.ndarray:
        values = self._schema.numbers.read(name, array)
        if not (valid := (values >= low) & (values <= high)).all():
            value = values[valid.argmin()]
            fault = "missing" if np.isnan(value) else f"{value:g}, and must be in [{low:g}, {high:g}]"
            raise RowError(valid.argmin(), f"the {role} in column {shown(name)} is {fault}")
        return np.array(values)

    def _label_lists(self, columns: dict[str, pa.Array]) -> tuple[np.ndarray, np.ndarray]:
        """As `_sides`, from a 0/1 column for each label."""
        if not isinstance(targets := self._targets, ClassTargets) or self._options.task != "multilabel":
            raise ReadError(f"{self._name}: a column for each label needs task='multilabel'")
        matrix, is_blank = label_matrix(columns, self._options.blank_labels)
        names = np.array(list(columns), object)
        kinds, codes = np.unique(matrix, axis=0, return_inverse=True)
        return np.fromiter((targets.named(names[kind]) for kind in kinds), object)[codes], is_blank

    def _sides(self, targets: Targets, array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Each label as the targets read it, and whether it is blank."""
        if is_list(array.type):
            labels = array.to_pylist()
            codes = np.arange(len(array))
        else:
            labels, codes = encoded(as_text(self._options.target or "", array))
        targets.survey(labels)
        sides = np.zeros(len(labels), targets.dtype)
        is_blank = np.array(
            [self._options.blank_labels and targets.is_blank(label) for label in labels], bool
        )
        for code, label in enumerate(labels):
            try:
                sides[code] = not is_blank[code] and targets.read(label)
            except ValueError as error:
                raise RowError((codes == code).argmax(), str(error)) from None
        return sides[codes], is_blank[codes]


def _as_column(events: Any) -> Column:
    try:
        return Keyed.of_events(events).as_column()
    except ValueError:
        row = next(row for row, x in enumerate(events) if any(abs(v or 0) > MAX_VALUE for v in x.values()))
        raise RowError(row, f"a value must be finite and within ±{MAX_VALUE:g}") from None
