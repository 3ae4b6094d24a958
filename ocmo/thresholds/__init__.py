"""How the threshold moves. Most rules work on bare scores; four also read the event, and nest."""

from ocmo.base import Rule
from ocmo.thresholds.adaptive import Adaptive
from ocmo.thresholds.bands import Bands
from ocmo.thresholds.budgeted import Budgeted
from ocmo.thresholds.fixed import Fixed
from ocmo.thresholds.fofo import FOFO
from ocmo.thresholds.ocmo import OCMO
from ocmo.thresholds.ofo import OFO
from ocmo.thresholds.omma import OMMA
from ocmo.thresholds.priced import Priced
from ocmo.thresholds.segmented import Segmented

__all__ = [
    "FOFO",
    "OCMO",
    "OFO",
    "OMMA",
    "Adaptive",
    "Bands",
    "Budgeted",
    "Fixed",
    "Priced",
    "Rule",
    "Segmented",
]
