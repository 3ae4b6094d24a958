"""New processes: the cache of compiled code, and what is loaded when."""

import shutil
from pathlib import Path

import pytest

import ocmo
from tests.helpers import output_of, run_python, start_python

ROOT = Path(__file__).parents[2]
PROGRAM = """
    from numba.core import event
    from ocmo import thresholds
    rule = thresholds.OMMA("f1", prior=0)
    with event.install_recorder("numba:compile") as recorder:
        rule.decide_update_many([0.9, 0.1, 0.2], [1, 0, 1])
    print(round(rule.threshold, 3), "compiled" if recorder.buffer else "cached")
"""


@pytest.fixture
def package_copy(tmp_path):
    shutil.copytree(
        Path(ocmo.__file__).parent, tmp_path / "ocmo", ignore=shutil.ignore_patterns("__pycache__")
    )
    return tmp_path


@pytest.mark.slow
def test_the_cache_is_hit_holds_only_what_ran_and_survives_damage(tmp_path):
    def run():
        return run_python(PROGRAM, NUMBA_CACHE_DIR=str(tmp_path))

    assert [run(), run()] == ["0.333 compiled", "0.333 cached"]
    (stored,) = tmp_path.rglob("*.nbc")
    whole = stored.read_bytes()
    for damaged in (b"", whole[:-200] + bytes(200)):
        stored.write_bytes(damaged)
        assert run() == "0.333 compiled"
    assert run() == "0.333 cached"


@pytest.mark.slow
def test_four_workers_on_an_empty_cache_agree_and_only_one_compiles(tmp_path):
    workers = [start_python(PROGRAM, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(4)]
    assert sorted(map(output_of, workers)) == ["0.333 cached"] * 3 + ["0.333 compiled"]
    assert run_python(PROGRAM, NUMBA_CACHE_DIR=str(tmp_path)) == "0.333 cached"


@pytest.mark.slow
def test_no_writable_folder(package_copy):
    # A file where each folder would be stops root too, which permissions do not.
    for folder in [path for path in (package_copy / "ocmo").glob("**/") if path.is_dir()]:
        (folder / "__pycache__").touch()
    blocked = str(package_copy / "ocmo" / "__pycache__" / "home")
    for _ in range(2):
        output = run_python(PROGRAM, package_copy, HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR="")
        assert output == "0.333 compiled"


@pytest.mark.slow
def test_editing_a_callee_in_another_file_recompiles(package_copy):
    cache = str(package_copy / "cache")
    assert run_python(PROGRAM, package_copy, NUMBA_CACHE_DIR=cache) == "0.333 compiled"
    formulas = package_copy / "ocmo" / "metrics" / "formulas.py"
    formulas.write_text(formulas.read_text().replace("_SMOOTHING = 1e-9", "_SMOOTHING = 1e+9 * 1"))
    assert run_python(PROGRAM, package_copy, NUMBA_CACHE_DIR=cache) == "0.25 compiled"


def test_a_newer_format_is_refused():
    model = ocmo.cpe.Logistic()
    with pytest.raises(ValueError, match="upgrade ocmo"):
        model.__setstate__({**model.__getstate__(), "format": 99})


def test_import_loads_no_optional_dependency():
    program = """
        import sys, ocmo
        print("numba" in sys.modules)
        ocmo.ThresholdClassifier()
        print(sorted({"sklearn", "pandas", "polars", "pyarrow", "matplotlib"} & set(sys.modules)))
    """
    assert run_python(program).split("\n") == ["False", "[]"]


@pytest.mark.slow
def test_without_jit_or_a_known_object_layout_the_results_are_the_same():
    program = """
        import io, os
        if os.getenv("ODD_LAYOUT"):
            from ocmo._kernels import cpython
            cpython.READS_OBJECTS = False
        import ocmo
        from tests.catalogue import dice
        from tests.helpers import linear_events, linear_rows, train
        for inner in ocmo.cpe.Logistic(), ocmo.cpe.Network(hash_bits=9), ocmo.cpe.Pegasos(0.01, loss="hinge"):
            for metric in "f1", "recall@precision=0.5", ocmo.metrics.Custom(dice):
                model = ocmo.ThresholdClassifier(inner.clone(), metric)
                train(model, [({**x, "shop": "ab"[y]}, y) for x, y in linear_events(60)])
                model.learn_many(*linear_rows(60))
                model = ocmo.from_bytes(ocmo.to_bytes(model), allow_pickle=True)
                print(model.score_one({"a": 1, "shop": "b", "new": 2}), model.threshold, *model.confusion)
        print(sum(sum(x.values()) for x, _ in ocmo.io.read(io.BytesIO(b"1 3:0.25\\n-1 2:1e-3\\n"))))
    """
    settings = {}, {"NUMBA_DISABLE_JIT": "1"}, {"ODD_LAYOUT": "1"}
    compiled, *plain = ([float(n) for n in run_python(program, ROOT, **one).split()] for one in settings)
    assert plain == [pytest.approx(compiled, rel=1e-3)] * 2


def test_compiling_is_announced_once_and_only_on_a_terminal(capsys, monkeypatch):
    from ocmo._kernels import cache, kernel

    monkeypatch.setattr(cache, "_seal", lambda payload: None)
    monkeypatch.setattr(cache.DiskCache, "save_overload", lambda *_: None)
    for is_terminal in False, True:
        cache._say_why_it_waits.cache_clear()
        monkeypatch.setattr("sys.stderr.isatty", lambda answer=is_terminal: answer)
        assert kernel(lambda: 1)() + kernel(lambda: 2)() == 3
        assert capsys.readouterr().err.count("compiling") == is_terminal
