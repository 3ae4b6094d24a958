"""`--model boosted`, from a file with dates to its scores."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo import cpe
from ocmo.cli import main
from ocmo.evaluate import progressive
from tests.features.test_history import TIMING, payments

pytestmark = pytest.mark.filterwarnings("ignore:.*looks like a row id")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_file_is_learned_scored_and_inspected_with_its_dates(suffix, tmp_path, capsys):
    frame, saved = payments(8_000), str(tmp_path / "model.ocmo")
    old, new = (str(tmp_path / f"{name}.{suffix}") for name in ("old", "new"))
    for path, rows in (old, frame[:7_000]), (new, frame[7_000:].drop(columns=["known_at", "label"])):
        if suffix == "jsonl":
            rows.to_json(path, orient="records", lines=True, date_format="iso", double_precision=15)
        else:
            getattr(rows, f"to_{suffix}")(path, index=False)
    flags = ["--target", "label", "--time", "at", "--label-time", "known_at", "--model", "boosted"]
    assert main(["evaluate", old, *flags, "--json", "--save", saved]) == 0
    in_python = progressive(ocmo.ThresholdClassifier(cpe.Boosted()), frame[:7_000], **TIMING)
    assert json.loads(capsys.readouterr().out)["value"] == pytest.approx(in_python.value, abs=0.005)

    assert main(["predict", saved, new]) == 0
    written = pd.read_csv(io.StringIO(capsys.readouterr().out))
    deployed, events = ocmo.load(saved).steady(), frame[7_000:].astype({"opened": str}).to_dict("records")
    assert written["score"].tolist() == pytest.approx(
        [deployed.serve_one(x, at=x["at"]).score for x in events]
    )
    assert np.mean(written["decision"].to_numpy() == frame["label"][7_000:].to_numpy()) > 0.97

    assert main(["inspect", saved, "--json", "--top", "6"]) == 0
    names = {feature["name"] for feature in json.loads(capsys.readouterr().out)["features"]}
    assert "opened:days to @at" in names
    assert any(name.startswith("card:") for name in names)


def test_dates_that_could_be_read_two_ways_are_left_out_with_the_reason():
    file = io.BytesIO(b"day,x,y\n01/02/2025,1,0\n03/04/2025,2,1\n")
    with pytest.warns(ocmo.io.ReadWarning, match="left out: .* time_format="):
        assert [x for x, _ in ocmo.io.read(file, "y", dates=True)] == [{"x": 1.0}, {"x": 2.0}]


def test_a_backfill_gives_the_model_its_times_and_dates(tmp_path):
    payments(600).drop(columns="known_at").assign(tenant="t").to_csv(tmp_path / "a.csv", index=False)
    model = ocmo.ThresholdClassifier(cpe.Boosted(hash_bits=8))
    options = {"key": "tenant", "target": "label", "time": "at", "workers": 1}
    models = ocmo.consumers.backfill(model, tmp_path / "a.csv", tmp_path / "out.ocmo", **options)
    assert {"@at:hour", "opened:days to @at"} <= models["t"].classifier.strengths().keys()
