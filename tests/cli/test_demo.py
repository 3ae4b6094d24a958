import html
import re
import subprocess
import sys

import ocmo
from ocmo.cli import main
from ocmo.cli._payments import WINDOW, made_up_payments, write_csv


def test_the_demo_shows_a_gain_and_writes_its_page(capsys, tmp_path):
    assert main(["demo", "--output", str(tmp_path / "new")]) == 0
    printed = capsys.readouterr().out
    rows = re.findall(r"^((?:river|ocmo).*?)  +(\S+)", printed, re.MULTILINE)
    plain, wrapped, linear, boosted = (float(f1) for _, f1 in rows)
    assert plain + 0.1 < min(wrapped, linear)
    assert max(wrapped, linear) + 0.1 < boosted

    page = tmp_path / "new" / "demo-report.html"
    assert printed.endswith(f"{page.resolve().as_uri()}\n")
    text = html.unescape(page.read_text(encoding="utf-8"))
    assert all(name in text and f1 in text for name, f1 in rows)


def test_the_first_line_says_the_data_is_made_up_before_the_library_loads():
    code = "import sys; sys.modules.update(river=None, numba=None); from ocmo.cli import main; main(['demo'])"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.startswith("This data is made up")


def test_only_frauds_are_reported_and_within_the_window(tmp_path):
    payments = made_up_payments()
    assert [payment.at for payment in payments] == sorted(payment.at for payment in payments)
    for payment in payments:
        assert payment.fraud == (payment.reported_at is not None)
        assert not payment.fraud or payment.at < payment.reported_at <= payment.at + WINDOW

    write_csv(payments, tmp_path / "payments.csv")
    rows = ocmo.io.read(tmp_path / "payments.csv", "fraud", drop=["payment", "at", "reported_at"])
    assert [(x["amount"], y) for x, y in rows] == [(payment.amount, payment.fraud) for payment in payments]


def test_a_misspelt_metric_is_no_traceback_and_writes_nothing(capsys, tmp_path):
    assert main(["demo", "--metric", "hmeen", "--output", str(tmp_path)]) == 1
    assert "Did you mean 'hmean'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
