"""What the trees keep. Every array has a fixed size, and every index into one is masked or clamped.

The columns and the buffer are in a `state`. The forests that tell one class from the rest are its `ensemble`.
With two classes those are one and the same record.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ocmo._kernels import Record
from ocmo._kernels.records import Fields

# A tuple of the one ensemble, or an array of one for each class.
Ensembles = Sequence[Record]

HASHES = 2**31  # A feature's hash and its complement both fit 32 bits.
# Column 0 is never given to a feature, so it is missing in every row. Bin 0 is a missing value.
COLUMNS = 256
BINS = 64
# The buffer of labelled rows is in blocks, within which a column is one run of bytes.
BLOCK = 256
BLOCKS = 128
ROWS = BLOCK * BLOCKS
RAW_ROWS = 2048  # The latest rows also keep their values, from which bins are made.
TREES = 96  # In a forest. A multiple of four, since a row walks four at once.

# The forests, and their settings in the same order.
CAUTIOUS = 0
BOLD = 1
FORGETFUL = 2
DEPTHS = (3, 7, 4)
RATES = (0.15, 0.25, 0.2)
PENALTIES = (10.0, 2.0, 5.0)  # L2, on the leaves.
HALF_LIVES = (1e9, 1e9, 1024.0)  # In rows.
# One tree is fitted to at most this many rows and columns, which bounds the time that it takes.
SAMPLES = (1536, 3072, 1024)
WIDTH = 32
FORESTS = len(DEPTHS)
MAX_DEPTH = max(DEPTHS)
SAMPLE = max(SAMPLES)
LEAVES = 2**MAX_DEPTH

# Rows and histograms hold pairs of these, side by side, so that one addition sums both.
GRADIENT = 0
CURVATURE = 1

# Among the members of the blend, the forests follow the network.
NETWORK = 0
FIRST_FOREST = 1
MEMBERS = FIRST_FOREST + FORESTS

# In the table of features. A feature that has a column owns its row; others count their way to one.
ROW: Fields = [("owner", "i4"), ("column", "i4"), ("candidate", "i4"), ("hits", "i4"), ("since", "i8")]
STATE: Fields = [
    *((name, "i8", (COLUMNS,)) for name in ("owners", "homes", "admitted_at", "review_at")),
    *((name, "f8", (COLUMNS,)) for name in ("presence", "varies")),
    *((name, "i8") for name in ("n_rows", "last_column", "next_review", "admissions")),
    ("crowd", "f8"),  # How many of an event's features have no column, on average.
]
ENSEMBLE: Fields = [
    ("gains", "f8", (COLUMNS,)),
    ("staleness", "u1", (FORESTS, BLOCKS)),
    *((name, "i8", (FORESTS,)) for name in ("fits", "fitted_at")),
    ("bases", "f8", (FORESTS,)),
]
# Saved as far as they are filled.
BULK: Fields = [
    ("cuts", "f4", (COLUMNS, BINS)),
    ("bins", "u1", (BLOCKS, COLUMNS, BLOCK)),
    ("raw", "f4", (RAW_ROWS, COLUMNS)),
]
ENSEMBLE_BULK: Fields = [
    ("signed_weights", "f4", (ROWS,)),  # Negative for a negative.
    ("margins", "f4", (FORESTS, ROWS)),
    ("nodes", "u2", (FORESTS, TREES, LEAVES)),
    ("leaves", "f4", (FORESTS, TREES, LEAVES)),
]
# Zero with two classes. By what share each forest's errors count for more, and its pauses are more frequent.
ENSEMBLE_SETTINGS: Fields = [("emphasis", "f8", (FORESTS,)), ("extra_refits", "f8")]
# Not saved: nothing in it outlives a call.
WORKSPACE: Fields = [
    ("sorted", "f4", (RAW_ROWS,)),
    ("bin_map", "u1", (BINS,)),
    *((name, "f4", (BINS,)) for name in ("bin_counts", "bin_lows", "bin_highs", "bin_values")),
    ("path", "u1", (BLOCK,)),
    ("gradients", "f4", (ROWS,)),
    ("chances", "f4", (BLOCK,)),
    ("priorities", "f8", (COLUMNS,)),
    ("chosen", "u1", (WIDTH,)),
    ("sample_bins", "u1", (SAMPLE, WIDTH)),
    ("sample_pairs", "f4", (SAMPLE, 2)),
    ("order", "u2", (SAMPLE,)),
    ("histograms", "f4", (MAX_DEPTH + 1, BINS, WIDTH, 2)),
    *((name, "f4", (WIDTH,)) for name in ("best_gains", "best_cuts")),
    # The stack of nodes that wait to be split.
    *((f"pending_{name}", "i8", (MAX_DEPTH + 1,)) for name in ("places", "levels", "starts", "stops")),
    *((f"pending_{name}", "f8", (MAX_DEPTH + 1,)) for name in ("gradients", "curvatures")),
]


class Margins(NamedTuple):
    """The log odds of each member of the blend. Its `shares` are in the same order."""

    network: float
    cautious: float
    bold: float
    forgetful: float
