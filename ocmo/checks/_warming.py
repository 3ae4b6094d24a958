"""After `warm_up()` no event waits for a kernel."""

from __future__ import annotations

import warnings
from typing import Any

import loky
from scipy import sparse

from ocmo._kernels.cache import kernels_loaded
from ocmo.checks._comparing import require
from ocmo.checks._paths import late_joiner, play_joined
from ocmo.checks._streams import Event
from ocmo.checks._subject import Subject

_EVENTS = 600  # Enough for what a model does only now and then, such as fitting a tree.
_ROWS = 100


def no_kernel_loads_after_warm_up(subject: Subject) -> None:
    """This process may hold any kernel already, so only a new one can tell."""
    with loky.ProcessPoolExecutor(max_workers=1) as process:
        fault = process.submit(_first_late_load, subject).result()
    require(fault is None, str(fault))


def _first_late_load(subject: Subject) -> str | None:
    warnings.simplefilter("ignore")
    subject.untrained().warm_up(arrays=False)
    warm = len(kernels_loaded())
    _use_events(subject)
    if late := kernels_loaded()[warm:]:
        return f"after warm_up(arrays=False), events load {', '.join(late)}"

    subject.untrained().warm_up()
    warm = len(kernels_loaded())
    for source in subject.sources:
        events = source.events(_ROWS)
        rows = source.rows(events)
        _use_rows(subject.untrained(), rows, events)
        if not source.is_named:
            _use_rows(subject.untrained(), sparse.csr_array(rows), events)
    if late := kernels_loaded()[warm:]:
        return f"after warm_up(), calls on many events load {', '.join(late)}"
    return None


def _use_events(subject: Subject) -> None:
    joiner = late_joiner(subject)
    play_joined(subject, joiner, subject.source.events(_EVENTS))
    model = joiner.model
    for event in subject.source.events(_ROWS, start=_EVENTS, weighted=True):
        model.score_one(event.x)
        model.predict_one(event.x)
        subject.play(model, [event])


def _use_rows(model: Any, rows: Any, events: list[Event]) -> None:
    model.learn_many(rows, [event.y for event in events], at=[event.at for event in events])
    model.score_many(rows)
    model.predict_many(rows)
