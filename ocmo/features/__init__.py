"""What an event's values mean, wherever the event comes from."""

from ocmo.features.reader import Reader

__all__ = ["Reader"]
