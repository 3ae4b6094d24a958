"""When only alerts get a label: noticing it, and choosing other events to label."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass

from ocmo._kernels.hashing import stable_text

_REMEDY = "Set explore= to label a share of the other events, with weights that undo the bias."


def draw(seed: int, id: Hashable) -> float:
    """A number in [0, 1) that depends on nothing else, so that a replayed event draws the same."""
    digest = hashlib.blake2b(f"{seed} {stable_text(id)}".encode(), digest_size=6).digest()
    return int.from_bytes(digest) / 2**48


@dataclass(slots=True)
class BiasWatch:
    """Compares how often alerts and other events have been labelled."""

    alerts: int = 0
    labelled_alerts: int = 0
    false_alerts: int = 0
    others: int = 0
    labelled_others: int = 0

    def add(self, alert: bool, positive: bool | None, silence_is_a_label: bool) -> str | None:
        """Count an event whose window has passed. Returns the problem, while the evidence shows one."""
        if alert:
            self.alerts += 1
            self.labelled_alerts += positive is not None
            self.false_alerts += positive is False
        else:
            self.others += 1
            self.labelled_others += positive is not None
        # If only positives are reported, other events are labelled no more often than one is missed.
        if (silence_is_a_label and self.labelled_others) or not self._is_one_sided(silence_is_a_label):
            return None
        if not (self.labelled_alerts or self.labelled_others):
            return (
                f"none of the first {self.alerts + self.others:,} events got a label within its window. "
                f"Check the ids and the window. If only alerts get a label, a new model never learns. "
                f"{_REMEDY}"
            )
        return (
            f"only alerts get a label ({self.labelled_alerts:,} of {self.alerts:,} alerts did, and "
            f"{self.labelled_others:,} of {self.others:,} other events), so missed positives stay unseen "
            f"and the threshold is biased. {_REMEDY}"
        )

    def _is_one_sided(self, silence_is_a_label: bool) -> bool:
        if silence_is_a_label:
            return self.others >= (500 if self.false_alerts else 5000)
        if self.labelled_alerts >= 20 and self.others >= 100:
            return self.labelled_others / self.others < self.labelled_alerts / self.alerts / 10
        return not self.labelled_others and self.others >= 500
