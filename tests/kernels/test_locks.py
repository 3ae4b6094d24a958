"""No kernel is compiled twice at once, and no lock keeps a process from its kernel."""

import threading

import filelock
import pytest
from numba.core.errors import TypingError

from ocmo._kernels import cache, kernel
from ocmo._kernels.steps import JIT
from tests.helpers import start_python

pytestmark = pytest.mark.skipif(not JIT, reason="nothing is compiled")


def doubled(number):
    return 2 * number


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder_to_write", lambda: tmp_path)
    monkeypatch.setattr(cache, "folders_to_read", lambda: [tmp_path])
    return tmp_path


@pytest.fixture
def stored(folder):
    """The file of `doubled` for integers."""
    kernel(doubled)(1)
    (path,) = folder.glob("*.nbc")
    return path


def compilations():
    """How many it takes to call `doubled`, as a process does that has not loaded it yet."""
    before = len(cache.kernels_compiled())
    assert kernel(doubled)(21) == 42
    return len(cache.kernels_compiled()) - before


def test_whoever_waited_for_the_lock_loads_what_its_holder_wrote(stored, monkeypatch):
    content = stored.read_bytes()
    stored.unlink()
    has_missed = threading.Event()
    monkeypatch.setattr(cache, "_say_why_it_waits", has_missed.set)
    counts = []
    waiter = threading.Thread(target=lambda: counts.append(compilations()))
    with filelock.FileLock(stored.with_suffix(".lock")):
        waiter.start()
        has_missed.wait()
        waiter.join(0.2)
        assert waiter.is_alive()
        stored.write_bytes(content)
    waiter.join()
    assert counts == [0]


def test_a_holder_that_hangs_or_is_killed_stops_no_one(stored, monkeypatch):
    lock = stored.with_suffix(".lock")
    program = f"""
        import filelock, time
        with filelock.FileLock({str(lock)!r}):
            print("held", flush=True)
            time.sleep(600)
    """
    with start_python(program) as holder:
        try:
            assert holder.stdout.readline() == "held\n"
            stored.unlink()
            monkeypatch.setattr(cache, "_LONGEST_WAIT_SECONDS", 0.01)
            assert compilations() == 1
        finally:
            holder.kill()
    stored.unlink()
    monkeypatch.setattr(cache, "_LONGEST_WAIT_SECONDS", -1)  # For ever.
    assert [compilations(), compilations()] == [1, 0]


def test_a_lock_is_held_while_compiling_and_freed_when_that_fails(folder, monkeypatch):
    held = []

    def fail(*_):
        (path,) = folder.glob("*.lock")
        with pytest.raises(filelock.Timeout):
            filelock.FileLock(path).acquire(timeout=0)
        held.append(path)
        raise TypingError("no such types")

    double = kernel(doubled)
    monkeypatch.setattr(double._compiler, "compile", fail)
    with pytest.raises(TypingError, match="no such types"):
        double(1)
    with filelock.FileLock(held[0], timeout=0) as lock:
        assert lock.is_locked


def test_a_cache_that_is_read_only_serves_what_it_has_and_gains_nothing(stored, monkeypatch):
    monkeypatch.setattr(cache, "folder_to_write", lambda: None)
    assert compilations() == 0
    stored.unlink()
    assert [compilations(), compilations()] == [1, 1]


def test_a_lock_that_cannot_be_made_is_done_without(stored):
    stored.unlink()
    lock = stored.with_suffix(".lock")
    lock.unlink(missing_ok=True)
    lock.mkdir()
    assert [compilations(), compilations()] == [1, 0]
