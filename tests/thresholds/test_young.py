"""Rules on streams in which only positives are ever reported. Times are event numbers."""

import copy
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import expit

import ocmo
from ocmo.base import Request, Served
from ocmo.base.maturity import Report
from ocmo.consumers import LabelJoiner
from ocmo.cpe import Precomputed
from ocmo.engine.horizon import Horizon
from ocmo.metrics import AlertRate, Custom
from ocmo.metrics.names import as_objective
from ocmo.thresholds import Adaptive, Bands, Priced, Segmented, _young
from ocmo.thresholds._cohorts import BY_RANK, BY_SCORE, EVENTS, N_EDGES, REPORTS, Cohorts
from ocmo.thresholds._lease import LEASE_LABELS

N = 12_000
LATER = slice(N // 3, None)
PRICES = "cost@tp=5,fp=5,fn=amount"


class Stream(NamedTuple):
    scores: np.ndarray
    labels: np.ndarray
    delays: np.ndarray
    amounts: np.ndarray


def stream_of(skill=2.5, rate=0.08, delay=600, n=N, seed=0):
    """The scores are true probabilities."""
    rng = np.random.default_rng(seed)
    labels = rng.random(n) < rate
    risk = rng.normal(skill * labels)
    scores = expit(np.log(rate / (1 - rate)) + skill * (risk - skill / 2) + 1e-6 * risk)
    return Stream(scores, labels, rng.gamma(2, delay / 2, n), rng.lognormal(3, 1, n))


class Feed:
    """Makes a joiner's three calls. No window passes, so the rule has no final outcome to go by."""

    def __init__(self, rule, stream, alert_delays=None):
        self.rule = rule
        self.stream = stream
        self.alerts = np.zeros(len(stream.labels), bool)
        self.thresholds = np.zeros(len(stream.labels))
        self._alert_delays = stream.delays if alert_delays is None else alert_delays
        self._horizon = Horizon(float(len(stream.labels)))
        self._due = {}
        self._now = 0

    def run(self, stop=None, weight_of=lambda row, alert: 1.0):
        stream = self.stream
        stop = stop or len(stream.labels)
        for now in range(self._now, stop):
            for request, served in self._due.pop(now, ()):
                report = Report(request.at, float(now), request.w)
                self._horizon.curve.add_report(report)
                self.rule.hear_report(request, served, report)
            request = Request(float(stream.scores[now]), {"amount": stream.amounts[now]}, float(now))
            served = self.rule.serve_request(request)
            self.alerts[now] = served.alert
            self.thresholds[now] = served.threshold
            if weight := weight_of(now, served.alert):
                self._await(request._replace(w=weight), served, now)
        self._now = stop
        return self

    def _await(self, request, served, now):
        self.rule.await_report(request, served)
        self._horizon.add_event(request.at, request.w)
        if self.stream.labels[now]:
            delays = self._alert_delays if served.alert else self.stream.delays
            self._due.setdefault(now + 1 + int(delays[now]), []).append((request, served))
        if self._horizon.is_due(request.at):
            self.rule.follow_maturity(self._horizon.advance(request.at))


def cells_of(labels, alerts):
    return [float(((alerts == alert) & (labels == label)).sum()) for alert in (1, 0) for label in (1, 0)]


def value_of(metric, stream, alerts, span=LATER):
    return as_objective(metric).at(*cells_of(stream.labels[span], alerts[span]))


def best_value(metric, stream, span=LATER):
    cuts = [-np.inf, *np.quantile(stream.scores[span], np.linspace(0, 1, 200))]
    return max(value_of(metric, stream, stream.scores > cut, span) for cut in cuts)


def regret(metric, stream, span=LATER):
    alerts = Feed(Adaptive(metric), stream).run().alerts
    return best_value(metric, stream, span) - value_of(metric, stream, alerts, span)


def bounded_rate(goal, stream, alerts):
    goal = as_objective(goal)
    return goal.slack(*cells_of(stream.labels[LATER], alerts[LATER]))


@pytest.fixture(scope="module")
def _halfway():
    return Feed(Adaptive(), stream_of()).run(N // 2)


@pytest.fixture
def feed(_halfway):
    return copy.deepcopy(_halfway)


def mean_of_recall_and_precision(tp, fp, fn, tn):
    return tp / np.sqrt((tp + fp) * (tp + fn)) if tp else 0.0


@pytest.mark.parametrize("metric", ["f1", "gmean", "mcc", Custom(mean_of_recall_and_precision)])
def test_the_cut_is_found_before_any_outcome_is_final(metric):
    assert regret(metric, stream_of()) < 0.02


@pytest.mark.parametrize(("shift", "scale"), [(1000, 10), (-5, 1e-3), (0, 1e307)])
def test_scores_may_be_on_any_scale(shift, scale):
    stream = stream_of()
    assert regret("f1", stream._replace(scores=shift + scale * (2 * stream.scores - 1))) < 0.02


def test_tied_scores_are_cut_between_their_values():
    stream = stream_of()
    assert regret("f1", stream._replace(scores=np.round(stream.scores * 3) / 3)) < 0.02


@pytest.mark.parametrize("is_constant", [False, True])
def test_without_skill_nearly_everything_is_alerted(is_constant):
    stream = stream_of(skill=0.0, rate=0.15)
    assert regret("f1", stream._replace(scores=np.full(N, 0.3)) if is_constant else stream) < 0.015


def test_the_constant_scores_of_an_untrained_model_neither_pin_the_cut_nor_flood():
    stream = stream_of(rate=0.03)
    scores = np.where(np.arange(N) < 2000, 0.9, stream.scores)
    alerts = Feed(Adaptive(), stream._replace(scores=scores)).run().alerts
    assert alerts[:2000].sum() < 50
    assert value_of("f1", stream, alerts) > best_value("f1", stream) - 0.04


def test_scores_that_move_are_followed_by_their_ranks():
    stream = stream_of(skill=1.5, rate=0.3, delay=1500)
    moving = np.log(stream.scores / (1 - stream.scores)) + np.linspace(0, 15, N)
    alerts = Feed(Adaptive("gmean"), stream._replace(scores=moving)).run().alerts
    assert value_of("gmean", stream, alerts) > best_value("gmean", stream) - 0.02


def test_a_drift_in_the_share_of_positives_is_followed():
    rng = np.random.default_rng(0)
    labels = rng.random(N) < np.where(np.arange(N) < N // 2, 0.05, 0.4)
    stream = stream_of(delay=300)._replace(scores=rng.normal(1.2 * labels), labels=labels)
    assert regret("f1", stream, slice(2 * N // 3, None)) < 0.02


@pytest.mark.parametrize("metric", ["f1", "recall@precision=0.7", "precision@recall=0.8"])
def test_the_cut_does_not_run_away_where_alerts_are_reported_sooner(metric):
    stream = stream_of(skill=2.0, rate=0.15, delay=1500)
    alike = Feed(Adaptive(metric), stream).run()
    reviewed = Feed(Adaptive(metric), stream, alert_delays=stream.delays / 100).run()
    late = slice(N // 2, None)
    assert reviewed.alerts[late].mean() == pytest.approx(alike.alerts[late].mean(), rel=0.25)


def test_weights_make_up_for_alerts_that_get_no_outcome():
    stream = stream_of(rate=0.15)
    feed = Feed(Adaptive(), stream).run(weight_of=lambda row, alert: 5.0 * (row % 5 == 0) if alert else 1.0)
    assert value_of("f1", stream, feed.alerts) > best_value("f1", stream) - 0.02


@pytest.mark.parametrize("goal", ["recall@precision=0.8", "precision@recall=0.8", "recall@fpr=0.02"])
def test_a_goal_is_held_with_little_to_spare(goal):
    stream = stream_of(rate=0.15)
    feed = Feed(Adaptive(goal), stream).run()
    room = 0.005 if "fpr" in goal else 0.03
    assert abs(bounded_rate(goal, stream, feed.alerts)) < room
    assert feed.rule.status.startswith(("met", "behind"))
    assert "is about" in feed.rule.status


def test_scores_that_have_risen_do_not_flood_a_floor_until_reports_tell():
    stream = stream_of(delay=1500)
    risen = stream._replace(scores=np.where(np.arange(N) < 8000, stream.scores, stream.scores**0.1))
    alerts = Feed(Adaptive("recall@precision=0.8"), risen).run(10_000).alerts
    assert alerts[9000:10_000].mean() < 3 * alerts[5000:8000].mean()


def test_a_floor_beyond_reach_is_said_to_be():
    feed = Feed(Adaptive("recall@precision=0.9"), stream_of(skill=0.0, n=4000)).run()
    assert feed.rule.status.startswith("unreachable")
    assert feed.alerts.sum() < 10


def test_a_pretrained_cut_survives_a_stream_that_is_younger_than_its_delays():
    past = stream_of(seed=1)
    rule = Adaptive("recall@precision=0.8")
    rule.decide_update_many(past.scores, past.labels)
    before = rule.threshold
    stream = stream_of(delay=6000)
    feed = Feed(rule, stream).run(N // 2)
    assert (feed.thresholds[:500] == before).all()
    assert feed.alerts[: N // 2].sum() > 0.7 * (stream.scores[: N // 2] > before).sum()


def test_the_bounds_hold(feed):
    feed.rule.mutate({"min_threshold": 0.7, "max_threshold": 0.8})
    assert feed.run().thresholds[N // 2 :].min() == 0.7


def test_a_rate_of_alerts_takes_no_notice_of_reports():
    stream = stream_of(n=3000)
    alone = Adaptive(AlertRate(0.05))
    expected = [alone.serve(score).alert for score in stream.scores.tolist()]
    assert Feed(Adaptive(AlertRate(0.05)), stream).run().alerts.tolist() == expected


def test_a_report_that_is_taken_back_leaves_the_curve_as_it_was(feed):
    before = feed.rule.curve()
    request = Request(0.01, at=3000.0, w=4.0)
    served = Served(False, 0.01, 0.5, False)
    feed.rule.hear_report(request, served, Report(3000.0, 6000.0, 4.0))
    assert not np.allclose(feed.rule.curve().recall, before.recall)
    feed.rule.hear_report(request, served, Report(3000.0, 6000.0, -4.0))
    np.testing.assert_allclose(feed.rule.curve(), before)


@pytest.mark.parametrize("metric", ["f1", "recall@precision=0.8"])
def test_final_outcomes_are_counted_and_leave_the_threshold_alone(metric):
    rule = Adaptive(metric)
    pending = [rule.serve(score) for score in np.linspace(0, 1, 500).tolist()]
    before = Feed(rule, stream_of(n=3000)).run().rule.threshold
    for served in pending:
        rule.settle(served.score, served.score > 0.95, 1.0, served)
    assert rule.threshold == before
    assert rule.confusion.total == 500


@pytest.mark.parametrize("as_arrays", [False, True])
def test_plain_labels_take_the_threshold_back(feed, as_arrays):
    scores = np.random.default_rng(0).random(2000)
    steered = feed.rule.threshold
    model = ocmo.ThresholdClassifier(Precomputed("p"), rule=feed.rule)
    for span in slice(LEASE_LABELS - 1), slice(LEASE_LABELS - 1, None):
        assert model.threshold == steered
        if as_arrays:
            model.rule.decide_update_many(scores[span], scores[span] > 0.9)
        else:
            for score in scores[span].tolist():
                model.learn_one({"p": score}, score > 0.9)
    assert model.threshold == pytest.approx(0.9, abs=0.01)
    assert "about" not in model.rule.status


def test_the_status_the_curve_and_the_steady_cut_come_from_young_outcomes(feed):
    rule = feed.run().rule
    stream = feed.stream
    assert float(rule.status.split()[4]) == pytest.approx(
        value_of("f1", stream, feed.alerts, slice(N)), abs=0.03
    )
    curve = rule.curve()
    assert (np.diff(curve.threshold) > 0).all()
    assert curve.value.max() == pytest.approx(best_value("f1", stream), abs=0.05)
    assert value_of("f1", stream, stream.scores > rule.steady().threshold) > best_value("f1", stream) - 0.015


def test_a_new_metric_or_goal_uses_the_same_reports(feed):
    before = feed.rule.threshold
    feed.rule.mutate({"metric": "gmean"})
    assert feed.run(N // 2 + 20).rule.threshold < before / 2
    feed.rule.mutate({"metric": "recall@precision=0.9"})
    assert feed.run(N // 2 + 40).rule.threshold > before


def test_after_a_change_of_scale_the_old_scores_are_forgotten(feed):
    stream = feed.stream
    feed.stream = stream._replace(scores=100 + stream.scores)
    feed._due.clear()
    feed.rule.rescale(feed.stream.scores[:2000], stream.labels[:2000])
    late = slice(N // 2, None)
    assert value_of("f1", stream, feed.run().alerts, late) > best_value("f1", stream, late) - 0.03


def test_in_another_joiner_the_old_events_are_not_waited_for(feed):
    before = feed.rule.threshold
    stream = stream_of(rate=0.3, seed=1, n=5000)
    again = Feed(feed.rule, stream).run()
    assert again.thresholds[50] == before
    assert feed.rule.status.endswith("so far")
    assert feed.rule.curve().precision[0] == pytest.approx(0.3, abs=0.04)


def test_an_error_undoes_what_reports_have_taught(feed):
    before = pickle.dumps(feed.rule)

    def learn_and_fail():
        with feed.rule.undone_on_error():
            feed.run(N // 2 + 300)
        feed.run(N // 2 + 600)
        raise KeyError

    with pytest.raises(KeyError), feed.rule.undone_on_error():
        learn_and_fail()
    assert pickle.dumps(feed.rule) == before


@pytest.mark.parametrize("rule", [Adaptive(), Adaptive("recall@precision=0.8"), Priced(PRICES)], ids=repr)
def test_a_saved_rule_goes_on_exactly(rule, tmp_path):
    stream = stream_of(n=3000)
    whole = Feed(rule.clone(), stream).run()
    parts = Feed(rule.clone(), stream)
    for stop in 1, 40, 1003, 3000:
        ocmo.save(parts.run(stop).rule, tmp_path / "rule")
        parts.rule = ocmo.load(tmp_path / "rule")
        parts.rule.warm_up(arrays=False)
    assert parts.thresholds.tolist() == whole.thresholds.tolist()
    assert "young" not in rule.export_state()


def test_a_damaged_table_is_refused(feed):
    state = feed.rule.export_state()
    state["young"]["cohorts"]["edges"] = state["young"]["cohorts"]["edges"][:, :5]
    with pytest.raises(ValueError, match="damaged: edges"):
        Adaptive().restore_state(state)


def test_old_cohorts_are_dropped_and_stay_in_the_account(monkeypatch):
    monkeypatch.setattr(_young, "_MOST_COHORTS", 20)
    stream = stream_of(rate=0.3, delay=20, n=6000)
    feed = Feed(Adaptive(), stream).run()
    assert len(feed.rule.export_state()["young"]["cohorts"]["start"]) == 20
    estimate = feed.rule._young.estimate()
    assert estimate.served == pytest.approx(cells_of(stream.labels, feed.alerts), rel=0.05)


@pytest.mark.parametrize("distort", [lambda p: p, lambda p: p**0.25, lambda p: 100 * p - 7])
def test_prices_are_weighed_by_chances_from_young_outcomes(distort):
    stream = stream_of()

    def cost(alerts):
        return np.where(alerts, 5, stream.labels * stream.amounts)[LATER].sum()

    alerts = Feed(Priced(PRICES), stream._replace(scores=distort(stream.scores))).run().alerts
    ideal = stream.scores * stream.amounts > 5
    assert cost(alerts) < 1.08 * cost(ideal)
    if distort(0.5) == 0.5:  # True probabilities are taken at their word.
        assert (alerts == ideal)[LATER].all()


def test_plain_labels_take_the_map_of_prices_back():
    stream = stream_of(n=4000)
    rule = Feed(Priced(PRICES), stream._replace(scores=100 + stream.scores)).run().rule
    event = {"amount": 20.0}
    assert rule.propose(Request(100.8, event)).alert
    model = ocmo.ThresholdClassifier(Precomputed("p"), rule=rule)
    for score in np.random.default_rng(0).random(500).tolist():
        model.learn_one({"p": 100 + score, **event}, score > 0.95)
    assert not model.rule.propose(Request(100.8, event)).alert


def test_segments_share_a_rule_that_reports_steer():
    stream = stream_of()
    alerts = Feed(Segmented("country", "gmean"), stream).run().alerts
    assert value_of("gmean", stream, alerts) > best_value("gmean", stream) - 0.02


def test_each_band_holds_its_goal_in_a_joiner_with_a_holdout():
    stream = stream_of(rate=0.2, delay=300)
    model = ocmo.ThresholdClassifier(Precomputed("p"), rule=Bands(review="f2", block="recall@precision=0.9"))
    joiner = LabelJoiner(model, window=N, missing=False, holdout=0.3)
    due = {}
    bands = []
    for now, score in enumerate(stream.scores.tolist()):
        for row in due.pop(now, ()):
            joiner.label(row, True, at=now)
        bands.append(joiner.decide(now, {"p": score}, at=now).band)
        if stream.labels[now] and bands[-1] != "block":
            due.setdefault(now + 1 + int(stream.delays[now]), []).append(now)
    is_blocked = np.array(bands) == "block"
    assert abs(bounded_rate("recall@precision=0.9", stream, is_blocked)) < 0.04
    assert value_of("f2", stream, stream.scores > model.threshold) > best_value("f2", stream) - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_the_sums_above_each_cut_match_their_slow_twin(seed):
    rng = np.random.default_rng(seed)
    cohorts = Cohorts()
    for start in range(4):
        cohorts.open(start, np.sort(rng.normal(start / 2, 1, N_EDGES).round(1 + seed)))
    scores = rng.normal(size=400).round(1 + seed)
    times = rng.uniform(0, 4, 400)
    alerts = rng.integers(0, 2, 400)
    cohorts.add_events(scores, times, rng.random(400), alerts)
    for row in range(100):
        cohorts.add_report(scores[row], times[row], 0.5, alerts[row])
    of_events = rng.random(4)
    of_reports = rng.random((4, 2))
    found = cohorts.above(of_events, of_reports)

    tops = np.column_stack([cohorts.edges, cohorts.highest])
    bottoms = np.column_stack([cohorts.lowest, cohorts.edges])
    reports = (of_reports[:, :, None] * cohorts.reports).sum(axis=1)
    for kind, cells in (EVENTS, of_events[:, None] * cohorts.events), (REPORTS, reports):
        for cut, threshold in enumerate([-np.inf, *cohorts.edges[-1], np.inf]):
            with np.errstate(divide="ignore", invalid="ignore"):
                shares = np.where(
                    tops > threshold, np.minimum((tops - threshold) / abs(tops - bottoms), 1), 0
                )
            assert found[BY_SCORE, kind, cut] == pytest.approx((shares * cells).sum())
            assert found[BY_RANK, kind, cut] == pytest.approx(cells[:, cut:].sum())
