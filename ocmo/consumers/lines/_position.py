"""How far an input has been read, when nothing but its content says which input it is."""

from __future__ import annotations

import hashlib
import zlib

_INPUTS_REMEMBERED = 1000


class Position:
    """An input is known by its first line. `inputs` has the lines applied of each, and their checksum."""

    def __init__(self, inputs: dict[str, list[int]]) -> None:
        self._inputs = inputs
        self._name = ""
        self._lines = self._checksum = self._applied_lines = self._applied_checksum = 0

    def is_replay(self, line: bytes) -> bool:
        """Move past a line, and say whether an earlier run has applied it."""
        if not self._name:
            self._name = hashlib.sha256(line).hexdigest()[:32]
            self._applied_lines, self._applied_checksum = self._inputs.get(self._name, [0, 0])
        self._lines += 1
        self._checksum = zlib.crc32(line, self._checksum)
        if self._lines == self._applied_lines and self._checksum != self._applied_checksum:
            raise ValueError(
                f"the input starts as one that the checkpoint covers, but its first {self._lines:,} messages "
                "differ: replay the same input, send only new messages, or use a new checkpoint"
            )
        return self._lines <= self._applied_lines

    def export(self) -> dict[str, list[int]]:
        if self._lines > self._applied_lines:
            self._inputs.pop(self._name, None)
            self._inputs[self._name] = [self._lines, self._checksum]
        return dict(list(self._inputs.items())[-_INPUTS_REMEMBERED:])
