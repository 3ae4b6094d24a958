"""A few rows in each container, to load the kernels for it."""

from __future__ import annotations

import numpy as np

from ocmo.base.rows.batches import Batch, array_batch
from ocmo.base.rows.keyed import Keyed


def sample_batches() -> list[Batch]:
    """A float64 array, a sparse matrix, and named features as a frame gives them."""
    from scipy import sparse

    values = np.array([[0.25, 0.5], [0.75, 1.0]])
    events = [{0: 0.25, "name": "a category"}, {0: 0.75, "name": "another"}]
    return [array_batch(values), array_batch(sparse.csr_array(values)), Keyed.of_events(events)]
