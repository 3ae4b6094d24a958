"""Coverage-guided fuzzing of a parser, with bounds checks: `python -m tests.io.fuzz FORMAT SECONDS`.

It needs atheris. Anything but rows or a `ReadError` is a fault.
Coverage is that of the Python around the kernels.
"""

import io
import os
import sys
import tempfile
import warnings
from pathlib import Path

SEEDS = {
    "csv": [
        'a,y\n1.5,1\n"x\ny",0\n',
        "# a y\n 1  1\n2e3 0\n",
        '"a" "y"\n"1" 2 1\n',
        "T\na;y\n1,5;1\n",
        "1,0\n,1\n",
    ],
    "jsonl": ['{"y": 1, "a": [1, {"b": null}], "t": ["x"]}\n{"y": [0], "a": "\\ud83d", "t": true}\n'],
    "libsvm": ["+1 qid:1 1:0.5 4:2e-3 # c\n-1 2:1,5\n1,2 3:0.1234567890123456789012\n"],
    "arff": [
        f"@relation r\n@attribute 'a b' real\n@attribute c {{x,'y\\'z'}}\n@attribute y {{0,1}}\n@data\n{rows}"
        for rows in ("1,x,0 % c\n?,'y\\'z',1\n", "{0 1,2 1}\n{1 x}\n")
    ],
    "vw": ["-1 2 'tag|f:2 a:0.5 b |g c:d\n1 | 3\n"],
}
OPTIONS = [{"target": "y"}, {}, {"target": 1, "header": False}, {"target": "y", "task": "multilabel"}]

if __name__ == "__main__":
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    import atheris
    import numpy as np

    import ocmo.base

    # numba cannot compile instrumented functions, so the kernels are imported first.
    from ocmo.io import _csv_kernel, _libsvm_kernel  # noqa: F401

    with atheris.instrument_imports(include=["ocmo"]):
        from ocmo.io import _blocks, _csv, _libsvm, _quoting, _table, source  # noqa: F401

    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    kind, _csv._WORTH_COMPILING, _quoting._BYTES_PER_COLUMN = sys.argv[1], 0, 1

    def read(data):
        choice, _blocks.BLOCK_SIZE = len(data) % len(OPTIONS), 16 << 8 * (len(data) % 3)
        try:
            list(ocmo.io.read(io.BytesIO(data), format=kind if len(data) % 7 else None, **OPTIONS[choice]))
        except ocmo.io.ReadError:
            return

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[kind]):
            for padding in range(len(OPTIONS)):
                Path(corpus, f"{number}-{padding}").write_text(seed + "\n" * padding)
        atheris.Setup([sys.argv[0], corpus, f"-max_total_time={sys.argv[2]}", "-max_len=400"], read)
        atheris.Fuzz()
