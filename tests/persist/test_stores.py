"""The stores and journals of each format open whole, and go on learning."""

import contextlib
import json
import shutil

import pytest

from ocmo.consumers import LabelJoiner
from tests.io import stores
from tests.io.specimens import FIXTURES


@pytest.mark.parametrize(
    "fixture", sorted(FIXTURES.glob("format-*/stores")), ids=lambda path: path.parent.name
)
def test_a_store_and_a_journal_open_whole(fixture, tmp_path):
    folder = shutil.copytree(fixture, tmp_path / "stores")
    expected = json.loads((folder / "record.json").read_text())
    with (
        contextlib.closing(LabelJoiner.resume(folder / "joiner.db")) as resumed,
        contextlib.closing(stores.opened_desk(folder / "served")) as desk,
    ):
        served = desk.service.models[""]
        assert stores.record_of(resumed) == expected
        replayed = stores.record_of(served)  # A later model may score the journal's events otherwise.
        assert [replayed[id] for id in stores.IDS[:25]] == [expected[id] for id in stores.IDS[:25]]
        for joiner in resumed, served:
            joiner.flush()
            cells = joiner.model.confusion
            assert (cells.total, cells.tp + cells.fn) == (30, 8)
