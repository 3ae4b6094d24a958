"""The rule beside slow twins, on scores that are given."""

import numpy as np
import pytest

from ocmo import MultiClassClassifier, MultiLabelClassifier, cpe, metrics, thresholds
from tests.helpers import train
from tests.many.streams import NAMES, as_events, class_rows, label_rows


def given(shares, y, names):
    """Events whose features are their scores."""
    labels = [label for _, label in as_events(shares, y)]
    rows = shares.astype(np.float32).tolist()
    return [
        ({f"p.{n}": p for n, p in zip(names, row, strict=True)}, y)
        for row, y in zip(rows, labels, strict=True)
    ]


def f1(c):
    return 2 * c[..., 0] / (2 * c[..., 0] + c[..., 1] + c[..., 2])


def recalls(c):
    return c[:, 0] / (c[:, 0] + c[:, 2])


UTILITIES = {
    "macro_f1": lambda c: f1(c).mean(),
    "micro_f1": lambda c: f1(c.sum(axis=0)),
    "balanced_accuracy": lambda c: recalls(c).mean(),
    "gmean": lambda c: np.exp(np.log(recalls(c)).mean()),
    "hmean": lambda c: 1 / (1 / recalls(c)).mean(),
    "qmean": lambda c: 1 - np.sqrt(((1 - recalls(c)) ** 2).mean()),
}


def omma(utility, shares, truths, counts, k):
    """The paper's algorithm: the decision that is best for the utility's gradient at the counts so far."""
    decisions, nudges = [], 1e-20j * np.eye(counts.size).reshape(-1, *counts.shape)
    for p, truth in zip(shares, truths, strict=True):
        tp, fp, fn, tn = np.array([utility(counts + nudge).imag for nudge in nudges]).reshape(counts.shape).T
        gains = p * (tp - fn) + (1 - p) * (fp - tn)
        chosen = gains >= (np.sort(gains)[-k] if k else 0)
        counts = counts + np.column_stack(
            [chosen & truth, chosen & ~truth, ~chosen & truth, ~chosen & ~truth]
        )
        decisions.append(chosen)
    return np.array(decisions)


@pytest.mark.parametrize(
    ("metric", "k"),
    [
        *((name, "class") for name in UTILITIES),
        *((name, k) for name in ("macro_f1", "micro_f1") for k in (None, 2)),
    ],
)
def test_omma_is_the_papers(metric, k):
    inner, rule = cpe.Precomputed("p"), thresholds.OMMA(prior=1)
    if k == "class":
        (_, y, shares), model, names = class_rows(700), MultiClassClassifier(inner, metric, rule=rule), NAMES
    else:
        (_, y, shares), model, names = (
            label_rows(700),
            MultiLabelClassifier(inner, metric, k, rule=rule),
            range(4),
        )
    events, truths = given(shares, y, names), y if y.ndim == 2 else y[:, None] == NAMES
    train(model, events[:300])
    counts = np.array([tuple(model.confusion[name]) for name in names]) + 1.0
    expected = omma(UTILITIES[metric], shares[300:], truths[300:], counts, 1 if k == "class" else k)
    decisions = [
        [d == name if k == "class" else d[name] for name in names] for d in train(model, events[300:])
    ]
    assert decisions == expected.tolist()


def value_of(model, shares, y, names):
    train(model, given(shares, y, names))
    return model.stats()["value"]


@pytest.mark.parametrize("metric", ["macro_f1", "gmean"])
def test_the_default_rule_needs_no_calibration(metric):
    (_, y, shares), inner = class_rows(6000), cpe.Precomputed("p")
    bent = shares**3 * [20, 1, 1, 0.02]
    bent /= bent.sum(axis=1, keepdims=True)
    best = value_of(MultiClassClassifier(inner, metric, rule=thresholds.OMMA()), shares, y, NAMES)
    assert value_of(MultiClassClassifier(inner, metric), bent, y, NAMES) > best - 0.035
    assert value_of(MultiClassClassifier(inner, metric, rule=thresholds.Fixed()), bent, y, NAMES) < best - 0.1


def test_a_cost_matrix_gets_the_cheapest_class():
    _, y, shares = class_rows(4000)
    model = MultiClassClassifier(cpe.Precomputed("p"), metrics.CostMatrix({"phish": {"ham": 20, "spam": 5}}))
    costs = 1 - np.eye(4)
    costs[3, :2] = 20, 5
    truths = (y[:, None] == NAMES).argmax(axis=1)
    cheapest, likeliest = (
        costs[truths, chosen].mean() for chosen in ((shares @ costs).argmin(1), shares.argmax(1))
    )
    assert value_of(model, shares, y, NAMES) == pytest.approx(cheapest, rel=0.05)
    assert cheapest < 0.9 * likeliest


def test_a_custom_metric_is_followed_like_the_built_in_one():
    (_, y, shares), inner = label_rows(400), cpe.Precomputed("p")
    custom = metrics.Macro(metrics.Custom(lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn)))
    values = [
        value_of(MultiLabelClassifier(inner, metric), shares, y, range(4)) for metric in (custom, "macro_f1")
    ]
    assert values[0] == pytest.approx(values[1], abs=0.005)


def test_rare_labels_borrow_from_the_rest():
    rng = np.random.default_rng(0)
    shares = 1 / (1 + np.exp(9 - 3 * rng.normal(size=(600, 60))))
    y, inner = rng.random(shares.shape) < shares, cpe.Precomputed("p")
    ours, alone = (
        value_of(MultiLabelClassifier(inner, rule=rule), shares**0.5, y, range(60))
        for rule in (None, thresholds.OMMA())
    )
    assert ours > alone + 0.02


def test_the_metrics_agree_with_scikit_learn():
    from sklearn.metrics import fbeta_score

    truths, guesses = label_rows(200)[1], label_rows(200)[2] > 0.3
    for average, metric in {"macro": metrics.Macro("f2"), "micro": metrics.Micro("f2")}.items():
        for truth, guess in zip(truths.tolist(), guesses.tolist(), strict=True):
            metric.update(dict(enumerate(truth)), dict(enumerate(guess)))
        assert metric.get() == pytest.approx(fbeta_score(truths, guesses, beta=2, average=average))
