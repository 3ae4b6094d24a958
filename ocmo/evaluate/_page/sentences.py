"""The result in plain sentences, and what to keep in mind when reading it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ocmo.common.text import count
from ocmo.common.times import DAY
from ocmo.evaluate._page import words
from ocmo.evaluate._page.words import PRESENT, counted, figure_of, money, percent
from ocmo.evaluate.figures import (
    ClassFigures,
    Difference,
    Figures,
    leader,
    meets_goal,
    merit_name,
    merit_of,
    ranked,
    sign_of,
)
from ocmo.metrics import AlertBudget, Goal, Metric
from ocmo.metrics.names import name_of, within_budget


def scope(report: Any) -> str:
    events = counted(report.n, "event")
    if words.has_dates(report):
        first, last = (words.date(report.daily["day"][end]) for end in (0, -1))
        events += f" on {first}" if first == last else f" from {first} to {last}"
    if isinstance(report, ClassFigures):
        return f"{events}, in {counted(len(report.classes), 'class')}. Judged by {name_of(report.metric)}."
    cells = report.confusion
    share = (cells.tp + cells.fn) / cells.total if cells.total else 0.0
    return f"{events}, of which {percent(share)} are positive. Judged by {name_of(report.metric)}."


def result(reports: Sequence[Any]) -> list[str]:
    """Paragraphs about the best model. The first is the verdict."""
    report = leader(reports)
    is_many = isinstance(report, ClassFigures)
    matrices = report.classes.values() if is_many else [report.confusion]
    if not any(cells.tp + cells.fn for cells in matrices):
        return [
            f"No event has a {'label' if is_many else 'positive label'}, so there is nothing to judge by."
        ]
    verdicts = []
    if not is_many and (champion := report.champion):
        name = f"{PRESENT}'s scores with a re-tuned cut" if champion.kind == "re-tuned scores" else PRESENT
        verdicts.append(_verdict(report, name, champion, champion.difference))
    if len(reports) > 1:
        second = ranked(reports)[1]
        name = second.name if len(reports) == 2 else f"the next best, {second.name}"
        verdicts.append(_verdict(report, name, second, report.differences[second.name]))
    alone = (
        f"The {merit_name(report.metric)} of {report.name} was {figure_of(merit_of(report.metric, report))}."
    )
    first, *others = [text for verdict in verdicts for text in verdict] or [alone]
    details = _of_classes(report) if is_many else _of_alerts(report)
    return [first, *others, *details, *_of_drop(report)]


def _verdict(report: Any, name: str, rival: Any, difference: Difference) -> tuple[str, str]:
    """Who did better, and how sure that is."""
    metric = report.metric
    ours, theirs = (figure_of(merit_of(metric, one)) for one in (report, rival))
    figures = f"its {merit_name(metric)} was {ours} against {theirs}"
    _, low, high = difference
    if low is None or high is None:
        evidence = (
            "The rarer class has too few events, or has them too close together, to tell if that is luck."
        )
        verdict = f"{report.name} cannot yet be told from {name}: {figures}."
    else:
        is_clear = low > 0 or high < 0
        evidence = (
            f"The difference is {figure_of(difference.value, '+')}, with a 95% interval from "
            f"{figure_of(low, '+')} to {figure_of(high, '+')}, so it "
            f"{'is unlikely to be' if is_clear else 'may be'} luck."
        )
        side = "better" if sign_of(metric) * difference.value > 0 else "worse"
        verdict = (
            f"{report.name} did {side} than {name}: {figures}."
            if is_clear
            else f"{report.name} shows no clear difference from {name}: {figures}."
        )
    is_met, is_met_by_rival = meets_goal(metric, report), meets_goal(metric, rival)
    if is_met != is_met_by_rival:  # Any figure is easy without the limit, so that comes first.
        ours, theirs = ("kept to", "missed") if is_met else ("missed", "kept to")
        verdict = f"{report.name} {ours} the goal's limit, and {name} {theirs} it. That aside, {figures}."
    elif not is_met:
        verdict = f"{report.name} missed the goal's limit, as did {name}. That aside, {figures}."
    return verdict, evidence


def _of_alerts(report: Figures) -> Iterator[str]:
    champion = report.champion
    yield " ".join(
        [
            _catch(report.name, report, report),
            *([_catch(words.sentence(PRESENT), champion, report)] if champion else []),
        ]
    )
    if report.money:
        spent, saved = report.money["spent"], report.money["saved"]
        text = (
            f"The decisions of {report.name} cost {money(spent)}. That is {_less(saved)} than with no alerts"
        )
        if champion and champion.money:
            text += f", and {_less(champion.money['spent'] - spent)} than with {PRESENT}"
        yield f"{text}."
    metric = report.metric
    if isinstance(goal := within_budget(metric), Goal):
        yield _of_goal(report, goal)
    if isinstance(metric, AlertBudget):
        if metric.per == DAY and report.daily:
            yield _of_budget(metric, report.daily)
    elif not (champion or report.differences):
        retuned, fixed = (_of_cut(metric, cut) for cut in (report.retuned, report.fixed))
        yield (
            "On the same scores, a threshold that is re-tuned now and then, as by a scheduled job, gives "
            f"{retuned}, and one that is fixed at 0.5 gives {fixed}."
        )


def _of_goal(report: Figures, goal: Goal) -> str:
    cells = report.confusion
    rates = {"precision": cells.precision, "recall": cells.recall, "false positive rate": cells.fpr}
    rate = rates.get(goal.rate_name, cells.alert_rate)
    outcome = "kept to" if meets_goal(goal, report) else "missed"
    return (
        f"The {goal.rate_name} of {report.name} was {percent(rate)}, so it {outcome} the goal's limit of "
        f"{percent(goal.parameters[0])}."
    )


def _of_budget(budget: AlertBudget, daily: dict[str, list[Any]]) -> str:
    text = (
        f"The budget was {counted(budget.n, 'alert')} a day. The most on any day was {max(daily['alerts']):,}"
    )
    if "champion_alerts" in daily:
        text += f", and for {PRESENT} {max(daily['champion_alerts']):,}"
    return f"{text}."


def _of_cut(metric: Metric, cut: Any) -> str:
    value = figure_of(merit_of(metric, cut))
    return value if meets_goal(metric, cut) else f"{value} while missing the goal"


def _less(saved: float) -> str:
    return f"{money(abs(saved))} {'less' if saved >= 0 else 'more'}"


def _catch(name: str, outcome: Any, report: Figures) -> str:
    cells = outcome.confusion
    if not outcome.alerts:
        return f"{name} raised no alerts."
    alerts = counted(outcome.alerts, "alert")
    if report.daily and len(report.daily["day"]) > 1:
        alerts = f"{outcome.alerts / len(report.daily['day']):,.1f} alerts a day"
    of_which = "of those with a label" if report.unlabelled else "of them"
    return (
        f"{name} caught {count(cells.tp)} of the {count(cells.tp + cells.fn)} positives "
        f"({percent(cells.recall)}) with {alerts}, and {percent(cells.precision)} {of_which} were right."
    )


def _of_classes(report: ClassFigures) -> Iterator[str]:
    fixed = figure_of(report.fixed_value)
    yield f"With no learned rule ({report.fixed_name}), the same scores give {fixed}."
    found = [cells.tp > 0 for cells in report.classes.values() if cells.tp + cells.fn > 0]
    facts = []
    if not all(found):
        facts.append(
            f"It never found {found.count(False):,} of the {counted(len(found), 'class')} that came up."
        )
    if report.mistakes:
        worst = report.mistakes[0]
        facts.append(
            f"Its commonest mistake was to take “{worst['class']}” "
            f"for “{worst['decided']}”, {counted(worst['events'], 'time')}."
        )
    if facts:
        yield " ".join(facts)


def _of_drop(report: Any) -> Iterator[str]:
    if drop := report.drop:
        moved = f" The feature that moved most then was {drop['moved'][0]['name']}." if drop["moved"] else ""
        yield (
            f"The sharpest drop of {report.name} was {words.stretch(report, drop['start'], drop['stop'])}, "
            f"when its {merit_name(report.metric)} went from {figure_of(drop['before'])} to "
            f"{figure_of(drop['during'])}.{moved}"
        )
