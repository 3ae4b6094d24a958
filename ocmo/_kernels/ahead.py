"""Compiling ahead of use, in several processes."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed

import loky

from ocmo._kernels import cache
from ocmo._kernels.folders import folder_to_write
from ocmo._kernels.steps import JIT

# A call that loads some kernels.
Job = Callable[[], object]

# numba reads these once, when it is imported.
_FOR_ANY_CPU = dict(zip(["NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"], cache.ANY_CPU, strict=True))
_IDLE_SECONDS = 10  # So that a worker ends by itself if its parent is killed.


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent deals with it.
    cache.DiskCache.is_ahead = True


def _count_compiled(job: Job) -> int:
    before = len(cache.kernels_compiled())
    job()
    return len(cache.kernels_compiled()) - before


def compile_ahead(jobs: Sequence[Job], *, portable: bool, workers: int | None) -> Iterator[int]:
    """Start the jobs in order. As each ends, yields how many kernels it had to compile."""
    if not JIT:
        raise ValueError("NUMBA_DISABLE_JIT is set, so nothing can be compiled")
    if folder_to_write() is None:
        raise ValueError("no folder for the kernels is writable: name one in NUMBA_CACHE_DIR")
    pool = loky.ProcessPoolExecutor(
        min(workers or loky.cpu_count(), len(jobs)),
        timeout=_IDLE_SECONDS,
        initializer=_start_worker,
        env=_FOR_ANY_CPU if portable else None,
    )
    try:
        for done in as_completed([pool.submit(_count_compiled, job) for job in jobs]):
            yield done.result()
    except loky.BrokenProcessPool:
        raise ValueError("a worker died, perhaps for lack of memory: try fewer with --workers") from None
    finally:
        pool.shutdown(kill_workers=True)
