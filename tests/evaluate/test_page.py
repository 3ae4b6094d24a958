"""The page in Chromium. Without one these tests are skipped, or with OCMO_TEST_BROWSER=1 they fail."""

import functools
import http.server
import itertools
import json
import os
import re
import shutil
import threading

import pytest

from ocmo.evaluate import progressive
from tests.cli.commands import complaint, output
from tests.evaluate import streams
from tests.evaluate.streams import MARKUP, on_scores, payments

# Each table's cells, by the title of its figure. Of figures with one title, the first.
TABLES = """() => Object.fromEntries(
    [...document.querySelectorAll("figure:has(table)")].reverse().map(figure => [
        figure.querySelector("h3").innerText,
        [...figure.querySelectorAll("tr")].map(row => [...row.cells].map(cell => cell.innerText.trim())),
    ]))"""
# The text that runs into other text, or out of its chart, figure, cell or page.
MISPLACED = """() => {
    const lines = [], faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, range = document.createRange();
        range.selectNodeContents(node);
        for (const box of range.getClientRects()) {
            if (!box.width) continue;
            lines.push([node, box]);
            for (const kind of ["svg", "th, td", "figure", "body"]) {
                const around = node.parentElement.closest(kind)?.getBoundingClientRect();
                if (around && (box.left < around.left - 1 || box.right > around.right + 1
                        || box.top < around.top - 2 || box.bottom > around.bottom + 2))
                    faults.push(`${node.data} leaves its ${kind}`);
            }
        }
    }
    lines.forEach(([node, a], place) => lines.slice(0, place).forEach(([other, b]) => {
        if (node !== other && Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
                && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2)
            faults.push(`${node.data} overlaps ${other.data}`);
    }));
    return faults;
}"""
# The points of a chart's first line, by the numbers that its own grid lines are marked with.
PLOTTED = """figure => {
    const grid = [...figure.querySelectorAll("text[text-anchor=end]")];
    const [[y0, v0], [y1, v1]] = [grid[0], grid.at(-1)].map(
        text => [+text.getAttribute("y"), +text.textContent.replaceAll(",", "")]);
    const line = [...figure.querySelector("svg").querySelectorAll("polyline")].at(-1);
    return [...line.points].map(point => v0 + (point.y - y0) * (v1 - v0) / (y1 - y0));
}"""


@pytest.fixture(scope="module")
def tab():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        (pytest.fail if os.environ.get("OCMO_TEST_BROWSER") == "1" else pytest.skip)(
            "no Chromium on the PATH"
        )
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        # With the page's policy in force, markup that got in would fetch nothing, and so go unnoticed.
        yield browser.new_page(bypass_csp=True)


@pytest.fixture(scope="module")
def show(tab, tmp_path_factory):
    """Opens a page from a server on loopback, and returns what else the browser asked for."""
    folder = tmp_path_factory.mktemp("pages")
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    numbers = itertools.count()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

        def open_page(html):
            name = f"{next(numbers)}.html"
            (folder / name).write_text(html, "utf-8")
            asked.clear()
            tab.emulate_media(media="screen")
            tab.set_viewport_size({"width": 1100, "height": 800})
            tab.goto(url := f"http://127.0.0.1:{server.server_port}/{name}")
            return [other for other in asked if other != url]

        yield open_page
        server.shutdown()


@functools.cache
def made(make):
    return make()


def assert_shown(cells, values):
    """Each cell is its value, rounded as far as it is written."""
    for cell, value in zip(cells, values, strict=True):
        digits = cell.replace(",", "").removesuffix("%")
        half_step = 0.5001 * 10 ** -len(digits.partition(".")[2])
        assert float(digits) == pytest.approx(value * (100 if cell.endswith("%") else 1), abs=half_step)


def numbers_in(text):
    return re.findall(r"(?<![\w.])[-+]?\d[\d,]*(?:\.\d+)?%?", text)


@pytest.mark.parametrize("make", streams.REPORTS)
def test_it_fetches_nothing_and_no_text_overlaps_or_is_cut_off(tab, show, make):
    assert show(made(make).to_html()) == []
    assert tab.locator("script, img").count() == 0
    assert tab.evaluate(MISPLACED) == []
    tab.emulate_media(media="print")
    tab.set_viewport_size({"width": 688, "height": 1000})  # A4, less its margins.
    assert tab.evaluate(MISPLACED) == []


def test_those_checks_see_a_faulty_page(tab, show):
    faults = '<img src="/fetched"><style>h1 {height: 0} td {max-width: 1px} th {width: 100%}</style></body>'
    (request,) = show(made(streams.a_goal).to_html().replace("</body>", faults))
    assert request.endswith("/fetched")
    assert all(any(fault in text for text in tab.evaluate(MISPLACED)) for fault in ("overlaps", "leaves"))


def test_the_commands_page_has_the_figures_of_its_json(tab, show, tmp_path, capsys):
    streams.with_outage(payments()).drop(columns="blocked").to_csv(tmp_path / "payments.csv", index=False)
    command = (
        f"evaluate {tmp_path}/payments.csv --target fraud --time at --label-time known --score-from 5d "
        f"--champion old --champion-threshold 0.5 --json --report {tmp_path}/page.html"
    )
    data = json.loads(output(capsys, command))
    assert show((tmp_path / "page.html").read_text("utf-8")) == []
    champion = data["champion"]
    difference = champion["difference"]
    verdict, evidence = tab.locator("#result p").all_inner_texts()[:2]
    assert_shown(numbers_in(verdict), [data["value"], champion["value"]])
    assert_shown(numbers_in(evidence), [difference["value"], 0.95, difference["low"], difference["high"]])
    assert ("did better" in verdict) == (difference["low"] > 0)

    tables = tab.evaluate(TABLES)
    outcomes = champion, data, data["retuned"], data["fixed"], data["best"]
    for row, one in zip(tables["Decisions"][1:], outcomes, strict=True):
        rates = one["value"], one["precision"], one["recall"], one["alerts"] / len(data["daily"]["day"])
        assert_shown(row[1:], [*rates, *(one["confusion"][cell] for cell in ("tp", "fn", "fp"))])
    for row, one in zip(tables["Ranking"][1:], (champion, data), strict=True):
        assert_shown(row[1:], [one["average_precision"], *one["top_of_day"]["precision"]])
    deciles = zip(*data["calibration"].values(), strict=True)
    for row, decile in zip(tables["Can a score be read as a chance?"][:0:-1], deciles, strict=True):
        assert_shown(row, decile)
    for row, feature in zip(tables["The strongest features"][1:], data["features"], strict=True):
        assert row[0] == feature["name"]
        assert_shown(row[1:], [feature["strength"]])
    for title, values in ("F1", data["history"]["rolling_value"]), ("Alerts by day", data["daily"]["alerts"]):
        chart = tab.locator(f"figure:has(h3:text-is('{title}'))")
        assert chart.evaluate(PLOTTED) == pytest.approx(values, abs=0.003 * max(values))


def test_money_and_a_budget_on_the_page(tab, show):
    report = made(streams.money_with_a_budget)
    show(report.to_html())
    data = report.to_dict()
    spent, saved = data["money"].values()
    paragraphs = tab.locator("#result p").all_inner_texts()
    assert_shown(numbers_in(paragraphs[3]), [spent, saved, abs(data["champion"]["money"]["spent"] - spent)])
    assert_shown(
        numbers_in(paragraphs[4]), [15, *(max(data["daily"][f"{who}alerts"]) for who in ("", "champion_"))]
    )
    assert_shown(numbers_in(paragraphs[5])[::2], data["unlabelled"].values())
    saved = data["daily"]["saved"]
    chart = tab.locator("figure:has(h3:text-is('Money saved by day'))")
    assert chart.evaluate(PLOTTED) == pytest.approx(saved, abs=0.003 * max(saved))


def test_a_comparison_on_the_page_and_its_names_as_text(tab, show):
    comparison = made(streams.comparison)
    show(comparison.to_html())
    assert tab.inner_text(".verdict").startswith(f"{MARKUP} did better than the next best")
    differences = comparison.to_dict()[MARKUP]["differences"].values()
    for row, difference in zip(tab.evaluate(TABLES)["Is it luck?"][1:], differences, strict=True):
        assert_shown(numbers_in(" ".join(row[1:])), difference.values())


def test_many_classes_on_the_page(tab, show):
    report = made(streams.many_classes)
    show(report.to_html())
    data = report.to_dict()
    assert_shown(numbers_in(tab.inner_text(".verdict")), [data["value"]])
    rows = tab.evaluate(TABLES)[f"Each class, by {report.name}"][1:]
    assert {name for name, *_ in rows} == set(data["classes"])
    for name, *cells in rows:
        assert_shown(
            cells, [data["classes"][name][figure] for figure in ("events", "f1", "precision", "recall")]
        )


@pytest.mark.parametrize(
    ("metric", "ours", "theirs", "verdict"),
    [
        ("f1", "old", "risk", "did worse than"),
        ("cost@fp=1,fn=4", "risk", "old", "did better than"),
        ("cost@fp=1,fn=4", "old", "risk", "did worse than"),
        ("alert_rate=0.2", "risk", "old", "its recall was"),
        (
            "recall@precision=0.8",
            "risk",
            "blocked",
            "kept to the goal's limit, and the present system missed it",
        ),
    ],
)
def test_the_verdict_knows_which_way_is_better(metric, ours, theirs, verdict):
    frame = payments()[["risk", "old", "blocked", "fraud"]]
    assert verdict in progressive(on_scores(ours, metric), frame, target="fraud", champion=theirs).to_html()


def test_with_no_positive_there_is_no_verdict():
    assert "nothing to judge by" in made(streams.one_event).to_html()


def test_the_page_is_returned_and_written(tmp_path, capsys):
    report = made(streams.a_goal)
    assert report.to_html(path := tmp_path / "page.html") == path.read_text("utf-8") == report.to_html()
    assert "would overwrite" in complaint(capsys, f"evaluate {path} --target y --report {path}")


@pytest.mark.parametrize("make", [streams.a_long_metric_name, streams.money_with_a_budget])
def test_the_plots_names_neither_overlap_nor_leave_it(tmp_path, make):
    figure = made(make).plot(tmp_path / "plot.png")
    labels = [axis.label for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)]
    texts = [text for text in (*labels, *figure.texts, *figure.legends[0].get_texts()) if text.get_text()]
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in texts]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
