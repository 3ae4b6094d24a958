from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from ocmo._kernels.records import checked_array
from ocmo.base.rows.batches import Dense, array_batch
from ocmo.base.state import Stateful
from ocmo.baselines._cuts import Cuts
from ocmo.baselines._objective import CONCAVE_MEANS, F_MEASURES, first_labels, require_metric
from ocmo.baselines._violation import most_violated
from ocmo.common.checks import HASHABLE, Setting, integer, number
from ocmo.metrics import formulas
from ocmo.metrics.names import METRIC, MetricLike

# The dual is solved this much more finely than the whole, so that its error does not decide the end.
_DUAL_FINENESS = 10
_METRICS = {
    **F_MEASURES,
    **CONCAVE_MEANS,
    formulas.BALANCED_ACCURACY: "BalancedAccuracy",
    formulas.ACCURACY: "Accuracy",
}


def _checked_matrix(X: Any) -> Any:
    """`X` as a float64 array or CSR matrix of finite values."""
    batch = array_batch(X)
    values = batch.values.astype(np.float64, copy=False)
    missing = np.isnan(values)
    if missing.any():
        first = int(missing.argmax())
        if isinstance(batch, Dense):
            row, column = divmod(first, values.shape[1])
        else:
            row = int(np.searchsorted(batch.starts, first, side="right")) - 1
            column = batch.columns[first]
        raise ValueError(f"feature {column} is NaN in row {row}: SVMPerf takes no missing values")
    if isinstance(batch, Dense):
        return values
    from scipy.sparse import csr_array  # Slow to import, and already loaded if X is sparse.

    return csr_array((values, batch.columns, batch.starts), shape=X.shape)


def _column_names(X: Any) -> list[str] | None:
    frame = nw.from_native(X, pass_through=True)
    return [str(name) for name in frame.columns] if isinstance(frame, nw.DataFrame) else None


class SVMPerf(Stateful):
    """A linear SVM for a metric of the whole training set, fitted in batch by cutting planes.

    After Joachims [^1]. It minimises `|w|² / 2 + C * slack`, where the slack is the most that any
    labelling's loss, `1 - metric`, exceeds the sum of `y * margin / n` over the rows it gets wrong.
    The intercept is one more regularised weight. Each round sorts the rows once, and keeps one dense
    vector of the features until it has gone unused for 50 rounds.

    The loop and its dual solver are reconstructed. The original program has no H-, G- or Q-mean.

    Parameters
    ----------
    metric
        An F-measure, H-mean, Q-mean, G-mean, the minimum rate, balanced accuracy or accuracy.
    C
        The price of slack: 100 times the original program's `-c`. A larger one takes more rounds.
    tolerance
        Stop once the objective is within `C * tolerance` of its minimum.
    max_rounds
        Stop with a warning after this many cuts.
    pos_label
        The positive label. False/True, 0/1, -1/+1 and no/yes need none.

    Attributes
    ----------
    weights, intercept
        The fitted model. `weights` is None before `fit`.
    rounds
        The cuts that the fit took.

    Examples
    --------
    >>> from ocmo import baselines
    >>> model = baselines.SVMPerf("f1").fit([[-2.0], [-1.0], [0.0], [3.0]], ["no", "no", "no", "yes"])
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['no', 'yes']

    References
    ----------
    [^1]: Joachims, ICML 2005. A support vector method for multivariate performance measures.
    """

    transient = ("labels", "weights", "intercept", "rounds", "_columns")
    metric = Setting(METRIC, mutable=False)
    C = Setting(number(1e-20, 1e20))
    tolerance = Setting(number(0, 1, ends="()"))
    max_rounds = Setting(integer(1))
    pos_label = Setting(HASHABLE, mutable=False)

    def __init__(
        self,
        metric: MetricLike = "f1",
        *,
        C: float = 100.0,
        tolerance: float = 1e-3,
        max_rounds: int = 1000,
        pos_label: Any = None,
    ) -> None:
        self.metric = metric
        require_metric(self, _METRICS)
        self.C = C
        self.tolerance = tolerance
        self.max_rounds = max_rounds
        self.pos_label = pos_label
        self.labels = first_labels(self)
        self.weights: np.ndarray | None = None
        self.intercept = 0.0
        self.rounds = 0
        self._columns: list[str] | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from an array, a sparse matrix or a frame of numbers, and forget any earlier fit."""
        matrix = _checked_matrix(X)
        if matrix.shape[0] == 0:
            raise ValueError("X is empty: SVMPerf needs rows of both classes")
        labels, positive = first_labels(self).read_many(y, matrix.shape[0])
        if positive.all() or not positive.any():
            raise ValueError(f"y has one class only, {labels.pair[bool(positive[0])]!r}: SVMPerf needs both")
        weights, self.rounds = self._solve(matrix, positive)
        self.weights = weights[:-1]
        self.intercept = float(weights[-1])
        self.labels = labels
        self._columns = _column_names(X)
        return self

    def _solve(self, matrix: Any, positive: np.ndarray) -> tuple[np.ndarray, int]:
        """The weights, with the intercept last, and the cuts that they took."""
        signs = np.where(positive, 1.0, -1.0) / len(positive)
        cuts = Cuts(matrix.shape[1] + 1, self.C)
        for rounds in range(self.max_rounds + 1):
            margins = matrix @ cuts.weights[:-1] + cuts.weights[-1]
            wrong, loss = most_violated(self.metric, margins, positive)
            coefficients = np.zeros(len(signs))
            coefficients[wrong] = signs[wrong]
            if loss - coefficients @ margins <= cuts.slack() + self.tolerance:
                return cuts.weights, rounds
            if rounds < self.max_rounds:
                normal = np.append(matrix.T @ coefficients, coefficients.sum())
                cuts.add(normal, loss, self.tolerance / _DUAL_FINENESS)
        warnings.warn(
            f"SVMPerf did not converge in {self.max_rounds} rounds: scale the features, lower C or raise "
            "max_rounds",
            RuntimeWarning,
            stacklevel=3,
        )
        return cuts.weights, self.max_rounds

    def decision_function(self, X: Any) -> np.ndarray:
        """The margin of each row. It is above 0 for the positive class."""
        if self.weights is None:
            raise ValueError("this SVMPerf is not fitted: call fit(X, y) first")
        matrix = _checked_matrix(X)
        if matrix.shape[1] != len(self.weights):
            raise ValueError(f"X has {matrix.shape[1]} columns, and the fit had {len(self.weights)}")
        for name, fitted in zip(_column_names(X) or (), self._columns or (), strict=False):
            if name != fitted:
                raise ValueError(f"X has the column {name!r} where the fit had {fitted!r}")
        return matrix @ self.weights + self.intercept

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        return self.labels.answers(self.decision_function(X) > 0)

    def export_state(self) -> dict[str, Any]:
        return {
            "labels": self.labels.export(),
            "weights": None if self.weights is None else self.weights.copy(),
            "intercept": self.intercept,
            "rounds": self.rounds,
            "columns": None if self._columns is None else list(self._columns),
        }

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        double = np.dtype(np.float64)
        weights = learned["weights"]
        if weights is not None:
            weights = checked_array("weights", weights, (np.size(weights),), double).astype(double)
        intercept = float(checked_array("intercept", learned["intercept"], (), double))
        rounds = int(checked_array("rounds", learned["rounds"], (), np.dtype(np.int64)))
        columns = learned["columns"]
        if columns is not None and not (isinstance(columns, list) and len(columns) == np.size(weights)):
            raise ValueError("the saved state is damaged: columns must list a name for each weight")
        self.labels = self.labels.restored(learned["labels"])
        self.weights = weights
        self.intercept = intercept
        self.rounds = rounds
        self._columns = columns
