"""Which checks apply to a thing, and how one that fails is reported."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator

from river.base import Base

from ocmo.base import Scorer
from ocmo.checks._budgets import budgets_count_what_was_served
from ocmo.checks._deploying import steady_is_steady, swap_keeps_the_alert_rate
from ocmo.checks._forgetting import forgetting_erases_the_name
from ocmo.checks._paths import arrays_equal_events, late_labels_work, saving_resumes_exactly
from ocmo.checks._reasons import reasons_add_up
from ocmo.checks._side_effects import looking_changes_nothing, refusals_change_nothing
from ocmo.checks._streams import Task
from ocmo.checks._subject import Subject
from ocmo.checks._warming import no_kernel_loads_after_warm_up

Check = Callable[[Subject], None]


def check(thing: Base) -> None:
    """Run every check that applies, and raise an AssertionError that names the first to fail and its cause.

    The checks play short, seeded streams to untrained copies, so `thing` stays as it was. The last of them
    starts a new process.

    Parameters
    ----------
    thing
        A model of ours, of river's or of your own; a rule; a metric; or a whole classifier. A part is
        checked inside a classifier whose other parts are plain.
    """
    for _, run in checks_for(thing):
        run()


def checks_for(thing: Base) -> Iterator[tuple[str, Callable[[], None]]]:
    """The name of each check that `check` would run, and a function that runs it: for pytest's `parametrize`.

    Examples
    --------
    >>> import ocmo
    >>> checks = dict(ocmo.checks.checks_for(ocmo.thresholds.OFO()))
    >>> list(checks)[:3]
    ['arrays_equal_events', 'late_labels_work', 'saving_resumes_exactly']
    >>> checks["late_labels_work"]()
    """
    subject = Subject(thing)
    for one in _applicable(subject):
        yield one.__name__, functools.partial(_run, one, subject)


def _applicable(subject: Subject) -> Iterator[Check]:
    yield arrays_equal_events
    yield late_labels_work
    yield saving_resumes_exactly
    yield refusals_change_nothing
    yield looking_changes_nothing
    yield steady_is_steady
    if subject.task is Task.TWO_CLASSES:
        yield swap_keeps_the_alert_rate
        yield reasons_add_up
    if issubclass(type(subject.model), Scorer):  # A river model cannot be told to forget.
        yield forgetting_erases_the_name
    if subject.budgets:
        yield budgets_count_what_was_served
    yield no_kernel_loads_after_warm_up


def _run(one: Check, subject: Subject) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They would be about the made-up streams.
            one(subject)
    except Exception as error:
        cause = str(error) if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
        raise AssertionError(f"{one.__name__} fails for {subject.name}: {cause}") from error
