"""The user's labels where there are many, and the codes by which kernels know them.

What is true of an event is a tuple of classes: one of them, or for labels any number.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from ocmo._kernels.hashing import stable_text
from ocmo.base.labels import Sides
from ocmo.base.steps import SERVE, Steps
from ocmo.common.checks import HASHABLE, as_vector, is_missing, plain

MAX_CLASSES = 1_000
MAX_LABELS = 10_000
_MOST_CODED = 4096  # How many sets of labels are kept with their codes, to spare making those anew.
NO_CODES = np.empty(0, np.int64)

Truth = tuple[Any, ...]
_COLLECTIONS = list, tuple, set, frozenset, np.ndarray


def too_many(exclusive: bool) -> ValueError:
    limit = f"{MAX_CLASSES:,} classes" if exclusive else f"{MAX_LABELS:,} labels"
    return ValueError(f"there are more than the limit of {limit}: is the target a column of ids or amounts?")


class Classes:
    """The classes seen so far, each with its place. Immutable, with the calls of `Labels`."""

    __slots__ = ("exclusive", "known", "none_set", "places")
    declared = None

    def __init__(self, exclusive: bool, names: Iterable[Any] = ()) -> None:
        self.exclusive = exclusive
        self.places: dict[Any, int] = {name: place for place, name in enumerate(names)}
        self.none_set = dict.fromkeys(self.places, False)
        # The truth of each label that needs no reading.
        self.known: dict[Any, Truth] = {name: (name,) for name in self.places} if exclusive else {}

    @property
    def task(self) -> str:
        return "multiclass" if self.exclusive else "multilabel"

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
            classes = self._knowing(y)
            own = [name for name, value in y.items() if value]
        elif isinstance(y, _COLLECTIONS):
            own = sorted(y, key=repr) if isinstance(y, set | frozenset) else list(y)
            if any(isinstance(name, bool | np.bool_) for name in own[:1]) or looks_like_matrix([own]):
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
            if not self.exclusive and len(vector) and looks_like_matrix(vector):
                return self.read_many(np.array(vector.tolist()), length)
            classes = self
            truths = []
            for item in vector.tolist():
                classes, truth = classes.read(item)
                truths.append(truth)
        return classes, as_vector("y", np.fromiter(truths, object, len(truths)), length)

    def _read_matrix(self, y: Any) -> tuple[Classes, list[Truth]]:
        from scipy import sparse

        frame = nw.from_native(y, pass_through=True)
        is_frame = isinstance(frame, nw.DataFrame)
        names = frame.columns if is_frame else range(y.shape[1])
        classes = self.with_names(names)
        cells = frame.to_numpy() if is_frame else y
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


def names_in(answer: Any, exclusive: bool) -> Truth:
    """The classes in an answer of `predict_one`."""
    if answer is None:
        return ()
    if exclusive and HASHABLE.contains(answer):
        return (answer,)
    if not exclusive and isinstance(answer, Mapping):
        return tuple(name for name, is_chosen in answer.items() if is_chosen)
    if not exclusive and isinstance(answer, list | tuple | set | frozenset):
        return tuple(answer)
    wanted = "one class" if exclusive else "a dict of booleans, or a list of labels"
    raise TypeError(f"a decision must be {wanted}, got {answer!r:.100}")


def _are_flags(values: Iterable[Any]) -> bool:
    try:
        return set(values) <= {False, True}
    except TypeError:
        return False


def looks_like_matrix(rows: Any) -> bool:
    """Lists of one length that hold only 0 and 1, and repeat one, which a list of names would not."""
    if not all(isinstance(row, list | tuple | np.ndarray) and _are_flags(row) for row in rows):
        return False
    return len(set(map(len, rows))) == 1 and any(len(set(row)) < len(row) for row in rows)


class CodedSteps(NamedTuple):
    """`Steps` for kernels. A step's label is the `codes` between its bound and the next."""

    rows: np.ndarray
    actions: np.ndarray
    weights: np.ndarray
    bounds: np.ndarray
    codes: np.ndarray

    @classmethod
    def of_one(cls, actions: int, codes: np.ndarray, weight: float) -> CodedSteps:
        bounds = np.array([0, len(codes)], np.int64)
        return cls(np.zeros(1, np.int64), np.array([actions], np.uint8), np.array([weight]), bounds, codes)

    @classmethod
    def serving(cls, n_rows: int) -> CodedSteps:
        """Each row is served, and none is learned."""
        bounds = np.zeros(n_rows + 1, np.int64)
        return cls(np.arange(n_rows), np.full(n_rows, SERVE, np.uint8), np.zeros(n_rows), bounds, NO_CODES)

    def between(self, start: int, stop: int) -> CodedSteps:
        span = slice(start, stop)
        bounds = self.bounds[start : stop + 1]
        return CodedSteps(self.rows[span], self.actions[span], self.weights[span], bounds, self.codes)


class Span(NamedTuple):
    """Steps, and how many classes there are during them."""

    n_classes: int
    steps: CodedSteps


class Codebook:
    """Numbers the classes in the order in which they are first learned. A model and its rule share one.

    Each of them grows to `needed` classes when it learns, so neither has to wait for the other.
    """

    def __init__(self, exclusive: bool) -> None:
        self.exclusive = exclusive
        # There must be `fewest` classes to choose from, so some of `named` may get a code before an event.
        self.fewest = 0
        self.named = Classes(exclusive)
        self.names: list[Any] = []
        self.codes: dict[Any, int] = {}
        self._digests = ["00000000"]  # Of the first 0, 1, 2 and more classes.
        self._coded: dict[Truth, tuple[np.ndarray, int]] = {}

    def _add(self, name: Any) -> None:
        self.codes[name] = len(self.names)
        self.names.append(name)
        digest = zlib.crc32(f"{self._digests[-1]}{stable_text(name)}".encode())
        self._digests.append(f"{digest:08x}")

    def digest(self, count: int) -> str:
        """Tells whether another codebook began with the same so many classes, in the same order."""
        return self._digests[count] if 0 <= count < len(self._digests) else ""

    def admit(self, truth: Truth) -> list[int]:
        """The codes of an event's classes, which are given to those that have none."""
        for name in truth:
            if name not in self.codes:
                self._add(name)
        if len(self.names) < self.fewest:
            spare = [name for name in self.named.places if name not in self.codes]
            for name in spare[: self.fewest - len(self.names)]:
                self._add(name)
        return [self.codes[name] for name in truth]

    def needed(self, codes: list[int]) -> int:
        """How many classes it takes to learn an event that has been admitted."""
        return max(max(codes, default=-1) + 1, min(self.fewest, len(self.names)))

    def codes_within(self, truth: Truth, count: int) -> np.ndarray | None:
        """The codes of an event, if the first `count` classes are all that it takes to learn it."""
        coded = self._coded.get(truth)
        if coded is None:
            if not all(map(self.codes.__contains__, truth)):
                return None
            own = [self.codes[name] for name in truth]
            coded = np.array(own, np.int64), max(own, default=-1)
            if len(self._coded) < _MOST_CODED:
                self._coded[truth] = coded
        codes, highest = coded
        return codes if highest < count and self.fewest <= count else None

    def encode(self, steps: Steps, learning: int, count: int) -> list[Span]:
        """The steps in one span or more, for an owner that has `count` classes so far.

        `learning` are the actions by which the owner learns. A row that brings a class is served without it.
        """
        positions = np.flatnonzero(steps.that(learning) & (steps.weights > 0))
        truths = steps.labels[positions].tolist()
        births = self._births(truths, count)
        sizes = np.zeros(len(steps), np.int64)
        sizes[positions] = list(map(len, truths))
        coded = CodedSteps(
            rows=steps.rows.astype(np.int64),
            actions=steps.actions.astype(np.uint8),
            weights=steps.weights.astype(np.float64),
            bounds=np.append(0, np.cumsum(sizes)),
            codes=np.fromiter(map(self.codes.__getitem__, itertools.chain.from_iterable(truths)), np.int64),
        )
        spans = []
        start = 0
        for number, needed in births:
            birth = int(positions[number])
            spans.append(Span(count, coded.between(start, birth)))
            if coded.actions[birth] & SERVE:
                serving = coded.between(birth, birth + 1)._replace(actions=np.array([SERVE], np.uint8))
                spans.append(Span(count, serving))
                coded.actions[birth] -= SERVE
            start = birth
            count = needed
        return [*spans, Span(count, coded.between(start, len(steps)))]

    def _births(self, truths: list[Truth], count: int) -> list[tuple[int, int]]:
        """Admit these events. Returns those that take more classes than there were, and how many."""
        births = []
        number = 0
        for truth in dict.fromkeys(truths):
            needed = self.needed(self.admit(truth))
            if needed > count:
                number = truths.index(truth, number)
                births.append((number, needed))
                count = needed
        return births

    def restore(self, names: Iterable[Any]) -> None:
        names = list(names)
        self.names.clear()
        self.codes.clear()
        self._coded.clear()
        del self._digests[1:]
        for name in names:
            self._add(name)
