"""The kernel cache knows which files its code depends on, and which kernels it was asked for."""

import ast
import shutil
from pathlib import Path

import pytest

import ocmo
from ocmo._kernels import cache, digest, event_kernel, kernel
from ocmo._kernels.steps import JIT

PACKAGE = Path(ocmo.__file__).parent


def is_changed_by_editing(package, file):
    before = digest._digest_of(package)
    with (package / file).open("a") as source:
        source.write("EDITED = 1\n")
    return digest._digest_of(package) != before


@pytest.mark.parametrize(
    ("file", "matters"),
    [
        ("base/classes.py", True),
        ("_kernels/steps.py", True),
        ("cli/predict.py", False),
        ("cli/compile.py", False),
        ("checks/_parts.py", False),
    ],
)
def test_only_edits_that_can_reach_a_kernel_change_the_digest(tmp_path, file, matters):
    package = shutil.copytree(PACKAGE, tmp_path / "ocmo", ignore=shutil.ignore_patterns("__pycache__"))
    assert is_changed_by_editing(package, file) == matters


@pytest.mark.parametrize(
    "statement",
    [
        "from ocmo.parts.lender import LIMIT",
        "from ocmo.parts import lender",
        "from ocmo.parts import lender as unused",
        "from ocmo.parts import (\n    other,  # unused\n    lender,\n)",
        "from ocmo.parts import LIMIT",
        "import ocmo.parts.lender",
        "def build():\n    from ocmo.parts.lender import LIMIT",
    ],
)
def test_a_constant_is_followed_through_every_form_of_import(tmp_path, statement):
    files = {
        "user.py": f"from ocmo._kernels import step\n{statement}\n",
        "parts/__init__.py": "from ocmo.parts.lender import LIMIT\n",
        "parts/lender.py": "from ocmo.origin import LIMIT\n",
        "parts/other.py": "",
        "parts/unused.py": "",
        "origin.py": "LIMIT = 3\n",
    }
    (tmp_path / "parts").mkdir()
    for name, source in files.items():
        (tmp_path / name).write_text(source)
    assert is_changed_by_editing(tmp_path, "origin.py")
    assert not is_changed_by_editing(tmp_path, "parts/unused.py")


def test_the_quick_scan_finds_every_import_that_the_parser_finds():
    sources = digest._read_modules(PACKAGE)
    for module, source in sources.items():
        parsed = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                parsed.update(alias.name.encode() for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"the scan cannot follow the relative import in {module}"
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}".encode()
                    parsed.add(submodule if submodule in sources else node.module.encode())
        assert parsed & sources.keys() <= digest._imported_by(source, sources), module


@pytest.mark.skipif(not JIT, reason="nothing is compiled")
def test_kernels_of_both_kinds_are_named_once_for_each_signature():
    def doubled(number):
        return 2 * number

    def halved(number):
        return number / 2

    known = len(cache.kernels_loaded())
    double = kernel(doubled)
    assert len(cache.kernels_loaded()) == known
    assert [double(1), double(2), double(0.5), event_kernel(halved, float)(3.0)] == [2, 4, 1.0, 1.5]
    names = [name.rpartition(".")[2] for name in cache.kernels_loaded()[known:]]
    assert names == ["doubled", "doubled", "halved"]
