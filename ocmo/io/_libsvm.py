"""LIBSVM text: a label, then `index:value` pairs. An index is the feature's name, and is never shifted."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ocmo._kernels.events import MAX_VALUE
from ocmo.base.rows.batches import Sparse
from ocmo.common.checks import RowError
from ocmo.common.text import shown
from ocmo.io._blocks import Block, count_lines
from ocmo.io._libsvm_kernel import MAX_INDEX, MAX_INDEX_DIGITS, Parsed, parse
from ocmo.io._problems import ReadError
from ocmo.io.options import Options
from ocmo.io.pieces import Piece
from ocmo.io.targets import Targets

# A label that is a word is keyed by a number beyond any that the kernel reads.
_FIRST_WORD_KEY = 1e300
_WORD_KEY_STEP = 1e290  # Large enough to change a number of that size.

# The Extreme Classification Repository starts a file with its counts of rows, features and labels.
_COUNTS = re.compile(rb"\A[0-9]+ +[0-9]+ +[0-9]+ *(?=\n)")
_TOKEN = re.compile(rb"\s*([^\s#]*)")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)", re.I | re.A)


class Libsvm:
    def __init__(self, name: str, options: Options, targets: Targets | None) -> None:
        self._name = name
        self._targets = targets
        self._task = options.task
        self._has_decimal_commas = options.decimal == ","
        for option in ("text", "categorical", "weight", "keep", "score"):
            if getattr(options, option):
                raise ReadError(f"{name} is LIBSVM text, which has no columns to name with {option}=")
        dropped = [
            index.strip()
            for one in (*options.drop, *options.like.get("drop", []))
            for index in one.split(",")
        ]
        if not all(re.fullmatch("[0-9]{1,10}", index) for index in dropped):
            raise ReadError(f"{name} is LIBSVM text, so drop= takes the indices of features")
        self._dropped = sorted(set(map(int, dropped)))

    @property
    def reading(self) -> dict[str, Any]:
        return {"drop": list(map(str, self._dropped))}

    def pieces(self, blocks: Iterable[Block]) -> Iterator[Piece]:
        for block in blocks:
            if block.line == 1:
                block = block._replace(text=_COUNTS.sub(b"", block.text))
            parsed = Parsed.with_room_for(len(block.text))
            try:
                piece = self._piece(block.text, parsed)
            except RowError as error:
                line = block.line + count_lines(block.text[: parsed.offsets[error.row]])
                raise ReadError(f"{self._name}, line {line}: {error}") from None
            yield piece

    def _piece(self, text: bytes, parsed: Parsed) -> Piece:
        at = 0
        n_rows = 0
        all_rising = True
        while at < len(text):
            at, n_rows, rising = parse(np.frombuffer(text, np.uint8), at, n_rows, parsed)
            all_rising &= rising
            if at < len(text):
                end = text.index(b"\n", at) + 1
                if tokens := text[at:end].partition(b"#")[0].decode().split():
                    parsed.offsets[n_rows] = at
                    _add_row(tokens, n_rows, parsed)
                    n_rows = n_rows + 1
                    all_rising = False
                at = end
        starts = parsed.starts[: n_rows + 1]
        columns = parsed.columns[: starts[-1]]
        values = parsed.values[: starts[-1]]
        if not all_rising:
            columns, values = _sorted(starts, columns, values)
        if self._dropped:
            stays = ~np.isin(columns, self._dropped)
            starts = np.append(0, np.cumsum(stays))[starts]
            columns = columns[stays]
            values = values[stays]
        y = self._labels(text, parsed, n_rows) if self._targets else None
        return Piece(Sparse.of(starts, columns, values), y, np.ones(n_rows), {})

    def _labels(self, text: bytes, parsed: Parsed, n_rows: int) -> np.ndarray:
        """Each distinct one is read once, in the order of the file."""
        targets = self._targets
        keys = parsed.labels[:n_rows].copy()
        assert targets
        words: dict[str, int] = {}
        for row in np.flatnonzero(np.isnan(keys)).tolist():
            keys[row] = _FIRST_WORD_KEY + _WORD_KEY_STEP * words.setdefault(
                _label_at(text, parsed.offsets[row]), len(words)
            )
        _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
        found = np.empty(len(firsts), targets.dtype)
        self._has_decimal_commas |= bool(words) and bool(re.search(rb":-?[0-9]+,", text))
        for code in np.argsort(firsts).tolist():
            value = float(parsed.labels[firsts[code]])
            label = (
                repr(value).removesuffix(".0")
                if value == value
                else _label_at(text, parsed.offsets[firsts[code]])
            )
            try:
                is_decimal = self._has_decimal_commas and re.fullmatch("[0-9]+,0+", label)
                if re.fullmatch(r"[0-9]+(,[0-9]+)+", label) and self._task != "multilabel" and not is_decimal:
                    raise ValueError(f"{shown(label)} is a list of labels: read it with task='multilabel'")
                if not label and self._task != "multilabel":
                    raise ValueError("the label is missing; task='multilabel' reads rows that may have none")
                found[code] = targets.read(label)
            except ValueError as error:
                raise RowError(firsts[code], str(error)) from None
        return found[codes]


def _label_at(text: bytes, offset: int) -> str:
    token = [*_TOKEN.match(text, offset)[1].decode().split(), ""][0]  # type: ignore[index]
    return "" if ":" in token else token


def _add_row(tokens: list[str], row: int, parsed: Parsed) -> None:
    """Read a line that the kernel would not, or say what is wrong with it."""
    entry = parsed.starts[row]
    has_label = ":" not in tokens[0]
    for token in tokens[1:] if has_label else tokens:
        index, colon, text = token.partition(":")
        if index == "qid" and text:
            continue
        if not (colon and index.isascii() and index.isdigit()):
            raise RowError(row, f"expected index:value with a whole number as the index, got {shown(token)}")
        index = index.lstrip("0") or "0"
        if len(index) > MAX_INDEX_DIGITS or int(index) > MAX_INDEX:
            raise RowError(row, f"the index in {shown(token)} is above the limit of {MAX_INDEX:,}")
        # Nothing else in this format has a comma, so it is a decimal one unless it may group thousands.
        if not re.fullmatch(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}", text):
            text = text.replace(",", ".")
        if not _FLOAT.fullmatch(text):
            raise RowError(row, f"the value in {shown(token)} is not a number")
        if abs(float(text)) > MAX_VALUE:
            raise RowError(row, f"the value in {shown(token)} must be finite and within ±{MAX_VALUE:g}")
        parsed.columns[entry] = int(index)
        parsed.values[entry] = float(text)
        entry += 1
    parsed.starts[row + 1] = entry
    parsed.labels[row] = math.nan


def _sorted(starts: np.ndarray, columns: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = np.repeat(np.arange(len(starts) - 1) << 32, np.diff(starts)) | columns
    order = np.argsort(places, kind="stable")
    places = places[order]
    if len(repeated := places[1:][places[1:] == places[:-1]]):
        row, index = divmod(int(repeated[0]), 2**32)
        raise RowError(row, f"the index {index} appears twice")
    return columns[order], values[order]
