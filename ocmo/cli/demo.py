"""`ocmo demo`: plain river beside ocmo, on made-up payments whose frauds are reported late."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ocmo.cli._payments import DAYS, WINDOW, Payment, made_up_payments, write_csv
from ocmo.common.text import aligned_columns

if TYPE_CHECKING:
    from ocmo.evaluate import Comparison

_PAYMENTS_FILE = "demo-payments.csv"
_REPORT_FILE = "demo-report.html"


def register(commands: Any) -> None:
    summary = "compare plain river with ocmo on made-up payments; needs no download"
    parser = commands.add_parser("demo", help=summary, description=summary)
    parser.add_argument(
        "--metric", default="f1", help="what to optimise, such as f2, hmean or mcc (default: f1)"
    )
    parser.add_argument(
        "--output",
        metavar="FOLDER",
        type=Path,
        help=f"where to write {_PAYMENTS_FILE} and {_REPORT_FILE} (default: a new temporary folder)",
    )
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    payments = made_up_payments()
    _introduce(payments)  # Before the library loads, which takes seconds.
    models = _models(options.metric)
    folder = options.output or Path(tempfile.mkdtemp(prefix="ocmo-demo-"))
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(payments, folder / _PAYMENTS_FILE)

    reports = _compare(models, payments, options.metric)
    print(_summary(reports, options.metric))
    reports.to_html(folder / _REPORT_FILE)
    print(f"\nThe payments are in {folder / _PAYMENTS_FILE}")
    print(f"For the full report, open {(folder / _REPORT_FILE).resolve().as_uri()}")


def _introduce(payments: list[Payment]) -> None:
    frauds = [payment for payment in payments if payment.fraud]
    first = frauds[0]
    print(
        f"This data is made up: {len(payments):,} card payments over {DAYS} days, with {len(frauds)} frauds.",
        "Each is decided at once. A fraud is reported days later, and a good payment never is.",
        "",
        f"  {first.at:%b %d %H:%M}  payment {first.payment}: card {first.card}, shop {first.shop}, "
        f"{first.channel}, {first.amount:.2f}",
        f"  {first.reported_at:%b %d %H:%M}  {first.payment} is reported as fraud",
        "",
        "Four models start untrained: river's logistic regression, the same with a learned threshold,",
        "and two of ocmo's. The first run also compiles ocmo's code, which takes a while.",
        "",
        sep="\n",
        flush=True,
    )


def _models(metric: str) -> dict[str, Any]:
    from river import compose, linear_model, preprocessing

    from ocmo import ThresholdClassifier, cpe, thresholds

    numbers = compose.Select("amount") | preprocessing.StandardScaler()
    ids = compose.Select("card", "shop", "channel") | preprocessing.OneHotEncoder(drop_zeros=True)
    river_model = (numbers + ids) | linear_model.LogisticRegression()
    return {
        "river at 0.5": ThresholdClassifier(river_model, rule=thresholds.Fixed(0.5)),
        "river with ocmo's threshold": ThresholdClassifier(river_model.clone(), metric),
        "ocmo's Logistic": ThresholdClassifier(metric=metric),
        "ocmo's Boosted": ThresholdClassifier(cpe.Boosted(), metric),
    }


def _compare(models: dict[str, Any], payments: list[Payment], metric: str) -> Comparison:
    import pyarrow

    from ocmo.evaluate import progressive

    table = pyarrow.Table.from_pylist([payment._asdict() for payment in payments]).drop_columns("payment")
    return progressive(
        models,
        table,
        metric,
        target="fraud",
        time="at",
        label_time="reported_at",
        window=WINDOW,
        missing=False,
    )


def _summary(reports: Comparison, metric: str) -> str:
    rows = [["", metric, "precision", "recall", "frauds caught", "false alarms"]]
    for name, report in reports.items():
        counts = report.confusion
        rates = (f"{rate:.3f}" for rate in (report.value, counts.precision, counts.recall))
        rows.append([name, *rates, f"{counts.tp:,.0f}", f"{counts.fp:,.0f}"])
    return aligned_columns(rows)
