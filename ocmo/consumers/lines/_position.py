"""How far an input has been read, when nothing but its content says which input it is."""

from __future__ import annotations

import hashlib
import zlib
from typing import Any

_INPUTS_REMEMBERED = 1000  # Bounds the size of a checkpoint.
# Of the latest inputs, the first lines each keep two bytes of the checksum, by which to check a part.
_INPUTS_MARKED = 10
_LINES_MARKED = 2**14
_MARK_BYTES = 2
_REMEDY = "replay the same input, send only new messages, or use a new checkpoint"


class Position:
    """An input is known by its first line. `inputs` has each one's lines applied, checksum and marks."""

    def __init__(self, inputs: dict[str, list[Any]]) -> None:
        self._inputs = inputs
        self._name = ""
        self._marks = bytearray()
        self._applied_marks = b""
        self._lines = 0
        self._checksum = 0
        self._applied_lines = 0
        self._applied_checksum = 0

    def is_replay(self, line: bytes) -> bool:
        """Move past a line, and say whether an earlier run has applied it."""
        if not self._name:
            self._name = hashlib.sha256(line).hexdigest()[:32]
            self._applied_lines, self._applied_checksum, *marks = self._inputs.get(self._name, [0, 0])
            self._applied_marks = b"".join(marks)
        self._lines += 1
        self._checksum = zlib.crc32(line, self._checksum)
        if self._lines <= _LINES_MARKED:
            self._marks += (self._checksum >> 16).to_bytes(_MARK_BYTES)
        if self._lines == self._applied_lines and self._checksum != self._applied_checksum:
            raise ValueError(
                f"the input starts as one that the checkpoint covers, but its first {self._lines:,} messages "
                f"differ: {_REMEDY}"
            )
        return self._lines <= self._applied_lines

    def check_end(self) -> None:
        """An input that ends early has been skipped whole, which is right only if it is a replay."""
        is_checked = _MARK_BYTES * self._lines <= len(self._applied_marks)
        is_replay = is_checked and self._applied_marks.startswith(self._marks)
        if self._lines < self._applied_lines and not is_replay:
            raise ValueError(
                f"the input starts as one that the checkpoint covers, but ends after {self._lines:,} of its "
                f"{self._applied_lines:,} messages, which {'differ' if is_checked else 'may differ'}. None "
                f"was answered: {_REMEDY}"
            )

    def export(self) -> dict[str, list[Any]]:
        if self._lines > self._applied_lines:
            self._inputs.pop(self._name, None)
            self._inputs[self._name] = [self._lines, self._checksum, bytes(self._marks)]
        latest = list(self._inputs.items())[-_INPUTS_REMEMBERED:]
        unmarked = {name: [lines, checksum] for name, (lines, checksum, *_) in latest[:-_INPUTS_MARKED]}
        return unmarked | dict(latest[-_INPUTS_MARKED:])
