"""Classifiers of many classes or labels."""

from ocmo.many.classifier import ManyClassifier, answer_in, summed_confusion
from ocmo.many.replay import ROWS_AT_ONCE, ManyReplayer

__all__ = ["ROWS_AT_ONCE", "ManyClassifier", "ManyReplayer", "answer_in", "summed_confusion"]
