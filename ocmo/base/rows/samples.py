"""A few rows in each container, to load the kernels for it."""

from __future__ import annotations

import numpy as np

from ocmo.base.rows.batches import Batch, array_batch
from ocmo.base.rows.keyed import Keyed


def sample_batches() -> list[Batch]:
    """An array, sparse matrices, and named features as a frame gives them."""
    from scipy import sparse

    values = np.array([[0.25, 0.5], [0.75, 1.0]])
    # An array is checked in its own type, before it is converted.
    of_other_types = sparse.csr_array((np.ones(1, np.float32), np.zeros(1, np.int64), np.arange(2)))
    events = [{0: 0.25, "name": "a category"}, {0: 0.75, "name": "another"}]
    return [*map(array_batch, [values, sparse.csr_array(values), of_other_types]), Keyed.of_events(events)]
