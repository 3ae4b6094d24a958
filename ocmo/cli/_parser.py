"""A parser that refuses an option given twice, where argparse would silently keep the last."""

from __future__ import annotations

import argparse
from typing import Any


class _StoreOnce(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if self in parser.given:
            hint = "; name a column for each label as a,b,c" if self.dest == "target" else ""
            raise argparse.ArgumentError(self, f"takes one value, but is given more than once{hint}")
        parser.given.add(self)
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """For one command line. The parsers of its commands are of this class too."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.given: set[argparse.Action] = set()
        self.register("action", None, _StoreOnce)
