"""What each column of a table is for: the options and an earlier reading, matched to the file's names."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ocmo.common.text import listed, shown, suggestion
from ocmo.features.spelling import CATEGORY, IGNORED, NUMBER, TEXT, is_number, loose
from ocmo.io._cells import MAX_COLUMNS, TOO_MANY_COLUMNS
from ocmo.io._label_columns import label_columns_in
from ocmo.io._numbers import Numbers
from ocmo.io._problems import ReadError, warn
from ocmo.io.options import Options

_PANDAS_INDEX = re.compile(r"Unnamed: 0|__index_level_\d+__")


class Schema:
    """Grows as columns turn up, since in JSON Lines one can first appear in any row.

    Attributes
    ----------
    features
        For each column of the file that is or may become a feature, the feature's name.
    kinds
        Each feature's kind, from when its first values have shown it.
    declared
        The features that the file declares as categories.
    unseen
        The features whose type gave their kind, until their first values have been looked at.
    """

    def __init__(self, name: str, options: Options, labelled: bool) -> None:
        self._name = name
        self._options = options
        self._labelled = labelled
        self.numbers = Numbers(options.decimal, options.like)
        self.features: dict[str, str] = {}
        self.kinds: dict[str, str] = dict(options.like.get("columns", {}))
        self._earlier = _Names(self.kinds)
        self._columns = _Names([])
        self._found: dict[str, str] = {}  # From a name in the options to the file's.
        self._is_started = self.is_complete = self.is_numbered = False
        self.declared: set[str] = set()
        self.unseen: set[str] = set()
        self.name_labels(options.label_columns)

    def name_labels(self, columns: Sequence[str]) -> None:
        """Before `start`: take these as a 0/1 column for each label, or with none the target as it is."""
        options = self._options
        self.label_columns = list(dict.fromkeys(columns))
        roles = [*(self.label_columns or [options.target]), options.weight]
        self._reserved = [name for name in roles if name is not None]
        singles = [options.score, *(self._reserved if self._labelled else [])]
        self._essential = [name for name in [*singles, *options.keep] if name is not None]

    @property
    def expected(self) -> list[str]:
        """The names by which to recognise the header."""
        if self._labelled and self._essential:
            first = self._essential[0]
            return [first, first.partition(",")[0]] if self._options.task == "multilabel" else [first]
        return [*self._essential, *(name for name, kind in self.kinds.items() if kind != IGNORED)]

    @property
    def _optional(self) -> list[str]:
        return [*self._options.drop, *self._options.text, *self._options.categorical]

    def _split(self, asked: tuple[str, ...]) -> tuple[str, ...]:
        """Take "a,b" for two names, unless a column is called so."""
        lists = ([one] if self._columns.matching(one) else one.split(",") for one in asked)
        return tuple(name for names in lists for name in names)

    def column(self, asked: str) -> str:
        return self._found[asked]

    def start(self, names: Collection[str], complete: bool) -> None:
        """Meet the columns of some rows. `complete` says that the file has no others."""
        new = [
            name
            for name in dict.fromkeys([*names, *self._options.constants])
            if name not in self._columns.exact
        ]
        if self._is_started and not new:
            return
        self._columns.add(new)
        if len(self._columns.exact) > MAX_COLUMNS:
            raise ReadError(f"{self._name} has {TOO_MANY_COLUMNS}")
        if not self._is_started:
            lists: Any = {
                name: self._split(getattr(self._options, name)) for name in ("drop", "text", "categorical")
            }
            self._options = dataclasses.replace(self._options, **lists)
            self.is_complete = complete
            if self._options.task == "multilabel" and self._options.target and not self.label_columns:
                self.name_labels(label_columns_in(self._options.target, self._columns.exact))
            self._gather_words()
        for asked in [*self._essential, *self._reserved, *self._optional, *self._options.rule_reads]:
            matches = self._columns.matching(asked)
            if len(matches) > 1:
                raise ReadError(f"{self._name}: {shown(asked)} could be any of the columns {listed(matches)}")
            if matches:
                self._found.setdefault(asked, matches[0])
        if not self._is_started:
            self._require(self._essential)
            self._check_roles()
        self._is_started = True
        for name in new:
            self._assign(name)
        # In the earlier file's order, since that of a sum shows in a score's last digits.
        rank = {feature: position for position, feature in enumerate(self._earlier.exact)}
        self.features = dict(sorted(self.features.items(), key=lambda item: rank.get(item[1], len(rank))))
        if complete:
            self.finish()

    def _gather_words(self) -> None:
        """A model from Python shows the features "column:word", and not that they came from one column."""
        for name in self._earlier.exact:
            column = name.rpartition(":")[0]
            if column and self._columns.matching(column) and not self._columns.matching(name):
                del self.kinds[name]
                self.kinds[column] = TEXT
        self._earlier = _Names(self.kinds)

    def finish(self) -> None:
        """Check the names that could have been in any row."""
        if not self._is_started:
            return
        self._require(self._options.rule_reads)
        unmet = [
            one
            for one in self._optional
            if not any(self._is_among(name, [one]) for name in self._columns.exact)
        ]
        self._require(asked for asked in unmet if not self._earlier.matching(asked))
        waived = {name for asked in self._options.drop for name in self._earlier.matching(asked)}
        learned = [name for name in self._earlier.exact if self.kinds[name] != IGNORED and name not in waived]
        present = set(self.features.values())
        absent = [name for name in learned if name not in present]
        if self._options.score is not None:
            return
        if waived and not present:
            warn(self._name, "every column that the model learned from is dropped, so all rows score alike")
        if absent:
            self._report_absent(absent, are_all=len(absent) == len(learned))

    def _report_absent(self, absent: list[str], are_all: bool) -> None:
        cause = f"{listed(absent)}, which the model learned from"
        if self.is_numbered and not absent[0].isdigit():
            hint = " It needs a header that names them"
        elif self.is_numbered and self._options.target:  # Leaving it out would shift every later column.
            hint = (
                " With no header, columns go by position: keep every one in its place, even if empty. "
                f"The label's is {self._options.target}"
            )
        elif self.is_complete or are_all:
            hint = suggestion(absent[0], self._columns.exact.keys() - self.features.keys())
            hint += (
                f" Its columns are {listed(self._columns.exact)}"
                if are_all
                else " To do without a column, name it with drop="
            )
        else:
            return warn(self._name, f"no row has {cause}")
        raise ReadError(f"{self._name} lacks {cause}.{hint}")

    def _require(self, names: Iterable[str]) -> None:
        for asked in names:
            if asked not in self._found:
                columns = list(self._columns.exact)
                hint = "; if those are a row, set header=False" * (asked.isdigit() and not self.is_numbered)
                if asked == self._options.target and label_columns_in(asked, columns)[1:]:
                    hint = "; a column for each label needs task='multilabel'"
                raise ReadError(
                    f"{self._name} has no column {shown(asked)}.{suggestion(asked, columns)} "
                    f"Its columns are {listed(columns)}{hint}"
                )

    def _check_roles(self) -> None:
        options = self._options
        if self._labelled and options.target is None and not self.label_columns:
            names = listed(self._columns.exact)
            hint = "; if those are a row, set header=False" * (
                not self.is_numbered and any(map(is_number, self._columns.exact))
            )
            raise ReadError(f"{self._name}: name the label column with target= (one of {names}){hint}")
        roles: dict[str, str] = {}
        for role in ("target", "weight", "score", "drop", "text", "categorical"):
            given = getattr(options, role)
            for asked in [given] if isinstance(given, str) else given or ():
                column = self._found.get(asked)
                if column is not None and roles.setdefault(column, role) != role:
                    raise ReadError(
                        f"{self._name}: {shown(column)} is named by both {roles[column]}= and {role}="
                    )

    def _is_among(self, name: str, asked: Iterable[str]) -> bool:
        may_nest = not self.is_complete
        return any(self._found.get(one) == name or (may_nest and _is_within(name, one)) for one in asked)

    def _assign(self, name: str) -> None:
        options = self._options
        is_spare = options.score is not None and not self._is_among(name, options.rule_reads)
        if self._is_among(name, self._reserved) and self._is_among(name, options.rule_reads):
            raise ReadError(
                f"{self._name}: the rule reads the column {shown(name)}, which is the target or the weight"
            )
        if is_spare or self._is_among(name, self._reserved):
            return
        earlier = self._earlier.matching(name)
        # A name that the earlier file spelt exactly so is not up for a loose match.
        is_known = len(earlier) == 1 and (earlier[0] == name or earlier[0] not in self._columns.exact)
        feature = earlier[0] if is_known else name
        is_used = is_known and self.kinds[feature] != IGNORED
        is_read_by_rule = self._is_among(name, options.rule_reads)
        if is_read_by_rule and self._is_among(name, options.drop):
            raise ReadError(f"{self._name}: the rule reads the column {shown(name)}, so drop= cannot name it")
        is_used = is_used or is_read_by_rule
        if self._is_among(name, options.drop) or (self._is_among(name, options.keep) and not is_used):
            self.kinds.setdefault(feature, IGNORED)
            return
        if (
            is_used
            and self.kinds.get(feature) == NUMBER
            and self._is_among(name, options.text + options.categorical)
        ):
            warn(
                self._name,
                f"the model learned {shown(name)} as a number, and will not know it as text",
            )
        if self._is_among(name, options.text):
            self.kinds[feature] = TEXT
        elif self._is_among(name, options.categorical):
            self.kinds[feature] = CATEGORY
        elif (
            not (is_known or is_read_by_rule or self._labelled or options.like.get("partial"))
            and self._earlier.exact
        ):
            return  # The model knows nothing of it.
        elif not is_known and _PANDAS_INDEX.fullmatch(name):
            self.kinds[feature] = IGNORED
            if not name.startswith("_"):
                warn(self._name, "the first column has no name, so it is taken for a row index and left out")
        if is_read_by_rule and self.kinds.get(feature) == IGNORED:  # As a model's own `Reader` may say.
            del self.kinds[feature]
        if self.kinds.get(feature) != IGNORED:
            self.features[name] = feature

    def kind(self, name: str) -> str | None:
        """That of a column of the file, if it is known. One that is no feature counts as numbers."""
        return self.kinds.get(self.features[name]) if name in self.features else NUMBER

    def is_used(self, name: str) -> bool:
        return name in self.features or any(self._found.get(asked) == name for asked in self._essential)

    def settle(self, name: str, kind: str = CATEGORY) -> None:
        """Give a column the kind that its type shows, unless an option or an earlier file gave another."""
        if name in self.features and self.features[name] not in self.kinds:
            self.kinds[self.features[name]] = kind
            self.unseen.add(self.features[name])

    def declare(self, name: str) -> None:
        """The file says that a column holds categories, so a cell such as `none` is one of them."""
        self.settle(name)
        if name in self.features and (self._labelled or self.features[name] not in self._earlier.exact):
            self.declared.add(self.features[name])

    def is_target(self, name: str) -> bool:
        return self._options.target is not None and loose(name) == loose(self._options.target)

    def needs_spelling(self, name: str) -> bool:
        """Whether a number in this column must come as it is written."""
        is_category = self.kinds.get(self.features.get(name, name)) in (CATEGORY, TEXT)
        options = self._options
        return is_category or any(
            loose(name) == loose(one) or _is_within(name, one)
            for one in (*options.keep, *options.categorical)
        )

    def plain_numbers(self, likely: Collection[str] = ()) -> list[str]:
        """The columns that a parser may turn into floats at once, with the `likely` of no kind yet."""
        kept = {self._found[asked] for asked in self._options.keep}
        regular = (item for item in self.features.items() if item[1] not in self.numbers.irregular)
        numbers = [
            name for name, feature in regular if self.kinds.get(feature, name in likely and NUMBER) == NUMBER
        ]
        numbers += [
            self._found[asked]
            for asked in (self._options.score, self._options.weight)
            if asked in self._found
        ]
        return [name for name in numbers if name not in kept and name not in self._options.constants]


class _Names:
    def __init__(self, names: Iterable[str]) -> None:
        self.exact: dict[str, None] = {}
        self._loose: dict[str, list[str]] = {}
        self.add(names)

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            self.exact[name] = None
            self._loose.setdefault(loose(name), []).append(name)

    def matching(self, asked: str) -> list[str]:
        return [asked] if asked in self.exact else self._loose.get(loose(asked), [])


def _is_within(name: str, asked: str) -> bool:
    """Whether `name` is nested in the column asked for."""
    return loose(name).startswith(f"{loose(asked)}.")
