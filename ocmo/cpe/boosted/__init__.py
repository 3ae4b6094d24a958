from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from ocmo.common.checks import Setting, integer, optional
from ocmo.cpe.boosted._columns import TREES_ONLY
from ocmo.cpe.boosted._learner import TreesAndNetwork
from ocmo.cpe.staged import Staged
from ocmo.features.history import History

HASH_BITS = 16


class Boosted(Staged):
    """Gradient-boosted trees that are kept online, blended with a `Network`. There is nothing to tune.

    Three forests of different depth, rate, regularisation and memory are refitted, a tree at a time, on the
    last 32,768 labelled events. They and the network are mixed by how well each mix would have served. The
    network sees all of an event's features. The trees see up to 255 frequent ones, among them those that
    `WithHistory` describes. It takes 75 MB at most, however long the stream.

    Parameters
    ----------
    seed
        Fixes the network's initial weights, and the rows and features that each tree is given.
    hash_bits
        Rare features share `2 ** hash_bits` slots of 672 bytes in the network. By default 16.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> from ocmo import cpe
    >>> evaluate.progressive_val_score(datasets.Bananas(), cpe.Boosted(), metrics.Accuracy())
    Accuracy: 8...%
    """

    bounded = True
    vectorised = True
    _inner: TreesAndNetwork
    seed = Setting(integer(0, 2**63 - 1), mutable=False)
    hash_bits = Setting(optional(integer(1, 30)), mutable=False)

    def __init__(self, seed: int = 0, *, hash_bits: int | None = None, pos_label: Any = None) -> None:
        self.seed = seed
        self.hash_bits = hash_bits
        super().__init__(
            TreesAndNetwork(self.seed, self.hash_bits or HASH_BITS), History(TREES_ONLY), pos_label
        )

    def strengths(self) -> dict[Hashable, float]:
        """About how far each feature that the trees see has lately moved the log odds, either way."""
        return self._inner.strengths()

    def export_state(self) -> dict[str, Any]:
        return {**super().export_state(), "model": self._inner.export_state()}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self._inner.restore_state(learned["model"])
