"""`History` where there are many classes or labels."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ocmo._kernels.records import (
    checked_array,
    export_columns,
    export_fields,
    mapped_zeros,
    restore_columns,
    restore_fields,
)
from ocmo.base.classes import MAX_LABELS, NO_CODES, Classes, Codebook, CodedSteps, Truth
from ocmo.base.rows.batches import Batch
from ocmo.base.rows.keyed import Column, Keyed
from ocmo.base.served import Replay
from ocmo.base.stage import Stage
from ocmo.base.steps import TELL_HISTORY
from ocmo.features import _class_rates as rates
from ocmo.features.calendar import name_of
from ocmo.features.history import ENTITIES, History, Sighting, _about, _entities_and_moments, clear_entity

_ROW_SIZE = rates.PLACES * rates.PLACE_SIZE
_NO_PLACES = np.empty(0, np.int16)


class _OneSided(Stage):
    """A `History`, which is told one side of each label."""

    def __init__(self, divider: str | None) -> None:
        self._history = History(divider)

    def _side(self, truth: Truth) -> bool:
        return False

    def has_nothing_for(self, x: Any) -> bool:
        return self._history.has_nothing_for(x)

    def look(self, x: Any, at: float | None) -> Any:
        return self._history.look(x, at)

    def recall(self, x: Any, memo: Any, at: float | None) -> Any:
        return self._history.recall(x, memo, at)

    def commit(self, seen: Any) -> None:
        self._history.commit(seen)

    def hear(self, seen: Any, label: Truth, w: float) -> None:
        self._history.hear(seen, self._side(label), w)

    def forget(self, feature: Hashable, value: Any) -> None:
        self._history.forget(feature, value)

    def replay(self, replay: Replay, *, only_looks: bool = False) -> Batch:
        is_told = replay.steps.that(TELL_HISTORY)
        sides = np.zeros(len(replay.steps), bool)
        sides[is_told] = list(map(self._side, replay.steps.labels[is_told]))
        steps = dataclasses.replace(replay.steps, labels=sides)
        return self._history.replay(dataclasses.replace(replay, steps=steps), only_looks=only_looks)

    def warm_up(self, *, arrays: bool) -> None:
        self._history.warm_up(arrays=arrays)

    def export(self) -> dict[str, Any]:
        return {"history": self._history.export()}

    def restore(self, exported: Mapping[str, Any]) -> None:
        self._history.restore(exported["history"])


class FirstClassHistory(_OneSided):
    """What a model from release 0.1 has learned with: how often a string comes without the first class."""

    def __init__(self, divider: str | None, first_class: Any) -> None:
        super().__init__(divider)
        self._first_class = first_class

    def _side(self, truth: Truth) -> bool:
        return self._first_class not in truth

    def export(self) -> dict[str, Any]:
        return {**super().export(), "first_class": self._first_class}


class ClassSighting(NamedTuple):
    """`places` are the classes and rates that each string has brought, and `classes` says whose codes."""

    event: Any
    plain: Sighting
    places: np.ndarray
    classes: tuple[int, str]

    @property
    def inner_memo(self) -> Any:
        return self.plain.inner_memo

    def readable(self) -> dict[str, float]:
        """None are shown, since reasons are for two classes."""
        return {}

    def memo(self, inner: Any) -> dict[str, Any]:
        memo = self.plain.memo(inner)
        if len(self.places):
            memo["rates"] = [self.places.tobytes().hex(), *self.classes]
        return memo


class ClassHistory(_OneSided):
    """Adds to the features of `History`, for each string, the rates of the classes that it most often has.

    Every class is treated alike. The `History` is told of none, so its own rates say how many labels a
    string has had, which is what speaks against a class that it never has.
    """

    def __init__(self, divider: str | None = None) -> None:
        super().__init__(divider)
        self._codebook = Codebook(exclusive=False)
        self._states = np.zeros(1, rates.STATE)
        self._classes = mapped_zeros(MAX_LABELS, rates.CLASS)
        self._table = mapped_zeros(ENTITIES, rates.ENTITY)

    def look(self, x: Any, at: float | None) -> ClassSighting:
        return self._with_rates(x, super().look(x, at), None)

    def recall(self, x: Any, memo: Any, at: float | None) -> ClassSighting:
        seen = super().recall(x, memo, at)
        return self._with_rates(x, seen, memo.get("rates") if seen.was_served else None)

    def _with_rates(self, x: Any, seen: Sighting, served: list[Any] | None) -> ClassSighting:
        count = len(self._codebook.names)
        classes = count, self._codebook.digest(count)
        if seen.identities is None:
            return ClassSighting(seen.event, seen, _NO_PLACES, classes)
        places = np.empty(len(seen.identities) * _ROW_SIZE, np.int16)
        if not self._fill_as_served(places, served):
            rates.advance_one()(
                self._states, self._classes, self._table, seen.identities, places, NO_CODES, 0.0
            )
        event = seen.event  # It is the history's own copy.
        keys = sorted((key for key, value in x.items() if isinstance(value, str)), key=_about)
        for key, row in zip(keys, places.reshape(-1, rates.PLACES, rates.PLACE_SIZE).tolist(), strict=True):
            for tenant, *figures in row:
                if tenant:
                    event.update(
                        zip(_names(key, tenant), [rates.STEP * figure for figure in figures], strict=True)
                    )
        return ClassSighting(event, seen, places, classes)

    def _fill_as_served(self, places: np.ndarray, served: list[Any] | None) -> bool:
        """Not from a model that has numbered the classes otherwise."""
        if served is None:
            return False
        text, count, digest = served
        if digest != self._codebook.digest(count) or len(text) != 2 * places.nbytes:
            return False
        places[:] = np.frombuffer(bytes.fromhex(text), "<i2")
        return True

    def commit(self, seen: ClassSighting) -> None:
        super().commit(seen.plain)

    def hear(self, seen: ClassSighting, label: Truth, w: float) -> None:
        super().hear(seen.plain, label, w)
        if seen.plain.identities is not None and w > 0:
            codes = np.array(self._codebook.admit(label), np.int64)
            rates.advance_one()(
                self._states, self._classes, self._table, seen.plain.identities, _NO_PLACES, codes, w
            )

    def forget(self, feature: Hashable, value: Any) -> None:
        super().forget(feature, value)
        clear_entity(self._table, feature, value)

    def replay(self, replay: Replay, *, only_looks: bool = False) -> Batch:
        rows = super().replay(replay, only_looks=only_looks)
        if not isinstance(rows, Keyed):
            return rows
        keys, identities, _ = _entities_and_moments(rows)
        if not keys:
            return rows
        memos = [replay.memo(f"class rates {id(self)} of {key!r}", np.int16, _ROW_SIZE) for key in keys]
        served = np.concatenate(memos, axis=1)
        steps = replay.steps[np.count_nonzero(identities[replay.steps.rows], axis=1) > 0]
        for span in self._codebook.encode(steps, TELL_HISTORY, MAX_LABELS):
            rates.advance_many(
                self._states, self._classes, self._table, identities, served, tuple(span.steps)
            )
        columns = [rows.as_column()]
        for key, memo, places in zip(keys, memos, np.hsplit(served, len(keys)), strict=True):
            memo[:] = places
            columns.append(_column_of(key, places))
        return Keyed.of(columns, len(rows))

    def warm_up(self, *, arrays: bool) -> None:
        super().warm_up(arrays=arrays)
        rates.advance_one()
        if arrays:
            identities = np.zeros((0, 1), np.int64)
            served = np.zeros((0, _ROW_SIZE), np.int16)
            rates.advance_many(
                self._states, self._classes, self._table, identities, served, tuple(CodedSteps.serving(0))
            )

    def export(self) -> dict[str, Any]:
        slots = np.flatnonzero(self._table["identity"])
        names = list(self._codebook.names)
        return {
            **super().export(),
            **export_fields(self._states, rates.STATE.names or ()),
            "names": names,
            "classes": export_columns(self._classes[: len(names)], rates.CLASS.names or ()),
            "slots": slots,
            "rows": export_columns(self._table[slots], rates.ENTITY.names or ()),
        }

    def restore(self, exported: Mapping[str, Any]) -> None:
        slots = checked_array("slots", exported["slots"], (len(exported["slots"]),), np.dtype(np.int64))
        if not ((slots >= 0) & (slots < ENTITIES)).all():
            raise ValueError("the saved state is damaged: an entity lies outside the table")
        rows = np.zeros(len(slots), rates.ENTITY)
        restore_columns(rows, rates.ENTITY.names or (), exported["rows"])
        names = Classes(exclusive=False).with_names(exported["names"]).places
        classes = mapped_zeros(MAX_LABELS, rates.CLASS)
        restore_columns(classes[: len(names)], rates.CLASS.names or (), exported["classes"])
        super().restore(exported)
        restore_fields(self._states, rates.STATE.names or (), exported)
        self._codebook.restore(names)
        self._classes = classes
        self._table = mapped_zeros(ENTITIES, rates.ENTITY)
        self._table[slots] = rows


def restored_history(divider: str | None, exported: Mapping[str, Any]) -> Stage:
    """The kind of history that was saved."""
    history = (
        FirstClassHistory(divider, exported["first_class"])
        if "first_class" in exported
        else ClassHistory(divider)
    )
    history.restore(exported)
    return history


@functools.lru_cache(maxsize=2**16, typed=True)
def _names(key: Hashable, tenant: int) -> tuple[str, ...]:
    """Classes go by their numbers, so that what they are called makes no difference."""
    return tuple(f"{name_of(key)}:{figure} for class {tenant}" for figure in rates.FIGURES)


def _column_of(key: Hashable, served: np.ndarray) -> Column:
    """The entries of the places that are taken, row by row."""
    places = served.reshape(len(served), rates.PLACES, rates.PLACE_SIZE)
    is_taken = places[:, :, 0] != 0
    taken = places[is_taken]
    tenants, numbers = np.unique(taken[:, 0], return_inverse=True)
    n_figures = len(rates.FIGURES)
    return Column(
        features=[(name, None) for tenant in tenants.tolist() for name in _names(key, tenant)],
        values=rates.STEP * taken[:, 1:].ravel(),
        codes=(numbers[:, None] * n_figures + np.arange(n_figures)).ravel(),
        starts=np.append(0, np.cumsum(is_taken.sum(axis=1) * n_figures)),
    )
