"""Files, commands and consumers."""

import csv
import io
import json

import pandas as pd
import pytest

import ocmo
from ocmo import MultiClassClassifier, MultiLabelClassifier
from ocmo.consumers import LabelJoiner
from ocmo.evaluate import progressive
from tests.cli.commands import complaint, output
from tests.helpers import refused
from tests.many.streams import NAMES, class_rows, events_for, label_rows, served_late


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, _ = class_rows(1500)
    pd.DataFrame(X, columns=list("abcd")).assign(label=y).to_csv("classes.csv", index=False)
    X, y, _ = label_rows(600)
    lists = [row.nonzero()[0].tolist() for row in y]
    frame = pd.DataFrame(X, columns=list("abcd")).assign(label=lists)
    frame.to_json("labels.jsonl", orient="records", lines=True, double_precision=15)
    frame.to_parquet("labels.parquet")
    frame.to_csv("brackets.csv", index=False)
    frame.assign(label=[";".join(map(str, own)) for own in lists]).to_csv("labels.csv", index=False)
    cells = (" ".join(f"{column}:{value}" for column, value in enumerate(row, 1)) for row in X.tolist())
    lines = (f"{','.join(map(str, own))} {row}\n" for own, row in zip(lists, cells, strict=True))
    (tmp_path / "labels.svm").write_text("".join(lines))


def test_a_file_of_classes_from_report_to_predictions(capsys):
    X, y, _ = class_rows(1500)
    expected = progressive(model := MultiClassClassifier(), (X, y))
    report = output(
        capsys, "evaluate classes.csv --target label --task multiclass --save model --plot curve.png"
    )
    assert f"{expected.value:.4f}" in report
    assert all(name in report and name in output(capsys, "inspect model") for name in NAMES)
    rows = list(csv.reader(output(capsys, "predict model classes.csv").splitlines()))
    assert [row[rows[0].index("decision")] for row in rows[1:]] == model.steady().predict_many(X).tolist()
    output(capsys, "evaluate classes.csv --resume model --save model")
    assert ocmo.load("model").stats()["events"] == 3000


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.parquet"])
def test_a_list_where_one_value_is_needed_names_the_way_forward(capsys, name):
    assert "--task multilabel" in complaint(capsys, f"evaluate {name} --target label")
    pd.DataFrame({"y": [0, 1], "w": [None, ["heavy"]]}).to_parquet("weights")
    assert "row 2: column 'w' holds list" in complaint(capsys, "evaluate weights --target y --weight w")


@pytest.mark.parametrize(
    "name", ["labels.jsonl", "labels.parquet", "labels.csv", "brackets.csv", "labels.svm"]
)
def test_a_list_of_labels_in_each_format(capsys, name):
    X, y, _ = label_rows(600)
    model = MultiLabelClassifier(metric="micro_f1")
    model.learn_many(X, y)
    output(
        capsys, f"evaluate {name} {'--target label' * (name != 'labels.svm')} --metric micro_f1 --save model"
    )
    assert {int(label): cells for label, cells in ocmo.load("model").confusion.items()} == model.confusion
    rows = list(csv.DictReader(output(capsys, f"predict model {name}").splitlines()))
    expected = [set(map(str, row.nonzero()[0])) for row in model.predict_many(X)]
    assert [set(row["decision"].split(";")) - {""} for row in rows] == expected


def test_a_third_class_is_told_both_ways_forward(capsys):
    said = complaint(capsys, "evaluate classes.csv --target label")
    assert "--positive" in said
    assert "--task multiclass" in said
    assert "--task multilabel" in complaint(capsys, "evaluate labels.svm")


def test_a_column_of_ids_names_the_limit(capsys):
    assert "limit of 1,000 classes" in complaint(capsys, "evaluate classes.csv --target a --task multiclass")


@pytest.mark.parametrize("template", [MultiClassClassifier(), MultiLabelClassifier()])
def test_the_joiner_learns_what_was_served_and_resumes(template):
    events, twin = events_for(template, 300), template.clone()
    expected, joiner, decisions = (
        served_late(twin, events, 5),
        LabelJoiner(template.clone(), 50, wait=False),
        [],
    )
    for row, (x, _) in enumerate(events):
        if row >= 5:
            joiner.label(row - 5, events[row - 5][1], row)
        decisions.append(joiner.decide(row, x, row).label)
        if row % 100 == 50:
            ocmo.save(joiner, "joiner")
            joiner = ocmo.load("joiner")
    assert decisions == expected
    with refused(joiner, "no one threshold"):
        joiner.pin(0.5)


@pytest.mark.parametrize(
    ("task", "template"), [("multiclass", MultiClassClassifier()), ("multilabel", MultiLabelClassifier())]
)
def test_consume(capsys, monkeypatch, task, template):
    messages = []
    for row, (x, y) in enumerate(events := events_for(template, 600)):
        y = [label for label in y if y[label]] if isinstance(y, dict) else y
        messages += [{"id": row, "at": row, "x": x}, {"id": row, "at": row, "y": y}]
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(map(json.dumps, messages)).encode()))
    )
    lines = output(
        capsys, f"consume --log-level error --window 5 --task {task} --checkpoint state"
    ).splitlines()
    score = ocmo.metrics.Macro("f1")
    for (_, y), line in zip(events, lines, strict=True):
        score.update(y, json.loads(line)["label"])
    assert score.get() > 0.4
    assert "600" in output(capsys, "inspect state")
