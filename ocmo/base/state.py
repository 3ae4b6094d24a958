"""Saved state: an object is its settings plus what it has learned, and each class versions its own."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from river import base

from ocmo.common.checks import Setting

if TYPE_CHECKING:
    from ocmo.base.classes import Codebook

FORMAT_VERSION = 3

# While this is set, a constructor must take whatever an earlier release took.
RESTORING = contextvars.ContextVar("restoring", default=False)

Names = tuple[str, ...]
_Assignment = tuple[Any, str, Any]  # An object, the name of an attribute, and a value.
_per_class: Any = functools.cache


class Stateful(base.Base):
    """Copies, pickles and saves as its constructor's arguments and its other attributes.

    As in river, keep each argument in an attribute of the same name. Nothing else is required.

    Attributes
    ----------
    transient
        Attributes that are not saved as they are: the constructor remakes them, or `export_state`
        covers them. Each class lists only its own.
    state_version
        Raise it when this class changes what it saves, and write `upgrade_state`.
    shortcuts
        For a contract: its members that a subclass may speed up, each with the methods that it stands
        for. A later subclass that overrides one of those gets the contract's own member back.
    """

    transient: ClassVar[Names] = ()
    state_version: ClassVar[int] = 1
    shortcuts: ClassVar[Mapping[str, Names]] = {}
    # Setting one of these back would not undo it, so `mutate` changes it once all else has been accepted.
    _changed_last: ClassVar[Names] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)

        def definers(name: str) -> list[int]:
            return [depth for depth, kind in enumerate(cls.__mro__) if name in vars(kind)]

        for name, plain in cls.shortcuts.items():
            if any(depth < definers(name)[0] for method in plain for depth in definers(method)):
                setattr(cls, name, vars(cls.__mro__[definers(name)[-1]])[name])

    def configure(self) -> None:
        """Make the current settings take effect. May refuse a combination of them."""

    def export_state(self) -> dict[str, Any]:
        """A copy of what `transient` attributes have learned: numbers, strings, lists, dicts and arrays."""
        return {}

    def restore_state(self, learned: Mapping[str, Any]) -> None:
        """Take over the result of `export_state`, which may come from a file and so must be checked."""

    @staticmethod
    def upgrade_state(state: dict[str, Any], version: int) -> None:
        """Bring the `settings`, `learned` and `attributes` in `state` from `version` to the next."""

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as they are now."""
        return {name: getattr(self, name) for name in _parameters(type(self))}

    def own_attributes(self) -> dict[str, Any]:
        """The attributes that are saved as they are."""
        covered = _covered(type(self))
        return {name: value for name, value in vars(self).items() if name not in covered}

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            "versions": {name: kind.state_version for name, kind in _versioned(type(self)).items()},
            "settings": self.settings(),
            "learned": self.export_state(),
            "attributes": self.own_attributes(),
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        kind = type(self)
        versions = dict(state.get("versions", {}))
        versioned = _versioned(kind)
        if state["format"] > FORMAT_VERSION or any(
            version > versioned.get(name, Stateful).state_version for name, version in versions.items()
        ):
            raise ValueError(f"this {kind.__name__} was saved by newer code than reads it: upgrade ocmo")
        parts = {part: dict(state.get(part, {})) for part in ("settings", "learned", "attributes")}
        for name, owner in versioned.items():
            for version in range(max(versions.get(name, 1), 1), owner.state_version):
                owner.upgrade_state(parts, version)
        # A file that loads without pickle must not reach the arrays that kernels trust.
        if taken := _covered(kind) & parts["attributes"].keys():
            raise ValueError(f"the saved state is damaged: it sets {', '.join(sorted(taken))}")
        token = RESTORING.set(True)
        try:
            kind.__init__(self, **parts["settings"])
        finally:
            RESTORING.reset(token)
        self.restore_state(parts["learned"])
        vars(self).update(parts["attributes"])

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Roll back what is learned in the block if it raises, at the price of a copy."""
        learned = self.export_state()
        attributes = copy.deepcopy(self.own_attributes(), {id(self): self})
        try:
            yield
        except BaseException:
            for name in self.own_attributes():
                delattr(self, name)
            vars(self).update(attributes)
            self.restore_state(learned)
            raise

    def _get_params(self) -> dict[str, Any]:
        return {
            name: (type(value), value._get_params()) if isinstance(value, base.Base) else value
            for name, value in self.settings().items()
        }

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """An untrained copy, with `new_params` changed; a trained one with `include_attributes`."""
        if include_attributes:
            trained = copy.deepcopy(self)
            trained.mutate(new_params or {})
            return trained
        # river deep-copies a new value, so a trained model given here is kept as it is.
        return super().clone(new_params)

    @property
    def _mutable_attributes(self) -> set[str]:
        declared = inspect.getmembers_static(type(self), lambda member: isinstance(member, Setting))
        return {name for name, setting in declared if setting.mutable}

    def mutate(self, new_attrs: dict[str, Any]) -> None:
        """Change settings and keep what was learned. If one value is refused, none is changed."""
        undo: list[_Assignment] = []
        last: list[_Assignment] = []
        try:
            _mutate(self, new_attrs, undo, last)
            for owner, name, value in last:
                setattr(owner, name, value)
        except Exception:
            for owner, name, value in reversed(undo):
                setattr(owner, name, value)
            raise

    def describe(self) -> str:
        """The call that builds an untrained copy, without the arguments left at their defaults."""
        parameters = _parameters(type(self))
        arguments = (
            f"{name}={value.describe() if isinstance(value, Stateful) else _one_line(value)}"
            for name, value in self.settings().items()
            if name not in ("cm", "features") and (value != parameters[name].default) is not False
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __repr__(self) -> str:
        return self.describe()


@contextlib.contextmanager
def undone_with_classes(owner: Stateful, codebook: Codebook) -> Iterator[None]:
    """`undone_on_error` for a part that exports all that it learns, and may add classes to a codebook."""
    names = list(codebook.names)
    learned = owner.export_state()
    try:
        yield
    except BaseException:
        codebook.restore(names)
        owner.restore_state(learned)
        raise


@_per_class
def _parameters(kind: type) -> dict[str, inspect.Parameter]:
    """Those of the constructor, and of the constructors to which it passes `**kwargs`."""
    found: dict[str, inspect.Parameter] = {}
    for owner in (owner for owner in kind.__mro__[:-1] if "__init__" in vars(owner)):
        _, *declared = inspect.signature(vars(owner)["__init__"]).parameters.values()
        found = {p.name: p for p in declared if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)} | found
        if not any(p.kind is p.VAR_KEYWORD for p in declared):
            break
    return found


@_per_class
def _covered(kind: type) -> frozenset[str]:
    listed = (vars(owner).get("transient", ()) for owner in kind.__mro__)
    settings = inspect.getmembers_static(kind, lambda member: isinstance(member, Setting))
    return frozenset(_parameters(kind)).union(dict(settings), *listed)


@_per_class
def _versioned(kind: type) -> dict[str, type[Stateful]]:
    """The classes that have changed what they save, base classes first."""
    return {owner.__name__: owner for owner in kind.__mro__[::-1] if vars(owner).get("state_version", 1) > 1}


def _one_line(value: Any) -> str:
    if isinstance(value, base.Base):
        return str(value)
    return value.__name__ if inspect.isfunction(value) else repr(value)


def _mutate(owner: Any, changes: Mapping[str, Any], undo: list[_Assignment], last: list[_Assignment]) -> None:
    for name, value in changes.items():
        current = getattr(owner, name, None)
        if isinstance(value, dict) and isinstance(current, Stateful):
            _mutate(current, value, undo, last)
            owner.configure()
        elif isinstance(value, dict) and isinstance(current, base.Base):
            current.mutate(value)
        elif name in owner._changed_last:
            last.append((owner, name, value))
        elif name in owner._mutable_attributes:
            setattr(owner, name, value)
            undo.append((owner, name, current))
        else:
            mutable = ", ".join(sorted(owner._mutable_attributes)) or "none"
            raise ValueError(
                f"{name!r} is not a mutable attribute of {type(owner).__name__} (it has: {mutable})"
            )
