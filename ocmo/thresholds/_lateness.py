"""How late labels are, and which events were scored by a model that had learned nothing."""

from __future__ import annotations

from ocmo._kernels import Record, step
from ocmo._kernels.records import Fields, doubles

# `lag` is the recent mean of how many labels came between a decision and its own.
LATENESS: Fields = [("labels_seen", "i8"), *doubles("lag", "opening_score")]

# A memo is `labels_seen` at the decision, and below it a bit for each candidate's vote.
VOTE_BITS = 8

# In labels.
_LATE = 4  # A shorter lag is as good as none.
_LAG_MEMORY = 256  # The lag is a mean over about this many.
_UNTRAINED_LABELS = 256  # After this many, the opening score is taken for a real one.


@step
def is_late(state: Record) -> bool:
    return state.lag > _LATE


@step
def memo_of(state: Record, votes: int) -> int:
    return state.labels_seen << VOTE_BITS | votes


@step
def is_usable(state: Record, score: float) -> bool:
    """Count a label, and say whether its score can be learned from.

    Until its first labels come, a model gives every event one score. Those would pile up, and pin the cut.
    """
    served_at = state.memo >> VOTE_BITS if state.memo >= 0 else state.labels_seen
    lag = max(state.labels_seen - served_at, 0)
    if state.labels_seen == 0:
        state.opening_score = score
    state.labels_seen += 1
    state.lag += (lag - state.lag) / min(max(state.labels_seen, 1), _LAG_MEMORY)
    return not (lag > 0 and served_at < _UNTRAINED_LABELS and score == state.opening_score)
