"""The docs agree with the code. Their Python examples run as doctests."""

import doctest
import inspect
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import ocmo

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = [ocmo, *filter(inspect.ismodule, (getattr(ocmo, name) for name in ocmo.__all__))]
REFERENCE = (ROOT / "docs" / "api.md").read_text()


def call_of(name, thing):
    signature = inspect.signature(thing)
    shared = ("cm", "pos_val") if inspect.isclass(thing) and issubclass(thing, ocmo.metrics.Metric) else ()
    parameters = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name not in shared
    ]
    return f"`{name}{signature.replace(parameters=parameters, return_annotation=signature.empty)}`"


def own_members(thing):
    ours = (kind for kind in getattr(thing, "__mro__", ()) if kind.__module__.startswith("ocmo."))
    return {name for kind in ours for name in vars(kind) if not name.startswith("_")}


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_the_reference_has_each_public_name_with_its_arguments(package):
    section = REFERENCE.partition(f"## {package.__name__}\n")[2].partition("\n## ")[0]
    words = set(re.findall(r"\w+", REFERENCE + (ROOT / "docs" / "extending.md").read_text()))
    for name in package.__all__:
        if not inspect.ismodule(thing := getattr(package, name)):
            assert thing.__doc__
            assert f"| `{name}` |" in section or call_of(name, thing) in section
            assert name == "TunedThreshold" or own_members(thing) <= words


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("page", ["running.md", "messages.md", "backfill.md"])
def test_the_consumers_commands_print_what_the_page_shows(tmp_path, page):
    blocks = "".join(re.findall(r"```console\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL))
    examples = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", blocks, re.MULTILINE)
    assert len(examples) >= 5
    for command, shown in examples:
        script = f'ocmo() {{ "{sys.executable}" -m ocmo "$@"; }}; {command}'
        printed = subprocess.check_output(script, shell=True, cwd=tmp_path, text=True)
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), (command, printed)


def test_a_newcomer_gets_from_a_csv_to_curl(tmp_path):
    """The page runs in one shell, since its server stays in the background."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    page = (ROOT / "docs" / "serving.md").read_text().replace("8000", port)
    lines = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL)).splitlines()
    typed = [line[2:] for line in lines if line.startswith(("$ ", "> "))]
    shown = "\n".join(line for line in lines if not line.startswith(("$ ", "> ")))
    command = f"{shlex.quote(sys.executable)} -m ocmo "
    script = "\n".join(re.sub("^ocmo ", command, line) + "; echo" * line.startswith("curl") for line in typed)
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    shell = subprocess.Popen(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
    )
    try:
        printed, _ = shell.communicate(timeout=280)
    finally:
        if shell.returncode != 0:
            os.killpg(shell.pid, signal.SIGKILL)
    assert doctest.OutputChecker().check_output(shown + "\n", printed, doctest.ELLIPSIS), printed
    assert "events 1, alerts" in (tmp_path / "log.txt").read_text()
