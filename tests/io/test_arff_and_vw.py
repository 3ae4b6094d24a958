import pytest

import ocmo
from ocmo.io.source import Source
from tests.cli.commands import output
from tests.io.files import as_file, events, fails, warned

HEADER = """% A comment
@relation shop
@attribute size numeric
@attribute 'shoe colour' {red,'dark, blue'}
@attribute zone {1,2,3}
@attribute class {no,yes}
@data
"""
DENSE = HEADER + "1.5,red,3,no\n?,'dark, blue',1,yes\n"
SPARSE = HEADER + "{0 1.5, 2 3}\n{0 ?,1 'dark, blue',3 yes}\n"
EVENTS = [
    ({"size": 1.5, "shoe colour": "red", "zone": "3"}, False),
    ({"shoe colour": "dark, blue", "zone": "1"}, True),
]
VW = "-1 |f 3:0.5 word word\n1 'id7|f:2 3:1.5 |g colour:red | bare\n"
VW_EVENTS = [({"f^3": 0.5, "f^word": 2.0}, False), ({"f^3": 3.0, "g^colour^red": 1.0, "bare": 1.0}, True)]

DIALECTS = {
    "Weka": str,
    "upper case": lambda text: text.replace("@attribute", "@ATTRIBUTE").replace("@data", "@DATA"),
    "tabs in the header": lambda text: text.replace("@attribute ", "@attribute\t").replace(" {", "\t{"),
    "double quotes": lambda text: text.replace("'", '"'),
    "comments": lambda text: text.replace("@data\n", "@data\n%\n\n% it's, here\n") + "% done\n",
    "a comment after a row": lambda text: text.rstrip() + " % last\n",
    "KEEL": lambda text: text.replace("numeric", "real[0.0, 9.0]").replace(
        "@data", "@inputs size\n@outputs class\n@data"
    ),
    "spaces after commas": lambda text: text.replace(",r", ", r").replace(",'", ", '"),
    "CRLF and a mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("text", [DENSE, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_arff_dialects(text, dialect):
    assert events(DIALECTS[dialect](text), "class") == EVENTS


def test_dense_arff_as_moa_writes_it_or_with_tabs():
    assert events(DENSE.replace("no\n", "no,\n").replace("yes\n", "yes,\n"), "class") == EVENTS
    assert events(HEADER + "1.5\tred\t3\tno\n? 'dark, blue' 1 yes\n", "class") == EVENTS


def test_arff_strings_dates_and_a_long_header(small_blocks):
    header = "@relation r\n" + "".join(f"@attribute w{n} {{0,1}}\n" for n in range(99))
    assert events(header + "@data\n{7 1,98 1}\n{}\n", "w98") == [({"w7": 1.0}, True), ({}, False)]
    text = "@relation r\n@attribute a string\n@attribute at date 'yyyy-MM-dd'\n@data\n"
    text += "'it\\'s 5%\\n\"x\"',2025-03-01\n"
    ((x, _),) = events(text, dates=True)
    assert (x["a"], x["at"].month) == ('it\'s 5% "x"', 3)


def test_sparse_arff_takes_the_options_of_a_table():
    assert events(SPARSE, "class", drop=["size", "zone"])[0][0] == {"shoe colour": "red"}
    assert events(SPARSE, "class", categorical="size")[0][0]["size"] == "1.5"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DENSE + "1,red\n", "line 10: the header has 4 columns"),
        (SPARSE + "{9 1}\n", "line 10: expected .* below 4"),
        (SPARSE + "{0 1,0 2}\n", "line 10: expected .* each index once"),
        (SPARSE + "{0 1}, {5}\n", "line 10: .* no weight"),
        (SPARSE + "{0 inf}\n", "line 10: .*finite"),
        (DENSE.replace("numeric", "relational"), "line 3: expected @data, or an @attribute that is numeric"),
        (HEADER.replace("@data", ""), "without @data"),
    ],
    ids=range(7),
)
def test_arff_faults(text, cause):
    fails(cause, text, "class")


def test_vowpal_wabbit():
    assert events(VW) == events(VW.replace("'id7", "1 id7")) == VW_EVENTS
    assert events("| a\n|f b:2\n") == [({"a": 1.0}, None), ({"f^b": 2.0}, None)]
    assert [y for _, y in events("1,3 | a\n2 | b\n", task="multilabel")] == [[1, 3], [2]]
    assert next(iter(Source(as_file(VW), keep="tag"))).kept["tag"].tolist() == ["", "id7"]
    assert warned("importance weights", "1 2.5 | a\n") == [({"a": 1.0}, True)]
    assert events("1 2.5 | a\n", weight="weight") == [({"a": 1.0}, True, {"w": 2.5})]
    fails("line 3: expected a plain label", VW + "1:0.5 2:1 | a\n")
    fails("line 3: .*finite", VW + "1 | a:1e999\n")


def test_a_table_with_bars_is_no_vowpal_wabbit():
    assert events("1 | red cab | 5\n0 | blue van | 6\n", 1)[0] == ({"2": "red cab", "3": 5.0}, True)
    assert events("label|note\n1|a b\n", "label") == [({"note": "a b"}, True)]


@pytest.mark.parametrize(
    ("text", "options"), [(VW, ""), (SPARSE, "--target class"), (DENSE, "--target class")], ids=range(3)
)
def test_from_a_file_to_predictions(capsys, tmp_path, monkeypatch, text, options):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new").write_text(text)
    (tmp_path / "old").write_text(text + text.removeprefix(HEADER) * 200)
    output(capsys, f"evaluate old {options} --save model")
    decisions = [line.split(",")[1] for line in output(capsys, "predict model new").split()[1:]]
    assert decisions == (["no", "yes"] if options else ["-1", "1"])
    model = ocmo.ThresholdClassifier()
    for X, y in ocmo.io.read_batches("old", "class" if options else None, rows=77):
        model.learn_many(X, y)
    for x, _ in ocmo.io.read("new"):
        x.pop("class", None)
        assert ocmo.load("model").score_one(x) == pytest.approx(model.score_one(x))
