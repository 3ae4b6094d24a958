"""The heads for a given model."""

from __future__ import annotations

from typing import NamedTuple

from river import base

from ocmo.base.classes import Codebook
from ocmo.cpe.averaged_sgd import AveragedSGD
from ocmo.cpe.boosted import HASH_BITS, Boosted
from ocmo.cpe.boosted._columns import TREES_ONLY
from ocmo.cpe.heads.base import Heads
from ocmo.cpe.heads.foreign import foreign_heads
from ocmo.cpe.heads.own import BoostedHeads, LogisticHeads, NetworkHeads, StackedHeads
from ocmo.cpe.logistic import Logistic
from ocmo.cpe.network import Network
from ocmo.cpe.pegasos import Pegasos
from ocmo.cpe.with_history import WithHistory


class Assembly(NamedTuple):
    """`dividers` are those of the histories before the heads, from the outside in."""

    dividers: list[str | None]
    heads: Heads


def heads_for(model: base.Estimator, codebook: Codebook) -> Assembly:
    """Of ocmo's own learners only the settings are used. A subclass may mean something else by them."""
    if type(model) is WithHistory:
        inner = heads_for(model.model, codebook)
        return Assembly([None, *inner.dividers], inner.heads)
    if type(model) is Boosted:
        trees = BoostedHeads(codebook, model.hash_bits or HASH_BITS, model.seed)
        return Assembly([TREES_ONLY], trees)
    if type(model) is Logistic:
        return Assembly([], LogisticHeads(codebook, model.hash_bits))
    if type(model) is Network:
        return Assembly([], NetworkHeads(codebook, model.hash_bits, model.seed))
    if type(model) is AveragedSGD or type(model) is Pegasos:
        return Assembly([], StackedHeads(codebook, model))
    return Assembly([], foreign_heads(model, codebook))
