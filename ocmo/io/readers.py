from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocmo.io.options import Location, Names
    from ocmo.io.source import Source


def read(
    path: Location,
    target: Names = None,
    *,
    positive: Any = None,
    task: str = "binary",
    format: str | None = None,
    drop: Names = (),
    text: Names = (),
    categorical: Names = (),
    weight: str | int | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    dates: bool = False,
    time_format: str | None = None,
    sheet: str | int | None = None,
) -> Generator[tuple[Any, ...], None, None]:
    """Stream a file as river's `(x, y)` pairs, or `(x, y, {"w": w})` with a `weight`.

    `x` holds floats, and strings for categories; a missing value is left out. `y` is a bool. Whatever
    cannot be read without guessing raises `ReadError`. Columns are matched whatever their letter case
    and spacing.

    Parameters
    ----------
    path
        A path, "-" for standard input, or a binary file object; plain, gzip, bzip2, xz, zstd or zip.
    target
        The label column. Without one, `y` is None. LIBSVM and Vowpal Wabbit's text need none. For
        many labels it may name a 0/1 column for each: as a list, as "a,b,c" or as "tag_*".
    positive
        The positive label, which makes every other one negative. 0/1, -1/+1, false/true, no/yes and
        ham/spam need none.
    task
        With "multiclass", `y` is the class: a whole number as an int, any other as its first spelling.
        With "multilabel" it is a list of such, from a list in JSON or Parquet, or from text such as `3,17`,
        `a;b` or `a|b`. Vectors of 0 and 1 give the places of their ones.
    format
        "csv", "tsv", "jsonl", "parquet", "libsvm", "arff" or "vw". By default it is told from the content.
    drop
        Columns to leave out.
    text
        Columns of free text. Each distinct word of a cell is a feature `"column:word"` of value 1.
    categorical
        Columns to read as categories even if they hold numbers or dates.
    weight
        The column of each row's weight.
    header
        False if the first row is data. The columns are then named 1, 2 and so on.
    separator, decimal, encoding
        The character between cells, the decimal mark and the text encoding, for a file that does not
        show them.
    dates
        Keep columns of dates, as datetimes in UTC, for a model such as `cpe.Boosted` that uses them.
        `progressive` and the commands do so by themselves.
    time_format
        How dates are written, where that is ambiguous: "dmy", "mdy", "ymd" or a `strptime` pattern.
    sheet
        The name of a workbook's sheet, or its place from 1. By default the one that looks most like the data.

    Examples
    --------
    >>> import io, ocmo
    >>> file = io.BytesIO(b"Amount;Country;Fraud\\n12,5;FR;no\\n;DE;YES\\n")
    >>> list(ocmo.io.read(file, "fraud"))
    [({'Amount': 12.5, 'Country': 'FR'}, False), ({'Country': 'DE'}, True)]
    """
    return FileStream(locals(), _events)


def read_batches(
    path: Location,
    target: Names = None,
    *,
    positive: Any = None,
    task: str = "binary",
    format: str | None = None,
    drop: Names = (),
    text: Names = (),
    categorical: Names = (),
    weight: str | int | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    dates: bool = False,
    time_format: str | None = None,
    sheet: str | int | None = None,
    rows: int | None = None,
) -> Generator[tuple[Any, ...], None, None]:
    """Stream a file as `(X, y)` chunks, or `(X, y, w)` with a `weight`. The options are those of `read`.

    `X` is a CSR array for LIBSVM, as wide as the highest index so far. For a table it is a pyarrow one, in
    which a `text` column holds lists of words. Sparse ARFF and Vowpal Wabbit's text come in a form of ocmo's
    own, for `learn_many` and `progressive`. A model sees the same features as with `read`.

    Parameters
    ----------
    rows
        The size of every chunk but the last. By default a chunk is about a MiB of the file.

    Examples
    --------
    >>> import io, ocmo
    >>> model = ocmo.ThresholdClassifier()
    >>> for X, y in ocmo.io.read_batches(io.BytesIO(b"+1 1:0.5 7:2\\n-1 2:1\\n")):
    ...     model.learn_many(X, y)
    >>> X.shape, y
    ((2, 8), array([ True, False]))
    """
    return FileStream(locals(), _batches)


class FileStream(Generator[tuple[Any, ...], None, None]):
    """A generator that remembers its options, so that `progressive` can ask the file for its times too."""

    def __init__(self, options: dict[str, Any], produce: Callable[..., Any]) -> None:
        self._options = dict(options)
        self._items = produce(self.source(), options["weight"] is not None)
        self.is_started = False
        self.time_format = options["time_format"]

    def source(self, **more: Any) -> Source:
        from ocmo.io.source import Source  # Brings numba, which `import ocmo.io` should not.

        return Source(**self._options | more, labelled=None)

    def send(self, value: None) -> tuple[Any, ...]:
        self.is_started = True
        return self._items.send(value)

    def throw(self, *error: Any) -> Any:
        return self._items.throw(*error)


def _events(source: Source, weighted: bool) -> Generator[tuple[Any, ...], None, None]:
    for X, y, w, _ in source:
        labels = [None] * len(w) if y is None else y.tolist()
        extras = [({"w": weight} for weight in w.tolist())] if weighted else []
        yield from zip(X.events(), labels, *extras, strict=True)


def _batches(source: Source, weighted: bool) -> Generator[tuple[Any, ...], None, None]:
    width = 0
    for X, y, w, _ in source.pieces():
        if hasattr(X, "starts"):
            width = max(width, X.width)
            X = X.as_csr(width)
        yield (X, y, w) if weighted else (X, y)
