"""What a format's reader yields, and how that is cut to a given number of rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ocmo.base.rows.batches import Batch


class Piece(NamedTuple):
    """`X` is a batch, or an Arrow table of floats, strings and lists of strings."""

    X: Any
    y: np.ndarray | None
    w: np.ndarray
    kept: dict[str, np.ndarray]

    def rows(self, start: int, stop: int) -> Piece:
        X = self.X.rows(start, stop) if isinstance(self.X, Batch) else self.X[start:stop]
        y = None if self.y is None else self.y[start:stop]
        return Piece(X, y, self.w[start:stop], {name: cells[start:stop] for name, cells in self.kept.items()})


def _joined(pieces: Sequence[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    Xs, ys, ws, kepts = zip(*pieces, strict=True)
    if isinstance(Xs[0], Batch):
        X = type(Xs[0]).joined(Xs)  # type: ignore[attr-defined]
    else:
        import pyarrow as pa

        X = pa.concat_tables(Xs, promote_options="default")
    kept = {name: np.concatenate([kept[name] for kept in kepts]) for name in kepts[0]}
    return Piece(X, None if ys[0] is None else np.concatenate(ys), np.concatenate(ws), kept)


def resized(pieces: Iterable[Piece], rows: int) -> Iterator[Piece]:
    """The same rows in pieces of `rows`, but for the last."""
    held: list[Piece] = []
    room = rows
    for piece in pieces:
        start = 0
        while start < len(piece.w):
            stop = min(start + room, len(piece.w))
            held.append(piece.rows(start, stop))
            room = room - (stop - start)
            start = stop
            if room == 0:
                yield _joined(held)
                held = []
                room = rows
    if held:
        yield _joined(held)
