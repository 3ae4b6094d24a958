"""A new process, from import to one event learned and predicted; and what portable kernels cost."""

import os
import resource
import subprocess
import sys
import tempfile

from benchmarks.common import parser, print_table

REPEATS = 5
RIVER = "from river import linear_model; model = linear_model.LogisticRegression()"
OURS = "import ocmo; model = ocmo.ThresholdClassifier(ocmo.cpe.{}())"
FIRST_EVENT = "model.learn_one({'a': 1.0}, True); model.predict_one({'a': 1.0})"
# Prints the CPU time of 20,000 rows of 50 numbers, as events and as an array.
STREAM = """
import time, numpy as np
rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 50))
y = X[:, 0] * X[:, 1] + X[:, 2] + rng.logistic(size=len(X)) > 3
events = [(dict(enumerate(row)), label) for row, label in zip(X.tolist(), y.tolist())]
model.warm_up()
twin = model.clone()
start = time.process_time()
for x, label in events:
    model.predict_one(x)
    model.learn_one(x, label)
middle = time.process_time()
twin.predict_learn_many(X, y)
print(middle - start, time.process_time() - middle)
"""
MODELS = ["Logistic", "Boosted"]


def python(cache, *arguments):
    """What a new process prints, and the CPU time that it and its workers take."""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return printed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def first_event(cache, setup):
    return python(cache, "-c", f"{setup}; {FIRST_EVENT}")[1]


def starts(name, native, portable):
    ours = OURS.format(name)
    with tempfile.TemporaryDirectory() as empty:
        cold = first_event(empty, ours)
    runs = [(native, RIVER), (native, ours), (portable, ours)]
    rounds = [[first_event(*run) for run in runs] for _ in range(REPEATS)]
    river, *warm = map(min, zip(*rounds, strict=True))
    return name, f"{river:.2f}", *(f"{taken / river:.2f}" for taken in [*warm, cold])


def slowdown(name, native, portable):
    def times(cache):
        return map(float, python(cache, "-c", OURS.format(name) + STREAM)[0].split())

    rounds = [[*times(native), *times(portable)] for _ in range(REPEATS)]
    events, array, portable_events, portable_array = map(min, zip(*rounds, strict=True))
    return name, f"{portable_events / events:.2f}", f"{portable_array / array:.2f}"


if __name__ == "__main__":
    parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as native, tempfile.TemporaryDirectory() as portable:
        for cache, options in (native, []), (portable, ["--portable"]):
            printed, taken = python(cache, "-m", "ocmo", "compile", *options)
            print(f"{printed.strip()}; {taken:.0f} s of CPU time", flush=True)
        print_table(
            "CPU time to the first event, over river's",
            ["model", "river, s", "after ocmo compile", "with --portable", "with nothing compiled"],
            (starts(name, native, portable) for name in MODELS),
        )
        print_table(
            "CPU time of portable kernels, over that of this CPU's own",
            ["model", "events", "an array"],
            (slowdown(name, native, portable) for name in MODELS),
        )
