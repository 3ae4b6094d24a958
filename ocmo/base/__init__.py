"""The contracts. A class of yours that keeps one is a peer of the built-in ones: see docs/extending.md."""

from ocmo.base.confusion import ConfusionMatrix
from ocmo.base.metric import Metric
from ocmo.base.rule import Rule
from ocmo.base.scorer import Scorer
from ocmo.base.served import Request, Served
from ocmo.base.state import Stateful
from ocmo.base.wrapper import ScorerWrapper

__all__ = ["ConfusionMatrix", "Metric", "Request", "Rule", "Scorer", "ScorerWrapper", "Served", "Stateful"]
