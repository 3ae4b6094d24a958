from __future__ import annotations

import copy
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from river import base

from ocmo.base.state import Stateful
from ocmo.common.checks import Allowed, Setting, integer
from ocmo.consumers._shelf import Shelf, compress, expand
from ocmo.features import Reader

_TEMPLATE: Allowed[Any] = Allowed(
    "a model, a rule or a LabelJoiner", lambda template: isinstance(template, base.Base), copy.deepcopy
)


class PerKey(Stateful):
    """A model for each key (tenant, shop, sensor): `models[key]` makes it on first use.

    Past `max_live`, the model used longest ago is put aside whole, compressed in a temporary file,
    and comes back on its next use. One that your code still refers to is never put aside, so hold the
    model itself and not only a part of it, such as its rule. Nor is one that refers to itself. `ocmo.save`
    keeps all of them.

    It also has `in`, `len`, `del`, iteration over keys in order of first use, and `items()`.

    Parameters
    ----------
    template
        A model, a rule or a `LabelJoiner`. Each key starts as a copy of it, with what it has learned.
    max_live
        The most models to keep in memory.

    Examples
    --------
    >>> import ocmo
    >>> models = ocmo.consumers.PerKey(ocmo.ThresholdClassifier(), max_live=2)
    >>> for shop in "abca":
    ...     models[shop].learn_one({"amount": 12.5}, False)
    >>> {shop: model.confusion.total for shop, model in models.items()}
    {'a': 2.0, 'b': 1.0, 'c': 1.0}
    >>> models.stats()
    {'keys': 3, 'live': 2}
    """

    state_version = 2
    transient = ("lock", "reading", "_keys", "_live", "_leaving", "_shelf")
    template = Setting(_TEMPLATE, mutable=False)
    max_live = Setting(integer(1))

    def __init__(self, template: Any, *, max_live: int = 1000) -> None:
        if getattr(template, "store", None) is not None:
            raise ValueError("PerKey: keys cannot share a joiner's store; `consume` keeps all keys in one")
        self.template = template
        self.max_live = max_live
        self.lock = threading.RLock()
        self._keys: dict[Hashable, None] = {}
        self._live: OrderedDict[Hashable, Any] = OrderedDict()
        # Models on their way out: each by a weak reference, and its class and attributes by strong ones.
        self._leaving: dict[Hashable, tuple[weakref.ref[Any], type, dict[str, Any]]] = {}
        self._shelf = Shelf()
        # How the files that trained these models were read, so that a consumer can do the same.
        self.reading: dict[str, Any] = {}

    def __getitem__(self, key: Hashable) -> Any:
        with self.lock:
            if key in self._live:
                self._live.move_to_end(key)
                return self._live[key]
            if key != key:
                raise ValueError(f"a key must equal itself, got {key!r}")
            if key in self._leaving:
                model = self._recalled(key)
            else:
                model = self._shelf.get(key) if key in self._shelf else copy.deepcopy(self.template)
            self[key] = model
            return model

    def __setitem__(self, key: Hashable, model: Any) -> None:
        if not isinstance(model, base.Base):
            raise TypeError(f"PerKey holds {_TEMPLATE.description}, got {type(model).__name__}")
        with self.lock:
            if key not in self._live:
                self._make_room(key)
            if self._leaving.pop(key, None) is None:
                # Python 3.13.0 may collect the values of an object's first dict while `_leaving` holds it.
                model.__dict__ = dict(vars(model))
            if key in self._shelf:
                self._shelf.remove(key)
            self._keys[key] = None
            self._live[key] = model

    def _make_room(self, newcomer: Hashable) -> None:
        while len(self._live) >= self.max_live:
            key, model = self._live.popitem(last=False)
            self._leaving[key] = weakref.ref(model), type(model), vars(model)
            del model
        # Only once nobody holds a model can nothing more be taught to it.
        for key, (reference, _, _) in list(self._leaving.items()):
            if reference() is None and key != newcomer:
                self._shelf.put(key, self._recalled(key))
                del self._leaving[key]

    def _recalled(self, key: Hashable) -> Any:
        reference, kind, attributes = self._leaving[key]
        model: Any = reference()
        if model is None:
            model = object.__new__(kind)
            model.__dict__ = attributes
        return model

    def __delitem__(self, key: Hashable) -> None:
        with self.lock:
            del self._keys[key]
            if self._live.pop(key, None) is None and self._leaving.pop(key, None) is None:
                self._shelf.remove(key)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Hashable]:
        with self.lock:
            return iter(list(self._keys))

    def items(self) -> Iterator[tuple[Hashable, Any]]:
        """Each key with its model, brought back one at a time."""
        return ((key, self[key]) for key in self)

    def stats(self) -> dict[str, int]:
        """How many `keys` there are, and how many models are `live` in memory."""
        return {"keys": len(self._keys), "live": len(self._live) + len(self._leaving)}

    def warm_up(self) -> None:
        """The template's `warm_up()`, which serves every key."""
        self.template.warm_up()

    def _adopt(self, key: Hashable, stored: Any) -> None:
        """Take a model, or a compressed one without expanding it, for a new key."""
        if isinstance(stored, bytes):
            self._shelf.put_plain(key, stored)
            self._keys[key] = None
        else:
            self[key] = stored

    def export_state(self) -> dict[str, Any]:
        with self.lock:
            live = self._live | {key: self._recalled(key) for key in self._leaving}
            models = [live[key] if key in live else self._shelf.exported(key) for key in self]
            return {"keys": list(self), "models": models, "reading": dict(self.reading)}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        self.reading = dict(learned["reading"])
        for key, stored in zip(learned["keys"], learned["models"], strict=True):
            self._adopt(key, stored)

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """In version 2 each model knows how to read an event, which version 1 kept once for all."""
        if (reader := Reader.like(state["learned"]["reading"])) is None:
            return

        def with_reader(stored: Any) -> Any:
            model = expand(stored, False, "a key's model") if isinstance(stored, bytes) else stored
            getattr(model, "model", model).features = reader
            return compress(model) if isinstance(stored, bytes) else model

        with_reader(state["settings"]["template"])
        state["learned"]["models"] = list(map(with_reader, state["learned"]["models"]))
