"""The one way of an event through a model and a rule, and the same for many events."""

from ocmo.engine.events import Engine, Overrule
from ocmo.engine.replayer import Replayer

__all__ = ["Engine", "Overrule", "Replayer"]
