import contextlib
import io
import json
import subprocess
import sys

import distributed
import numpy as np
import pandas as pd
import psutil
import pytest

import ocmo
from ocmo.consumers import LabelJoiner, backfill, consume
from ocmo.consumers.backfill import _shards
from ocmo.io import ReadError
from tests.consumers.traffic import wait_until
from tests.helpers import linear_rows, state_of

COLUMNS = {"key": "shop", "target": "fraud"}
pytestmark = pytest.mark.filterwarnings("ignore::ocmo.io.ReadWarning")


def table(n, keys=12):
    X, y = linear_rows(n)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(X.round(3), columns=list("abcdef"))
    return frame.assign(
        card=rng.choice(["visa", "amex"], n), shop=[f"{k:03}" for k in rng.integers(keys, size=n)], fraud=y
    )


def write(frame, folder, n_files):
    folder.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), n_files)):
        frame.iloc[rows].to_csv(folder / f"day-{number}.csv", index=False)
    return folder


def twin(frame):
    models = {}
    for key, rows in frame.groupby("shop"):
        models[key] = ocmo.ThresholdClassifier()
        models[key].learn_many(rows.drop(columns=["shop", "fraud"]), rows["fraud"])
    return states(models)


def states(models):
    return {key: (state_of(model.classifier), state_of(model.rule)) for key, model in models.items()}


@pytest.fixture
def in_process(monkeypatch):
    """Run the tasks here, which is quicker than starting workers."""
    monkeypatch.setattr(
        sys.modules["ocmo.consumers.backfill"], "local_runner", lambda workers: contextlib.nullcontext(map)
    )


@pytest.mark.usefixtures("in_process")
class TestTraining:
    def test_it_equals_training_each_key_on_its_rows_in_order(self, tmp_path):
        frame = table(1200)
        folder = write(frame[:1100], tmp_path / "history", 11)
        frame[1100:].to_parquet(folder / "day-11.parquet")
        (folder / "_SUCCESS").touch()
        for _ in range(2):  # The second time, the output is among the files.
            models = backfill(ocmo.ThresholdClassifier(), folder, folder / "out", **COLUMNS)
            assert states(models) == states(ocmo.load(folder / "out")) == twin(frame)
        assert not list(folder.glob(".*.backfill"))

    def test_a_time_column_orders_the_rows(self, tmp_path):
        frame = table(600)
        timed = frame.assign(at=pd.date_range("2025-01-01", periods=600, freq="min", tz="UTC"))
        folder = write(timed.sample(frac=1, random_state=0), tmp_path / "history", 3)
        models = backfill(ocmo.ThresholdClassifier(), folder, tmp_path / "out", time="at", **COLUMNS)
        assert states(models) == twin(frame)

    def test_it_resumes_within_a_shard_unless_the_files_have_changed(self, tmp_path, monkeypatch):
        frame = table(600, keys=1)
        folder, steps, learn = write(frame, tmp_path / "history", 6), [], _shards._learn

        def crashing(models, rows):
            steps.append(len(rows))
            if len(steps) in (4, 11):
                raise MemoryError
            return learn(models, rows)

        def run():
            return backfill(ocmo.ThresholdClassifier(), folder, tmp_path / "out", **COLUMNS)

        monkeypatch.setattr(_shards, "_BYTES_PER_STEP", 1)
        monkeypatch.setattr(_shards, "_learn", crashing)
        with pytest.raises(MemoryError):
            run()
        assert states(run()) == twin(frame)
        assert steps == [100] * 7
        with pytest.raises(MemoryError):
            run()
        (folder / "day-0.csv").unlink()
        assert states(run()) == twin(frame[100:])

    def test_a_consumer_reads_messages_as_the_files_were_read(self, tmp_path):
        frame = table(400, keys=1)
        frame = frame.assign(
            note=np.where(frame["fraud"], "Urgent: WIN $5", "see you"), zone=frame.index % 3, id=1
        )
        folder = write(frame.assign(fraud=np.where(frame["fraud"], "bad", "fine")), tmp_path / "history", 2)
        options = {"positive": "bad", "text": "note", "categorical": "zone", "drop": "id"}
        backfill(ocmo.ThresholdClassifier(), folder, tmp_path / "out", **COLUMNS, **options)
        start, output = ocmo.load(tmp_path / "out"), io.StringIO()
        x = {"a": "0.5", "b": "n/a", "card": " visa", "note": "win, urgent!", "zone": 2, "id": 9}
        message = {"id": 1, "key": "000", "at": 0, "x": x, "y": "bad"}
        joiner = consume(LabelJoiner(start.template, 0), [message], output, start=start)["000"]
        joiner.flush()
        event = {"a": 0.5, "card": "visa", "note:win": 1, "note:urgent": 1, "zone": "2"}
        assert json.loads(output.getvalue())["score"] == start["000"].score_one(event)
        start["000"].learn_one(event, True)
        assert state_of(joiner.model) == state_of(start["000"])

    @pytest.mark.parametrize(
        ("change", "options", "match"),
        [
            ({}, {"key": "shoop"}, "no column 'shoop'. Did you mean 'shop'"),
            ({"shop": ["a"] * 29 + [None]}, {}, "day-1.csv, row 15: the key 'shop' is missing"),
            ({"at": "soon"}, {"time": "at"}, "day-0.csv, row 1: a time must be"),
            ({}, {"positive": "fraud"}, "no row of the history files has the positive label"),
        ],
    )
    def test_a_fault_in_the_files_is_named(self, tmp_path, change, options, match):
        folder = write(table(30).assign(**change), tmp_path / "history", 2)
        with pytest.raises(ReadError, match=match):
            backfill(ocmo.ThresholdClassifier(), folder, tmp_path / "out", **COLUMNS | options)
        assert not (tmp_path / "out").exists()

    def test_a_row_id_gets_a_warning(self, tmp_path):
        folder = write(table(600).assign(id=range(600)), tmp_path / "history", 2)
        with pytest.warns(ocmo.io.ReadWarning, match="'id'"):
            backfill(ocmo.ThresholdClassifier(), folder, tmp_path / "out", **COLUMNS)

    def test_other_mistakes(self, tmp_path):
        with pytest.raises(ValueError, match="no history files"):
            backfill(ocmo.ThresholdClassifier(), tmp_path, tmp_path / "out", **COLUMNS)
        folder = write(table(30), tmp_path / "history", 1)
        (tmp_path / "rows").write_text("1 1:1\n")
        with pytest.raises(ReadError, match="LIBSVM text, which has no column for a key"):
            backfill(ocmo.ThresholdClassifier(), tmp_path / "rows", tmp_path / "out", **COLUMNS)
        (tmp_path / "rows").write_text("@relation r\n@attribute k real\n@attribute y real\n@data\n{0 1}\n")
        with pytest.raises(ReadError, match="sparse rows"):
            backfill(ocmo.ThresholdClassifier(), tmp_path / "rows", tmp_path / "out", key="k", target="y")
        with pytest.raises(ValueError, match="would overwrite"):
            backfill(ocmo.ThresholdClassifier(), folder, folder / "day-0.csv", **COLUMNS)


@pytest.mark.slow
class TestKills:
    FRAME = table(20_000, keys=200)

    def start(self, tmp_path, *options):
        """Returns once some shards have been learned."""
        if not (tmp_path / "history").exists():
            write(self.FRAME, tmp_path / "history", 4)
        command = [sys.executable, "-m", "ocmo", "backfill", "history", "--key=shop", "--target=fraud"]
        process = subprocess.Popen([*command, "--save=out", *options], cwd=tmp_path)
        wait_until(lambda: any(tmp_path.glob(".out.backfill/*/shard-*")), process)
        return process

    def assert_undisturbed(self, process, tmp_path):
        assert process.wait(200) == 0
        assert states(ocmo.load(tmp_path / "out")) == twin(self.FRAME)

    def test_the_command_is_killed_and_run_again(self, tmp_path):
        process = self.start(tmp_path, "--workers=2")
        workers = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        wait_until(lambda: all(map(has_ended, workers)))
        assert not (tmp_path / "out").exists()
        self.assert_undisturbed(self.start(tmp_path, "--workers=1"), tmp_path)

    def test_a_local_worker_is_killed(self, tmp_path, capfd):
        process = self.start(tmp_path, "--workers=1")
        max(psutil.Process(process.pid).children(), key=lambda child: child.memory_info().rss).kill()
        self.assert_undisturbed(process, tmp_path)
        assert "a worker died" in capfd.readouterr().err

    def test_a_dask_worker_is_killed(self, tmp_path):
        local = {
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "processes": True,
            "threads_per_worker": 1,
        }
        with distributed.LocalCluster(n_workers=2, **local) as cluster:
            victim = psutil.Process(cluster.workers[0].pid)
            process = self.start(tmp_path, f"--scheduler={cluster.scheduler_address}")
            victim.kill()
            assert not (tmp_path / "out").exists()
            self.assert_undisturbed(process, tmp_path)


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
