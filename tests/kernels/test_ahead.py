"""`ocmo compile`, and the code that it leaves for other processes, users and machines."""

import functools
import shutil
from pathlib import Path

import pytest

import ocmo
from ocmo._kernels import ahead, cache
from ocmo._kernels.steps import JIT
from ocmo.cli import _compile_jobs
from tests.cli.commands import complaint, output
from tests.helpers import run_python

pytestmark = pytest.mark.skipif(not JIT, reason="nothing is compiled")

ROOT = Path(__file__).parents[2]
# The cheapest call that needs kernels.
USE = """
    from ocmo import thresholds
    from ocmo._kernels import cache
    thresholds.Fixed().warm_up(arrays=False)
    print(len(cache.kernels_compiled()), "of", len(cache.kernels_loaded()))
"""


@pytest.fixture
def compile_little(tmp_path, monkeypatch, capsys):
    """Runs the command with one small job, given twice, on an empty cache."""
    job = functools.partial(ocmo.thresholds.Fixed().warm_up, arrays=False)
    monkeypatch.setattr(_compile_jobs, "every_job", lambda: [job, job])
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return lambda options: output(capsys, f"compile {options}")


@pytest.mark.slow
def test_portable_code_serves_any_cpu_until_there_is_code_for_this_one(compile_little):
    assert compile_little("--portable --workers 2").startswith("Compiled 2 kernels for any CPU")
    assert run_python(USE) == "0 of 2"
    assert run_python(USE, NUMBA_CPU_FEATURES="") == "0 of 2"
    assert compile_little("--workers 1").startswith("Compiled 2 kernels for this kind of CPU")
    assert compile_little("--workers 1") == "Every kernel is already compiled for this kind of CPU.\n"


@pytest.mark.slow
def test_code_for_this_cpu_serves_no_other(compile_little):
    compile_little("--workers 1")
    assert run_python(USE) == "0 of 2"
    assert run_python(USE, NUMBA_CPU_FEATURES="") == "2 of 2"


@pytest.mark.slow
def test_shipped_kernels_serve_an_install_elsewhere_until_its_source_changes(compile_little, tmp_path):
    compile_little("--portable --workers 1")
    package = shutil.copytree(ROOT / "ocmo", tmp_path / "ocmo", ignore=shutil.ignore_patterns("__pycache__"))
    (kernels,) = (tmp_path / "cache").iterdir()
    kernels.rename(package / "_kernels" / "shipped")
    assert run_python(USE, tmp_path) == "0 of 2"
    with (package / "thresholds" / "fixed.py").open("a") as source:
        source.write("EDITED = 1\n")
    assert run_python(USE, tmp_path) == "2 of 2"


@pytest.mark.slow
def test_the_jobs_load_every_kernel_that_any_class_needs():
    program = """
        import gc, importlib, pkgutil
        import ocmo
        from ocmo._kernels import cache
        from ocmo.checks._subject import Subject
        from ocmo.cli._compile_jobs import every_job
        from tests.checks import examples

        for module in pkgutil.walk_packages(ocmo.__path__, "ocmo."):
            if module.name != "ocmo.__main__":
                importlib.import_module(module.name)
        for job in every_job():
            job()
        ahead = len(cache.kernels_loaded())
        kernels = [one for one in gc.get_objects() if type(one) is cache.CachedKernel]
        assert "hash_columns" in [one.__name__ for one in kernels]
        print("never loaded:", *(one.__name__ for one in kernels if not one.signatures))
        for thing in *examples.every_class(), *examples.with_kernels_of_their_own():
            subject = Subject(thing)
            subject.untrained().warm_up()
            if isinstance(subject.model, ocmo.cpe.Boosted):
                subject.trained().forget("shop", "north")
        print("loaded later:", *cache.kernels_loaded()[ahead:])
    """
    assert run_python(program, ROOT, timeout=900) == "never loaded:\nloaded later:"


def test_a_cache_that_cannot_be_filled_is_an_error(capsys, monkeypatch):
    monkeypatch.setattr(ahead, "folder_to_write", lambda: None)
    assert "name one in NUMBA_CACHE_DIR" in complaint(capsys, "compile")
    monkeypatch.setattr(ahead, "JIT", False)
    assert "NUMBA_DISABLE_JIT is set" in complaint(capsys, "compile")
    assert "--workers must be at least 1, got 0" in complaint(capsys, "compile --workers 0")


def test_a_kernel_that_cannot_be_written_is_an_error_only_when_compiling_ahead(tmp_path, monkeypatch):
    def negated(number):
        return -number

    monkeypatch.setattr(cache, "folder_to_write", lambda: tmp_path / "file" / "folder")
    (tmp_path / "file").touch()
    assert ocmo._kernels.kernel(negated)(1) == -1
    monkeypatch.setattr(cache.DiskCache, "is_ahead", True)
    with pytest.raises(NotADirectoryError):
        ocmo._kernels.kernel(negated)(1)
