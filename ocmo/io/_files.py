"""The table in a file, out of whatever packs it."""

from __future__ import annotations

import contextlib
import io
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from xopen import xopen

from ocmo.common.text import listed
from ocmo.io._problems import ReadError
from ocmo.io.options import Location, name_of

_OTHER_FILES = {
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook, or one with a password: save it as .xlsx or CSV",
    rb"(?s).{257}ustar[\0 ]|7z\xbc\xaf|Rar!\x1a": "a tar, 7z or RAR archive: unpack it",
    rb"ARROW1\0|Obj\x01|ORC[\0-\x1f]|\x89HDF": "an Arrow, Avro, ORC or HDF5 file: save it as Parquet",
    rb"\x93NUMPY|\x80[\x02-\x05]|MATLAB \d\.\d MAT": "a numpy, pickle or MATLAB file: save it as CSV",
    rb"X\n\0\0|RD[AX]\d\n|\$FL[23]@|<stata_dta>|\0{12}\xc2\xea": "from R, SPSS, Stata or SAS: export CSV",
    rb"SQLite format 3\0": "an SQLite database: export a table as CSV",
    rb"%PDF-|(?i:(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html))": "a PDF, XML or HTML document, not a table",
    rb"\x89OCMO": "a saved model, not a file of events",
}
_NO_TABLE = re.compile(
    r"(^|/)(\.|__MACOSX|readme|licen[cs]e|index$)|(/|\.(md|names|pdf|html?))$", re.IGNORECASE
)
_MOST_LAYERS = 3  # Of packing, so that an archive that holds itself comes to an end.
_ENCRYPTED = 1  # Among the flags of a zip archive's member.


class _Layer(io.RawIOBase):
    """Anything with `read`, as a stream whose start can be peeked at."""

    def __init__(self, file: Any, name: str | None) -> None:
        self._file = file
        self._name = name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = 0
        with damage_named(self._name) if self._name else contextlib.nullcontext():
            while size < len(buffer) and (piece := self._file.read(len(buffer) - size)):
                buffer[size : size + len(piece)] = piece
                size += len(piece)
        return size


@contextlib.contextmanager
def damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each library has errors of its own.
        if isinstance(error, ReadError | MemoryError) or getattr(error, "errno", None):
            raise
        fault = "is truncated" if isinstance(error, EOFError) else f"is damaged ({error})"
        raise ReadError(f"{name}: the compressed file {fault}") from None


class File(contextlib.ExitStack):
    """Closes what it opens, and leaves open what it was given."""

    def open(self, location: Location) -> None:
        """After this there is a `stream`, unless it `is_workbook`."""
        self.name = name_of(location)
        self._size = 0
        self.is_workbook = False
        self._file: Any = sys.stdin.buffer if location == "-" else location
        if isinstance(self._file, str | os.PathLike):
            self._file = self.enter_context(open(self._file, "rb"))  # noqa: SIM115
            if self._file.seekable():
                self._size = os.fstat(self._file.fileno()).st_size
        self.stream = io.BufferedReader(_Layer(self._file, None))
        self._on_disk = self._file if self._size else None
        for _ in range(_MOST_LAYERS):
            is_zip = self.stream.peek().startswith((b"PK\x03\x04", b"PK\x05\x06"))
            inner = self._member() if is_zip else xopen(self.stream, "rb", threads=0)
            if inner is None or inner is self.stream:
                break
            self.stream = io.BufferedReader(_Layer(self.enter_context(inner), self.name))
            self._on_disk = None
        for signature, kind in _OTHER_FILES.items():
            if not self.is_workbook and re.match(signature, self.stream.peek()):
                raise ReadError(f"{self.name} is {kind}")

    def _member(self) -> IO[bytes] | None:
        with damage_named(self.name):
            archive = zipfile.ZipFile(self.seekable())
            names = archive.namelist()
            self.is_workbook = "xl/workbook.xml" in names
            if self.is_workbook:
                return None
            if {"mimetype", "[Content_Types].xml", "Index/Document.iwa"} & set(names):
                raise ReadError(
                    f"{self.name} is an office document other than .xlsx: save it as .xlsx or CSV"
                )
            if len(tables := [name for name in names if not _NO_TABLE.search(name)]) != 1:
                held = listed(tables) if tables else "no table"
                raise ReadError(f"{self.name} is a zip archive that holds {held}: unpack the table to read")
            if archive.getinfo(tables[0]).flag_bits & _ENCRYPTED:
                raise ReadError(f"{self.name} is a zip archive with a password: unpack it")
            return archive.open(tables[0])

    @property
    def fraction(self) -> float | None:
        return self._file.tell() / self._size if self._size else None

    def seekable(self) -> IO[bytes]:
        """All of the content as a file on disk, which is a temporary copy if need be."""
        if self._on_disk is None:
            self._on_disk = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self.stream, self._on_disk)
        return self._on_disk
