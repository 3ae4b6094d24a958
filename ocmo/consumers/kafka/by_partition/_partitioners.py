"""Noticing that events and labels come from producers that send one key to different partitions."""

from __future__ import annotations

import functools
import zlib

_CRC = "CRC32, as librdkafka does"
_MURMUR = "murmur2, as Java and Quix do"
_MASK = 0xFFFFFFFF
_MULTIPLIER = 0x5BD1E995  # murmur2's own.
_KAFKA_SEED = 0x9747B28C
_WITHOUT_SIGN = 0x7FFFFFFF  # Java's partitioner drops the sign bit.


def murmur2(data: bytes) -> int:
    """Austin Appleby's hash, with Kafka's seed."""
    whole = len(data) // 4 * 4
    bits = _KAFKA_SEED ^ len(data)
    for start in range(0, whole, 4):
        word = int.from_bytes(data[start : start + 4], "little") * _MULTIPLIER & _MASK
        bits = (bits * _MULTIPLIER ^ (word ^ word >> 24) * _MULTIPLIER) & _MASK
    if whole < len(data):
        bits = (bits ^ int.from_bytes(data[whole:], "little")) * _MULTIPLIER & _MASK
    bits = (bits ^ bits >> 13) * _MULTIPLIER & _MASK
    return bits ^ bits >> 15


@functools.lru_cache(maxsize=2**14)
def _explaining(key: bytes, partition: int, count: int) -> frozenset[str]:
    places = {_CRC: zlib.crc32(key) % count, _MURMUR: (murmur2(key) & _WITHOUT_SIGN) % count}
    return frozenset(name for name, place in places.items() if place == partition)


class Partitioners:
    def __init__(self, n_partitions: int) -> None:
        self._count = n_partitions
        self._of_events = frozenset([_CRC, _MURMUR])

    def add_event(self, key: bytes, partition: int) -> None:
        self._of_events &= _explaining(key, partition, self._count)

    def against_label(self, key: bytes, partition: int) -> str | None:
        """Why a label cannot meet its event, if every event so far was placed one way and it the other."""
        own = _explaining(key, partition, self._count)
        if len(own) != 1 or len(self._of_events) != 1 or own == self._of_events:
            return None
        return (
            f"labels are on other partitions than their events: events are placed by {min(self._of_events)}, "
            f"and labels by {min(own)}. Give both producers one partitioner; librdkafka's "
            "partitioner=murmur2_random matches Java's"
        )
