"""Build a wheel that holds the compiled kernels, for this system, family of CPU and version of Python.

    pip install . wheel && python scripts/build_wheel.py

The kernels serve only the numba that compiled them, so the wheel requires that version.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from packaging.tags import sys_tags

PROJECT = Path(__file__).resolve().parents[1]
COMPILERS = ["numba", "llvmlite"]


def run_module(*arguments, **options):
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, **options)


def unpack_plain_wheel(scratch, tree):
    run_module("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, PROJECT)
    (wheel,) = scratch.glob("*.whl")
    shutil.unpack_archive(wheel, tree, "zip")


def add_kernels(tree, cache):
    # From within the tree, so that the kernels are those of the very files that are shipped.
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    run_module("ocmo", "compile", "--portable", cwd=tree, env=environment)
    (kernels,) = cache.iterdir()
    shutil.copytree(kernels, tree / "ocmo/_kernels/shipped", ignore=shutil.ignore_patterns("*.lock"))


def replace_once(path, old, new):
    before, found, after = path.read_text(encoding="utf-8").partition(old)
    if not found:
        sys.exit(f"{path.name} has no {old!r}")
    path.write_text(before + new + after, encoding="utf-8")


def mark_for_this_platform(tree):
    (records,) = tree.glob("*.dist-info")
    pins = "".join(f"Requires-Dist: {name}=={version(name)}\n" for name in COMPILERS)
    replace_once(records / "METADATA", "Requires-Dist: ", f"{pins}Requires-Dist: ")
    replace_once(records / "WHEEL", "Root-Is-Purelib: true", "Root-Is-Purelib: false")
    replace_once(records / "WHEEL", "Tag: py3-none-any", f"Tag: {next(sys_tags())}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("dist"), help="its folder (default: dist)")
    output = parser.parse_args().output
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        unpack_plain_wheel(Path(scratch, "plain"), tree)
        add_kernels(tree, Path(scratch, "cache"))
        mark_for_this_platform(tree)
        run_module("wheel", "pack", tree, "--dest-dir", output)


if __name__ == "__main__":
    main()
