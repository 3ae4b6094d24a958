"""What to keep in mind when reading a report, in any of its forms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ocmo.common.text import printable
from ocmo.evaluate.figures import Champion, ClassFigures, Figures


def caveats(reports: Sequence[Any]) -> list[str]:
    first = reports[0]
    found = []
    if first.skipped:
        found.append(
            f"The {first.skipped:,} events before these were decided and learned, but are not counted."
        )
    if first.unlabelled:
        found.append(_of_unlabelled(reports))
    if isinstance(first, Figures) and first.champion:
        found.extend(_of_champion(first.champion))
    names_by_note: dict[str, list[str]] = {}
    for report in reports:
        if report.note:
            names_by_note.setdefault(report.note, []).append(printable(report.name))
    return found + [
        note if len(names) == len(reports) else f"{', '.join(names)}: {note}"
        for note, names in names_by_note.items()
    ]


def _of_unlabelled(reports: Sequence[Any]) -> str:
    first = reports[0]
    events = first.unlabelled["events"]
    text = f"{events:,} events ({events / first.n:.0%}) have no label"
    if isinstance(first, ClassFigures):
        return f"{text}, and are left out of the figures."
    alerts = ", ".join(
        f"{report.unlabelled['alerts']:,}" + f" by {printable(report.name)}" * (len(reports) > 1)
        for report in reports
    )
    free = " They are left out of the money too." if first.money else ""
    return f"{text}. The alerts on them ({alerts}) count as alerts, but as neither right nor wrong.{free}"


def _of_champion(champion: Champion) -> Iterator[str]:
    column = repr(champion.column)
    if champion.kind == "re-tuned scores":
        handicap = f" It had none yet for the first {champion.untrained:,} events, and so raised no alerts."
        yield (
            f"No threshold was given for the scores in {column}, so they got one that is re-tuned as labels "
            f"come.{handicap if champion.untrained else ''} Give the real one with --champion-threshold (in "
            "Python champion_threshold=)."
        )
    elif not champion.alerts:
        yield f"The column {column} has no alert at all. Check that it is read as you mean it."
    if champion.blank:
        yield f"The column {column} is blank for {champion.blank:,} events, which count as no alert."
