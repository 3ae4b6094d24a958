"""Parts of a batch hold the same rows as the whole."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import ocmo
from ocmo.base.rows.frames import as_batch
from tests.helpers import linear_rows, train

X, Y = linear_rows(12, width=3)
CELLS = {"a": X[:, 0].tolist(), "kind": ["u", None, "v"] * 4, "b": [1.0, 2.0, None] * 4}
WORDS = {"a": CELLS["a"], "words": [["p", "q", "p"], None, [], ["q", None]] * 3, "kind": CELLS["kind"]}
BATCHES = {
    "dense": lambda: as_batch(X),
    "sparse": lambda: as_batch(sparse.csr_array(X)),
    "pandas": lambda: as_batch(pd.DataFrame(CELLS, index=range(12, 0, -1))),
    "polars": lambda: as_batch(pl.DataFrame(WORDS)),
    "pyarrow": lambda: as_batch(pa.table(WORDS)),
    "keyed": lambda: as_batch(pa.table(CELLS)).keyed(),
    "keyed words": lambda: as_batch(pa.table(WORDS)).keyed(),
}


@pytest.mark.parametrize("name", BATCHES)
@given(rows=st.lists(st.integers(0, 11), max_size=15), span=st.tuples(*[st.integers(0, 12)] * 2).map(sorted))
@settings(max_examples=25)
def test_rows_and_take(name, rows, span):
    batch, model = BATCHES[name](), ocmo.cpe.Logistic()
    events = list(batch.events())
    train(model, zip(events, Y, strict=True))
    scores = np.array([model.score_one(x) for x in events])
    for part, chosen in [(batch.take(np.array(rows, int)), rows), (batch.rows(*span), list(range(*span)))]:
        assert len(part) == len(chosen)
        assert repr(list(part.events())) == repr([events[row] for row in chosen])
        assert model.score_rows(part) == pytest.approx(scores[chosen])


@pytest.mark.parametrize("name", ["polars", "pyarrow"])
def test_a_list_of_strings_is_a_bag_of_words(name):
    bags = [[key for key in x if key.startswith("words")] for x in BATCHES[name]().events()]
    assert bags[:4] == [["words:p", "words:q"], [], [], ["words:q"]]
