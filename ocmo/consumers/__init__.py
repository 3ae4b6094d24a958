"""Running inside a consumer: late labels, a model per key, standard input, Kafka and backfills."""

import logging

from ocmo.consumers.backfill import backfill
from ocmo.consumers.joiner import Decision, LabelJoiner
from ocmo.consumers.kafka import consume_kafka, load_kafka
from ocmo.consumers.lines import consume
from ocmo.consumers.per_key import PerKey

__all__ = ["Decision", "LabelJoiner", "PerKey", "backfill", "consume", "consume_kafka", "load_kafka"]

logging.getLogger("ocmo").addHandler(logging.NullHandler())
