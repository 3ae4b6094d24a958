"""The constraints that the cutting-plane method has met, and the best weights under them."""

from __future__ import annotations

import numpy as np

from ocmo._kernels import kernel

# A cut that has had no share for this many rounds makes room for a new one.
_IDLE_ROUNDS = 50
# An unfinished solve does no harm: the next one starts from it, and the duality gap decides the end.
_MAX_MOVES = 100_000
_LEAST_DISTANCE = 1e-300  # Two cuts may be the same, and their distance is a divisor.


@kernel
def _maximise_dual(gram: np.ndarray, slacks: np.ndarray, shares: np.ndarray, tolerance: float) -> None:
    """Move weight to the most violated cut, each time from the cut whose move gains most."""
    count = min(len(slacks), len(shares), gram.shape[0], gram.shape[1])
    for _ in range(_MAX_MOVES):
        taker = 0
        for cut in range(count):
            if slacks[cut] > slacks[taker]:
                taker = cut
        giver = -1
        best_gain = 0.0
        best_move = 0.0
        for cut in range(count):
            lead = slacks[taker] - slacks[cut]
            if shares[cut] > 0 and lead > tolerance:
                distance = max(gram[taker, taker] - 2 * gram[taker, cut] + gram[cut, cut], _LEAST_DISTANCE)
                move = min(shares[cut], lead / distance)
                gain = move * (lead - move * distance / 2)
                if gain > best_gain:
                    giver = cut
                    best_gain = gain
                    best_move = move
        if giver < 0:
            return
        shares[giver] -= best_move
        shares[taker] += best_move
        for cut in range(count):
            slacks[cut] -= best_move * (gram[taker, cut] - gram[giver, cut])


class Cuts:
    """Minimises `|w|² / 2 + C * slack` subject to `w . normal >= loss - slack` for each cut.

    The dual gives each cut a share of `C`. The first cut, all zeros, keeps the slack at 0 or more.
    """

    def __init__(self, width: int, C: float) -> None:
        self._normals = np.zeros((1, width))
        self._gram = np.zeros((1, 1))
        self._losses = np.zeros(1)
        self._idle = np.zeros(1)
        self._shares = np.full(1, C)
        self._count = 1
        self.weights = np.zeros(width)

    def slack(self) -> float:
        """The slack that the dual accounts for. `C` times any violation beyond it is the duality gap."""
        return float(self._shares @ self._slacks() / self._shares.sum())

    def add(self, normal: np.ndarray, loss: float, tolerance: float) -> None:
        """Add a cut, and solve again until the cuts in use are violated equally, within `tolerance`."""
        cut = self._vacancy()
        count = self._count
        self._normals[cut] = normal
        self._losses[cut] = loss
        self._idle[cut] = 0
        products = self._normals[:count] @ normal
        self._gram[cut, :count] = products
        self._gram[:count, cut] = products
        _maximise_dual(self._gram, self._slacks()[:count], self._shares, tolerance)
        self._idle[:count] = np.where(self._shares[:count] > 0, 0, self._idle[:count] + 1)
        self.weights = self._shares[:count] @ self._normals[:count]

    def _slacks(self) -> np.ndarray:
        return self._losses - self._gram @ self._shares

    def _vacancy(self) -> int:
        if self._idle.max() >= _IDLE_ROUNDS:
            return int(self._idle.argmax())
        if self._count == len(self._losses):
            room = (0, self._count)
            self._normals = np.pad(self._normals, (room, (0, 0)))
            self._gram = np.pad(self._gram, room)
            self._losses = np.pad(self._losses, room)
            self._idle = np.pad(self._idle, room)
            self._shares = np.pad(self._shares, room)
        self._count += 1
        return self._count - 1
