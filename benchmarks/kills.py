"""SIGKILL at random moments: while saving, and of each consumer. Nothing may be lost."""

import contextlib
import functools
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import ocmo
from benchmarks.common import print_table, run_parts
from ocmo.consumers import load_kafka
from scripts import kafka
from tests.consumers import traffic
from tests.consumers.broker import QUICK_FAILOVER, Topic
from tests.consumers.traffic import wait_until
from tests.helpers import start_python

KILLS, KAFKA_KILLS, SAVING_KILLS, MESSAGES_PER_LIFE = 20, 50, 50, 1000
CONSUME = [sys.executable, "-m", "ocmo", "consume", *traffic.OPTIONS, "--log-level=error"]
SAVER = """
    import itertools, ocmo
    models = [ocmo.load(name) for name in ("0", "1")]
    print(flush=True)
    for model in itertools.cycle(models):
        ocmo.save(model, "model")
"""


def while_saving(_folder):
    whole = torn_drafts = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number in 0, 1:
            model = ocmo.ThresholdClassifier()
            model.learn_one(dict.fromkeys(range(20_000 * (1 + number)), 1.0), True)
            ocmo.save(model, folder / str(number))
        versions = [(folder / name).read_bytes() for name in "01"]
        (folder / "model").write_bytes(versions[0])
        for _ in range(SAVING_KILLS):
            with start_python(SAVER, folder) as process:
                process.stdout.readline()
                time.sleep(random.uniform(0, 0.2))
                process.kill()
            whole += (folder / "model").read_bytes() in versions
            torn_drafts += sum(draft.unlink() is None for draft in folder.glob(".*.tmp"))
    header = ["kills", "with the new file half made", "old or new file, whole"]
    print_table("A process that saves a model in a loop", header, [(SAVING_KILLS, torn_drafts, whole)])


def report(title, kills, sent, decisions, models):
    expected, states = traffic.undisturbed(sent)
    equal = sum(state == states[key] for key, state in traffic.states(models).items())
    missing, wrong = len(expected - set(decisions)), len(set(decisions) - expected)
    row = (
        kills,
        f"{equal} of {len(states)}",
        len(expected),
        missing,
        wrong,
        len(decisions) - len(set(decisions)),
    )
    print_table(title, ["kills", "models equal", "decisions", "missing", "different", "sent again"], [row])


def kill_soon(process):
    time.sleep(random.uniform(0, 1))
    process.kill()
    process.wait()


def trickle(send, messages):
    """Spread the messages over a second and a half, so that a kill finds the consumer at work."""

    def run():
        with contextlib.suppress(BrokenPipeError):
            for start in range(0, len(messages), 10):
                send(messages[start : start + 10])
                time.sleep(15 / len(messages))

    thread = threading.Thread(target=run)
    thread.start()
    return thread


def with_a_checkpoint_file(_folder):
    sent = traffic.messages(KILLS * MESSAGES_PER_LIFE)
    with tempfile.TemporaryDirectory() as scratch:
        output, state = Path(scratch, "out"), Path(scratch, "state")
        command = [*CONSUME, f"--output={output}", f"--checkpoint={state}", "--checkpoint-every=0.1"]
        output.touch()
        for life in range(KILLS):
            size, start = output.stat().st_size, life * MESSAGES_PER_LIFE
            process = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0)
            process.stdin.write(traffic.as_lines(sent[: start + 200]))
            wait_until(lambda size=size: output.stat().st_size > size, process)
            rest = sent[start + 200 : start + MESSAGES_PER_LIFE]
            sender = trickle(lambda part, pipe=process.stdin: pipe.write(traffic.as_lines(part)), rest)
            kill_soon(process)
            sender.join()
        subprocess.run(command, input=traffic.as_lines(sent), check=True)
        report(
            "Standard input, replayed from its start",
            KILLS,
            sent,
            output.read_bytes().splitlines(),
            ocmo.load(state),
        )


def on_kafka(_folder, options=()):
    """Two instances. One is killed and started again, over and over; halfway the broker restarts."""
    sent = traffic.messages(KAFKA_KILLS * MESSAGES_PER_LIFE // 2)
    with (
        tempfile.TemporaryDirectory() as scratch,
        kafka.running() as broker,
        contextlib.closing(Topic(broker.address)) as topic,
        contextlib.ExitStack() as cleaning,
    ):
        command = [*CONSUME, f"--broker={topic.broker}", f"--topic={topic.name}", f"--group={topic.group}"]
        command += [f"--config={name}={value}" for name, value in QUICK_FAILOVER.items()]

        def start(number):
            process = subprocess.Popen(
                [*command, *options, "--checkpoint-every=0.2", f"--state-dir={scratch}/{number}"]
            )
            cleaning.callback(process.kill)
            return process

        processes, size = [start(0), start(1)], len(sent) // KAFKA_KILLS + 1
        for life in range(KAFKA_KILLS):
            part, before = sent[life * size :][:size], len(set(topic.output()))
            topic.send(part[:100])
            wait_until(lambda before=before: len(set(topic.output())) > before, *processes)
            sender, victim = trickle(topic.send, part[100:]), random.randrange(2)
            if life == KAFKA_KILLS // 2:
                broker.stop()
                broker.start()
            kill_soon(processes[victim])
            sender.join()
            if life % 2:
                shutil.rmtree(f"{scratch}/{victim}", ignore_errors=True)
            processes[victim] = start(victim)
        wait_until(topic.is_committed, *processes)
        for process in processes:
            process.terminate()
            process.wait()
        for _ in range(100):
            topic.output()
        models = load_kafka(topic.broker, topic.name, group=topic.group)
        report(f"Apache Kafka {' '.join(options[:1])}", KAFKA_KILLS, sent, topic.output(), models)


if __name__ == "__main__":
    random.seed(0)
    once = functools.partial(on_kafka, options=["--exactly-once", "--config=transaction.timeout.ms=4000"])
    run_parts(
        __doc__,
        {"saving": while_saving, "file": with_a_checkpoint_file, "kafka": on_kafka, "exactly_once": once},
    )
