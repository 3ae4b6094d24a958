"""Running inside a consumer: late labels, a model per key, standard input, Kafka, HTTP and backfills."""

import logging

from ocmo.consumers.backfill import backfill
from ocmo.consumers.decision import Decision, PastDecision
from ocmo.consumers.joiner import LabelJoiner
from ocmo.consumers.kafka import consume_kafka, load_kafka
from ocmo.consumers.lines import consume
from ocmo.consumers.per_key import PerKey

__all__ = [
    "Decision",
    "LabelJoiner",
    "PastDecision",
    "PerKey",
    "backfill",
    "consume",
    "consume_kafka",
    "load_kafka",
]

logging.getLogger("ocmo").addHandler(logging.NullHandler())
