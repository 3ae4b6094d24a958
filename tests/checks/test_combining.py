"""The tables of docs/combining.md are true."""

import collections
import dataclasses
import itertools
import re
from pathlib import Path

import pytest
from river import linear_model, preprocessing

import ocmo
from ocmo import cpe, thresholds
from ocmo.checks import checks_for
from ocmo.checks._streams import Source, Task
from ocmo.consumers import LabelJoiner
from tests.checks.examples import BUDGET, PRICES, WRAPPERS, wrapped

PAGE = (Path(__file__).parents[2] / "docs" / "combining.md").read_text()
GOAL = "recall@precision=0.6"
TASKS = {
    ocmo.ThresholdClassifier: Task.TWO_CLASSES,
    ocmo.MultiClassClassifier: Task.MANY_CLASSES,
    ocmo.MultiLabelClassifier: Task.MANY_LABELS,
}
DAY = 86_400
EVENTS_A_DAY = 100
PIN = 0.25


@dataclasses.dataclass
class Recipe:
    """Each feature sets one field."""

    kind: type = ocmo.ThresholdClassifier
    model: object = dataclasses.field(default_factory=cpe.Logistic)
    wrapper: object = None
    metric: str | None = None
    rule: type | None = None
    has_budget: bool = False
    has_bands: bool = False
    has_segments: bool = False
    explains: bool = False
    is_steadied: bool = False
    is_swapped: bool = False
    is_pinned: bool = False
    explore: float = 0.0


# The field that each feature sets, and the values for all of which its cells must hold.
FEATURES = {
    "many classes": ("kind", [ocmo.MultiClassClassifier, ocmo.MultiLabelClassifier]),
    "goals": ("metric", [GOAL]),
    "prices": ("metric", [PRICES]),
    "budgets": ("has_budget", [True]),
    "bands": ("has_bands", [True]),
    "segments": ("has_segments", [True]),
    "omma": ("rule", [thresholds.OMMA]),
    "papers' rules": ("rule", [thresholds.OCMO, thresholds.FOFO, thresholds.OFO]),
    "wrappers": ("wrapper", WRAPPERS),
    "river models": ("model", [preprocessing.StandardScaler() | linear_model.LogisticRegression()]),
    "reasons": ("explains", [True]),
    "steady": ("is_steadied", [True]),
    "swap": ("is_swapped", [True]),
    "pins": ("is_pinned", [True]),
    "exploring": ("explore", [0.2]),
}


def table_under(title):
    """The rows of the first table after a heading, with the header first."""
    lines = re.search(rf"## {title}\n.*?\n((?:\|[^\n]*\n)+)", PAGE, re.DOTALL)[1].splitlines()
    del lines[1]
    return [[cell.strip(" *`") for cell in line.split("|")[1:-1]] for line in lines]


def read_cells():
    (_, *columns), *rows = table_under("The table")
    return {
        (column.lower(), name.lower()): cell
        for name, *cells in rows
        for column, cell in zip(columns, cells, strict=True)
        if cell
    }


def read_errors():
    _, *rows = table_under("What is refused")
    return {
        frozenset([feature.lower(), other]): error
        for feature, others, _, error in rows
        for other in others.lower().split(", ")
    }


CELLS = read_cells()
ERRORS = read_errors()


def pairs_marked(word):
    pairs = [pair for pair, cell in CELLS.items() if cell == word]
    return pytest.mark.parametrize("pair", pairs, ids=" with ".join)


def recipes(pair):
    fields, choices = zip(*(FEATURES[name] for name in pair), strict=True)
    return [Recipe(**dict(zip(fields, values, strict=True))) for values in itertools.product(*choices)]


def build(recipe):
    model = recipe.model.clone() if recipe.wrapper is None else wrapped(recipe.wrapper, recipe.model)
    chooser = recipe.metric if recipe.rule is None else recipe.rule(recipe.metric or "f1")
    if recipe.has_budget:
        chooser = BUDGET if chooser is None else thresholds.Budgeted(BUDGET, chooser)
    if recipe.has_segments:
        chooser = thresholds.Segmented("country", chooser or "f1")
    if recipe.has_bands:
        chooser = thresholds.Bands(chooser or "f1", "recall@precision=0.95")
    if chooser is None:
        return recipe.kind(model)
    return recipe.kind(model, chooser) if isinstance(chooser, str) else recipe.kind(model, rule=chooser)


def stream(recipe, days, start_day=0):
    source = Source(
        task=TASKS[recipe.kind],
        labels=(False, True),
        scores=(),
        inputs=(),
        reads=("country", "price"),
        gap=DAY / EVENTS_A_DAY,
        has_text=False,
    )
    return source.events(days * EVENTS_A_DAY, start=start_day * EVENTS_A_DAY)


def deploy(recipe, history):
    """A joiner with all that the recipe asks for, around a classifier that has learned `history`."""
    model = build(recipe)
    for event in history:
        model.learn_one(event.x, event.y, served=model.serve_one(event.x, event.at))
    if recipe.is_steadied:
        model = model.steady()
    if recipe.is_swapped:
        retrained = model.classifier.clone()
        scores = []
        for event in history:
            retrained.learn_one(event.x, event.y)
        for event in history:
            scores.append(retrained.predict_proba_one(event.x)[True])
        model.swap(retrained, scores, [event.y for event in history])
    if recipe.explains:
        x = stream(recipe, 1)[0].x
        assert model.explain_one(x).contributions.keys() >= x.keys()
    joiner = LabelJoiner(model, window=DAY / 10, explore=recipe.explore)
    if recipe.is_pinned:
        joiner.pin(PIN)
    return joiner


def test_the_table_has_each_pair_once_and_each_no_has_its_reason():
    assert CELLS.keys() == set(itertools.combinations(FEATURES, 2))
    assert set(CELLS.values()) == {"yes", "no", "either"}
    assert ERRORS.keys() == {frozenset(pair) for pair, cell in CELLS.items() if cell == "no"}


@pairs_marked("yes")
def test_a_yes_runs(pair):
    for recipe in recipes(pair):
        joiner = deploy(recipe, stream(recipe, days=2))
        decisions = []
        for event in stream(recipe, days=1, start_day=2):
            decisions.append(joiner.decide(event.id, event.x, event.at))
            joiner.label(event.id, event.y, event.at)
        joiner.flush()

        assert joiner.stats()["failed"] == 0 < joiner.stats()["learned"]
        assert len({str(decision.label) for decision in decisions}) > 1
        assert all(bool(decision.band) == recipe.has_bands for decision in decisions)
        assert any(decision.explored for decision in decisions) == (recipe.explore > 0)
        if recipe.is_pinned:
            assert {decision.threshold for decision in decisions} == {PIN}
        elif recipe.has_budget:
            own = collections.Counter(one.band for one in decisions if one.label and not one.explored)
            assert own[None] + own["review"] <= 10


@pairs_marked("no")
def test_a_no_is_refused_before_any_event_with_its_reason(pair):
    for recipe in recipes(pair):
        with pytest.raises((TypeError, ValueError), match=ERRORS[frozenset(pair)]):
            deploy(recipe, history=[])


@pairs_marked("either")
def test_an_either_is_two_choices_for_one_argument_and_each_band_can_have_one(pair):
    (field, [review, *_]), (other_field, [block, *_]) = (FEATURES[name] for name in pair)
    assert field == other_field
    parts = [part() if callable(part) else part for part in (review, block)]
    dict(checks_for(thresholds.Bands(*parts)))["late_labels_work"]()


def test_the_page_lists_each_check():
    _, *rows = table_under("Checking a class of your own")
    assert [name for name, _ in rows] == [name for name, _ in checks_for(thresholds.Budgeted(BUDGET))]
