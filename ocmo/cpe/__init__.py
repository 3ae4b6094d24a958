"""Where the score comes from: class probability estimators, each a river classifier by itself."""

from ocmo.cpe.averaged_sgd import AveragedSGD
from ocmo.cpe.boosted import Boosted
from ocmo.cpe.calibrated import Calibrated
from ocmo.cpe.fitted import Fitted
from ocmo.cpe.logistic import Logistic
from ocmo.cpe.network import Network
from ocmo.cpe.pegasos import Pegasos
from ocmo.cpe.precomputed import Precomputed
from ocmo.cpe.rescaled import Rescaled
from ocmo.cpe.with_history import WithHistory

__all__ = [
    "AveragedSGD",
    "Boosted",
    "Calibrated",
    "Fitted",
    "Logistic",
    "Network",
    "Pegasos",
    "Precomputed",
    "Rescaled",
    "WithHistory",
]
