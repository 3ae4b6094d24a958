"""`ocmo evaluate` as a whole process: its time beside Vowpal Wabbit's, and its peak memory."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import datasets
from benchmarks.common import print_table, run_parts
from benchmarks.readers import repeated

_SIZE = 200_000_000
_EVALUATE = [sys.executable, "-m", "ocmo", "evaluate"]
_VOWPAL = "import sys, vowpalwabbit; vowpalwabbit.Workspace(arg_list=sys.argv[1:]).finish()"
# A child starts out with its parent's peak memory, so a small process stands between them.
_MEASURE = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def cost_of(*command):
    start = time.perf_counter()
    run = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *map(str, command)], capture_output=True, text=True
    )
    if run.returncode:
        raise RuntimeError(run.stderr)
    cpu, peak = map(float, run.stdout.split())
    return Cost(time.perf_counter() - start, cpu, peak / (2**20 if sys.platform == "darwin" else 2**10))


def least(costs):
    return Cost(*map(min, zip(*costs, strict=True)))


def against_vowpal_wabbit(folder, names=("a9a", "ijcnn1", "rcv1_small"), size=_SIZE):
    def row(name, ours, theirs):
        try:
            repeated(datasets.read(folder, name).read(), ours, size)
        except datasets.NoData as missing:
            return name, missing
        with ours.open("rb") as lines, theirs.open("wb") as converted:
            converted.writelines(re.sub(rb"^\+?(\S+)", rb"\1 |", line, count=1) for line in lines)
        vowpal = [sys.executable, "-c", _VOWPAL, "--data", theirs, "--loss_function", "logistic", "--quiet"]
        rounds = [(cost_of(*_EVALUATE, ours), cost_of(*vowpal)) for _ in range(3)]
        ocmo, peer = map(least, zip(*rounds, strict=True))
        times = ocmo.seconds, peer.seconds, ocmo.cpu_seconds, peer.cpu_seconds
        return name, *(f"{taken:.1f}" for taken in times), f"{peer.seconds / ocmo.seconds:.2f}"

    with tempfile.TemporaryDirectory() as scratch:
        paths = Path(scratch, "rows.libsvm"), Path(scratch, "rows.vw")
        header = ["rows of", "ocmo, s", "Vowpal Wabbit, s", "ocmo, CPU s", "Vowpal Wabbit, CPU s", "speed-up"]
        rows = (row(name, *paths) for name in names)
        print_table(
            f"{size // 10**6:,} MB of text, start-up included, on {os.cpu_count()} cores", header, rows
        )


def on_a_gigabyte(folder):
    against_vowpal_wabbit(folder, ["rcv1_small"], 10**9)


def memory(folder):
    def row(name, options, path):
        try:
            text = datasets.read(folder, name).read()
        except datasets.NoData as missing:
            return name, missing

        def peak(size):
            return cost_of(
                *_EVALUATE, repeated(text, path, size, header=bool(options)), *options
            ).peak_megabytes

        peak(_SIZE // 100)  # Compiling takes more memory than any run.
        short, long = peak(_SIZE // 5), peak(2 * _SIZE)
        return name, f"{short:.0f}", f"{long:.0f}", f"{long / short - 1:+.1%}"

    sets = {
        "a9a": [],
        "rcv1_small": [],
        "covtype.csv": ["--target", "Cover_Type", "--positive", "5"],
        "sms_spam.csv": ["--target", "label", "--text", "text"],
    }
    with tempfile.TemporaryDirectory() as scratch:
        rows = (row(*named, Path(scratch, "rows")) for named in sets.items())
        print_table("Peak memory, MiB", ["rows of", "40 MB", "400 MB", "growth"], rows)


if __name__ == "__main__":
    run_parts(__doc__, {"vw": against_vowpal_wabbit, "gigabyte": on_a_gigabyte, "memory": memory})
