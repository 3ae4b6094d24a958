"""A joiner's store, and the state of a service that was killed, as fixtures of the present format."""

import json
import shutil

import ocmo
from ocmo.consumers import LabelJoiner
from ocmo.consumers.http._desk import Desk
from ocmo.consumers.http._requests import Request
from ocmo.consumers.service import Service

IDS = [str(at) for at in range(30)]


def new_joiner(**options):
    return LabelJoiner(ocmo.ThresholdClassifier(), 20, False, explain=1, **options)


def event(at):
    return {"amount": at * 7 % 10, "card": f"c{at % 3}", "gap": float("nan") if at % 9 == 0 else 1.0}


def opened_desk(folder):
    desk = Desk(Service(new_joiner(), None, None), folder, 1000, 10, False)
    desk.open()
    return desk


def record_of(joiner):
    return {id: [past.score, past.threshold, past.y] for id in IDS if (past := joiner.lookup(id))}


def write(folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    joiner, desk = new_joiner(store=folder / "joiner.db"), opened_desk(folder / "served")
    for at, id in enumerate(IDS):
        y = True if at % 4 == 0 else None
        joiner.decide(id, event(at), at)
        if y:
            joiner.label(id, y, at)
        requests = [
            Request.parsed(
                desk.service, "events", 0, json.dumps({"id": id, "at": at, "x": event(at), "y": y}).encode()
            )
        ]
        desk.apply(requests)
        desk.secure(requests)
        if at == 24:  # The rest is only in the journal.
            desk.checkpoint()
    (folder / "record.json").write_text(json.dumps(record_of(joiner)) + "\n")
    joiner.close()
    desk.close()
    for lock in folder.rglob(".*.lock"):
        lock.unlink()
