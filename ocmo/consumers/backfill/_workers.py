"""Running tasks that are safe to repeat, on local processes or on a Dask cluster."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from typing import Any

from ocmo.common.extras import require

logger = logging.getLogger("ocmo.consumers")

# Calls a function with each number, and gives the results as they come.
Runner = Callable[[Callable[[int], Any], Sequence[int]], Iterator[Any]]

_ATTEMPTS = 3
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def _start_worker(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent deals with it.
    threading.Thread(target=end_with_parent, daemon=True).start()


@contextlib.contextmanager
def local_runner(workers: int | None) -> Iterator[Runner]:
    # Unlike multiprocessing, loky does not run the caller's script again in each worker.
    import loky

    def new_pool() -> Any:
        return loky.ProcessPoolExecutor(
            workers or loky.cpu_count(), initializer=_start_worker, initargs=[os.getpid()], env=_ONE_THREAD
        )

    pool = new_pool()

    def run(task: Callable[[int], Any], numbers: Sequence[int]) -> Iterator[Any]:
        nonlocal pool
        left = dict.fromkeys(numbers)
        for _ in range(_ATTEMPTS):
            try:
                futures = {pool.submit(task, number): number for number in left}
                for future in as_completed(futures):
                    yield future.result()
                    del left[futures[future]]
                return
            except loky.BrokenProcessPool:
                logger.warning("a worker died; its tasks carry on from their checkpoints")
                pool.shutdown(kill_workers=True)
                pool = new_pool()
        raise ChildProcessError(f"workers died {_ATTEMPTS} times, perhaps out of memory: try fewer of them")

    try:
        yield run
    finally:
        pool.shutdown(kill_workers=True)


@contextlib.contextmanager
def dask_runner(scheduler: str) -> Iterator[Runner]:
    distributed = require("distributed", extra="dask", purpose="a Dask cluster")

    def run(task: Callable[[int], Any], numbers: Sequence[int]) -> Iterator[Any]:
        # Dask gives the tasks of a worker that dies to another.
        try:
            for future in distributed.as_completed(client.map(task, numbers, pure=False), loop=client.loop):
                yield future.result()
        except distributed.KilledWorker as error:
            raise ChildProcessError(str(error)) from None

    with distributed.Client(scheduler, set_as_default=False) as client:
        yield run
