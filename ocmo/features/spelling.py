"""How people write numbers, dates, truth, names and the absence of a value."""

from __future__ import annotations

import re
import unicodedata
from typing import Literal

# The kinds of column.
NUMBER = "number"
CATEGORY = "category"
TEXT = "text"
TAGS = "tags"
IGNORED = "ignored"
DATES = "dates"

MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil", "\\n"]
) | frozenset(["?", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"])
TRUTH = {"true": 1.0, "yes": 1.0, "t": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "f": 0.0, "n": 0.0}

_GAPS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_CURRENCY = r"(?:\s?[$€£¥₹]\s?)?"


def _number_pattern(point: str, comma: str) -> re.Pattern[str]:
    gap = f"[{comma}{_GAPS}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}}"
    pattern = (
        rf"(?P<sign>[-+]?){_CURRENCY}(?P<late_sign>-?)(?=[{point}]?\d)(?P<whole>{grouped}|\d*)"
        rf"(?:[{point}](?P<part>\d*))?(?:[eE](?P<power>[-+]?\d{{1,9}}))?(?:(?P<percent>\s?%)|{_CURRENCY})"
    )
    return re.compile(pattern.replace(r"\d", "[0-9]"))


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_RESPELT = re.compile(r"(-?[0-9]+)[.,]0|true|false", re.IGNORECASE)
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d(?::?\d\d)?))?"
_DAY = (
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[-. ]+{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
)
DATE = re.compile(rf"(?:{_DAY})(?:,?[ t]{_TIME})?|\d\d?:\d\d:\d\d(?:\.\d+)?", re.IGNORECASE)


def number(text: str, decimal: str) -> float | None:
    """The value of a stripped cell such as "1,234.5", "$12", "(3)" or "45%", or None if it is no number."""
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    match = _NUMBERS[decimal].fullmatch(text.replace("\N{MINUS SIGN}", "-"))
    if not match or (match["sign"] and match["late_sign"]):
        return float(text) if text.isascii() and _INFINITY.fullmatch(text) else None
    whole = match["whole"] if match["whole"].isdigit() else re.sub(r"\D", "", match["whole"])
    power = int(match["power"] or 0) - (2 if match["percent"] else 0)
    return float(f"{match['sign']}{match['late_sign']}0{whole}.{match['part'] or ''}e{power}")


def is_number(text: str) -> bool:
    return number(text, ".") is not None or number(text, ",") is not None


def as_number(text: str, decimal: str | None) -> float:
    """The value of a stripped cell in a column of numbers. A ValueError ends a sentence about the cell."""
    value = TRUTH.get(text.lower(), number(text, decimal or "."))
    if decimal is None and is_number(text) and value != number(text, ","):
        raise ValueError("may have a decimal mark or a thousands separator; name the mark with decimal=")
    if value is not None:
        return value
    if is_number(text):
        raise ValueError(f"is not a number where the decimal mark is {decimal!r}; name it with decimal=")
    raise ValueError(
        "is not a number, as the column's other values are; correct it, or use categorical= or drop="
    )


def as_category(text: str, verbatim: bool) -> str:
    """The one spelling of a stripped cell. A gap in a column makes pandas write 3 as 3.0."""
    if not text.isascii():
        return composed(text, "NFC")
    if verbatim or not (match := _RESPELT.fullmatch(text)):
        return text
    return match[1] or text.lower()


def composed(text: str, form: Literal["NFC", "NFKC"]) -> str:
    """One spelling for text that looks the same, whichever system or word processor wrote it."""
    return unicodedata.normalize(form, text).replace("\N{NO-BREAK SPACE}", " ").replace("\u2019", "'")


def loose(name: str) -> str:
    """What is left of a name without its letter case and its spacing."""
    return re.sub(r"[\s_]+", "", composed(name, "NFKC").casefold())
