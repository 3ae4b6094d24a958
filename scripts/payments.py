"""Send made-up payments and their late labels to Kafka, and print the last decisions that come back."""

import argparse
import json
import random
import time

from confluent_kafka import Consumer, Producer

EVENTS, DELAY = 3000, 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--broker", default="127.0.0.1:9092")
parser.add_argument("--topic", default="payments")
options = parser.parse_args()

producer, start, frauds = Producer({"bootstrap.servers": options.broker}), int(time.time()), set()
for at in range(start, start + EVENTS):
    amount = round(random.lognormvariate(4, 1), 2)
    if random.random() < amount / 1000:
        frauds.add(at)
    producer.produce(options.topic, json.dumps({"id": at, "at": at, "x": {"amount": amount}}), "berlin")
    if at - DELAY in frauds:
        producer.produce(options.topic, json.dumps({"id": at - DELAY, "at": at, "y": True}), "berlin")
producer.flush()

reading = {"group.id": "payments-example", "auto.offset.reset": "earliest", "enable.auto.commit": False}
consumer = Consumer(
    {"bootstrap.servers": options.broker, "topic.metadata.refresh.interval.ms": 1000, **reading}
)
consumer.subscribe([f"{options.topic}-decisions"])
shown, deadline = 0, time.monotonic() + 120
while shown < 5 and time.monotonic() < deadline:
    record = consumer.poll(1)
    if record is not None and not record.error() and json.loads(record.value())["id"] >= start + EVENTS - 5:
        print(record.value().decode())
        shown += 1
consumer.close()
raise SystemExit(0 if shown else "no decision came: is `ocmo consume` running?")
