"""Joiners that were saved in format 2 with events pending carry on as the release that saved them did.

That release, commit c568a33, wrote the fixtures by running this file as a script. They are never written
again, so the events and the way they are played must stay as they are.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

import ocmo
from ocmo import cpe, thresholds
from ocmo.consumers import LabelJoiner

FOLDER = Path(__file__).parent.parent / "io" / "fixtures" / "format-2" / "pending"
ANSWERS = FOLDER / "answers.json"

SECONDS_APART = 240  # Fifteen events an hour, so that a budget of five binds.
WINDOW = 30 * SECONDS_APART
BEFORE_SAVING = range(308)  # It ends within an hour, with a part of that hour's budget spent.
AFTER_LOADING = range(308, 368)
TOLERANCE = 1e-5  # Sums in single precision round differently on another CPU.
# `Adaptive` prices a metric a little differently than that release did, so once it learns, its thresholds
# part from the saved answers. What was loaded, and every score, label and count, must still agree.
REPRICED = {"calibrated_history", "boosted"}
REPRICED_TOLERANCE = 0.025


class Event(NamedTuple):
    x: dict
    is_fraud: bool
    report_lag: int  # In events.


def event(number):
    draw = random.Random(number).random
    shop = "abc"[int(3 * draw())]
    card = int(8 * draw())
    amount = round(100 * draw(), 2)
    risk = amount + 25 * (shop == "a") + 30 * (card == 0) + 30 * draw()
    x = {"amount": amount, "shop": shop, "card": f"card{card}"}
    return Event(x, is_fraud=risk > 92, report_lag=1 + int(20 * draw()))


def fraud_or_silence(event):
    """Each fraud is reported, and so is a good event at one shop."""
    return event.is_fraud if event.is_fraud or event.x["shop"] == "b" else None


def kind_or_silence(event):
    if not event.is_fraud:
        return None
    return "stolen" if event.x["shop"] == "a" else "disputed"


def tags_or_silence(event):
    tags = {"fraud": event.is_fraud, "large": event.x["amount"] > 60}
    return [tag for tag, applies in tags.items() if applies] or None


class Case(NamedTuple):
    make_model: Callable
    report: Callable = fraud_or_silence
    missing: object = False


CASES = {
    "bands": Case(
        lambda: ocmo.ThresholdClassifier(
            rule=thresholds.Bands(review="alerts=5/1h", block="recall@precision=0.8")
        )
    ),
    "segmented": Case(
        lambda: ocmo.ThresholdClassifier(
            rule=thresholds.Segmented("shop", "cost@tp=1,fp=1,fn=amount+alerts=5/1h")
        )
    ),
    "alert_rate": Case(lambda: ocmo.ThresholdClassifier(metric="alert_rate=0.1")),
    "calibrated_history": Case(
        lambda: ocmo.ThresholdClassifier(cpe.Calibrated(cpe.WithHistory(cpe.Logistic())))
    ),
    "boosted": Case(lambda: ocmo.ThresholdClassifier(cpe.Boosted(hash_bits=8))),
    "multiclass_history": Case(
        lambda: ocmo.MultiClassClassifier(cpe.WithHistory(cpe.Logistic())), kind_or_silence, missing="good"
    ),
    "multilabel": Case(ocmo.MultiLabelClassifier, tags_or_silence),
}


def play(joiner, case, numbers):
    """Give each of these events, after the reports that are due by then. Return what the joiner answered."""
    events = [event(number) for number in range(numbers.stop)]
    answers = {"labels": [], "scores": [], "thresholds": [], "bands": [], "joins": []}
    for number in numbers:
        now = number * SECONDS_APART
        for earlier, reported in enumerate(events[:number]):
            if earlier + reported.report_lag == number and case.report(reported) is not None:
                answers["joins"].append(joiner.label(earlier, case.report(reported), now))
        decision = joiner.decide(number, events[number].x, now)
        answers["labels"].append(decision.label)
        answers["scores"].append(decision.score)
        answers["thresholds"].append(decision.threshold)
        answers["bands"].append(decision.band)
    return answers


def confusion_of(model):
    if isinstance(model, ocmo.ThresholdClassifier):
        return list(model.confusion)
    return {name: list(cells) for name, cells in model.confusion.items()}


def carried_on(name):
    joiner = ocmo.load(FOLDER / f"{name}.ocmo")
    pending = joiner.stats()["pending"]
    answers = play(joiner, CASES[name], AFTER_LOADING)
    joiner.flush()
    stats = joiner.stats()
    return {
        "pending": pending,
        **answers,
        "counts": {count: stats[count] for count in ("events", "alerts", "learned", "unlabelled", "failed")},
        "confusion": confusion_of(joiner.model),
    }


@pytest.mark.parametrize("name", CASES)
def test_a_joiner_saved_with_pending_events_carries_on_as_its_release_did(name):
    expected = json.loads(ANSWERS.read_text())[name]
    found = carried_on(name)
    assert found.pop("scores") == pytest.approx(expected.pop("scores"), rel=TOLERANCE, abs=TOLERANCE)
    as_loaded, *later = found.pop("thresholds")
    expected_as_loaded, *expected_later = expected.pop("thresholds")
    assert as_loaded == pytest.approx(expected_as_loaded, rel=TOLERANCE, abs=TOLERANCE)
    tolerance = REPRICED_TOLERANCE if name in REPRICED else TOLERANCE
    assert later == pytest.approx(expected_later, rel=TOLERANCE, abs=tolerance)
    assert found == expected


def write_fixtures():
    FOLDER.mkdir()  # It refuses to write over those that exist.
    for name, case in CASES.items():
        joiner = LabelJoiner(case.make_model(), WINDOW, case.missing)
        play(joiner, case, BEFORE_SAVING)
        ocmo.save(joiner, FOLDER / f"{name}.ocmo", allow_pickle=False)
    lines = (f"{json.dumps(name)}: {json.dumps(carried_on(name))}" for name in CASES)
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_fixtures()
