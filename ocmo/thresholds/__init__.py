"""How the threshold moves. Each rule works alone on bare scores, in constant memory."""

from ocmo.base import Rule
from ocmo.thresholds.adaptive import Adaptive
from ocmo.thresholds.fixed import Fixed
from ocmo.thresholds.fofo import FOFO
from ocmo.thresholds.ocmo import OCMO
from ocmo.thresholds.ofo import OFO
from ocmo.thresholds.omma import OMMA

__all__ = ["FOFO", "OCMO", "OFO", "OMMA", "Adaptive", "Fixed", "Rule"]
