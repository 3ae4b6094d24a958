"""Made-up card payments whose frauds are reported late, for the demo and the tutorial."""

from __future__ import annotations

import csv
import random
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

DAYS = 60
WINDOW = timedelta(days=14)
START = datetime(2025, 1, 1)

_PAYMENTS = 15_000
_CARDS = 600
_SHOPS = 150
_ONLINE_SHARE = 0.3
_MEDIAN_REPORT_DAYS = 2.0

# A breached shop leaks for a while. Only its reports give it away.
_BREACHES = 12
_BREACH_DAYS = 15
_FRAUD_SHARE_IN_BREACH = 0.8

# A stolen card is used online, for several times its usual amount.
_STOLEN_SHARE = 0.015
_STOLEN_MULTIPLE = 6.0


class Payment(NamedTuple):
    payment: str
    at: datetime
    card: str
    shop: str
    channel: str
    amount: float
    fraud: bool
    reported_at: datetime | None


def made_up_payments() -> list[Payment]:
    """The same payments at every call, in order of time."""
    rng = random.Random(0)
    usual_amounts = [rng.lognormvariate(3.5, 0.7) for _ in range(_CARDS)]
    breach_starts = {shop: rng.uniform(0, DAYS - 5) for shop in rng.sample(range(_SHOPS), _BREACHES)}
    days = sorted(rng.uniform(0, DAYS) for _ in range(_PAYMENTS))
    payments = []
    for number, day in enumerate(days, 1):
        card = rng.randrange(_CARDS)
        shop = rng.randrange(_SHOPS)
        is_stolen = rng.random() < _STOLEN_SHARE
        is_breached = shop in breach_starts and 0 <= day - breach_starts[shop] < _BREACH_DAYS
        is_fraud = is_stolen or (is_breached and rng.random() < _FRAUD_SHARE_IN_BREACH)
        is_online = is_stolen or rng.random() < _ONLINE_SHARE
        amount = usual_amounts[card] * rng.lognormvariate(0, 0.4) * (_STOLEN_MULTIPLE if is_stolen else 1)
        delay = min(_MEDIAN_REPORT_DAYS * rng.lognormvariate(0, 0.7), WINDOW.days - 1)
        payments.append(
            Payment(
                payment=f"p{number}",
                at=_moment(day),
                card=f"c{card}",
                shop=f"s{shop}",
                channel="online" if is_online else "in person",
                amount=round(amount, 2),
                fraud=is_fraud,
                reported_at=_moment(day + delay) if is_fraud else None,
            )
        )
    return payments


def _moment(day: float) -> datetime:
    return START + timedelta(seconds=round(day * 86_400))


def write_csv(payments: list[Payment], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Payment._fields)
        writer.writerows(payments)
