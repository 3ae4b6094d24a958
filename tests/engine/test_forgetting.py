"""`forget` leaves no trace of an entity's name or history, and no mark on any other."""

import copy

import numpy as np
import pytest
from river import compose, linear_model

import ocmo
from ocmo import baselines, cpe, thresholds
from ocmo.consumers import LabelJoiner
from ocmo.features import Reader
from ocmo.features.report_history import ReportHistory

SECRET = "zq7secret"
START = 1.7e9

SCORERS = {
    "Logistic": cpe.Logistic,
    "Network": cpe.Network,
    "Pegasos": cpe.Pegasos,
    "AveragedSGD": cpe.AveragedSGD,
    "Boosted": cpe.Boosted,
    "WithHistory": lambda: cpe.WithHistory(cpe.Logistic()),
    "Calibrated": lambda: cpe.Calibrated(cpe.Pegasos()),
}
BINARY_SCORERS = SCORERS | {
    "SPADE": baselines.SPADE,
    "STAMP": baselines.STAMP,
    "OMCSL": baselines.OMCSL,
    "pipeline": lambda: compose.Discard("note") | cpe.Logistic(),
}


def events(count=300, secret=SECRET, spell=lambda card: card):
    """One card in five is the secret one, and most of its events are positive."""
    rng = np.random.default_rng(0)
    for n in range(count):
        card = secret if n % 5 == 0 else f"c{rng.integers(8)}"
        yield {"card": spell(card), "amount": rng.random()}, bool(rng.random() < (0.9 if n % 5 == 0 else 0.1))


def trained(model, label=lambda y: y, **options):
    for n, (x, y) in enumerate(events(**options)):
        model.learn_one(x, label(y), served=model.serve_one(x, START + 60 * n))
    return model


def holds_secret(model):
    return SECRET.encode() in ocmo.to_bytes(model)


def score_of(model, card):
    return model.score_one({"card": card, "amount": 0.5})


@pytest.mark.parametrize("name", BINARY_SCORERS)
def test_a_forgotten_entity_is_a_new_one_and_its_name_is_gone(name):
    model = trained(ocmo.ThresholdClassifier(BINARY_SCORERS[name]()))
    assert holds_secret(model)
    assert score_of(model, SECRET) != score_of(model, "new")
    other = score_of(model, "c1")
    model.forget("card", SECRET)
    assert not holds_secret(model)
    assert score_of(model, SECRET) == score_of(model, "new")
    assert name == "Boosted" or score_of(model, "c1") == other  # Its trees lose their splits on the card.
    loaded = ocmo.from_bytes(ocmo.to_bytes(model), allow_pickle=True)
    assert score_of(trained(model), SECRET) == pytest.approx(score_of(trained(loaded), SECRET))


@pytest.mark.parametrize("name", SCORERS)
@pytest.mark.parametrize("kind", [ocmo.MultiClassClassifier, ocmo.MultiLabelClassifier])
def test_many_classes_forget_too(kind, name):
    def label(y):
        return {"bad": y, "good": not y} if kind is ocmo.MultiLabelClassifier else "bad" if y else "good"

    model = trained(kind(SCORERS[name]()), label, count=150)
    assert score_of(model, SECRET) != score_of(model, "new")
    model.forget("card", SECRET)
    assert not holds_secret(model)
    assert score_of(model, SECRET) == score_of(model, "new")
    assert score_of(ocmo.from_bytes(ocmo.to_bytes(model)), "c1") == score_of(model, "c1")


def test_the_trained_model_that_many_classes_take_their_settings_from_forgets():
    model = ocmo.MultiClassClassifier(trained(ocmo.ThresholdClassifier()).classifier)
    assert holds_secret(model)
    model.forget("card", SECRET)
    assert not holds_secret(model)


@pytest.mark.parametrize(
    "rule",
    [
        thresholds.Segmented("Card"),
        thresholds.Bands("f2", thresholds.Segmented("card")),
        thresholds.Budgeted("alerts=9/1h", thresholds.Segmented("card")),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_a_segment_is_forgotten_however_deep_it_lies_and_in_a_steady_copy(rule):
    model = trained(ocmo.ThresholdClassifier(rule=rule.clone())).steady()
    assert holds_secret(model.rule)
    model.forget("card", SECRET)
    assert not holds_secret(model)
    assert b"c1" in ocmo.to_bytes(model.rule)


@pytest.mark.parametrize("value", [17, 17.0, "17", " 17.0", np.int64(17), np.float32(17)])
def test_each_spelling_names_the_entity_that_the_reader_makes_of_it(value):
    model = ocmo.ThresholdClassifier(cpe.WithHistory(cpe.Logistic()), features=Reader(categorical="card"))
    trained(model, secret=17)
    assert score_of(model, 17) != score_of(model, "new")
    model.forget("card", value)
    assert score_of(model, 17) == score_of(model, "new")


@pytest.mark.parametrize("scorer", [cpe.Logistic, cpe.Boosted])
@pytest.mark.parametrize("reader", [Reader(tags="card"), Reader(text="card")], ids=["tags", "text"])
def test_tags_and_words_are_forgotten(reader, scorer):
    model = ocmo.ThresholdClassifier(scorer(), features=reader)
    trained(model, spell=lambda card: [card, "visa"] if reader.tags else f"{card.upper()}, visa")
    assert holds_secret(model)
    model.forget("card", SECRET if reader.tags else SECRET.upper())
    assert not holds_secret(model)
    assert b"card:visa" in ocmo.to_bytes(model)


def test_a_large_vocabulary_learns_a_forgotten_tag_under_its_name_again():
    model = cpe.Logistic()
    model.learn_one({f"card:{n}": 1.0 for n in range(9000)}, False)
    event = {f"card:{SECRET}": 1.0}
    for _ in range(3):
        model.learn_one(event, True)
    model.forget("card", SECRET)
    for _ in range(3):
        model.learn_one(event, True)
    assert holds_secret(model)


@pytest.mark.parametrize("tags", [(), "card"], ids=["category", "tag"])
@pytest.mark.parametrize("name", ["WithHistory", "Boosted"])
def test_a_stream_of_reports_forgets_and_its_other_pending_events_are_learned(name, tags):
    model = ocmo.ThresholdClassifier(SCORERS[name](), features=Reader(tags=tags))
    joiner = LabelJoiner(model, window=6000, missing=False)
    for n, (x, y) in enumerate(events(600)):
        if n < 300 or x["card"] != SECRET:
            joiner.decide(n, x | {"shop": "one"}, at=START + 60 * n)
            if y:
                joiner.label(n, True, at=START + 60 * n + 30)
        if n == 500:
            assert holds_secret(model)
            model.forget("card", SECRET)
            assert score_of(model, SECRET) == score_of(model, "new")
    joiner.advance(START + 1e5)
    assert (joiner.stats()["failed"], joiner.stats()["pending"]) == (0, 0)
    assert not holds_secret(model)


@pytest.mark.parametrize("gone", range(4))
def test_the_history_of_reports_keeps_the_others_when_a_row_is_freed(gone):
    history = ReportHistory(ids=["card"])
    for card in [0, 1, 1, 2, 2, 2, 3, 3, 3, 3]:
        history.commit(history.look({"card": card}, START))

    def figures(history, cards):
        return [history.look({"card": card}, START).values for card in cards]

    expected = figures(history, ["new" if card == gone else card for card in range(4)])
    history.forget("card", float(gone))
    history.commit(history.look({"card": "later"}, START))
    for one in history, copy.deepcopy(history):
        np.testing.assert_array_equal(figures(one, range(4)), expected)
    assert len(history.export()["places"]) == 4


def test_spade_keeps_the_norm_of_its_weights():
    scorer = trained(ocmo.ThresholdClassifier(baselines.SPADE())).classifier
    scorer.forget("card", SECRET)
    state = scorer.export_state()
    weights = state["scale"] * state["features"]["rows"]["raw"]
    assert state["squared_norm"] == pytest.approx(weights @ weights + state["intercept"] ** 2)


@pytest.mark.parametrize("name", SCORERS)
def test_an_unknown_entity_or_a_refused_one_changes_nothing(name):
    model = trained(ocmo.ThresholdClassifier(SCORERS[name](), rule=thresholds.Segmented("card")), count=50)
    before = ocmo.to_bytes(model)
    for feature, value in [("card", "nobody"), ("shop", SECRET), (3, 10**400), ("amount", 1e300)]:
        model.forget(feature, value)
    for value in None, float("nan"), [SECRET]:
        with pytest.raises(ValueError, match="value must be a string or a finite number"):
            model.forget("card", value)
    assert ocmo.to_bytes(model) == before


def test_a_river_model_is_left_as_it_is():
    model = ocmo.ThresholdClassifier(linear_model.LogisticRegression(), features=Reader(tags="card"))
    trained(model).forget("card", SECRET)
    assert holds_secret(model)
