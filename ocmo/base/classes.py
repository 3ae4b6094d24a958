"""The user's labels where there are many, and the steps by which kernels learn them.

What is true of an event is a tuple of classes: one of them, or for labels any number.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ocmo.base.labels import Sides
from ocmo.base.served import Replay
from ocmo.common.checks import HASHABLE, as_vector, is_missing, plain

MAX_CLASSES, MAX_LABELS = 1_000, 10_000
SERVE, LEARN = 1, 2
NO_CODES = np.empty(0, np.int64)

Truth = tuple[Any, ...]
_COLLECTIONS = list, tuple, set, frozenset, np.ndarray


def too_many(exclusive: bool) -> ValueError:
    limit = f"{MAX_CLASSES:,} classes" if exclusive else f"{MAX_LABELS:,} labels"
    return ValueError(f"there are more than the limit of {limit}: is the target a column of ids or amounts?")


class Classes:
    """The classes seen so far, each with its place. Immutable, with the calls of `Labels`."""

    __slots__ = ("exclusive", "none_set", "places")
    declared = None

    def __init__(self, exclusive: bool, names: Iterable[Any] = ()) -> None:
        self.exclusive = exclusive
        self.places: dict[Any, int] = {name: place for place, name in enumerate(names)}
        self.none_set = dict.fromkeys(self.places, False)

    def with_names(self, names: Iterable[Any]) -> Classes:
        new: dict[Any, None] = {}
        for name in names:
            if isinstance(name, _COLLECTIONS) or not HASHABLE.contains(name):
                hint = "; MultiLabelClassifier takes several" if self.exclusive else ""
                raise ValueError(f"a class must be a bool, a number or a string, got {name!r:.100}{hint}")
            if is_missing(name):
                raise ValueError(f"a label is missing: got {name!r}")
            if name not in self.places:
                new[plain(name)] = None
                if len(self.places) + len(new) > (MAX_CLASSES if self.exclusive else MAX_LABELS):
                    raise too_many(self.exclusive)
        return Classes(self.exclusive, [*self.places, *new]) if new else self

    def _knowing(self, names: Any) -> Classes:
        try:
            return self if all(map(self.places.__contains__, names)) else self.with_names(names)
        except TypeError:
            return self.with_names(names)

    def read(self, y: Any) -> tuple[Classes, Truth]:
        """The classes once `y` has been seen, and its truth."""
        if type(y) is Sides:
            return self, y.positive
        if self.exclusive:
            return self._knowing((y,)), (plain(y),)
        if isinstance(y, Mapping):
            if not _are_flags(y.values()):
                name = next(name for name, value in y.items() if not _are_flags([value]))
                raise ValueError(f"the label {name!r} must be True or False, got {y[name]!r}")
            classes, own = self._knowing(y), [name for name, value in y.items() if value]
        elif isinstance(y, _COLLECTIONS):
            own = sorted(y, key=repr) if isinstance(y, set | frozenset) else list(y)
            if any(isinstance(name, bool | np.bool_) for name in own[:1]) or _looks_like_matrix([own]):
                return self.read(dict(enumerate(own)))
            classes = self._knowing(own)
        else:
            raise ValueError(
                f"an event's labels must be a dict of booleans, or a list of names, got {y!r:.100}"
            )
        return classes, tuple(sorted(set(map(plain, own)), key=classes.places.__getitem__))

    def read_missing(self, missing: Any) -> tuple[Classes, Truth]:
        """As `read`. For labels, False stands for none of them."""
        return self.read(() if missing is False and not self.exclusive else missing)

    def read_many(self, y: Any, length: int | None = None) -> tuple[Classes, np.ndarray]:
        """As `read`, for a vector. Labels may also come as a matrix or a frame of booleans."""
        if not self.exclusive and len(getattr(y, "shape", ())) == 2:
            classes, truths = self._read_matrix(y)
        else:
            vector = np.fromiter(y, object, len(y)) if isinstance(y, list | tuple) else as_vector("y", y)
            if not self.exclusive and len(vector) and _looks_like_matrix(vector):
                return self.read_many(np.array(vector.tolist()), length)
            classes, truths = self, []
            for item in vector.tolist():
                classes, truth = classes.read(item)
                truths.append(truth)
        return classes, as_vector("y", np.fromiter(truths, object, len(truths)), length)

    def _read_matrix(self, y: Any) -> tuple[Classes, list[Truth]]:
        from scipy import sparse

        frame = nw.from_native(y, pass_through=True)
        is_frame = isinstance(frame, nw.DataFrame)
        names = frame.columns if is_frame else range(y.shape[1])
        classes, cells = self.with_names(names), frame.to_numpy() if is_frame else y
        given = cells.tocsr().data if sparse.issparse(cells) else np.asarray(cells).ravel()
        if not _are_flags(given.tolist() if given.dtype == object else np.unique(given).tolist()):
            odd = next(value for value in given.tolist() if not _are_flags([value]))
            raise ValueError(f"a matrix of labels must hold only True and False, or 1 and 0, got {odd!r}")
        order = sorted(range(len(names)), key=lambda column: classes.places[names[column]])
        matrix = sparse.csr_array(cells.astype(bool))[:, order]
        matrix.eliminate_zeros()
        matrix.sum_duplicates()
        own = [names[order[column]] for column in matrix.indices.tolist()]
        starts = matrix.indptr.tolist()
        return classes, [tuple(own[start:stop]) for start, stop in itertools.pairwise(starts)]

    def as_vector(self, y: Any) -> np.ndarray:
        """Many events' labels, one item each. The first names those that no event has, too."""
        classes, truths = self.read_many(y)
        if len(truths):
            truths[0] = classes.none_set | dict.fromkeys(truths[0], True)
        return truths

    def standing_for(self, truth: Truth) -> Sides:
        return Sides(truth)


def _are_flags(values: Iterable[Any]) -> bool:
    try:
        return set(values) <= {False, True}
    except TypeError:
        return False


def _looks_like_matrix(rows: Any) -> bool:
    """Lists of one length that hold only 0 and 1, and repeat one, which a list of names would not."""
    if not all(isinstance(row, list | tuple | np.ndarray) and _are_flags(row) for row in rows):
        return False
    return len(set(map(len, rows))) == 1 and any(len(set(row)) < len(row) for row in rows)


@dataclasses.dataclass
class Steps:
    """A replay for kernels: each step's row, whether it serves or learns that, and the codes that it learns.

    `births` has the classes to add before some of the steps, and `n_classes` is how many there are after all.
    """

    order: np.ndarray
    actions: np.ndarray
    bounds: np.ndarray
    codes: np.ndarray
    births: dict[int, Sequence[Any]]
    n_classes: int

    @classmethod
    def of_one(cls, codes: np.ndarray, learns: bool) -> Steps:
        action = np.array([LEARN if learns else SERVE])
        return cls(np.zeros(1, np.int64), action, np.array([0, len(codes)]), codes, {}, 0)

    @classmethod
    def of(cls, replay: Replay, known: Mapping[Any, int], newcomers: Any) -> Steps:
        """`newcomers(truth, known)` gives the classes that an event adds to those that have a code."""
        known, truths, is_instant = dict(known), replay.positives.tolist(), replay.steps is None
        order, actions, bounds, births = [], [], [0], {}
        codes: list[int] = []
        counts = (replay.weights > 0).tolist()
        for step in range(len(truths)) if replay.steps is None else replay.steps.tolist():
            row, action = (step, SERVE | LEARN * is_instant) if step >= 0 else (~step, LEARN)
            if action & LEARN and counts[row]:
                if new := newcomers(truths[row], known):
                    if is_instant:
                        order.append(row)
                        actions.append(SERVE)
                        bounds.append(len(codes))
                    action, births[len(order)] = LEARN, new
                    known.update(zip(new, range(len(known), len(known) + len(new)), strict=True))
                codes += map(known.__getitem__, truths[row])
            order.append(row)
            actions.append(action)
            bounds.append(len(codes))
        rows, doings, ends, numbers = (np.array(part, np.int64) for part in (order, actions, bounds, codes))
        return cls(rows, doings, ends, numbers, births, len(known))

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.order, self.actions, self.bounds, self.codes

    def spans(self) -> Iterator[tuple[Sequence[Any], tuple[np.ndarray, ...]]]:
        """The classes to add, and then the steps to take, up to the next new class."""
        starts = sorted({0, *self.births})
        for start, stop in zip(starts, [*starts[1:], len(self.order)], strict=True):
            own = self.order[start:stop], self.actions[start:stop], self.bounds[start : stop + 1], self.codes
            yield self.births.get(start, ()), own

    def rows_with(self, code: int, n_rows: int) -> np.ndarray:
        """For each row, whether it is learned as of this class."""
        return np.isin(np.arange(n_rows), np.repeat(self.order, np.diff(self.bounds))[self.codes == code])
