"""`ocmo serve` under concurrent clients: speed beside an empty route, kills, a full disk and odd input."""

import asyncio
import collections
import contextlib
import itertools
import multiprocessing
import os
import random
import resource
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import fastapi
import numpy as np
import orjson
import uvicorn

import ocmo
from benchmarks.common import print_table, run_parts
from ocmo import cli, cpe
from ocmo.consumers import LabelJoiner

CLIENTS = 16
KILLS = 100
ROUNDS, SECONDS_A_ROUND = 3, 8
FORK = multiprocessing.get_context("fork")  # So that a restart costs no imports.


def payment(rng, id):
    x = {name: f"{name[0]}{rng.randrange(count)}" for name, count in (("card", 5000), ("shop", 300))}
    x |= {"amount": round(rng.lognormvariate(3, 1), 2), "items": rng.randrange(9), "age": rng.randrange(80)}
    return {"id": id, "at": id, "x": x}


def is_fraud(event):
    return event["x"]["amount"] > 100 and event["x"]["items"] < 4


class Client:
    """As little of HTTP as will do, since the clients share the cores with the server."""

    async def connect(self, port):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def call(self, path, message):
        body = orjson.dumps(message)
        head = f"POST {path} HTTP/1.1\r\nhost: here\r\ncontent-length: {len(body)}\r\n\r\n"
        self.writer.write(head.encode() + body)
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length: ")[2].partition(b"\r")[0])
        return int(head[9:12]), await self.reader.readexactly(length)


@contextlib.contextmanager
def running(target, *options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = FORK.Process(target=target, args=(port, *options))
    process.start()
    try:
        while True:
            assert process.is_alive()
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.02)
        yield process, port
    finally:
        process.terminate()
        process.join()


def serve(port, folder, *options):
    os.environ["OCMO_CONTROL_TOKEN"] = "control"
    cli.main(
        ["serve", f"--port={port}", f"--state-dir={folder}", "--missing=false", "--log-level=error", *options]
    )


def serve_nothing(port):
    app = fastapi.FastAPI()

    @app.post("/events")
    async def nothing():
        return {}

    uvicorn.run(app, port=port, log_level="warning", access_log=False)


def warm_up(model=None):
    LabelJoiner(ocmo.ThresholdClassifier(model), 1, False).warm_up()


async def load(port, ids, seconds, takes_labels):
    """The time of each request. Each client sends its next when it has the answer to its last."""
    rng = random.Random(0)
    times, frauds = [], collections.deque()
    end = time.perf_counter() + seconds

    async def send(client):
        while (start := time.perf_counter()) < end:
            event = payment(rng, next(ids))
            if takes_labels and is_fraud(event):
                frauds.append(event["id"])
            status, _ = await client.call("/events", event)
            times.append(time.perf_counter() - start)
            assert status == 200
            if frauds and frauds[0] < event["id"] - 500:
                start = time.perf_counter()
                await client.call("/labels", {"id": frauds.popleft(), "at": event["id"], "y": True})
                times.append(time.perf_counter() - start)
        client.writer.close()

    await asyncio.gather(*[send(await Client().connect(port)) for _ in range(CLIENTS)])
    return times


def speed(_):
    warm_up(cpe.Boosted())
    warm_up()
    rows = []
    for model in "boosted", "logistic":
        with (
            tempfile.TemporaryDirectory() as folder,
            running(serve_nothing) as (_, empty),
            running(serve, folder, f"--model={model}", "--window=5000") as (_, ours),
        ):
            ids = itertools.count()
            asyncio.run(load(ours, ids, SECONDS_A_ROUND, True))
            for _ in range(ROUNDS):
                peer = asyncio.run(load(empty, itertools.count(), SECONDS_A_ROUND / 2, False))
                own = asyncio.run(load(ours, ids, SECONDS_A_ROUND, True))
                rates = len(own) / SECONDS_A_ROUND, 2 * len(peer) / SECONDS_A_ROUND
                delays = (f"{1e3 * ms:.1f}" for times in (own, peer) for ms in np.percentile(times, [50, 99]))
                rows.append([model, *map(round, rates), rates[0] / rates[1], *delays])
    header = ["model", "a second", "empty route", "ratio", "median, ms", "99%, ms", "its median", "its 99%"]
    print_table(f"{CLIENTS} clients", header, rows)


class Traffic:
    """Clients that send again whatever got no answer, and keep each answer that they got."""

    def __init__(self):
        self.rng = random.Random(0)
        self.ids = itertools.count()
        self.unanswered = []
        self.decisions = {}
        self.labelled = set()
        self.statuses = collections.Counter()

    async def run(self, port, stop):
        async def send():
            with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
                client = await Client().connect(port)
                with contextlib.closing(client.writer):
                    while self.unanswered or not ending.done():
                        if not await self.send_one(client) and ending.done():
                            return

        ending = asyncio.create_task(stop())
        await asyncio.gather(ending, *(send() for _ in range(CLIENTS)))

    async def send_one(self, client):
        message = self.unanswered.pop() if self.unanswered else payment(self.rng, next(self.ids))
        status = None
        try:
            status, answer = await client.call("/events" if "x" in message else "/labels", message)
        finally:
            self.statuses[status] += 1
            if status != 200:
                self.unanswered.append(message)
        if status == 200 and "x" in message:
            self.decisions[message["id"]] = orjson.loads(answer)
            if is_fraud(message) or self.rng.random() < 0.1:
                self.unanswered.append({"id": message["id"], "at": message["at"], "y": True})
        elif status == 200:
            self.labelled.add(message["id"])
        return status == 200

    def audit(self, folder):
        """How many acknowledged messages the state lacks, and how many it has too many."""
        joiner = ocmo.load(Path(folder, "state.ocmo"))[""]
        lost = 0
        for id, answer in self.decisions.items():
            past = joiner.lookup(str(id))
            lost += past is None or past[:3] != (answer["label"], answer["score"], answer["threshold"])
            lost += id in self.labelled and (past is None or past.y is not True)
        joiner.flush()
        cells = joiner.model.confusion
        extra = cells.total - len(self.decisions) + cells.tp + cells.fn - len(self.labelled)
        return [f"{len(self.decisions):,}", f"{len(self.labelled):,}", lost, round(extra)]


def kills(_):
    warm_up()
    traffic = Traffic()
    with tempfile.TemporaryDirectory() as folder:
        options = folder, "--window=1000000", "--checkpoint-every=0.1"
        for _ in range(KILLS):
            with running(serve, *options) as (process, port):

                async def kill():
                    await asyncio.sleep(traffic.rng.uniform(0.05, 0.6))
                    process.kill()

                asyncio.run(traffic.run(port, kill))
        with running(serve, *options) as (_, port):
            asyncio.run(traffic.run(port, lambda: asyncio.sleep(0.1)))
        row = [KILLS, traffic.statuses[None], *traffic.audit(folder)]
    print_table("SIGKILL", ["kills", "cut off", "decisions", "labels", "lost", "counted twice"], [row])


def full_disk(_):
    """A limit on the size of the server's files makes its writes fail, and is then lifted."""
    warm_up()
    traffic = Traffic()
    with tempfile.TemporaryDirectory() as folder:
        with running(serve, folder, "--window=1000000", "--checkpoint-every=0.5") as (process, port):

            async def squeeze():
                for limit in [-1, 200_000, -1, 2_000_000, -1, 0, -1]:
                    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
                    await asyncio.sleep(3)

            asyncio.run(traffic.run(port, squeeze))
        row = [dict(traffic.statuses), *traffic.audit(folder)]
    print_table("A full disk", ["statuses", "decisions", "labels", "lost", "counted twice"], [row])


def odd_input(_):
    warm_up()
    with tempfile.TemporaryDirectory() as folder, running(serve, folder, "--window=60") as (_, port):
        address = f"http://127.0.0.1:{port}/openapi.json"
        checks = "--checks=not_a_server_error,status_code_conformance,response_schema_conformance"
        token = "--header=Authorization: Bearer control"
        subprocess.run(
            ["schemathesis", "run", address, checks, token, "--max-examples=200"], cwd=folder, check=True
        )


if __name__ == "__main__":
    run_parts(__doc__, {"speed": speed, "kills": kills, "full_disk": full_disk, "odd_input": odd_input})
