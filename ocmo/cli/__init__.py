"""The `ocmo` command. Subcommands import the library only when they run, so that help is instant."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from ocmo import __version__
from ocmo.cli import backfill, compile, consume, demo, evaluate, inspect, predict, serve
from ocmo.cli._parser import Parser
from ocmo.common.text import printable
from ocmo.io import ReadWarning

_COMMANDS = [evaluate, predict, inspect, consume, serve, backfill, compile, demo]

# As a shell reports a process that was ended by SIGINT or SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_KEYWORD = re.compile(
    r"(?<![^ ])(target|positive|drop|text|categorical|weight|keep|score|decimal|encoding|separator"
    r"|delay|time|label_time|time_format|time_unit|sheet|window|missing)=(?=[ ,;]|$)"
)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="ocmo",
        description="Learn the probability and the best threshold together, one event at a time.",
        epilog="`ocmo COMMAND --help` describes a command.",
    )
    parser.add_argument("--version", action="version", version=f"ocmo {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.register(commands)
    options = parser.parse_args(arguments)
    try:
        _require_whole_writes()
        with warnings.catch_warnings():
            warnings.simplefilter("always", ReadWarning)
            warnings.showwarning = _show_warning
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        _give_up_output()
        return _PIPE_CLOSED
    except OSError as error:
        _say(f"{error.filename}: {error.strerror}" if error.filename and error.strerror else error)
        _give_up_output()
        return 1
    except (ValueError, ModuleNotFoundError) as error:
        _say(error)
        return 1
    except MemoryError:
        _say("out of memory; --hash-bits bounds the size of a model")
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _require_whole_writes() -> None:
    """Unbuffered output, as with PYTHONUNBUFFERED, drops what a write did not get to without an error."""
    if sys.stdout is None:
        raise ValueError("standard output is closed")
    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        stream = sys.stdout
        sys.stdout = open(stream.fileno(), "w", 1, stream.encoding, stream.errors, closefd=False)  # noqa: SIM115


def _give_up_output() -> None:
    """If standard output is what failed, it would again when Python flushes it at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _say(message: object) -> None:
    """Write to standard error, with the library's keyword arguments spelt as options."""
    text = _KEYWORD.sub(lambda match: f"--{match[1].replace('_', '-')}", str(message)).replace(
        "allow_pickle=True", "--allow-pickle"
    )
    text = text.replace("set header=False", "give --no-header")
    text = re.sub(r"\btask='(\w+)'", r"--task \1", text)
    if sys.stderr is not None:  # Or print would write to standard output.
        print("ocmo:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if not isinstance(message, DeprecationWarning):  # A dependency's, and nothing that a user can act on.
        _say(f"warning: {message}")
