"""Real data sets from a folder, and synthetic rows in the shape of those too large to keep."""

import bz2
import gzip
import io
import lzma

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import load_svmlight_file

_OPENERS = {"": open, ".xz": lzma.open, ".bz2": bz2.open, ".gz": gzip.open}

# Features, and stored entries a row.
SHAPES = {"rcv1": (47_236, 74), "epsilon": (2_000, 2_000), "kdda": (20_216_830, 36), "kddb": (29_890_095, 29)}


class NoData(Exception):
    """The folder lacks a data set."""


def read(folder, name):
    for suffix, opener in _OPENERS.items():
        if folder is not None and (path := folder / f"{name}{suffix}").is_file():
            with opener(path, "rb") as file:
                return io.BytesIO(file.read())
    raise NoData(f"no data: {name}")


def libsvm(folder, name, n_features=None):
    """A CSR matrix with int32 indices, and the labels as they are in the file."""
    X, y = load_svmlight_file(read(folder, name), n_features=n_features, zero_based=False)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, y


def csv(folder, name, target, drop=()):
    """A frame of floats, and the target column."""
    frame = pd.read_csv(read(folder, f"{name}.csv")).drop(columns=list(drop))
    y = frame.pop(target).to_numpy()
    return frame.astype(float), y


def take(X, y, rows):
    return (X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]), y[rows]


def shuffled(X, y, limit=None, seed=0):
    return take(X, y, np.random.default_rng(seed).permutation(len(y))[:limit])


def as_dicts(X):
    """Rows as river would get them: every cell of a frame, the stored ones of a sparse matrix."""
    if isinstance(X, pd.DataFrame):
        return X.to_dict("records")
    spans = zip(X.indptr[:-1], X.indptr[1:], strict=True)
    return [dict(zip(X.indices[a:b].tolist(), X.data[a:b].tolist(), strict=True)) for a, b in spans]


def shaped(name, n_rows, seed=0):
    """Synthetic rows of unit length with a data set's shape, labelled by a noisy linear model.

    Sparse rows take one feature from each of as many equal bands of the columns, uniformly. That
    spreads them wider than real text does, which is the harder case for a cache.
    """
    n_features, per_row = SHAPES[name]
    rng = np.random.default_rng(seed)
    if per_row == n_features:
        values = rng.standard_normal((n_rows, per_row))
        columns = np.arange(per_row)
    else:
        values = rng.random((n_rows, per_row))
        band = n_features // per_row
        columns = rng.integers(band, size=values.shape, dtype=np.int32) + band * np.arange(
            per_row, dtype=np.int32
        )
        columns += n_features - band * per_row
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    true_weights = 5 * np.sin(columns * 12.9898)
    y = (values * true_weights).sum(axis=1) + rng.logistic(size=n_rows) > 0
    if per_row == n_features:
        return values, y
    starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
    return sparse.csr_matrix((values.ravel(), columns.ravel(), starts), shape=(n_rows, n_features)), y


def vowpal_lines(X, y):
    """Rows in Vowpal Wabbit's text format."""
    matrix = sparse.csr_matrix(X.to_numpy() if isinstance(X, pd.DataFrame) else X)
    return [
        f"{1 if label else -1} | " + " ".join(f"{column}:{value:.9g}" for column, value in x.items())
        for x, label in zip(as_dicts(matrix), y, strict=True)
    ]


def _stream(name, target=None, *, positive=1, drop=(), shuffle=False, limit=None):
    """A loader of rows and boolean labels: from CSV if there is a `target` column, else LIBSVM."""

    def load(folder):
        X, y = csv(folder, name, target, drop) if target else libsvm(folder, name)
        return shuffled(X, y == positive, limit) if shuffle else (X, y == positive)

    return load


NINE_STREAMS = {
    "a9a": _stream("a9a"),
    "w8a": _stream("w8a", shuffle=True),
    "ijcnn1": _stream("ijcnn1", shuffle=True),
    "default": _stream("default", "default_payment_next_month", drop=["ID"]),
    "mammography": _stream("mammography", "class", shuffle=True),
    "elec2": _stream("elec2", "class"),
    "noaa_weather": _stream("noaa_weather", "target"),
    "spam_corpus": _stream("spam_corpus"),
    "covtype, class 5": _stream("covtype", "Cover_Type", positive=5, shuffle=True, limit=40_000),
}

EIGHT_STREAMS = {
    **{
        name: NINE_STREAMS[name]
        for name in ("default", "elec2", "noaa_weather", "mammography", "ijcnn1", "a9a")
    },
    "covtype, class 5": NINE_STREAMS["covtype, class 5"],
    "covtype, class 7": _stream("covtype", "Cover_Type", positive=7, shuffle=True, limit=40_000),
}
TABLES = ("bank", "inspections", "clicks", "hotel", "flights")


def event_table(folder, name):
    """A raw table, and the arguments of `progressive` that replay it with its true delays."""
    frame = pd.read_csv(read(folder, f"events/{name}.csv"), parse_dates=["at", "known_at"])
    if name == "clicks":  # Its positives come in minutes, and would bias whatever learned them first.
        frame["known_at"] = frame["at"] + pd.Timedelta("13h")
    return frame, {"target": "label", "time": "at", "label_time": "known_at"}
