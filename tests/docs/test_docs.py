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


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_the_reference_covers_each_public_name(package):
    entries = re.findall(r"^::: (.*)", REFERENCE, re.MULTILINE)
    assert package.__name__ in entries
    for name in package.__all__:
        if inspect.ismodule(thing := getattr(package, name)):
            continue
        assert thing.__doc__
        # mkdocstrings takes such a name for the module, and leaves it out of its package's entry.
        if thing.__module__ == f"{package.__name__}.{name}":
            assert f"{thing.__module__}.{name}" in entries
    if package is ocmo:  # Its entries list their members.
        assert set(ocmo.__all__) <= set(re.findall(r"\w+", REFERENCE))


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


def test_the_service_answers_as_its_page_shows(tmp_path):
    assert_shown(*run_in_one_shell("serving.md", tmp_path))
    assert "events 1, alerts" in (tmp_path / "log.txt").read_text()


@pytest.mark.slow
def test_the_tutorial_gets_from_a_csv_to_a_report_to_a_service(tmp_path):
    # Figures move with the models' tuning; the words and the decisions must not.
    assert_shown(*(re.sub(r"\d+([.,]\d+)*", "N", text) for text in run_in_one_shell("tutorial.md", tmp_path)))
    assert (tmp_path / "report.html").exists()


def assert_shown(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), printed


def run_in_one_shell(name, folder):
    """What a page shows, and what its commands print. Its server stays in the background meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    page = (ROOT / "docs" / name).read_text().replace("8000", port)
    lines = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL)).splitlines()
    typed = [line[2:] for line in lines if line.startswith(("$ ", "> "))]
    shown = "\n".join(line for line in lines if not line.startswith(("$ ", "> ")))
    command = f"{shlex.quote(sys.executable)} -m ocmo "
    script = "\n".join(re.sub("^ocmo ", command, line) + "; echo" * line.startswith("curl") for line in typed)
    environment = os.environ | {"no_proxy": "127.0.0.1"}
    shell = subprocess.Popen(
        ["bash", "-ec", script],
        cwd=folder,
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
    return shown, printed
