"""A table of payments with all that a report can show, and the reports that the page is tested on."""

import numpy as np
import pandas as pd

import ocmo
from ocmo import cpe, thresholds
from ocmo.evaluate import progressive

TIMES = {"target": "fraud", "time": "at"}
LATE = {**TIMES, "label_time": "known"}
MARKUP = '<img src="/fetched"><script>document.title = 1</script> & "co"'


def payments(n=4000, days=40, seed=0):
    """`risk` is a calibrated score, and `old` a worse one. `blocked` is what a system did with that."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=n)
    risk = 1 / (1 + np.exp(3.5 - 2.5 * signal))
    old = 1 / (1 + np.exp(3.5 - 2.5 * signal + 2.5 * rng.normal(size=n)))
    at = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(rng.integers(0, days * 86_400, n)), "s")
    return pd.DataFrame(
        {
            "at": at,
            "known": at + pd.to_timedelta(rng.exponential(86_400, n).round(), "s"),
            "signal": signal,
            "amount": rng.lognormal(4, 1, n).round(2),
            "country": rng.choice(["FR", "DE", "NL"], n),
            "risk": risk,
            "old": old,
            "blocked": old > 0.5,
            "fraud": rng.random(n) < risk,
        }
    )


def on_scores(column="risk", metric=None, rule=None):
    return ocmo.ThresholdClassifier(cpe.Precomputed(column), metric, rule=rule)


def with_outage(frame):
    """For a tenth of the run the scores are noise, and `country` is "unknown"."""
    frame = frame.copy()
    rows = frame.index[len(frame) * 6 // 10 : len(frame) * 7 // 10]
    for column in "risk", "signal":
        frame.loc[rows, column] = np.random.default_rng(0).permutation(frame.loc[rows, column])
    frame.loc[rows, "country"] = "unknown"
    return frame


def tickets(n=1500, classes=12):
    rng = np.random.default_rng(0)
    team = np.minimum(rng.geometric(3 / classes, n) - 1, classes - 1)
    X = rng.normal(size=(classes, 4))[team] * 2 + rng.normal(size=(n, 4))
    names = np.array([MARKUP, "a_team_with_a_long_name_" * 5, *(f"team {k}" for k in range(2, classes))])
    at = pd.date_range("2025-01-01", periods=n, freq="h")
    return pd.DataFrame(X, columns=list("abcd")).assign(team=names[team], at=at)


def the_harmonic_mean_of_precision_and_recall_as_the_committee_of_the_risk_team_has_defined_it(
    tp, fp, fn, tn
):
    return 2 * tp / (2 * tp + fp + fn)


def one_model(n=4000):
    frame = with_outage(payments(n)).drop(columns=["risk", "old"]).rename(columns={"signal": MARKUP})
    return progressive(ocmo.ThresholdClassifier(), frame, **LATE, champion="blocked", score_from="5d")


def comparison(n=4000):
    models = {MARKUP: on_scores(), "a model with a long name " * 4: on_scores("old")}
    models["fixed"] = on_scores(rule=thresholds.Fixed(0.9))
    return progressive(models, payments(n).drop(columns=["at", "known"]), target="fraud")


def money_with_a_budget(n=4000):
    frame = payments(n).astype({"fraud": float})
    frame.loc[frame.index % 7 == 0, "fraud"] = np.nan
    model = on_scores(metric="cost@tp=5,fp=5,fn=amount+alerts=15/1d")
    return progressive(model, frame, **LATE, champion="old", champion_threshold=0.5)


def many_classes(n=1500):
    return progressive(ocmo.MultiClassClassifier(), tickets(n), target="team", time="at", window=86_400)


def a_long_metric_name(n=4000):
    function = the_harmonic_mean_of_precision_and_recall_as_the_committee_of_the_risk_team_has_defined_it
    metric = ocmo.metrics.Custom(function)
    return progressive(on_scores(), payments(n).drop(columns="known"), metric, **TIMES, champion="old")


def a_metric_name_in_one_word(n=500):
    kind = type(
        "AVeryLongName" * 12,
        (ocmo.metrics.Metric,),
        {"value": lambda self, tp, fp, fn, tn: tp / (tp + fp + fn)},
    )
    return progressive(on_scores(), payments(n)[["risk", "fraud"]], kind(), target="fraud")


def a_goal(n=4000):
    frame = payments(n).drop(columns="known").assign(at=np.arange(n) * 600.0 + 1.7e9)
    return progressive(on_scores(metric="recall@precision=0.7"), frame, **TIMES, champion="blocked")


def one_event():
    return progressive(on_scores(), payments(1), **LATE, champion="blocked")


REPORTS = [
    one_model,
    comparison,
    money_with_a_budget,
    many_classes,
    a_long_metric_name,
    a_metric_name_in_one_word,
    a_goal,
    one_event,
]
