from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def count_plots(notebook):
    return sum(
        "image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    )


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_it_runs_and_is_stored_with_its_plots(path):
    notebook = nbformat.read(path, as_version=4)
    stored = count_plots(notebook)
    NotebookClient(notebook, timeout=300).execute()
    assert count_plots(notebook) == stored > 0
