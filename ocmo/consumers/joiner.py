from __future__ import annotations

import copy
import datetime
import math
import os
import threading
from collections.abc import Hashable, Mapping
from typing import Any

from ocmo.base import Served, Stateful
from ocmo.base.calls import tolerant
from ocmo.base.clock import IN_DOUBT
from ocmo.base.maturity import Report
from ocmo.base.state import RESTORING
from ocmo.base.steps import SETTLE
from ocmo.common.checks import (
    HASHABLE,
    Allowed,
    Setting,
    check_weight,
    integer,
    number,
    plain,
)
from ocmo.common.times import DURATION, NUMBER, TimeReader, default_unit, read_time
from ocmo.consumers._bias import draw
from ocmo.consumers._bounds import NO_THRESHOLD, Bounds
from ocmo.consumers._early import EarlyLearning
from ocmo.consumers._entries import LEARNED, TAUGHT, UNSAMPLED, WAITING, Note, Pending, learned_as
from ocmo.consumers._health import Health
from ocmo.consumers._ledger import InMemory, Ledger
from ocmo.consumers._monitor import REVIEW_PERIOD, SAMPLE_PERIOD
from ocmo.consumers._operator import Operator, band_of
from ocmo.consumers._outlook import Outlook
from ocmo.consumers._past import ids_of_entity, past_decision, reasons_for
from ocmo.consumers.decision import Decision, PastDecision, _Banded
from ocmo.consumers.store.own import OwnStore
from ocmo.consumers.store.queues import OnDisk
from ocmo.engine import Engine
from ocmo.engine.horizon import WAIT, Horizon
from ocmo.thresholds.compiled import OBSERVED

Time = float | datetime.datetime

_EVENTS_BETWEEN_OUTLOOKS = 256
_TAKEN_AS_IS = 4e9  # After its first time, a `TimeReader` neither doubts nor converts a smaller number.
MOST_IN_MEMORY = 10**6
MOST_ON_DISK = 10**9
_SHARE: Allowed[float] = Allowed(
    "0, or a share from 1e-6 to 1", lambda share: share == 0 or number(1e-6, 1).contains(share), float
)

CLASSIFIER: Allowed[Any] = Allowed(
    "an ocmo.ThresholdClassifier, MultiClassClassifier or MultiLabelClassifier",
    lambda model: issubclass(type(model), Engine),
)


class LabelJoiner(Stateful):
    """Decides on events now, and learns from their labels as early as that can be done without bias.

    Where silence means negative, it learns how reports mature and uses each at once. Otherwise each event is
    learned once its window has passed, so labels that come sooner for one class cannot bias the threshold.
    The clock is the latest time given to any call, strays aside. Threads may share a joiner, since each call
    holds a lock.

    Parameters
    ----------
    model
        A `ThresholdClassifier`, `MultiClassClassifier` or `MultiLabelClassifier`. It is trained in place.
    window
        How long a label may take, this long included: a timedelta, or a number in the unit of the
        times (seconds for datetimes).
    missing
        The label of an event that has none by then, or None to drop such an event. With many labels,
        False or an empty list says that it has none.
    wait
        With "auto" and a negative `missing`, reports and silence are used early; any other stream waits. With
        True, every event waits for its window. With False, an event is learned as soon as its label comes,
        which is sound only where both classes are reported, and about equally fast.
    explore
        For when only alerts get a label: the share of other events to alert on as well. They are
        learned with weight `1 / explore`, and stand in for the rest, which are not learned.
    holdout
        For when blocked events get no label: the share of blocks (with no bands, of alerts) to let through.
        They are marked `explored`, and stand in for the rest in the same way.
    seed
        With the id, it decides which events are explored or let through.
    max_pending
        The most events to remember: by default a million, or with a store a billion. Past it a new event is
        answered but never learned.
    store
        A new file in which pending events wait, so that they take no memory. See `checkpoint`.
    explain
        How many reasons to keep with each alert, for `lookup`.

    Examples
    --------
    >>> import ocmo
    >>> joiner = ocmo.consumers.LabelJoiner(ocmo.ThresholdClassifier(), window=60, missing=False)
    >>> joiner.decide("order-1", {"amount": 950.0}, at=0)
    Decision(label=False, score=0.5, threshold=0.5, explored=False)
    >>> joiner.label("order-1", True, at=45)
    'joined'
    >>> joiner.advance(61)
    >>> joiner.model.confusion
    ConfusionMatrix(tp=0, fp=0, fn=1, tn=0)
    """

    state_version = 3
    transient = (
        *("lock", "_ledger", "_store", "_health", "_early", "_learns_early", "_time_kind", "_missing_side"),
        *("_serve", "_learn", "_bounds", "_imposed", "_imposed_metric", "_latest"),
        *("_time_unit", "_times", "_is_given_seconds"),
    )
    model: Setting[Engine] = Setting(CLASSIFIER, mutable=False)
    window = Setting(DURATION)
    missing: Setting[Any] = Setting(Allowed("a label", lambda _: True, plain))
    wait = Setting(WAIT)
    explore = Setting(_SHARE)
    holdout = Setting(_SHARE)
    seed = Setting(integer(0))
    max_pending = Setting(integer(1))
    explain = Setting(integer(0))

    def __init__(
        self,
        model: Engine,
        window: float | datetime.timedelta,
        missing: Any = None,
        *,
        wait: bool | str = "auto",
        explore: float = 0.0,
        holdout: float = 0.0,
        seed: int = 0,
        max_pending: int | None = None,
        store: str | os.PathLike[str] | None = None,
        explain: int = 0,
    ) -> None:
        self.model = model
        self.window = window
        self.missing = missing
        self.wait = wait
        self.explore = explore
        self.holdout = holdout
        self.seed = seed
        if max_pending is None:
            max_pending = MOST_IN_MEMORY if store is None else MOST_ON_DISK
        self.max_pending = max_pending
        self.explain = explain
        if explain and not RESTORING.get():
            model.explain_one({})  # A model that cannot is refused now.
        self._store: OwnStore | None = None
        self._serve = tolerant(model.serve_one)
        self._learn = tolerant(model.learn_one)
        self.lock = threading.RLock()
        self._ledger = Ledger(answers_are_in_memos=not model.active_rule.has_threshold)
        self._early = EarlyLearning(model, self._ledger, Horizon(self.window))
        self._health = Health(model, self.window)
        self._bounds: Bounds | None = None
        self._time_kind: str | None = None
        self._time_unit = default_unit(window, has_budget=False)
        self._times: TimeReader | None = None
        self._is_given_seconds = False  # A consumer or a backfill has read the times already.
        # A consumer's controls set these, which are not saved.
        self._imposed: Bounds | None = None
        self._imposed_metric: str | None = None
        self.configure()
        if store is not None:
            self._store = OwnStore.new(store, self)

    @property
    def store(self) -> os.PathLike[str] | None:
        """The path of its store. A copy, and a joiner that was loaded, have only a temporary one."""
        return None if self._store is None else self._store.path

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"store": None}  # No copy may write to it.

    @staticmethod
    def resume(store: str | os.PathLike[str], *, allow_pickle: bool = False) -> LabelJoiner:
        """The joiner of a store, as of its last checkpoint. It goes on in that file."""
        own, joiner = OwnStore.resumed(store, allow_pickle)
        joiner._store = own
        return joiner

    def checkpoint(self) -> None:
        """Make the store hold this joiner as it is now, at the cost of the model and of what has changed.

        The joiner also does so by itself, every few seconds while events come.
        """
        with self.lock:
            if self._store is None:
                raise ValueError("LabelJoiner: checkpoint() needs store=; without one, use ocmo.save")
            self._store.checkpoint(self)

    def close(self) -> None:
        """Write a last checkpoint to the store, if there is one, and let go of it."""
        with self.lock:
            if self._store is not None:
                self._store.close(self)

    def configure(self) -> None:
        self._missing_side = None
        if (self.explore or self.holdout) and not self.model.active_rule.has_threshold:
            raise ValueError(
                "LabelJoiner: explore= and holdout= add and drop alerts, so each is for two classes"
            )
        if self.explore and self.holdout and not self.model.active_rule.has_bands:
            raise ValueError(
                "LabelJoiner: explore= is for when only alerts get a label, and holdout= for when none does; "
                "without bands, give one of them"
            )
        if self.missing is not None:
            labels, self._missing_side = self.model.labels.read_missing(self.missing)
            self.model.adopt_labels(labels)
        self._learns_early = self.model.learns_early(self.wait, self._missing_side)
        if self.window != self._early.horizon.curve.window:  # The delays are measured anew.
            self._early.horizon = Horizon(self.window)
            self._health.outlook = Outlook(self.window)

    def decide(self, id: Hashable, x: dict[Any, Any], at: Time, *, w: float = 1.0) -> Decision:
        """Learn what is due at time `at`, then answer for `x` and remember a copy of it.

        An id that comes again within its window gets its first answer again.
        """
        with self.lock:
            ledger = self._ledger
            clock = ledger.clock
            pending = ledger.pending
            try:
                now, kind = self._checked(id, at)
                weight = w if type(w) is float and w == 1.0 else check_weight(w)
                pending.check(id, x)
                is_repeat = id in pending or id in ledger.closed
                oldest = pending.first() if now > clock.now else None
                if moves_first := is_repeat or (oldest is not None and oldest.since < now - self.window):
                    self.model.check_one(x)  # Before anything is learned.
                    self._tell_time(now, kind)
                    if is_repeat and (id in pending or id in ledger.closed):
                        return self._repeat(id, x, now)
                operator = self._operator_for(id, now)
                if operator is None:
                    served = self._serve(x, at=now, w=weight)
                else:
                    served = self._serve(x, at=now, w=weight, overrule=operator)
            except Exception:
                self._health.rejected += 1
                raise
            if not moves_first:
                self._tell_time(now, kind)
            if now < clock.now or clock.stale_run:
                self._note_order(now)
            event = self._pending(x, served, weight, operator)
            self._remember(id, event)
            self._learn_early()
            self._watch(x, served)
            if self._store is not None:
                self._store.checkpoint_if_due(self)
            return self._answer(event)

    def _learn_early(self) -> None:
        if self._learns_early and self._early.horizon.is_due(self._ledger.clock.now):
            self._early.advance(self._health.count_failure)

    def clamp(
        self, low: float | None = None, high: float | None = None, *, until: Time | None = None
    ) -> None:
        """Keep the threshold within bounds for events from before `until`. The rule learns on behind them."""
        if not self.model.active_rule.has_threshold:
            raise ValueError(NO_THRESHOLD)
        self._bounds = Bounds.checked(low, high, None if until is None else self._read_time(until)[0])

    def pin(self, threshold: float, *, until: Time | None = None) -> None:
        """Hold the threshold at one value for events from before `until`."""
        self.clamp(threshold, threshold, until=until)

    def release(self) -> None:
        """End a `clamp` or a `pin`."""
        self._bounds = None

    def _bounds_at(self, now: float) -> Bounds | None:
        return next(
            (bounds for bounds in (self._imposed, self._bounds) if bounds and now < bounds.until), None
        )

    def _watch(self, x: Any, served: Served) -> None:
        health = self._health
        if not health.counts["events"] % _EVENTS_BETWEEN_OUTLOOKS:
            health.review_outlook(self._ledger.clock.now)
        scores = health.monitor.scores
        scores.append(served.score)
        if not len(scores) % SAMPLE_PERIOD:
            health.review_input(x)
            if len(scores) >= REVIEW_PERIOD:
                self._review()

    def _review(self) -> None:
        self._health.review_recent(is_overruled=self._bounds_at(self._ledger.clock.now) is not None)

    def _repeat(self, id: Hashable, x: Any, now: float) -> Decision:
        self._health.counts["repeated_ids"] += 1
        note = self._ledger.closed.get(id)
        # After its window an id may have been given to another event.
        if (note is None or note.value != LEARNED) and (event := self._ledger.find(id)):
            return self._answer(event)
        operator = self._operator_for(id, now)
        return self._answer(self._pending(x, self.model.serve_again(x, now, operator), 1.0, operator))

    def label(self, id: Hashable, y: Any, at: Time) -> str:
        """Record the label of an event, and say what became of it.

        The word is "joined", "repeated", "corrected" (the last label counts), "waiting" (for its
        event, for one window), "late" or "unsampled" (the event is not to be learned).
        """
        with self.lock:
            try:
                now, kind = self._checked(id, at)
                labels, positive = self.model.labels.read(y)
                self._ledger.pending.check(id, positive)
            except Exception:
                self._health.rejected += 1
                raise
            if labels is not self.model.labels:
                self.model.adopt_labels(labels)
            return self._label_side(id, positive, now, kind)

    def _label_side(self, id: Hashable, positive: Any, now: float, kind: str = NUMBER) -> str:
        clock = self._ledger.clock
        if now != clock.now or clock.leap_run:
            self._health.counts["out_of_order"] += now < clock.now
            self._tell_time(now, kind)
        outcome = self._join(id, positive, now)
        self._health.counts["labels"] += 1
        if not self._health.counts["labels"] % REVIEW_PERIOD and outcome != "joined":
            self._review()  # Labels may be all that comes.
        if outcome not in ("joined", "waiting"):
            self._health.counts[f"{outcome}_labels"] += 1
        return outcome

    def lookup(self, id: Hashable) -> PastDecision | None:
        """The decision on an event, with the reasons that it had then. None if the id is unknown.

        An event is remembered while it is pending, and for one more window.
        """
        with self.lock:
            event = self._ledger.find(id)
            return None if event is None else past_decision(self.model, event, self._answer(event))

    def forget(self, feature: Hashable, value: Any) -> int:
        """Erase an entity: its pending events, which are never learned, its history and its stored name.

        Returns the number of events. What was learned from earlier ones stays in the weights.
        """
        with self.lock:
            self.model.forget(feature, value)
            erased = ids_of_entity(self._ledger.pending, feature, value)
            for id in erased:
                self._ledger.erase(id)
            self._ledger.pending.scrub()
            if self._store is not None:
                self._store.checkpoint(self)
            return len(erased)

    def advance(self, at: Time) -> None:
        """Move the clock to `at` and learn what is due, as on a stream that has gone quiet.

        This time is trusted, however far ahead it is.
        """
        with self.lock:
            now, self._time_kind = self._checked("", at)
            clock = self._ledger.clock
            was_in_doubt = clock.leap_run > 0
            clock.trust(now)
            self._health.review_outlook(clock.now)
            self._catch_up(was_in_doubt)
            self._learn_early()

    def flush(self) -> None:
        """Learn all pending events now, as if their windows had passed: for the end of a stream."""
        with self.lock:
            self._learn_due(math.inf)

    def stats(self) -> dict[str, Any]:
        """The model's `stats()`, with `events` and `alert_rate` of the answers given.

        It adds counters, recent figures, and early estimates that allow for the reports still to come.
        `status` starts with any trouble, such as a shift of the scores.
        """
        with self.lock:
            health = self._health
            now = self._ledger.clock.now
            own = self.model.stats()
            bounds = self._bounds_at(now)
            notices = filter(None, [*health.monitor.troubles.values(), bounds, own["status"]])
            return {
                **own,
                **health.counts,
                **({"threshold": bounds.clamped(own["threshold"])} if bounds else {}),
                "status": "; ".join(map(str, notices)) or None,
                **health.figures(now),
                "pending": len(self._ledger.pending),
                "waiting_labels": len(self._ledger.early_labels),
                "rejected": health.rejected,
            }

    def warm_up(self) -> None:
        """Compile or load every kernel that this joiner calls, so that no event waits for one."""
        self.model.warm_up(arrays=False)

    def _checked(self, id: Hashable, at: Any) -> tuple[float, str]:
        if type(id) not in (str, int) and (id is None or not HASHABLE.contains(id) or id != id):
            raise ValueError(f"an id must be hashable, and neither None nor NaN, got {id!r}")
        is_small = (type(at) is float or type(at) is int) and abs(at) < _TAKEN_AS_IS
        if is_small and self._times and self._time_kind == NUMBER:
            return float(at), NUMBER  # The usual case, without slower checks.
        now, kind = read_time(at) if self._is_given_seconds else self._read_time(at)
        if kind != self._time_kind and self._time_kind:
            raise ValueError(f"the time {at!r} is {kind}, but each time so far was {self._time_kind}")
        return now, kind

    def _read_time(self, at: Any) -> tuple[float, str]:
        """As a consumer reads the time of a message."""
        if self._times is None:
            health = self._health  # `PerKey` can never put aside a joiner that refers to itself.
            self._times = TimeReader(None, self._time_unit, lambda doubt: health.log("unit", doubt))
        kind = NUMBER if isinstance(at, str) else read_time(at)[1]
        return self._times.one(at), kind

    def _note_order(self, now: float) -> None:
        ledger = self._ledger
        lag = ledger.clock.now - now
        self._health.counts["out_of_order"] += lag > 0
        if ledger.clock.is_set_back_by(now, self.window, len(ledger.pending)):
            ledger.restamp()
            self._health.count(
                "clock_resets", f"the clock was {lag:g} ahead of the events, and has been set back"
            )

    def _tell_time(self, now: float, kind: str) -> None:
        self._time_kind = kind
        clock = self._ledger.clock
        gap = now - clock.now
        was_in_doubt = clock.leap_run > 0
        if not clock.tell(now, self.window, len(self._ledger.pending)):
            self._health.count(
                "stray_times", f"a time is {gap:g} ahead of the clock, which waits for more like it"
            )
        elif gap > 0 or was_in_doubt:
            self._catch_up(was_in_doubt)

    def _catch_up(self, was_in_doubt: bool) -> None:
        """Learn what has come due, now that the clock has moved."""
        ledger = self._ledger
        if was_in_doubt:
            ledger.restamp()
        before = ledger.clock.due_before(self.window)
        ledger.closed.drop_older(before)
        if ledger.early_labels:
            self._health.counts["unmatched_labels"] += ledger.early_labels.drop_older(before)
        self._learn_due(before)

    def _learn_due(self, before: float) -> None:
        pending = self._ledger.pending
        while (due := pending.pop_older(before)) is not None:
            self._settle(*due, LEARNED)

    def _operator_for(self, id: Hashable, now: float) -> Operator | None:
        is_sampling = self.explore or self.holdout
        if not (self._imposed or self._bounds or is_sampling):
            return None
        own_draw = draw(self.seed, id) if is_sampling else 1.0
        return Operator(self.model.active_rule, self._bounds_at(now), self.explore, self.holdout, own_draw)

    def _pending(self, x: Any, served: Served, weight: float, operator: Operator | None) -> Pending:
        explored = False
        if operator is not None:
            weight = operator.finish(served, weight)
            explored = operator.is_reversed
        event = Pending(x, self._ledger.clock.stamp, served, weight, explored, None, self._ledger.generation)
        if self.explain and served.alert != explored:
            event.reasons = reasons_for(self.model, event, self.explain)
        return event

    def _answer(self, event: Pending) -> Decision:
        self._latest = event
        served = event.served
        label = self.model.labels.pair[not served.alert] if event.explored else self.model.answer_to(served)
        if served.band is None:
            return Decision(label, served.score, served.threshold, event.explored)
        decision = _Banded(label, served.score, served.threshold, event.explored)
        decision._band = ("allow" if served.alert else "review") if event.explored else served.band
        return decision

    def _remember(self, id: Hashable, event: Pending) -> None:
        ledger = self._ledger
        counts = self._health.counts
        counts["events"] += 1
        if event.explored != event.served.alert:
            counts["alerts"] += 1
        if event.explored:
            counts["held_out" if event.served.alert else "explored"] += 1
        label = None
        if id in ledger.early_labels:
            label = ledger.remove("early_labels", id).value
            counts["early_labels"] += 1
        # Making room would cut a window short, and so favour the class whose labels come first.
        if is_full := event.weight > 0 and len(ledger.pending) >= self.max_pending:
            self._health.count(
                "overflow", f"{self.max_pending:,} events are pending, so new ones are not learned"
            )
        if is_full or event.weight == 0:
            return ledger.close(id, event, UNSAMPLED, self.max_pending)
        event.x = event.x.copy() if type(event.x) is dict else _copied(event.x)
        now = ledger.clock.now
        self._health.outlook.add_event(band_of(event.served), now, event.weight)
        if self._learns_early:
            self._early.await_report(event, now)
        ledger.pending.append(id, event)
        if label is not None:
            self._attach(id, event, label)

    def _attach(self, id: Hashable, event: Pending, label: Any) -> None:
        """Give a pending event its label, in place of any that it had."""
        now = self._ledger.clock.now
        since = min(event.since, now)
        if event.positive is None:
            self._health.outlook.feed.add_report(Report(since, now, event.weight))
        change = (label is True) - (event.positive is True)
        event.positive = label
        self._ledger.write("pending", id, event)
        if change:
            report = Report(since, now, change * event.weight)
            self._health.outlook.add_report(band_of(event.served), report)
            if event.stage != WAITING:
                self._early.hear_report(event, report)
        if self.wait is False:
            self._ledger.remove("pending", id)
            self._settle(id, event, learned_as(label))

    def _join(self, id: Hashable, positive: Any, now: float) -> str:
        ledger = self._ledger
        if (event := ledger.pending.get(id)) is not None:
            previous = event.positive
            if previous is None and ledger.clock.stamp != IN_DOUBT != event.since:
                self._health.monitor.add_delay(max(now - event.since, 0.0))
            self._attach(id, event, positive)
        elif (note := ledger.closed.get(id)) is not None:
            outcomes = {UNSAMPLED: "unsampled", learned_as(positive): "repeated"}
            return outcomes.get(note.value, "late")
        else:
            note = ledger.early_labels.get(id) or Note(ledger.clock.stamp, None, ledger.generation)
            previous = note.value
            ledger.write("early_labels", id, note._replace(value=positive))
            if len(ledger.early_labels) > self.max_pending:
                ledger.early_labels.pop_first()
                self._health.counts["unmatched_labels"] += 1
        if previous is None:
            return "waiting" if event is None else "joined"
        return "repeated" if previous == positive else "corrected"

    def _settle(self, id: Hashable, event: Pending, reason: Any) -> None:
        """Learn and count the final outcome of an event that has left the queue, and close its id."""
        health = self._health
        truth = event.positive
        if truth is None:
            health.counts["unlabelled"] += 1
            truth = self._missing_side
        try:
            if not self.explore:
                health.watch_bias(event, self._missing_side is not None)
            if truth is not None:
                self._learn_outcome(event, truth)
        finally:
            self._ledger.close(id, event, reason, self.max_pending)

    def _learn_outcome(self, event: Pending, truth: Any) -> None:
        model = self.model
        try:
            if event.stage == TAUGHT:
                model.learn_in_part(event.x, truth, event.weight, event.served, SETTLE)
            else:
                self._learn(event.x, model.labels.standing_for(truth), w=event.weight, served=event.served)
        except Exception as error:  # The caller's event is not at fault, and the queue must move on.
            self._health.count_failure(error)
        else:
            self._health.counts["learned"] += 1

    def __getstate__(self) -> dict[str, Any]:
        with self.lock:
            state = super().__getstate__()
            # pickle reads the model after the lock is released, when another thread may be training it.
            state["settings"]["model"] = copy.deepcopy(self.model)
            return state

    def export_state(self) -> dict[str, Any]:
        return {
            **self._ledger.export(),
            "horizon": self._early.horizon.export(),
            **self._health.export(),
            "bounds": self._bounds and list(self._bounds),
            "time_kind": self._time_kind,
            **({"time_unit": self._time_unit} if self._time_unit else {}),
            "stale_run": self._ledger.clock.stale_run,
            "leap_run": self._ledger.clock.leap_run,
        }

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        self._ledger.restore(learned, (OnDisk if "rows" in learned else InMemory).restored(learned))
        horizon = Horizon.restored(learned["horizon"]) if learned["horizon"] else Horizon(self.window)
        self._early = EarlyLearning(self.model, self._ledger, horizon)
        self._health.restore(learned)
        self._bounds = learned["bounds"] and Bounds(*map(float, learned["bounds"]))
        self._time_kind = learned["time_kind"]
        self._time_unit = learned.get("time_unit")
        self._ledger.clock.stale_run = int(learned["stale_run"])
        self._ledger.clock.leap_run = int(learned["leap_run"])

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Version 2 doubts leaps of the clock, has recent figures and bounds, and keeps all of a `Served`.

        Version 3 measures delays, and counts a holdout.
        """
        if version == 2:
            counts = state["learned"]["counts"] | {"held_out": 0}
            state["learned"] |= {"horizon": None, "outlook": {}, "counts": counts}
            return
        counts = state["learned"]["counts"] | {"stray_times": 0, "labels": 0}
        state["learned"] |= {
            "longest_gap": 0.0,
            "leap_run": 0,
            "counts": counts,
            "monitor": {"last": counts},
            "bounds": None,
        }
        pending = state["learned"]["pending"] = dict(state["learned"]["pending"])
        _, scores, thresholds, *_ = pending["numbers"].T
        memo = None if state["settings"]["model"].active_rule.needs_labels else OBSERVED
        pending |= {"alerts": (scores > thresholds).tolist(), "rule_memos": [memo] * len(scores)}
        pending["times"] = pending["model_memos"] = pending["bands"] = [None] * len(scores)
        pending["eras"] = [0] * len(scores)


def _copied(x: Any) -> Any:
    return dict(x.items()) if hasattr(x, "items") else copy.copy(x)
