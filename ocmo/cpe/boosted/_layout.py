"""What the trees keep. Every array has a fixed size, and every index into one is masked or clamped.

The columns and the buffer are in a `state`. The forests that tell one class from the rest are its `ensemble`.
With two classes those are one and the same record.
"""

from __future__ import annotations

from ocmo._kernels.records import Fields

HASHES = 2**31
# Column 0 is never given to a feature, so it is missing in every row. Bin 0 is a missing value.
COLUMNS, BINS = 256, 64
# The buffer of labelled rows is in blocks, within which a column is one run of bytes.
BLOCK, BLOCKS = 256, 128
ROWS = BLOCK * BLOCKS
RAW_ROWS = 2048  # The latest rows also keep their values, from which bins are made.
TREES = 96

# A forest a column: a cautious one, a bold one, and one that forgets.
DEPTHS = (3, 7, 4)
RATES = (0.15, 0.25, 0.2)
PENALTIES = (10.0, 2.0, 5.0)
HALF_LIVES = (1e9, 1e9, 1024.0)  # In rows.
# One tree is fitted to at most this many rows and columns, which bounds the time that it takes.
SAMPLES, WIDTH = (1536, 3072, 1024), 32
FORESTS, MAX_DEPTH, SAMPLE = len(DEPTHS), max(DEPTHS), max(SAMPLES)
LEAVES = 2**MAX_DEPTH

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
    ("bin_ranges", "f4", (BINS, 3)),
    ("path", "u1", (BLOCK,)),
    ("gradients", "f4", (ROWS,)),
    ("chances", "f4", (BLOCK,)),
    ("priorities", "f8", (COLUMNS,)),
    ("chosen", "u1", (WIDTH,)),
    ("sample_bins", "u1", (SAMPLE, WIDTH)),
    ("sample_pairs", "f4", (SAMPLE, 2)),
    ("order", "u2", (SAMPLE,)),
    ("histograms", "f4", (MAX_DEPTH + 1, BINS, WIDTH, 2)),
    ("best", "f4", (2, WIDTH)),
    ("pending", "i8", (MAX_DEPTH + 1, 4)),
    ("pending_sums", "f8", (MAX_DEPTH + 1, 2)),
]
