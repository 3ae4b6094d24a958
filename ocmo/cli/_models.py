"""The options that choose a model."""

from __future__ import annotations

import argparse
import difflib
from collections.abc import Callable, Collection
from typing import Any

from ocmo.io.options import TASKS

_MODELS = {
    "logistic": "Logistic",
    "network": "Network",
    "boosted": "Boosted",
    "averaged-sgd": "AveragedSGD",
    "pegasos": "Pegasos",
}
_RULES = {name.lower(): name for name in ("Adaptive", "OCMO", "FOFO", "OFO", "OMMA", "Fixed")}


def add_model_options(
    parser: argparse.ArgumentParser, *, several: bool = False, many: bool = True
) -> argparse._ArgumentGroup:
    """The options that `new_models` reads. With `several`, the help offers a comparison."""
    group = parser.add_argument_group("model")
    group.add_argument(
        "--metric",
        metavar="NAME",
        help="what to optimise: f1 (the default), f2 or any F-beta, jaccard, gmean, hmean, qmean, min_rate, "
        "balanced_accuracy, accuracy, mcc, cost@fp=1,fn=4; or a goal: recall@precision=0.9, "
        "precision@recall=0.9, recall@fpr=0.01, alert_rate=0.01; money: cost@tp=5,fp=5,fn=COL; a budget: "
        "alerts=200/1d, or f1+alerts=200/1d"
        + "; for many classes or labels: macro_f1, micro_f1 and the like, or cost@TRUE>DECIDED=5,..."
        * many,
    )
    if many:
        group.add_argument(
            "--task",
            type=_one_of(TASKS),
            help="binary, multiclass or multilabel (default: multiclass for a macro metric or a cost matrix, "
            "multilabel for a micro one or with --k, else binary)",
        )
        group.add_argument("--k", metavar="N", type=int, help="give each event exactly N labels")
    group.add_argument(
        "--block", metavar="NAME", help="a second metric or goal, for blocking; --metric is then for review"
    )
    group.add_argument("--segment", metavar="COL", help="a threshold for each value of this column")
    for option, names, purpose in [
        ("--model", _MODELS, "what gives the scores"),
        ("--rule", _RULES, "what moves the threshold"),
    ]:
        default, *others = names
        repeat = "; repeat it to compare several" if several else ""
        group.add_argument(
            option,
            metavar="NAME",
            type=_one_of(names),
            action="append",
            default=[],
            help=f"{purpose}: {default} (the default), {', '.join(others)}{repeat}",
        )
    group.add_argument(
        "--hash-bits", metavar="N", type=int, help="hash features into 2**N slots, which bounds the memory"
    )
    return group


def _one_of(names: Collection[str]) -> Callable[[str], str]:
    def checked(given: str) -> str:
        by_letters = {name.replace("-", ""): name for name in names}
        letters = given.lower().replace("-", "").replace("_", "")
        if letters in by_letters:
            return by_letters[letters]
        near = difflib.get_close_matches(letters, names, n=1)
        hint = f" Did you mean {near[0]!r}?" if near else ""
        raise argparse.ArgumentTypeError(f"there is no {given!r}.{hint} Choose from {', '.join(names)}")

    return checked


def task_of(options: argparse.Namespace) -> str:
    task = getattr(options, "task", "binary")
    k = getattr(options, "k", None)
    metric = (options.metric or "").strip().lower()
    if k is not None and task not in (None, "multilabel"):
        raise ValueError("--k is for --task multilabel")
    if task or (options.positive is not None and k is None):
        return task or "binary"
    if k is not None or metric.startswith("micro"):
        return "multilabel"
    return "multiclass" if metric.startswith("macro") or ">" in metric else "binary"


def check_brings_model(options: argparse.Namespace, option: str) -> None:
    """A saved model is what it is."""
    names = "model", "rule", "score", "hash_bits", "block", "segment", "task", "k"
    if given := next((name for name in names if getattr(options, name) not in (None, [])), None):
        raise ValueError(f"{option} brings its own model and rule: leave out --{given.replace('_', '-')}")


def new_models(options: argparse.Namespace) -> dict[str, Any]:
    """Each chosen model with each chosen rule, by name. A `score` option takes the place of a model."""
    from ocmo import MultiClassClassifier, MultiLabelClassifier, ThresholdClassifier, cpe, thresholds
    from ocmo.evaluate.validation import default_name
    from ocmo.thresholds.budgeted import rule_for

    score = getattr(options, "score", None)
    if score is not None and (options.model or options.hash_bits is not None):
        raise ValueError("--score reads the scores from the input, so it goes with no --model or --hash-bits")
    metric = "f1" if options.metric is None else options.metric

    def new_rule(name: str) -> Any:
        def simple(metric: str) -> Any:
            return (
                rule_for(metric) if name == "adaptive" else getattr(thresholds, _RULES[name])(metric=metric)
            )

        rule = (
            simple(metric)
            if options.block is None
            else thresholds.Bands(simple(metric), rule_for(options.block))
        )
        return rule if options.segment is None else thresholds.Segmented(options.segment, rule)

    def classifier(model: Any, rule: str) -> Any:
        if (task := task_of(options)) == "binary":
            return ThresholdClassifier(model, rule=new_rule(rule))
        if options.block or options.segment or score or options.positive is not None:
            raise ValueError("--block, --segment, --score and --positive are for two classes")
        own = None if rule == "adaptive" else getattr(thresholds, _RULES[rule])()
        if task == "multiclass":
            return MultiClassClassifier(model, options.metric, rule=own)
        return MultiLabelClassifier(model, options.metric, options.k, rule=own)

    models = [
        classifier(
            getattr(cpe, _MODELS[model])(hash_bits=options.hash_bits)
            if score is None
            else cpe.Precomputed(score),
            rule,
        )
        for model in options.model or ["logistic"]
        for rule in options.rule or ["adaptive"]
    ]
    return {default_name(model): model for model in models}


def new_model(options: argparse.Namespace) -> Any:
    model, *others = new_models(options).values()
    if others:
        raise ValueError("this command takes one --model and one --rule")
    return model
