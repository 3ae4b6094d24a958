"""An example of every public model, wrapper, rule, metric and classifier, and their pairings."""

import inspect
import itertools

import numpy as np
from river import linear_model, naive_bayes, preprocessing, tree
from sklearn.linear_model import LogisticRegression

import ocmo
from ocmo import base, cpe, metrics, thresholds
from tests.catalogue import dice

CLASSIFIERS = (ocmo.ThresholdClassifier, ocmo.MultiClassClassifier, ocmo.MultiLabelClassifier)
ABSTRACT = (base.Scorer, base.ScorerWrapper, base.Rule, base.Metric, metrics.Goal)
BUDGET = "alerts=10/1d"
PRICES = "cost@tp=2,fp=2,fn=price"


def first_feature(x):
    """A fitted model. Its scores are probabilities, as the papers' rules need."""
    return min(max(next(iter(x.values())) / 3, 0.0), 1.0)


# For a class that needs arguments and has no `_unit_test_params`, or whose usual ones make it large or idle.
ARGUMENTS = {
    cpe.Boosted: {"hash_bits": 10},
    cpe.Fitted: {"model": first_feature},
    thresholds.Bands: {"review": "f2", "block": "recall@precision=0.9"},
    thresholds.Budgeted: {"metric": BUDGET},
    thresholds.Priced: {"metric": PRICES},
    thresholds.Segmented: {"feature": "country"},
    metrics.AlertBudget: {"n": 10, "objective": "f2"},
    metrics.AlertRate: {"rate": 0.1},
    metrics.CostMatrix: {"costs": {"red": {"blue": 5}}},
    metrics.Custom: {"function": dice},
    metrics.FBeta: {"beta": 2},
    metrics.PrecisionAtRecall: {"recall": 0.8},
    metrics.RecallAtFPR: {"fpr": 0.05},
    metrics.RecallAtPrecision: {"precision": 0.7},
}


def public_classes(*contracts):
    packages = [ocmo, *filter(inspect.ismodule, (getattr(ocmo, name) for name in ocmo.__all__))]
    found = dict.fromkeys(getattr(package, name) for package in packages for name in package.__all__)
    return [
        kind
        for kind in filter(inspect.isclass, found)
        if issubclass(kind, contracts) and kind not in ABSTRACT
    ]


def example_of(kind):
    """Raises TypeError if the class needs arguments and none are known."""
    if kind in ARGUMENTS:
        return kind(**ARGUMENTS[kind])
    if hasattr(kind, "_unit_test_params"):
        return kind(**next(iter(kind._unit_test_params())))
    return kind()


def examples(*contracts):
    return [example_of(kind) for kind in public_classes(*contracts)]


MODELS = examples(base.Scorer)
WRAPPERS = [wrapper for wrapper in examples(base.ScorerWrapper) if "model" in wrapper.settings()]
RULES = examples(base.Rule)
METRICS = examples(base.Metric)
RIVER_MODELS = [
    naive_bayes.GaussianNB(),
    preprocessing.StandardScaler() | linear_model.LogisticRegression(),
    tree.HoeffdingTreeClassifier(),
]
HOLDERS = {
    "review": lambda rule: thresholds.Bands(rule, "recall@precision=0.95"),
    "block": lambda rule: thresholds.Bands("f2", rule),
    "segments": lambda rule: thresholds.Segmented("country", rule),
    "budget": lambda rule: thresholds.Budgeted(BUDGET, rule),
}


def wrapped(wrapper, model):
    return wrapper.clone({"model": model.clone()})


def nestings(depth, innermost):
    """Every order of so many of the rules that hold another. Bands cannot hold bands."""
    for names in itertools.permutations(HOLDERS, depth):
        if not {"review", "block"} <= set(names):
            rule = innermost.clone()
            for name in names:
                rule = HOLDERS[name](rule)
            yield rule


def built(build, *choices):
    """`build` of each combination, without those that it refuses. test_combining.py says which those are."""
    for arguments in itertools.product(*choices):
        try:
            yield build(*(argument.clone() for argument in arguments))
        except (TypeError, ValueError):
            continue


def every_class():
    """Each class once, each wrapper around the default model, and each rule that holds another."""
    yield from [*MODELS, *RULES, *METRICS, *examples(*CLASSIFIERS), RIVER_MODELS[1]]
    yield from (wrapped(wrapper, cpe.Logistic()) for wrapper in WRAPPERS)
    yield from nestings(1, thresholds.Adaptive())
    yield thresholds.Budgeted(BUDGET, thresholds.Priced(PRICES))


def full_cross():
    models = [*MODELS, *RIVER_MODELS]
    for model, rule in itertools.product([*MODELS, RIVER_MODELS[0]], RULES):
        yield ocmo.ThresholdClassifier(model.clone(), rule=rule.clone())
    for wrapper, model in itertools.product(WRAPPERS, models):
        yield wrapped(wrapper, model)
    for depth, rule in itertools.product([1, 2, 3], [thresholds.Priced(PRICES), thresholds.Adaptive()]):
        yield from nestings(depth, rule)
    for_two_classes = [metric for metric in METRICS if not isinstance(metric, ocmo.metrics.CostMatrix)]
    for rule in RULES:
        yield from built(lambda metric, rule=rule: rule.clone({"metric": metric}), for_two_classes)
    for kind in CLASSIFIERS[1:]:
        yield from built(kind, [model for model in models if not isinstance(model, cpe.Fitted)])
        yield kind(cpe.Fitted(LogisticRegression().fit(np.eye(3), ["x", "y", "z"])))
        yield from built(lambda metric, kind=kind: kind(metric=metric), METRICS)
        yield from built(lambda rule, kind=kind: kind(rule=rule), RULES)


def with_kernels_of_their_own():
    """The other metrics are formulas within the kernels of these."""
    yield from [*MODELS, *RULES, *examples(metrics.Custom, metrics.AlertRate)]
    yield from (wrapped(wrapper, cpe.Network()) for wrapper in WRAPPERS)
    yield thresholds.Bands(thresholds.Segmented("country", thresholds.OFO()), thresholds.OMMA())
    yield thresholds.Budgeted(BUDGET, thresholds.FOFO())
    yield cpe.Pegasos(loss="hinge", hash_bits=8)
    yield from examples(*CLASSIFIERS[1:])
    for model in cpe.Boosted(hash_bits=10), cpe.Pegasos(), RIVER_MODELS[0]:
        yield ocmo.MultiClassClassifier(model)
