"""The present system beside a model, and the interval of their difference."""

import json

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import ocmo
from benchmarks import intervals
from ocmo import cpe, thresholds
from ocmo.evaluate import chunks, progressive
from tests.cli.commands import complaint, output
from tests.evaluate.streams import LATE, on_scores, payments, tickets
from tests.helpers import counts, refused, state_of

FRAME = payments(2000)
Y = FRAME["fraud"]
BLOCKED = FRAME["blocked"]
PLAIN = FRAME[["risk", "fraud"]]


def champion_of(column, **options):
    return progressive(
        on_scores(), PLAIN.assign(old=column), target="fraud", champion="old", **options
    ).champion


@pytest.mark.parametrize(
    "pair",
    [
        (False, True),
        (0, 1),
        (-1, 1),
        (0.0, 1.0),
        ("No", " YES "),
        ("allow", "block"),
        (None, "y"),
        ("0,0", "1,0"),
    ],
)
def test_decisions_as_they_are_spelt(pair):
    champion = champion_of([pair[blocked] for blocked in BLOCKED])
    assert (champion.kind, champion.average_precision) == ("decisions", None)
    assert (tuple(champion.confusion), champion.alerts) == (counts(Y, BLOCKED), BLOCKED.sum())
    assert champion.blank == ((~BLOCKED).sum() if None in pair else 0)


def test_scores_with_their_threshold():
    scores = (1000 * FRAME["old"]).round().mask(FRAME.index % 10 == 0)
    champion = champion_of(scores, champion_threshold=600)
    assert (champion.kind, champion.blank, tuple(champion.confusion)) == (
        "scores",
        200,
        counts(Y, scores > 600),
    )
    assert champion.average_precision == pytest.approx(average_precision_score(Y, scores.fillna(-1)))


@pytest.mark.parametrize("rows", [2**16, 170])
def test_scores_with_no_threshold_get_the_retuned_cut_of_the_labels_that_have_come(monkeypatch, rows):
    monkeypatch.setattr(chunks, "_ROWS_PER_CHUNK", rows)
    options = {**LATE, "score_from": 500}
    report = progressive(on_scores(), FRAME.assign(old=FRAME["old"] * 1024), **options, champion="old")
    assert report.champion.confusion == progressive(on_scores("old"), FRAME, **options).retuned.confusion
    assert report.champion.untrained == 0


def test_a_cut_that_waits_long_for_labels_says_so():
    report = progressive(
        on_scores(), PLAIN.assign(old=FRAME["old"]), target="fraud", delay=1200, champion="old"
    )
    assert report.champion.untrained == 1500
    assert "none yet for the first 1,500 events" in report.to_html()


def test_the_column_is_no_feature():
    frame = FRAME[["signal", "fraud"]][:300]
    model, twin = ocmo.ThresholdClassifier(), ocmo.ThresholdClassifier()
    report = progressive(model, frame.assign(old=Y), target="fraud", champion="old")
    assert report.confusion == progressive(twin, frame, target="fraud").confusion
    assert state_of(model) == state_of(twin)
    assert (report.champion.value, report.champion.difference.value) == (1, report.value - 1)


def test_a_file_and_loose_events_give_what_a_frame_does(tmp_path, capsys):
    frame = PLAIN.assign(old=FRAME["old"].round(3), blocked=np.where(BLOCKED, "Fraud", "fine"))
    frame.assign(fraud=np.where(Y, "fraud", "fine")).to_csv(
        tmp_path / "a.csv", index=False, sep=";", decimal=","
    )
    command = (
        f"evaluate {tmp_path}/a.csv --target fraud --positive fraud --score risk --score-from 100 --json"
    )
    expected = champion_of(frame["old"], champion_threshold=0.5, score_from=100)
    for champion in "--champion OLD --champion-threshold 0.5", "--champion blocked":
        found = json.loads(output(capsys, f"{command} {champion}"))["champion"]
        assert tuple(found["confusion"].values()) == tuple(expected.confusion)
        assert found["difference"] == pytest.approx(expected.difference._asdict())
    assert "olf" in complaint(capsys, f"{command} --champion olf")
    events = zip(frame.to_dict("records"), Y, strict=True)
    assert (
        progressive(on_scores(), events, champion="old", champion_threshold=0.5, score_from=100).champion
        == expected
    )


@pytest.mark.parametrize(
    ("column", "options", "match"),
    [
        (["yes", "perhaps"] * 1000, {}, "row 2, column 'old': 'perhaps' is neither"),
        ([0.2, np.inf] * 1000, {}, "row 2, column 'old': a score must be finite"),
        (FRAME["at"], {}, "row 1, column 'old': .* is neither"),
        (0.5, {"champion": "older"}, "no column 'older'"),
        (0.5, {"champion_threshold": np.nan}, "champion_threshold must be"),
        (0.5, {"champion": None, "champion_threshold": 0.5}, "give that too"),
    ],
)
def test_a_bad_champion_is_refused_before_anything_is_learned(column, options, match):
    with refused(model := on_scores(), match):
        progressive(model, PLAIN.assign(old=column), target="fraud", **{"champion": "old"} | options)


def test_decisions_that_turn_into_scores_are_refused(monkeypatch):
    monkeypatch.setattr(chunks, "_ROWS_PER_CHUNK", 100)
    with pytest.raises(ValueError, match=r"row 151, .* began with decisions"):
        champion_of(FRAME["old"].mask(FRAME.index < 150, 0))


def test_a_column_that_no_loose_event_has_is_an_error():
    with pytest.raises(ValueError, match="no event has a value in the champion's column 'olf'"):
        progressive(on_scores(), [({"risk": 0.1, "old": 1}, True)], champion="olf")


def test_a_champion_needs_two_classes():
    with refused(model := ocmo.MultiClassClassifier(), "two classes"):
        progressive(model, tickets(50), target="team", time="at", champion="a")


def test_the_interval_is_paired():
    model = on_scores(rule=thresholds.Fixed(0.3))
    same = progressive(model, PLAIN.assign(old=PLAIN["risk"] > 0.3), target="fraud", champion="old")
    assert same.champion.difference == (0, 0, 0)
    assert "no clear difference" in same.to_html()


def test_models_in_a_comparison_differ_as_a_champion_would():
    def at_half(column):
        return ocmo.ThresholdClassifier(cpe.Precomputed(column), rule=thresholds.Fixed(0.5))

    frame = FRAME[["risk", "old", "blocked", "fraud"]]
    both = progressive(
        {"new": at_half("risk"), "old": at_half("old")}, frame, target="fraud", champion="blocked"
    )
    value, low, high = both["new"].differences["old"]
    assert both["new"].champion.difference == (value, low, high)
    assert both["old"].differences == {"new": (-value, -high, -low)}
    assert 0 < low < value < high


@pytest.mark.parametrize(
    "labels",
    [Y & (Y.cumsum() < 20), Y & (FRAME.index < 200)],
    ids=["few positives", "positives close together"],
)
def test_too_little_evidence_gives_no_interval(labels):
    report = progressive(on_scores(), PLAIN.assign(fraud=labels, old=BLOCKED), target="fraud", champion="old")
    assert report.champion.difference[1:] == (None, None)
    assert "cannot yet be told" in report.to_html()


@pytest.mark.slow
@pytest.mark.parametrize("run", [1, 20])
def test_the_interval_holds_the_true_difference_also_when_labels_come_in_runs(run):
    case = intervals.Case(events=3000, positive=0.1, run=run)
    assert 0.9 <= intervals.measure(case, runs=300, seed=0)["held"] <= 0.99
