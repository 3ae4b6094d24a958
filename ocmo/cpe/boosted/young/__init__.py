"""Trees that learn from events whose reports may still come, and their blend with the rest of `Boosted`."""

from ocmo.cpe.boosted.young._blend import WithYoungTrees

__all__ = ["WithYoungTrees"]
