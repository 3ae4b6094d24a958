"""What the young trees keep. Fields that the other forests' steps read have the same name and shape."""

from __future__ import annotations

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields, record_type
from ocmo.cpe.boosted import _layout as shared
from ocmo.cpe.boosted._layout import BINS, BLOCK, BLOCKS, COLUMNS, FORESTS, LEAVES, ROWS, TREES

# The one forest that is used, and whose depth it has. The pages of the others are never touched.
FOREST = shared.CAUTIOUS
DEPTH = shared.DEPTHS[FOREST]
SHARES = tuple(seventh / 7 for seventh in range(8))  # The young trees' in each blend. They fill the lanes.

LEARNED: Fields = [
    *shared.ENSEMBLE,
    ("log_likelihoods", "f8", (len(SHARES),)),  # Of each blend, as last judged.
    ("review_at", "i8", (COLUMNS,)),
    ("varies", "f8", (COLUMNS,)),
    ("n_rows", "i8"),  # The slots that have ever been used.
    ("next_slot", "i8"),  # No earlier slot is filled before the next thinning.
    ("n_events", "i8"),  # Events are numbered from 0 as they are awaited.
    ("first_event", "i8"),  # The oldest that the buffer stands for.
]
# By slot. A slot with neither weight is free.
ROW: Fields = [
    ("events", "i8", (ROWS,)),
    ("times", "f8", (ROWS,)),
    ("sample_weights", "f4", (ROWS,)),  # What the row stands for while it is silent.
    ("report_weights", "f4", (ROWS,)),  # Zero while it is silent.
    ("served_horizon", "f4", (ROWS,)),  # The log odds that each member gave the event.
    ("served_young", "f4", (ROWS,)),
    ("is_judged", "u1", (ROWS,)),  # Whether both members had learned anything by then.
]
# Saved as far as they are filled.
BULK: Fields = [
    ("cuts", "f4", (COLUMNS, BINS)),
    ("bins", "u1", (BLOCKS, COLUMNS, BLOCK)),
    ("values", "f4", (COLUMNS, ROWS)),  # Zero where the bin says that the value is missing.
    ("margins", "f4", (FORESTS, ROWS)),
    ("nodes", "u2", (FORESTS, TREES, LEAVES)),
    ("leaves", "f4", (FORESTS, TREES, LEAVES)),
]
# From the seed and the names of the columns.
SETTINGS: Fields = [
    ("seed", "i8"),
    ("last_column", "i8"),
    ("owners", "i8", (COLUMNS,)),
    (
        "sources",
        "i8",
        (COLUMNS,),
    ),  # A place among an event's figures, or the complement of one among its numbers.
]
# Not saved: nothing in it outlives a call.
WORKSPACE: Fields = [
    *shared.WORKSPACE,
    ("walk", "i8", (2 * COLUMNS,)),
    *((name, "f4", (ROWS,)) for name in ("maturities", "curvatures", "importances")),
]
STATE = record_type(LEARNED, ROW, BULK, SETTINGS, WORKSPACE)


@step
def n_slots(state: Record) -> int:
    return min(max(state.n_rows, 0), ROWS)


@step
def n_blocks(state: Record) -> int:
    return (n_slots(state) + BLOCK - 1) // BLOCK


@step
def n_columns(state: Record) -> int:
    """With column 0, which is missing in every row."""
    return min(max(state.last_column + 1, 1), COLUMNS)
