"""Pickles of format 1 look for the matrix here."""

from ocmo.base import ConfusionMatrix

__all__ = ["ConfusionMatrix"]
