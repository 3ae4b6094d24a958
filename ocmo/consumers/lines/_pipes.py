"""Lines in and lines out, in batches."""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import os
import select
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ocmo.consumers._messages import MAX_BYTES, fields_of

_READ_BYTES = 2**16  # As much as a pipe usually holds.
_IDLE_SECONDS = 0.2  # How soon a quiet consumer notices a request to stop, or a checkpoint that is due.
_BACKLOG_SECONDS = 2.0  # A pipe of labels has given its backlog once it has been silent for so long.


def line_batches(messages: Iterable[Any] | None) -> Iterator[list[bytes]]:
    """Lines of standard input or of `messages`. An empty batch means that the input is quiet.

    Only a line that the end of the input cut short has no line end; standard input alone can tell.
    """
    if isinstance(messages, str | bytes | os.PathLike) or not isinstance(messages, Iterable | None):
        raise TypeError(f"messages must be an open file, lines or dicts, got {type(messages).__name__}")
    if messages is None and os.name == "posix":
        with contextlib.suppress(io.UnsupportedOperation):
            return _descriptor_batches(sys.stdin.fileno())
    source = getattr(sys.stdin, "buffer", sys.stdin) if messages is None else messages  # Bytes, so UTF-8.
    return ([_as_line(message)] for message in source)


def label_batches(labels: Iterable[Any] | str | os.PathLike[str]) -> Iterator[list[bytes]]:
    """Lines of a file that may still grow, or of an iterable. An empty batch means that none has come."""
    if isinstance(labels, str | os.PathLike):
        # Without O_NONBLOCK, a named pipe would wait here for its writer.
        return _followed(open(os.open(labels, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0)), "rb", 0))
    return itertools.chain(line_batches(labels), itertools.repeat([]))


def _followed(file: IO[bytes]) -> Iterator[list[bytes]]:
    rest = b""
    patience = 0.0 if file.seekable() else _BACKLOG_SECONDS
    with file:
        while True:
            if patience and not select.select([file], [], [], patience)[0]:
                patience = 0.0
            if not (block := file.read(_READ_BYTES)):
                if is_whole(rest):  # The last line may have no line end.
                    yield [rest]
                    rest = b""
                yield []
            elif b"\n" not in block:
                rest += block if len(rest) <= MAX_BYTES else b""
            else:
                *lines, rest = (rest + block).split(b"\n")
                yield [line + b"\n" for line in lines]


def is_whole(line: bytes) -> bool:
    """Whether it is more than the start of a message."""
    if line.endswith(b"\n"):
        return True
    try:
        fields_of(line)
    except ValueError:
        return False
    return True


def _as_line(message: Any) -> bytes:
    if not isinstance(message, str | bytes):
        message = json.dumps(message, default=_json_value)
    return (message.encode(errors="surrogatepass") if isinstance(message, str) else message) + b"\n"


def _json_value(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    # What JSON cannot hold becomes a list, which makes the message a dead letter.
    return value.tolist() if hasattr(value, "tolist") else [repr(value)]


def _descriptor_batches(descriptor: int) -> Iterator[list[bytes]]:
    rest = b""
    while True:
        if not select.select([descriptor], [], [], _IDLE_SECONDS)[0]:
            yield []
        elif not (block := os.read(descriptor, _READ_BYTES)):
            yield [rest] if rest else []
            return
        elif b"\n" not in block:
            rest += block if len(rest) <= MAX_BYTES else b""  # Too long already, so the rest is of no use.
            yield []
        else:
            *lines, rest = (rest + block).split(b"\n")
            yield [line + b"\n" for line in lines]


class LineWriter:
    """Writes whole lines to a text or binary file, in one call a batch."""

    def __init__(self, file: IO[Any]) -> None:
        # Text over an unbuffered file drops what a write did not get to, as when a signal comes.
        buffer: Any = getattr(file, "buffer", None)
        self._file: IO[Any] | io.RawIOBase = buffer if isinstance(buffer, io.RawIOBase) else file
        mode = str(getattr(self._file, "mode", ""))
        self._is_binary = isinstance(self._file, io.RawIOBase | io.BufferedIOBase) or "b" in mode
        self.lines: list[bytes] = []

    def flush(self) -> None:
        if self.lines:
            data = b"\n".join([*self.lines, b""])
            if isinstance(self._file, io.RawIOBase):
                while data:
                    data = data[os.write(self._file.fileno(), data) :]
            else:
                self._file.write(data if self._is_binary else data.decode())
            self._file.flush()
            self.lines.clear()

    def sync(self) -> None:
        """Make the lines last as long as the checkpoint that will cover them."""
        self.flush()
        with contextlib.suppress(OSError, AttributeError):  # Pipes and terminals keep nothing.
            os.fsync(self._file.fileno())
