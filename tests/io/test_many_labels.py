"""The layouts in which files keep many labels a row."""

import pytest

from tests.cli.commands import output
from tests.io.files import events, fails, jsonl, parquet, workbook

FLAGS = [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
NAMES = ["is_a", "is_b", "is_c"]
BY_NAME = [({"x": 5.0}, y) for y in (["is_a", "is_c"], [], ["is_b"])]
ROWS = [{"x": 5} | dict(zip(NAMES, flags, strict=True)) for flags in FLAGS]
CSV = "x,is_a,is_b,is_c\n5,1,0,1\n5,0,0,0\n5,0,1,0\n"
ARFF = "@relation 'r: -C -3'\n@attribute x real\n" + "".join(f"@attribute {name} {{0,1}}\n" for name in NAMES)
FILES = {
    "csv": CSV,
    "jsonl": jsonl(ROWS),
    "parquet": parquet(ROWS),
    "xlsx": workbook([list(ROWS[0]), *([5, *map(bool, flags)] for flags in FLAGS)]),
    "dense arff": ARFF + "@data" + CSV[CSV.index("\n") :],
    "sparse arff": ARFF + "@data\n{0 5,1 1,3 1}\n{0 5}\n{0 5,2 1}\n",
}


@pytest.mark.parametrize("target", [NAMES, "is_a, IS_B,is_c", "is_*"])
@pytest.mark.parametrize("format", FILES)
def test_a_column_for_each_label(format, target):
    assert events(FILES[format], target, task="multilabel") == BY_NAME


def test_meka_and_mulan_name_the_labels_themselves(tmp_path):
    assert events(FILES["sparse arff"], task="multilabel") == BY_NAME
    labels = "".join(f'<label name="{name}"></label>' for name in NAMES)
    (tmp_path / "r.xml").write_text(f'<labels xmlns="http://mulan.sourceforge.net/labels">{labels}</labels>')
    assert events(CSV, str(tmp_path / "r.xml"), task="multilabel") == BY_NAME


def test_faults_in_columns_of_labels():
    fails("line 5: the column 'is_b' .* 0 or 1, got '2'", CSV + "5,0,2,0\n", "is_*", task="multilabel")
    fails("line 5: the label 'is_c' is missing", CSV + "5,0,1,\n", "is_*", task="multilabel")
    fails("no column 'is_d'", CSV, "is_a,is_d", task="multilabel")
    fails("needs task='multilabel'", CSV, "is_a,is_b")


def test_a_saved_model_knows_its_columns_of_labels(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(CSV)
    (tmp_path / "b.csv").write_text("x\n5\n")
    assert "3 classes" in output(capsys, "evaluate a.csv --target is_* --task multilabel --save m")
    assert "3 classes" in output(capsys, "evaluate a.csv --resume m")
    assert "is_a, is_b, is_c" in output(capsys, "inspect m")
    assert (
        output(capsys, "predict m a.csv").splitlines()[:2] == output(capsys, "predict m b.csv").splitlines()
    )


@pytest.mark.parametrize(
    "content",
    [
        jsonl({"x": 5, "y": flags} for flags in FLAGS),
        jsonl({"x": 5, "y": list(map(bool, flags))} for flags in FLAGS),
        parquet([{"x": 5, "y": list(map(float, flags))} for flags in FLAGS]),
        "x;y\n5;[1, 0, 1]\n5;[0, 0, 0]\n5;[0, 1, 0]\n",
        "x,y\n5,[1 0 1]\n5,[0 0 0]\n5,[0 1 0]\n",
        "1,0,1 1:5\n0,0,0 1:5\n0,1,0 1:5\n",
    ],
    ids=["json", "json booleans", "parquet", "a list as text", "numpy's text", "libsvm"],
)
def test_vectors_of_zeros_and_ones(content):
    assert [y for _, y in events(content, "y", task="multilabel")] == [[0, 2], [], [1]]


def test_lists_of_the_labels_0_and_1_are_no_vectors():
    lists = [[0, 1], [1], []]
    assert [y for _, y in events(jsonl({"y": y} for y in lists), "y", task="multilabel")] == lists


def test_a_vector_of_another_length_is_refused(small_blocks):
    content = jsonl({"y": y} for y in [*FLAGS * 50, [0, 1]])
    fails("line 151: the labels are vectors of 3", content, "y", task="multilabel")


def test_the_counts_that_start_an_extreme_classification_file_are_skipped():
    assert events("2 9 4\n1,3 8:2\n 0:1\n", task="multilabel") == [({8: 2.0}, [1, 3]), ({0: 1.0}, [])]
    fails("line 3", "2 9 4\n1,3 8:2\n1 x\n", task="multilabel", format="libsvm")
