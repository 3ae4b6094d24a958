"""`ocmo compile`: fill the cache of kernels, so that no later run waits for the compiler."""

from __future__ import annotations

import argparse
import time
from typing import Any

from ocmo.cli._startup import load_library


def register(commands: Any) -> None:
    summary = "compile the kernels now, so that no later run waits for them"
    parser = commands.add_parser("compile", help=summary, description=summary)
    add = parser.add_argument
    add("--portable", action="store_true", help="for any CPU of this family, as an image needs")
    add("--workers", metavar="N", type=int, help="how many processes (default: one per core)")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    if options.workers is not None and options.workers < 1:
        raise ValueError(f"--workers must be at least 1, got {options.workers}")
    load_library()
    from tqdm import tqdm

    from ocmo._kernels.ahead import compile_ahead
    from ocmo._kernels.folders import folder_to_write
    from ocmo.cli._compile_jobs import every_job

    start = time.perf_counter()
    jobs = every_job()
    counts = compile_ahead(jobs, portable=options.portable, workers=options.workers)
    count = sum(tqdm(counts, total=len(jobs), unit=" jobs", leave=False, disable=None))
    target = "any CPU of this family" if options.portable else "this kind of CPU"
    if count:
        seconds = time.perf_counter() - start
        print(f"Compiled {count} kernels for {target} in {seconds:.0f} s, into {folder_to_write()}")
    else:
        print(f"Every kernel is already compiled for {target}.")
