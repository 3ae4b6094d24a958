"""`ocmo evaluate`, `predict` and `inspect`."""

import csv
import io
import json
import sys
from pathlib import Path

import pytest
from river import linear_model, preprocessing

import ocmo
from ocmo import cpe, thresholds
from ocmo.cli import main
from tests.cli.commands import complaint, output, payments
from tests.helpers import train
from tests.io.files import as_csv, jsonl

ROWS = payments()
OPTIONS = "--target Status --positive fraud --drop id --drop risk --text note"
KEYWORDS = {"positive": "fraud", "drop": ["id", "risk"], "text": "note"}
EVALUATE = f"evaluate all.csv {OPTIONS}"


@pytest.fixture(autouse=True)
def _in_a_folder_with_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"all": ROWS, "first": ROWS[:300], "second": ROWS[300:]}.items():
        Path(f"{name}.csv").write_text(as_csv(rows))


def events(name="all.csv"):
    return list(ocmo.io.read(name, "status", **KEYWORDS))


def predictions(capsys, command):
    return list(csv.DictReader(io.StringIO(output(capsys, f"predict {command}"))))


@pytest.mark.parametrize(
    ("options", "settings", "delay"),
    [
        ("", {}, 0),
        ("--metric recall@precision=0.8", {"metric": "recall@precision=0.8"}, 0),
        ("--model Pegasos --rule ofo", {"classifier": cpe.Pegasos(), "rule": thresholds.OFO()}, 0),
        ("--hash-bits 4 --delay 20", {"classifier": cpe.Logistic(hash_bits=4)}, 20),
    ],
)
def test_the_report_is_the_librarys(capsys, options, settings, delay):
    report = json.loads(output(capsys, f"{EVALUATE} {options} --json"))
    expected = ocmo.evaluate.progressive(
        ocmo.ThresholdClassifier(**settings), events(), delay=delay
    ).to_dict()
    assert report["n"] == sum(report["confusion"].values()) == 600
    for key in ("metric", "value", "threshold", "confusion"):
        assert report[key] == pytest.approx(expected[key])


def test_scores_and_weights_from_the_file(capsys):
    Path("log.jsonl").write_text(jsonl(row | {"w": 2} for row in ROWS))
    command = "evaluate log.jsonl --target status --positive fraud --score RISK --weight w --save m --json"
    rule = thresholds.Adaptive()
    rule.decide_update_many([row["risk"] for row in ROWS], [row["status"] == "fraud" for row in ROWS], 2.0)
    assert tuple(json.loads(output(capsys, command))["confusion"].values()) == tuple(rule.confusion)
    assert [float(row["score"]) for row in predictions(capsys, "m all.csv")] == [row["risk"] for row in ROWS]


def test_several_models_are_compared_and_drawn(capsys):
    table = output(capsys, f"{EVALUATE} --model logistic --model pegasos --plot both.svg")
    for name in ("Logistic + Adaptive", "Pegasos + Adaptive"):
        assert name in table
        assert name in Path("both.svg").read_text()


def test_resuming_equals_not_stopping(capsys, monkeypatch):
    output(capsys, f"{EVALUATE} --save whole")
    output(capsys, f"evaluate first.csv {OPTIONS} --save parts")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("second.csv").read_bytes())))
    assert output(capsys, "evaluate - --resume parts --save parts").startswith("300 events")
    assert output(capsys, "inspect parts --json") == output(capsys, "inspect whole --json")
    assert json.loads(output(capsys, "evaluate all.csv --resume parts --metric f2 --json"))["metric"] == "f2"
    assert "--positive cannot change" in complaint(capsys, "evaluate all.csv --resume parts --positive fine")


def test_predict_reads_as_in_training(capsys):
    output(capsys, f"evaluate first.csv {OPTIONS} --save m")
    model = ocmo.load("m")
    rows = [{name.upper(): row[name] for name in ("note", "hour", "country", "amount", "id")} for row in ROWS]
    Path("new.csv").write_text(as_csv(rows).replace(",", ";").replace(".", ","))
    predicted = predictions(capsys, "m new.csv --keep id")
    assert [float(row["score"]) for row in predicted] == pytest.approx(
        [model.score_one(x) for x, _ in events()]
    )
    assert [row["decision"] for row in predicted] == [
        ("fine", "fraud")[model.predict_one(x)] for x, _ in events()
    ]
    assert [row["id"] for row in predicted] == [row["id"] for row in ROWS]
    assert output(capsys, "predict m new.csv -o out.csv") == ""
    assert Path("out.csv").read_text() == output(capsys, "predict m all.csv")


def test_libsvm_with_or_without_labels(capsys):
    Path("rows").write_text("+1 1:1\n-1 2:1\n" * 50)
    Path("new").write_text("1:1\n2:1 9:1\n")
    output(capsys, "evaluate rows --save m")
    assert [row["decision"] for row in predictions(capsys, "m new")] == ["1", "-1"]
    assert "knows its features by number" in complaint(capsys, "predict m all.csv")


def test_a_model_from_python_keeps_its_labels_and_columns(capsys):
    model = ocmo.ThresholdClassifier(pos_label="fraud")
    train(model, [(x, "fraud" if y else "fine") for x, y in events()])
    ocmo.save(model, "m")
    predicted = predictions(capsys, "m all.csv")
    assert [row["decision"] for row in predicted] == [model.predict_one(x) for x, _ in events()]
    output(capsys, "evaluate all.csv --resume m --target status --drop id,risk --save m")
    assert ocmo.load("m").confusion.total == 1200
    assert ocmo.load("m").predict_one({"amount": 5}) == "fraud"


def test_a_pickle_needs_consent(capsys):
    model = ocmo.ThresholdClassifier(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    rows = [{"amount": row["amount"], "y": row["status"] == "fraud"} for row in ROWS]
    train(model, [({"amount": row["amount"]}, row["y"]) for row in rows])
    ocmo.save(model, "m")
    Path("x.csv").write_text(as_csv(rows))
    for command, expected in [
        ("inspect m", "StandardScaler"),
        ("predict m x.csv --drop y", f"{model.score_one({'amount': rows[0]['amount']})},"),
        ("evaluate x.csv --target y --resume m", "600 events"),
    ]:
        assert "--allow-pickle" in complaint(capsys, command)
        assert expected in output(capsys, f"{command} --allow-pickle")


def test_inspect_shows_what_was_learned(capsys):
    report = json.loads(output(capsys, f"{EVALUATE} --metric f2 --save m --json"))
    facts = json.loads(output(capsys, "inspect m --json --top 3"))
    assert all(facts[key] == report[key] for key in ("n", "metric", "value", "threshold", "confusion"))
    assert len(facts["features"]) == 3
    assert {"amount", "note:urgent"} <= {feature["name"] for feature in facts["features"]}
    text = output(capsys, "inspect m")
    for part in ("FBeta", f"tp {report['confusion']['tp']},", "country=FR", "fraud is positive", "id, risk"):
        assert part in text


@pytest.mark.parametrize(
    ("thing", "shown"),
    [
        (lambda: thresholds.Fixed(0.25), "threshold 0.25"),
        (lambda: ocmo.metrics.FBeta(2), "FBeta"),
        (lambda: cpe.Calibrated(cpe.Pegasos()), "Pegasos"),
        (lambda: ocmo.consumers.PerKey(ocmo.ThresholdClassifier()), "keys 0"),
        (lambda: ocmo.consumers.LabelJoiner(ocmo.ThresholdClassifier(), window=10), "pending 0"),
    ],
)
def test_inspect_copes_with_any_saved_object(capsys, thing, shown):
    ocmo.save(thing(), "m")
    assert shown in " ".join(output(capsys, "inspect m").split())
    assert json.loads(output(capsys, "inspect m --json"))["settings"] == repr(thing())


def test_names_cannot_drive_the_terminal(capsys):
    Path("x.csv").write_text("\x1b[2Ja,y\n" + "1,1\n-1,0\n" * 5)
    output(capsys, "evaluate x.csv --target y --save m")
    for text in (output(capsys, "inspect m"), complaint(capsys, "evaluate x.csv --target z")):
        assert r"\x1b[2Ja" in text
        assert "\x1b" not in text


def test_warnings_go_to_standard_error(capsys):
    Path("x.csv").write_text("n,y\n" + "".join(f"{row},{row // 20}\n" for row in range(40)))
    assert main(["evaluate", "x.csv", "--target", "y", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["n"] == 40
    assert "ocmo: warning: x.csv: column 'n' looks like a row id" in err
    assert "--drop leaves it out" in err
    assert "sorted by label" in err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate absent.csv", "absent.csv: No such file"),
        ("evaluate .", "Is a directory"),
        ("evaluate all.csv", "name the label column with --target"),
        ("evaluate all.csv --target staus", "Did you mean 'status'"),
        ("evaluate all.csv --target status", "name the positive label with --positive"),
        (f"{EVALUATE} --metric hmeen", "Did you mean 'hmean'"),
        (f"{EVALUATE} --model logistik", "Did you mean 'logistic'"),
        (f"{EVALUATE} --rule ofo --metric mcc", "OFO optimises F1"),
        (f"{EVALUATE} --delay -1", "--delay must be"),
        (f"{EVALUATE} --hash-bits 99", "from 1 to 30"),
        (f"{EVALUATE} --score risk --model network", "no --model"),
        (f"{EVALUATE} --resume m --rule ofo", "brings its own model"),
        (f"{EVALUATE} --resume all.csv", "not a model saved by ocmo"),
        (f"{EVALUATE} --rule ofo --rule fofo --save m", "keeps one model"),
        ("evaluate all.csv --target status --positive fraud --score note", "line 2: 'u"),
        # With no --target, these would fail differently if the file were read first.
        ("evaluate all.csv --save absent/m", "--save cannot write"),
        ("evaluate all.csv --save all.csv", "would overwrite"),
        ("evaluate all.csv --plot .", "is a folder"),
        ("evaluate all.csv --plot report.doc", "ends in .png"),
        ("predict all.csv all.csv", "not a model saved by ocmo"),
        ("inspect absent", "No such file"),
    ],
)
def test_a_mistake_gets_a_message(capsys, command, cause):
    assert cause in complaint(capsys, command)


def test_a_missing_extra_is_named(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.backend_bases", None)
    assert "'plot' extra" in complaint(capsys, f"{EVALUATE} --plot report.png")


def test_a_failed_prediction_leaves_no_file(capsys):
    ocmo.save(thresholds.Adaptive(), "rule")
    assert "no classifier" in complaint(capsys, "predict rule all.csv -o out.csv")
    assert not Path("out.csv").exists()


def test_predict_writes_no_formula(capsys, tmp_path):
    model, cells = (
        ocmo.ThresholdClassifier(),
        ["=1+1", "+1+1", "-2+3", "@SUM(1)", " =A1", "-5", "+1.5e3", "a=b"],
    )
    model.learn_one({"a": 1.0}, True)
    ocmo.save(model, tmp_path / "model")
    (tmp_path / "in.csv").write_text("=id,a\n" + "".join(f"{cell},1\n" for cell in cells))

    def written(more):
        lines = output(capsys, f"predict {tmp_path}/model {tmp_path}/in.csv --keep =id {more}").splitlines()
        return [line.split(",")[0] for line in lines]

    assert written("") == ["'=id", *(f"'{cell}" for cell in cells[:5]), *cells[5:]]
    assert written("--raw") == ["=id", *cells]
