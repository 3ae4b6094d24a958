"""Saved models: a header, JSON, raw arrays and a checksum. docs/saving.md gives the format."""

from __future__ import annotations

import hashlib
import importlib
import json
import os
import pickle
import struct
from typing import Any, NamedTuple

from river import base

from ocmo.base import Served
from ocmo.base.state import FORMAT_VERSION
from ocmo.common.files import replacing
from ocmo.features import Reader
from ocmo.persist._codec import Decoder, Encoder, NeedsPickle, Refusal

# The line ends and the high byte show a file that was sent as text.
_MAGIC = b"\x89OCMO\r\n\n"
_HEADER = struct.Struct("<8sIQQ")  # Magic, format, and the sizes of the JSON and of the block.
# A store is an SQLite file that has this number, "OCMO", in its header.
STORE_ID = 0x4F434D4F
_SQLITE_MAGIC = b"SQLite f"
_CHECKSUM_SIZE = hashlib.sha256().digest_size

Path = str | os.PathLike[str]


class Saved(NamedTuple):
    """`notes` are what a command keeps beside the model, such as how its file was read."""

    model: Any
    notes: dict[str, Any]


def to_bytes(model: Any, *, allow_pickle: bool = True) -> bytes:
    """What `save` would write, as bytes."""
    return pack(_checked(model), {}, allow_pickle)


def from_bytes(data: bytes, *, allow_pickle: bool = False) -> Any:
    """The model in the result of `to_bytes`. See `load`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"from_bytes takes bytes, got {type(data).__name__}; for a path use ocmo.load")
    return unpack(data, allow_pickle).model


def save(model: Any, path: Path, *, allow_pickle: bool = True) -> None:
    """Write a model, a rule or a metric to `path`. A crash leaves the old file or the new one, whole.

    What is not ocmo's own, such as a wrapped river model or a `Custom` function, is stored as a pickle.
    With `allow_pickle=False` that is an error, so the file is sure to load without running code.

    Examples
    --------
    >>> import ocmo
    >>> model = ocmo.ThresholdClassifier()
    >>> model.learn_one({"amount": 12.5}, True)
    >>> ocmo.save(model, "model.ocmo")
    >>> ocmo.load("model.ocmo").confusion.total
    1.0
    """
    write(path, _checked(model), {}, allow_pickle)


def load(path: Path, *, allow_pickle: bool = False) -> Any:
    """The model that `save` wrote. A truncated, damaged or newer file raises ValueError.

    Loading runs no code from the file, unless it holds a pickle and you pass `allow_pickle=True`.
    """
    return read(path, allow_pickle).model


def write(path: Path, model: Any, notes: dict[str, Any], allow_pickle: bool = True) -> None:
    pieces = _pieces(model, notes, allow_pickle)
    with replacing(path) as file:
        file.writelines(pieces)


def read(path: Path, allow_pickle: bool) -> Saved:
    with open(os.fspath(path), "rb") as file:
        start = file.read(len(_MAGIC))  # A large file of another kind is refused unread.
        data = start + file.read() if start == _MAGIC else start
    if start == _SQLITE_MAGIC:  # By name, as the classes in a file are: consumers build on this package.
        return importlib.import_module("ocmo.consumers._loading").read(path, allow_pickle)
    return unpack(data, allow_pickle, os.fsdecode(path))


def is_saved(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def pack(model: Any, notes: dict[str, Any], allow_pickle: bool = True) -> bytes:
    return b"".join(_pieces(model, notes, allow_pickle))


def pack_plain_if_possible(model: Any) -> tuple[bytes, bool]:
    """The model as bytes, and whether they hold a pickle."""
    try:
        return pack(model, {}, allow_pickle=False), False
    except NeedsPickle:
        return pack(model, {}), True


def unpack(data: Any, allow_pickle: bool, name: str = "the data", *, is_model: bool = True) -> Saved:
    try:
        version, text, block = _verified(memoryview(data).cast("B"))
        decoder = Decoder(block, allow_pickle)
        content = json.loads(str(text, "utf-8", "surrogatepass"), object_hook=decoder.decode)
        if is_model and not _is_model(content["model"]):
            raise ValueError("it holds only plain data")
        saved = Saved(content["model"], dict(content["notes"]))
        if version == 1 and "reading" in saved.notes:  # Format 1 kept the columns' kinds beside the model.
            saved.model.features = Reader.like(saved.notes["reading"])
        return saved
    except Refusal as error:
        raise ValueError(f"{name} {error}") from None
    except Exception as error:  # Malformed content fails in as many ways as there are fields.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise ValueError(f"{name} is not a valid model: {cause}") from error


def _is_model(model: Any) -> bool:
    return isinstance(model, base.Base | Served) or hasattr(model, "predict")


def _checked(model: Any) -> Any:
    if not _is_model(model):
        raise TypeError(f"the first argument must be a model, a rule or a metric, got {type(model).__name__}")
    return model


def _pieces(model: Any, notes: dict[str, Any], allow_pickle: bool) -> list[Any]:
    encoder = Encoder(allow_pickle)
    content = encoder.encode({"model": model, "notes": notes})
    text = json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")
    pieces = [_HEADER.pack(_MAGIC, FORMAT_VERSION, len(text), encoder.size), text, *encoder.blocks]
    checksum = hashlib.sha256()
    for piece in pieces:
        checksum.update(piece)
    return [*pieces, checksum.digest()]


def _verified(data: memoryview) -> tuple[int, memoryview, memoryview]:
    """The format, the JSON and the block."""
    if not data:
        raise Refusal("is empty, so it is no saved model")
    if not _MAGIC.startswith(data[: len(_MAGIC)]):
        hint = "; it looks like a pickle, which pickle.load reads" if data[:1] == pickle.PROTO else ""
        raise Refusal(f"is not a model saved by ocmo{hint}")
    if len(data) < _HEADER.size:
        raise Refusal(f"is truncated: it has only {len(data)} bytes")
    _, version, text_size, block_size = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise Refusal(
            f"is in format {version}, newer than the format {FORMAT_VERSION} that this release reads: "
            "upgrade ocmo"
        )
    text_end = _HEADER.size + text_size
    end = text_end + block_size
    if len(data) < end + _CHECKSUM_SIZE:
        raise Refusal(f"is truncated: it has {len(data):,} of its {end + _CHECKSUM_SIZE:,} bytes")
    if hashlib.sha256(data[:end]).digest() != data[end:]:
        raise Refusal("is corrupt: its checksum does not match its content")
    return version, data[_HEADER.size : text_end], data[text_end:end]
