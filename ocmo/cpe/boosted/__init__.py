from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

from ocmo._kernels.events import MAX_VALUE
from ocmo.base.maturity import Maturity
from ocmo.common.checks import Allowed, Setting, integer, optional, plain
from ocmo.cpe.boosted._columns import TREES_ONLY
from ocmo.cpe.boosted._learner import TreesAndNetwork
from ocmo.cpe.boosted.young import WithYoungTrees
from ocmo.cpe.staged import Staged
from ocmo.features.calendar import name_of
from ocmo.features.history import History
from ocmo.features.report_history import ReportHistory

HASH_BITS = 16
_NAMES: Allowed[list[Hashable]] = Allowed(
    "a list of feature names",
    lambda names: isinstance(names, Collection) and not isinstance(names, str | bytes),
    lambda names: sorted(map(plain, names), key=name_of),
)


class Boosted(Staged):
    """Gradient-boosted trees that are kept online, blended with a `Network`. There is nothing to tune.

    Three forests of different depth, rate, regularisation and memory are refitted, a tree at a time, on the
    last 32,768 labelled events. They and the network are mixed by how well each mix would have served. The
    network sees all of an event's features. The trees see up to 255 frequent ones, among them those that
    `WithHistory` describes. It takes 75 MB at most, however long the stream.

    Where only positives are reported, one more forest learns from each event as soon as it is served, and
    from each entity's reports as soon as they come. That takes up to 92 MB more.

    Parameters
    ----------
    seed
        Fixes the network's initial weights, and the rows and features that each tree is given.
    ids
        In a stream of reports, up to 12 features whose values each get a history, such as a card or a
        terminal. By default those that hold strings.
    amounts
        Up to 8 features that are set against each such entity's usual. By default those that are never
        negative and take many values.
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

    state_version = 2
    bounded = hears_reports = True
    model: TreesAndNetwork
    _inner: TreesAndNetwork | WithYoungTrees
    seed = Setting(integer(0, 2**63 - 1), mutable=False)
    ids = Setting(optional(_NAMES), mutable=False)
    amounts = Setting(optional(_NAMES), mutable=False)
    hash_bits = Setting(optional(integer(1, 30)), mutable=False)

    def __init__(
        self,
        seed: int = 0,
        *,
        ids: Collection[Hashable] | None = None,
        amounts: Collection[Hashable] | None = None,
        hash_bits: int | None = None,
        pos_label: Any = None,
    ) -> None:
        self.seed = seed
        self.ids = ids
        self.amounts = amounts
        self.hash_bits = hash_bits
        if self.ids or self.amounts:
            ReportHistory(self.ids, self.amounts)  # Refuses bad names now, and not at the first report.
        super().__init__(
            TreesAndNetwork(self.seed, self.hash_bits or HASH_BITS), History(TREES_ONLY), pos_label
        )

    def strengths(self) -> dict[Hashable, float]:
        """About how far each feature that the trees see has lately moved the log odds, either way."""
        return self._inner.strengths()

    def surely_takes(self, x: Any) -> bool:
        if type(x) is not dict:
            return False
        for key, value in x.items():
            kind = type(value)
            is_number = (kind is float or kind is int or kind is bool) and not abs(value) > MAX_VALUE
            if type(key) is not str or not (is_number or kind is str or value is None):
                return False
        return True

    def _with_young_trees(self) -> WithYoungTrees:
        return WithYoungTrees(self.model, self.ids, self.amounts)

    def await_report(self, x: Any, memo: Any, since: float, w: float) -> None:
        if History.has_made(memo):  # The young trees need only their memo, so the event is not seen again.
            self._inner.await_report(x, memo["model"], since, w)

    def follow_maturity(self, maturity: Maturity) -> None:
        if self._inner is self.model:  # The first sign of a stream of reports.
            self._inner = self._with_young_trees()
        super().follow_maturity(maturity)

    def warm_up(self, *, arrays: bool = True) -> None:
        super().warm_up(arrays=arrays)
        WithYoungTrees.load_kernels()

    def export_state(self) -> dict[str, Any]:
        young = None if self._inner is self.model else self._inner.export_state()
        return {**super().export_state(), "model": self.model.export_state(), "young": young}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        super().restore_state(learned)
        self.model.restore_state(learned["model"])
        self._inner = self.model
        if learned["young"] is not None:
            self._inner = self._with_young_trees()
            self._inner.restore_state(learned["young"])

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 may have young trees."""
        state["learned"]["young"] = None
