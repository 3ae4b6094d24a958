"""Classifiers of many classes or labels."""

from ocmo.many.classifier import ManyClassifier

__all__ = ["ManyClassifier"]
