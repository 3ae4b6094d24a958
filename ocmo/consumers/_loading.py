"""A store as `ocmo.load` gives it: a copy, so that its writer may be running."""

from __future__ import annotations

import os
from pathlib import Path

from ocmo.consumers.per_key import PerKey
from ocmo.consumers.store.database import Database
from ocmo.consumers.store.joiners import StoredJoiners
from ocmo.persist.saved import Saved


def read(path: str | os.PathLike[str], allow_pickle: bool) -> Saved:
    joiners = StoredJoiners(Database.copy_of(Path(path)), allow_pickle, path)
    if None in joiners:
        return Saved(joiners.read(None), {})
    if (stored := joiners.read_notes()) is None:
        raise ValueError(f"{path} holds no checkpoint yet")
    models = PerKey(stored.model)
    for key in joiners:
        models[key] = joiners.read(key)
    return Saved(models, stored.notes)
