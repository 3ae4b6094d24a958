"""Apache Kafka on loopback, for tests, benchmarks and trying the consumer. Needs Java 17, Maven and OpenSSL.

    python scripts/kafka.py --port 9092 --topic payments      until Ctrl-C; its data is then deleted

Maven fetches the broker once, into ~/.cache/ocmo.
"""

import argparse
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

VERSION = "4.1.1"
ARTIFACTS = [("org.apache.kafka", "kafka_2.13", VERSION), ("org.slf4j", "slf4j-simple", "1.7.36")]
JARS = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "ocmo" / f"kafka-{VERSION}"
USER, PASSWORD = "ocmo", "not-a-secret"
SETTINGS = """
process.roles=broker,controller
node.id={node}
log.dirs={folder}/data
listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{sasl},CONTROLLER://127.0.0.1:{controller}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
controller.listener.names=CONTROLLER
controller.quorum.voters={voters}
sasl.enabled.mechanisms=PLAIN
ssl.keystore.type=PEM
ssl.keystore.location={folder}/keystore.pem
listener.name.sasl_ssl.plain.sasl.jaas.config=\\
    org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";
auto.create.topics.enable=false
min.insync.replicas={majority}
offsets.topic.replication.factor={count}
offsets.topic.num.partitions=2
transaction.state.log.replication.factor={count}
transaction.state.log.min.isr={majority}
transaction.state.log.num.partitions=2
# Far quicker than in production, so that tests need not wait.
transaction.abort.timed.out.transaction.cleanup.interval.ms=500
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=1000
broker.session.timeout.ms=6000
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=16000000
"""


def fetch():
    if JARS.is_dir():
        return
    if not (shutil.which("mvn") and shutil.which("java")):
        sys.exit("Apache Kafka needs java (17 or later) and mvn on the PATH")
    named = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    dependencies = "".join(f"<dependency>{named.format(*artifact)}</dependency>" for artifact in ARTIFACTS)
    JARS.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=JARS.parent) as folder:
        project = f"<modelVersion>4.0.0</modelVersion>{named.format('ocmo', 'kafka', 1)}"
        Path(folder, "pom.xml").write_text(
            f"<project>{project}<dependencies>{dependencies}</dependencies></project>"
        )
        command = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        subprocess.run(command, cwd=folder, check=True)
        if not JARS.is_dir():  # Another process may have been quicker.
            Path(folder, "jars").rename(JARS)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


class Kafka:
    """One process that is both broker and controller.

    `sasl_address` asks for USER and PASSWORD over TLS, and shows the self-signed `certificate`.
    """

    def __init__(self, folder, node, port, controllers):
        free, sasl = free_ports(2)
        self.node = node
        self.address, self.sasl_address = f"127.0.0.1:{port or free}", f"127.0.0.1:{sasl}"
        self.certificate = folder / "certificate.pem"
        self._settings, self._log = folder / "server.properties", folder / "log"
        folder.mkdir()
        self._make_certificate(folder / "keystore.pem")
        self._settings.write_text(
            SETTINGS.format(
                folder=folder.as_posix(),
                user=USER,
                password=PASSWORD,
                node=node,
                port=port or free,
                sasl=sasl,
                controller=controllers[node],
                voters=",".join(f"{number}@127.0.0.1:{own}" for number, own in controllers.items()),
                count=len(controllers),
                majority=len(controllers) // 2 + 1,
            )
        )
        if self._java(
            "kafka.tools.StorageTool", "format", "-t", "b2Ntby1sb2NhbC1rYWZrYQ", "-c", self._settings
        ).wait():
            raise RuntimeError(f"Kafka's storage could not be made: {self._log.read_text()[-2000:]}")

    def _make_certificate(self, keystore):
        command = (
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ocmo -addext subjectAltName=IP:127.0.0.1"
        )
        files = ["-keyout", keystore, "-out", self.certificate]
        subprocess.run([*command.split(), *files], check=True, capture_output=True)
        keystore.write_text(keystore.read_text() + self.certificate.read_text())

    def _java(self, *arguments):
        options = [
            "-Xmx512m",
            "-XX:+UseSerialGC",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-cp",
            JARS / "*",
        ]
        with self._log.open("a") as log:
            return subprocess.Popen(["java", *options, *arguments], stdout=log, stderr=log)

    def admin(self):
        return AdminClient({"bootstrap.servers": self.address, "enable.metrics.push": False, "log_level": 0})

    def launch(self):
        self.process = self._java("kafka.Kafka", self._settings)

    def wait_until_up(self):
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(KafkaException):
                if self.node in self.admin().list_topics(timeout=1).brokers:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"Kafka did not start: {self._log.read_text()[-2000:]}")

    def start(self):
        self.launch()
        self.wait_until_up()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def cluster(n_brokers, port=None):
    """Gives its brokers. The first listens on `port`."""
    fetch()
    controllers = dict(enumerate(free_ports(n_brokers), 1))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as processes:
        brokers = []
        for node in controllers:
            brokers.append(Kafka(Path(folder, str(node)), node, port if node == 1 else None, controllers))
            brokers[-1].launch()
            processes.callback(brokers[-1].kill)
        for broker in brokers:
            broker.wait_until_up()
        yield brokers


@contextlib.contextmanager
def running(port=None):
    with cluster(1, port) as (kafka,):
        yield kafka


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--topic", action="append", default=[], help="a topic to make; repeatable")
    parser.add_argument("--partitions", type=int, default=4)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), running(options.port) as kafka:
        admin = kafka.admin()
        for name in options.topic:
            admin.create_topics([NewTopic(name, options.partitions)])[name].result()
        print(f"Kafka {VERSION} is at {kafka.address}", flush=True)
        kafka.process.wait()
