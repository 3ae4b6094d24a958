"""Conformance checks: whether a model, rule, metric or classifier works with the rest of ocmo."""

from ocmo.checks._running import check, checks_for

__all__ = ["check", "checks_for"]
