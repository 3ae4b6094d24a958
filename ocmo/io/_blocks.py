"""Text as blocks of whole UTF-8 lines, each of which ends in a line feed."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from ocmo.common.text import shown
from ocmo.io._problems import ReadError, warn

BLOCK_SIZE = 2**20  # In bytes: large enough that the work for each block does not show.
MAX_LINE = 2**26  # In bytes. Bounds the memory that a file without line ends can take.

_UNICODE = ["utf-8", "utf-8-sig", *(f"utf-{bits}{end}" for bits in (16, 32) for end in ("", "-le", "-be"))]
# What spreadsheets write. Given every code page, a few accents would be taken for a rare one.
_CODE_PAGES = [f"cp{number}" for number in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 874, 932, 949)]
_CODE_PAGES += ["koi8-r", "euc_jis_2004", "gb18030", "big5hkscs", "mac-roman", "cp850"]
_WORD = re.compile(rb"[^\s,;]+")
_MARKS = codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE


class Block(NamedTuple):
    text: bytes
    line: int  # The number of its first line.


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def too_long(name: str, line: int, hint: str = "") -> ReadError:
    return ReadError(f"{name}, line {line}: the row is longer than the limit of {MAX_LINE >> 20} MiB{hint}")


class Blocks:
    """`code_page` is that of an earlier file; and later this one's, if it turns out to have one."""

    def __init__(self, name: str, encoding: str | None, code_page: str | None) -> None:
        self._name = name
        self._encoding = encoding
        self.code_page = code_page

    def _decoder(self, piece: bytes) -> codecs.IncrementalDecoder:
        import chardet

        pages = [self.code_page] if self.code_page else _CODE_PAGES
        encoding = self._encoding
        telling = [line for line in piece.split(b"\n") if not line.isascii()]
        if encoding is None or piece.startswith(_MARKS):
            sample = piece if b"\0" in piece else b"\n".join(telling)
            found = chardet.detect(sample, include_encodings=_UNICODE + pages, no_match_encoding=pages[0])
            encoding = found["encoding"]
        encoding = codecs.lookup(encoding or pages[0]).name
        if not encoding.startswith("utf") and b"\0" not in piece:
            if not (self._encoding or self.code_page):
                words = b" ".join(word for word in _WORD.findall(telling[0]) if not word.isascii())
                warn(
                    self._name,
                    f"the text is not UTF-8, and is read as {encoding}, which gives "
                    f"{shown(words.decode(encoding, 'replace'))}; name the encoding= to be sure",
                )
            self.code_page = encoding
        self._encoding = encoding
        return codecs.getincrementaldecoder(encoding)()

    def of(self, stream: IO[bytes]) -> Iterator[Block]:
        decoder = None
        held = b""
        line = 1
        is_last = False
        while not is_last:
            piece = stream.read(max(BLOCK_SIZE, len(held))) + stream.readline(BLOCK_SIZE)
            is_last = not piece
            # ASCII is the same in any code page, so the choice can wait for a byte that tells.
            if decoder or self._encoding or not piece.isascii() or b"\0" in piece:
                decoder = decoder or self._decoder(piece)
                try:
                    piece = decoder.decode(piece, is_last).encode()
                except UnicodeError as error:
                    line += count_lines(held + piece[: getattr(error, "start", 0)])
                    cause = f"the text is not valid {self._encoding}; name the right encoding="
                    raise ReadError(f"{self._name}, line {line}: {cause}") from None
            text = held.rstrip(b"\x1a") + b"\n" if is_last else held + piece  # DOS marks the end of a file.
            end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            held = text[end:]
            text = text[:end]
            if b"\r" in text:
                text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if decoder:  # Files that were joined together have a mark each.
                text = text.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
            if (zero := text.find(b"\0")) >= 0:
                line += count_lines(text[:zero])
                raise ReadError(
                    f"{self._name}, line {line}: a zero byte, so the file is damaged or is not text"
                )
            if text.find(b"\n") > MAX_LINE or (len(held) > MAX_LINE and not text):
                raise too_long(self._name, line)
            if text and not (is_last and text == b"\n"):
                yield Block(text, line)
                line += count_lines(text)
