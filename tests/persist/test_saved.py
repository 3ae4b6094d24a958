"""Saved models: they come back whole, or not at all."""

import copy
import datetime
import decimal
import hashlib
import json
import os
import pickle
import struct
import uuid
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import linear_model, preprocessing

import ocmo
from ocmo import cpe, metrics
from ocmo.base.state import Stateful
from ocmo.persist import saved
from tests.catalogue import LEARNERS, RULES
from tests.helpers import linear_events, run_python, start_python, state_of, train
from tests.io import specimens

ROOT = Path(__file__).parents[2]
HEADER = struct.Struct("<8sIQQ")


def parts(data):
    """As docs/saving.md describes them."""
    _, _, text_size, block_size = HEADER.unpack_from(data)
    assert len(data) == HEADER.size + text_size + block_size + 32
    return json.loads(data[HEADER.size :][:text_size]), data[HEADER.size + text_size : -32]


def assembled(content, block, version=1):
    text = json.dumps(content).encode()
    data = HEADER.pack(b"\x89OCMO\r\n\n", version, len(text), len(block)) + text + block
    return data + hashlib.sha256(data).digest()


def test_there_is_a_specimen_of_every_class():
    packages = ocmo, ocmo.cpe, ocmo.thresholds, ocmo.metrics, ocmo.baselines, ocmo.consumers, ocmo.features
    public = [getattr(package, name) for package in packages for name in package.__all__]
    classes = {kind.__name__ for kind in public if isinstance(kind, type) and issubclass(kind, Stateful)}
    assert classes - {"Rule", "Metric", "Goal"} == set(specimens.untrained())


def test_continuing_in_a_new_process_equals_not_stopping(tmp_path):
    things = list(specimens.untrained().values())
    things += [ocmo.ThresholdClassifier(learner.clone()) for learner in LEARNERS]
    things += [ocmo.ThresholdClassifier(rule=rule.clone()) for rule in RULES]
    for number, thing in enumerate(things):
        specimens.play(thing, 0, 40)
        ocmo.save(thing, tmp_path / str(number))
    (tmp_path / "pickled").write_bytes(pickle.dumps(things))
    program = f"""
        import pathlib, pickle, ocmo
        from tests.io.specimens import play
        folder = pathlib.Path({str(tmp_path)!r})
        things = [ocmo.load(folder / str(number), allow_pickle=True) for number in range({len(things)})]
        things += pickle.loads((folder / "pickled").read_bytes())
        (folder / "results").write_bytes(pickle.dumps([(play(thing, 40, 80), thing) for thing in things]))
    """
    run_python(program, ROOT)
    results = pickle.loads((tmp_path / "results").read_bytes())
    expected = [(specimens.play(thing, 40, 80), whole_state(thing)) for thing in things]
    assert [(answers, whole_state(thing)) for answers, thing in results] == expected * 2


def whole_state(thing):
    return state_of(dict(thing.items()) if isinstance(thing, ocmo.consumers.PerKey) else thing)


@pytest.mark.parametrize("folder", sorted(specimens.FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_every_released_format_opens_whole(folder):
    pickled = pickle.loads((folder / "all.pickle").read_bytes())
    for name, answers in json.loads((folder / "answers.json").read_text()).items():
        thing = ocmo.load(folder / f"{name}.ocmo", allow_pickle=name in ("Custom", "Fitted"))
        assert type(thing).__name__ == name
        assert whole_state(thing) == whole_state(pickled[name])
        assert specimens.answers(thing) == pytest.approx(answers, rel=1e-5), name
        assert np.isfinite(specimens.play(thing, 40, 80)).all()


@pytest.mark.parametrize("name", specimens.untrained())
def test_the_state_changes_only_with_the_format(name):
    def layout(thing):
        if isinstance(thing, Stateful):
            return layout(thing.__getstate__())
        if isinstance(thing, dict):
            return {key: layout(value) for key, value in thing.items()}
        return (thing.dtype, thing.shape[1:]) if isinstance(thing, np.ndarray) else None

    path = specimens.FIXTURES / f"format-{saved.FORMAT_VERSION}" / f"{name}.ocmo"
    assert parts(ocmo.to_bytes(thing := ocmo.load(path, allow_pickle=True)))[0] == parts(path.read_bytes())[0]
    specimens.play(new := specimens.untrained()[name], 0, 40)
    assert layout(new) == layout(thing)


KEYS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters())
    | st.binary(max_size=4)
    | st.datetimes(timezones=st.sampled_from([None, datetime.UTC]))
    | st.sampled_from(
        [datetime.date(2025, 1, 2), datetime.timedelta(1.5), decimal.Decimal("1.10"), uuid.UUID(int=7)]
    ),
    lambda keys: st.tuples(keys, keys) | st.frozensets(keys, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(KEYS, st.sampled_from([1.0, "red"]), max_size=5))
def test_features_with_any_plain_key_need_no_pickle(x):
    model = cpe.Logistic()
    model.learn_one(x, True)
    assert ocmo.from_bytes(ocmo.to_bytes(model, allow_pickle=False)).weights == model.weights


def test_every_truncation_and_every_changed_byte_is_refused():
    data = ocmo.to_bytes(specimens.trained()["Pegasos"])
    for position in range(len(data)):
        with pytest.raises(ValueError, match=r"is (empty|truncated)"):
            ocmo.from_bytes(data[:position])
        with pytest.raises(ValueError, match=r"not a model|newer|truncated|corrupt"):
            ocmo.from_bytes(data[:position] + bytes([data[position] ^ 16]) + data[position + 1 :])


@pytest.mark.parametrize(
    ("data", "match"),
    [
        (assembled({}, b"", version=99), "format 99, newer .* upgrade ocmo"),
        (pickle.dumps([]), "looks like a pickle"),
        (b"a,b\n1,2\n", "not a model saved by ocmo"),
        (assembled({"ocmo": ["cpe.Future", None]}, b""), "upgrade ocmo"),
        (assembled({"ocmo": ["os.system", None]}, b""), "does not have"),
        (assembled({"array": ["|O", [1], 0, 8]}, bytes(8)), "unknown type"),
        (assembled({"bytes": [4, 8]}, bytes(8)), "outside the file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_names_the_file_and_the_cause(tmp_path, data, match):
    (tmp_path / "model").write_bytes(data)
    with pytest.raises(ValueError, match=f"model .*{match}"):
        ocmo.load(tmp_path / "model")


def places(value):
    for key, item in enumerate(value) if isinstance(value, list) else value.items():
        yield value, key
        if isinstance(item, list | dict):
            yield from places(item)


def test_altered_content_with_a_good_checksum_is_refused_or_usable():
    rng, outcomes = np.random.default_rng(0), []
    others = [None, -1, 0, 2**40, 10**30, 1e300, "a", [], [[]], {"float": "nan"}, {"dict": [[], []]}]
    things = specimens.trained()
    names = ["ThresholdClassifier", "Network", "Calibrated", "FOFO", "LabelJoiner", "PerKey"]
    for stored in [ocmo.to_bytes(things[name]) for name in names] * 60:
        content, block = parts(stored)
        container, key = (spots := list(places(content)))[rng.integers(len(spots))]
        container[key] = copy.deepcopy(others[rng.integers(len(others))])
        try:
            specimens.play(ocmo.from_bytes(assembled(content, block)), 40, 50)
        except ValueError:
            outcomes.append("refused")
        else:
            outcomes.append("usable")
    assert set(outcomes) == {"refused", "usable"}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_loading_runs_no_code_unless_allowed(tmp_path):
    data = ocmo.to_bytes(cpe.Precomputed(Trap(tmp_path / "ran")))
    with pytest.raises(ValueError, match=r"holds a Trap as a pickle.*allow_pickle=True"):
        ocmo.from_bytes(data)
    assert not (tmp_path / "ran").exists()
    ocmo.from_bytes(data, allow_pickle=True)
    assert (tmp_path / "ran").exists()


def test_a_wrapped_river_model_is_a_pickle():
    model = ocmo.ThresholdClassifier(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    events = linear_events(80)
    train(model, events[:40])
    with pytest.raises(ValueError, match=r"a Pipeline is not plain data.*allow_pickle=True"):
        ocmo.to_bytes(model, allow_pickle=False)
    resumed = ocmo.from_bytes(ocmo.to_bytes(model), allow_pickle=True)
    assert train(resumed, events[40:]) == train(model, events[40:])
    assert resumed.score_one(events[0][0]) == model.score_one(events[0][0])


def test_a_save_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("no space left")

    path = tmp_path / "model"
    ocmo.save(metrics.F1(), path)
    with pytest.raises(ValueError, match="top level of a module"):
        ocmo.save(metrics.Custom(lambda tp, fp, fn, tn: tp), path)
    with pytest.raises(TypeError, match="first argument must be a model"):
        ocmo.save(path, metrics.MCC())
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        ocmo.save(metrics.MCC(), path)
    assert (list(tmp_path.iterdir()), type(ocmo.load(path))) == ([path], metrics.F1)


def test_saving_keeps_a_link_and_the_permissions(tmp_path):
    path, link = tmp_path / "model", tmp_path / "latest"
    path.touch(0o600)
    link.symlink_to(path)
    ocmo.save(metrics.F1(), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, type(ocmo.load(path))) == (
        True,
        0o600,
        metrics.F1,
    )


def test_a_kill_in_the_middle_of_a_save_leaves_the_old_file(tmp_path):
    ocmo.save(metrics.F1(), tmp_path / "model")
    program = """
        import os, signal, ocmo
        os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
        ocmo.save(ocmo.metrics.MCC(), "model")
    """
    process = start_python(program, tmp_path)
    process.communicate()
    assert (process.returncode, type(ocmo.load(tmp_path / "model"))) == (-9, metrics.F1)
