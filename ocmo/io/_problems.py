"""What a reader says about a file."""

from __future__ import annotations

import warnings


class ReadError(ValueError):
    """A file cannot be read, or not without guessing. The message gives the file, the line and the cause."""

    __module__ = "ocmo.io"


class ReadWarning(UserWarning):
    """A file can be read, but something in it is likely to mislead a model."""

    __module__ = "ocmo.io"


def warn(name: str, cause: str) -> None:
    warnings.warn(f"{name}: {cause}", ReadWarning, stacklevel=2)
