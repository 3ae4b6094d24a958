import pytest

from ocmo.io import _blocks, _quoting


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few rows a long file."""
    monkeypatch.setattr(_blocks, "BLOCK_SIZE", 256)
    monkeypatch.setattr(_quoting, "_BYTES_PER_COLUMN", 1)
