"""Progressive validation, and what it reports."""

from ocmo.evaluate.report import ClassReport, Comparison, Outcome, Report
from ocmo.evaluate.validation import progressive

__all__ = ["ClassReport", "Comparison", "Outcome", "Report", "progressive"]
