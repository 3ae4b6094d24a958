"""A progress bar on standard error."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Callable[[int, float | None], None]]:
    """Gives a call to make with the events done and their share of all, if that is known.

    With `wanted=None` the bar shows only on a terminal.
    """
    if not (bool(sys.stderr and sys.stderr.isatty()) if wanted is None else wanted):
        yield lambda done, share: None
        return
    from tqdm import tqdm

    with tqdm(unit=" events", unit_scale=True, leave=False) as bar:

        def advance(done: int, share: float | None) -> None:
            bar.total = round(done / min(share, 1.0)) if share else None
            bar.update(done - bar.n)

        yield advance
