"""What only a process of its own can show."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ocmo
from tests.cli.commands import output
from tests.helpers import run_python

ROWS = b"+1 1:1\n-1 2:1\n" * 100_000
MANUAL = Path(__file__).parents[2] / "docs" / "cli.md"

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and pipes as POSIX has them")


def start(*arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "ocmo", *map(str, arguments)], **pipes)


def test_help_loads_no_heavy_library():
    code = """
        import contextlib, sys
        from ocmo.cli import main
        for command in ([], ["evaluate"], ["predict"], ["inspect"], ["consume"], ["backfill"]):
            with contextlib.suppress(SystemExit):
                main([*command, "--help"])
        print({"numba", "numpy", "river", "pyarrow"} & set(sys.modules))
    """
    text = run_python(code)
    assert text.count("usage: ocmo") == 6
    assert text.endswith("set()")


def test_modules_that_start_up_defers_still_work():
    code = """
        import sys
        from ocmo.cli._startup import load_library
        load_library()
        print(bool({"scipy.stats._stats_py", "scipy.special", "scipy.sparse"} & set(sys.modules)))
        from river import metrics
        metric = metrics.GeometricMean()
        metric.update(True, True)
        print(metric.get())
    """
    assert run_python(code) == "False\n1.0"


def test_a_pipe_in_gives_one_json_object_out():
    out, err = (process := start("evaluate", "-", "--json")).communicate(ROWS, timeout=300)
    assert (process.returncode, err, json.loads(out)["n"]) == (0, b"", 200_000)


@on_posix
def test_a_closed_pipe_is_quiet(tmp_path):
    ocmo.save(ocmo.ThresholdClassifier(), tmp_path / "model")
    (tmp_path / "rows").write_bytes(ROWS)
    with start("predict", tmp_path / "model", tmp_path / "rows") as process:
        assert process.stdout.readline() == b"score,decision\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait(timeout=300)) == (b"", 141)


@on_posix
def test_ctrl_c_is_quiet_and_saves_nothing(tmp_path):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A child inherits an ignored signal.
    with start("evaluate", "-", "--save", tmp_path / "model") as process:
        signal.signal(signal.SIGINT, before)
        process.stdin.write(ROWS * 2)  # More than a pipe holds, so the command is running when this returns.
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=300) == (b"", b"")
    assert process.returncode == 130
    assert not list(tmp_path.iterdir())


def test_the_manuals_commands_print_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```console\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    examples = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks).replace("\n\n", "\n"), re.MULTILINE)
    assert len(examples) >= 5
    for command, shown in examples:
        program, *arguments = shlex.split(command)
        if program == "python":
            exec(arguments[1], {})
            continue
        printed = output(capsys, " ".join(arguments))
        # Figures move with the models' tuning; the words and the layout must not.
        wanted, found = (
            re.sub(r"[-+]?\d[\d,.e-]*", "N", " ".join(text.split())) for text in (shown, printed)
        )
        assert re.fullmatch(".*".join(map(re.escape, wanted.split("..."))), found), command
