"""Times as people write them, in files, in messages and in Python."""

import datetime
import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest

import ocmo
from ocmo.cli import main
from ocmo.common.checks import RowError
from ocmo.common.times import TimeReader, parse_time
from ocmo.consumers import LabelJoiner, backfill, consume
from ocmo.io.source import Source

START = datetime.datetime(2025, 3, 10, 9, 30, tzinfo=datetime.UTC)
MOMENTS = [START + datetime.timedelta(hours=n) for n in range(120)]
SECONDS = [moment.timestamp() for moment in MOMENTS]
PATTERNS = [
    "%m/%d/%Y %H:%M",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%y %I:%M %p",
    "%d/%m/%y %H:%M",
    "%d.%m.%Y, %H:%M",
    "%d-%m-%Y %H:%M",
    "%Y/%m/%d %H:%M",
    "%a %b %d %H:%M:%S %Y",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%d/%b/%Y:%H:%M:%S %z",
    "%B %d, %Y %I:%M %p",
    "%d-%b-%y %H:%M",
    "%Y-%m-%d %H:%M:%S UTC",
]
IN_UNITS = {
    "s": SECONDS,
    "ms": [int(at) * 10**3 for at in SECONDS],
    "us": [int(at) * 10**6 for at in SECONDS],
    "ns": [int(at) * 10**9 for at in SECONDS],
    "excel": [at / 86_400 + 25_569 for at in SECONDS],
}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def column(cells, **options):
    return TimeReader(**options).column(np.array(cells, object))[0].tolist()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_column_that_reads_only_one_way_is_read(pattern):
    assert column([moment.strftime(pattern) for moment in MOMENTS]) == SECONDS


@pytest.mark.parametrize("unit", IN_UNITS)
def test_numbers_are_read_in_the_unit_given(unit):
    assert column(list(map(str, IN_UNITS[unit])), unit=unit) == SECONDS
    assert TimeReader(unit=unit).column(np.array(IN_UNITS[unit]))[0].tolist() == SECONDS


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Mon Mar 10 2025 10:30:00 GMT+0100 (Central European Time)", {}),
        ("10/03/2025 09:30", {"format": "dmy"}),
        ("25/03/10 09:30", {"format": "ymd"}),
        ("2025-03-10T09:30Z", {"format": "%d/%m/%Y"}),
        (202503100930, {"format": "%Y%m%d%H%M"}),
        ("45726,3958333333", {"unit": "excel"}),
        ("1,741,599,000,000", {"unit": "auto"}),
    ],
)
def test_odd_spellings(text, options):
    assert TimeReader(**options).one(text) == SECONDS[0]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["03/04/2025", "03/05/2025"], "day or its month first.*time_format="),
        (["03/14/2025", "03/15/2025", "15/03/2025"], "in the order mdy.*'15/03/2025'"),
        (["25/03/10", "25/03/11"], "year first or last"),
        (["March 2025"], "whole date"),
        (["14 March"], "whole date"),
        (["10:30"], "whole date"),
        (["Fri Mar 14 10:00:00 CST 2025"], "zone as UTC or an offset"),
        (["1.7416E+12"], "lost digits"),
    ],
)
def test_what_cannot_be_known_is_refused(cells, cause):
    with pytest.raises(RowError, match=cause):
        column(cells)


@pytest.mark.parametrize("options", [{"format": "dd/MM/yyyy"}, {"format": "%Q"}, {"unit": "weeks"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"time_{next(iter(options))}= must be"):
        TimeReader(**options)


@pytest.mark.parametrize("given", [None, *IN_UNITS])
@pytest.mark.parametrize("unit", IN_UNITS)
def test_a_wrong_unit_never_passes_silently(unit, given):
    doubts = []
    column(IN_UNITS[unit], unit=given, warn=doubts.append)
    is_fine = unit == (given or "s") or (unit, given) == ("excel", "s")
    assert ["--time-unit" in doubt for doubt in doubts] == ([] if is_fine else [True])


def test_a_date_in_digits_is_doubted_and_a_counter_is_not():
    with pytest.warns(UserWarning, match="date in digits.*--time-format"):
        column(["20250310", "20250311"])
    assert column(list(range(0, 10**5, 10**4)), unit="auto") == list(range(0, 10**5, 10**4))


def table(times):
    scores = np.random.default_rng(0).random(len(times))
    return pd.DataFrame({"id": range(len(times)), "at": times, "p": scores, "y": scores > 0.6})


def evaluated(folder, capsys, times, options):
    table(times).to_csv(folder / "log.csv", index=False)
    command = (
        f"evaluate {folder}/log.csv --target y --score p --time at --json --save {folder}/model {options}"
    )
    assert main(command.split()) == 0
    output, said = capsys.readouterr()
    report = json.loads(output)
    return (report["confusion"], len(report["daily"]["day"])), said


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (IN_UNITS["ms"], ""),
        (IN_UNITS["us"], ""),
        (IN_UNITS["excel"], "--time-unit excel"),
        ([moment.strftime("%d/%m/%Y %H:%M") for moment in MOMENTS], ""),
        ([moment.strftime("%Y%m%d%H%M") for moment in MOMENTS], "--time-format %Y%m%d%H%M"),
    ],
)
def test_a_daily_cap_binds_however_times_are_written(tmp_path, capsys, times, options):
    cap = "--metric alerts=3/1d"
    expected = evaluated(tmp_path, capsys, SECONDS, cap)
    assert evaluated(tmp_path, capsys, times, f"{cap} {options}") == expected


def test_a_bare_window_is_in_the_unit_of_the_times(tmp_path, capsys):
    (expected, _), _ = evaluated(tmp_path, capsys, SECONDS, "--window 5h")
    with warnings.catch_warnings(action="always"):
        (confusion, _), said = evaluated(tmp_path, capsys, IN_UNITS["ms"], "--window 18000000")
    assert confusion == expected
    assert "looks like milliseconds" in said


def test_predict_reads_dates_in_the_order_that_training_found(tmp_path, capsys):
    evaluated(tmp_path, capsys, [at.strftime("%d/%m/%Y %H:%M") for at in MOMENTS], "--metric alerts=3/1d")
    outputs = []
    for pattern in "%d/%m/%Y %H:%M", "%Y-%m-%d %H:%M":
        times = [(at + datetime.timedelta(days=22)).strftime(pattern) for at in MOMENTS]
        table(times).to_csv(tmp_path / "april.csv", index=False)
        assert main(["predict", f"{tmp_path}/model", f"{tmp_path}/april.csv"]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]


def new_model(metric="f1"):
    return ocmo.ThresholdClassifier(ocmo.cpe.Precomputed("p"), metric)


def new_joiner(window=datetime.timedelta(hours=5)):
    return LabelJoiner(new_model(), window, False, wait=True)


def waiting_after(times, joiner, **options):
    """How many events wait at the end, in a consumer."""
    messages = [{"id": n, "at": at, "x": {"p": 0.5}} for n, at in enumerate(times)]
    return consume(joiner, messages, io.BytesIO(), **options)[""].stats()["pending"]


@pytest.mark.parametrize("times", [SECONDS, IN_UNITS["ms"], [moment.ctime() for moment in MOMENTS]])
def test_python_and_the_consumer_read_times_alike(times, caplog):
    joiner = ocmo.from_bytes(ocmo.to_bytes(new_joiner()))
    for n, at in enumerate(times):
        joiner.decide(n, {"p": 0.5}, at)
    assert joiner.stats()["pending"] == waiting_after(times, new_joiner()) == 6
    assert "looks like" not in caplog.text


@pytest.mark.parametrize("unit", ["ms", "excel"])
def test_python_and_the_consumer_doubt_a_unit_alike(unit, caplog):
    new_joiner(18_000).decide(0, {"p": 0.5}, IN_UNITS[unit][0])
    waiting_after(IN_UNITS[unit][:2], new_joiner(18_000))
    assert sum("--time-unit" in message for message in caplog.messages) == 2
    assert waiting_after(IN_UNITS[unit], new_joiner(18_000), time_unit=unit) == 6


def test_a_consumer_says_at_once_that_it_will_need_the_order_of_day_and_month(caplog):
    times = [moment.strftime("%m/%d/%Y %H:%M") for moment in MOMENTS]
    assert waiting_after(times[-20:], new_joiner()) == 6
    assert "will be refused unless --time-format" in caplog.text
    assert waiting_after(times[:20], new_joiner(), time_format="mdy") == 6


def test_a_budget_doubts_milliseconds():
    with pytest.warns(UserWarning, match="look like milliseconds"):
        new_model("alerts=3/1d").serve_one({"p": 0.5}, at=IN_UNITS["ms"][0])
    assert parse_time(IN_UNITS["ms"][0]) == IN_UNITS["ms"][0]


def test_progressive_and_backfill_read_milliseconds(tmp_path):
    window = datetime.timedelta(hours=5)
    reports = [
        ocmo.evaluate.progressive(new_model(), table(times), target="y", time="at", window=window)
        for times in (SECONDS, IN_UNITS["ms"])
    ]
    assert reports[0].to_dict()["confusion"] == reports[1].to_dict()["confusion"]
    table(IN_UNITS["ms"]).to_csv(tmp_path / "log.csv", index=False)
    columns = {"target": "y", "time": "at", "id": "id", "window": window, "as_of": "13 March 2025"}
    models = backfill(new_model(), tmp_path / "log.csv", tmp_path / "out", workers=1, **columns)
    assert (models[""].stats()["events"], models.reading["time_unit"]) == (63, "auto")


def test_a_feature_of_dates_is_read_in_live_events_as_in_its_file():
    source = Source(io.BytesIO(b"born,y\n03/04/1990,0\n25/04/1990,1\n"), "y", dates=True)
    (chunk,) = source
    reader = ocmo.from_bytes(ocmo.to_bytes(ocmo.features.Reader.like(source.reading)))
    expected = {"born": datetime.datetime(1990, 4, 3)}
    assert next(iter(chunk.X.events())) == reader.transform_one({"born": "03/04/1990"}) == expected


def test_a_label_time_may_be_blank_in_any_spelling():
    content = b"at, known, p, y\n1, 2, .9, 1\n2, , .1, 0\n3, NULL, .1, 0\n"
    chunks = ocmo.io.read_batches(io.BytesIO(content), "y")
    timing = {"time": "at", "label_time": "known", "window": 5, "missing": False}
    assert ocmo.evaluate.progressive(new_model(), chunks, **timing).n == 3
