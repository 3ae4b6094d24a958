"""Many labels as a 0/1 column each, as Mulan and MEKA keep them."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Collection, Mapping
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from ocmo.base.rows.arrow import encoded
from ocmo.common.checks import RowError
from ocmo.common.text import shown
from ocmo.features.columns import as_text, present
from ocmo.features.spelling import TRUTH, loose
from ocmo.io._problems import ReadError
from ocmo.io.targets import canonical

_FLAGS = TRUTH | {"1": 1.0, "0": 0.0, "-1": 0.0, "": np.nan}


def label_columns_in(target: str, columns: Collection[str]) -> list[str]:
    """The columns that a target such as "a,b,c", "tag_*" or "labels.xml" stands for; none for one name."""
    if loose(target) in map(loose, columns):
        return []
    if target.lower().endswith(".xml") and os.path.isfile(target):
        return _in_mulan_file(target)
    if "," not in target and "*" not in target:
        return []
    names: list[str] = []
    for part in filter(None, map(str.strip, target.split(","))):
        matches = [name for name in columns if fnmatch.fnmatchcase(name.casefold(), part.casefold())]
        names += matches if "*" in part and matches else [part]
    return names


def _in_mulan_file(path: str) -> list[str]:
    try:
        return [label.attrib["name"] for label in ElementTree.parse(path).iterfind(".//{*}label")]
    except (ElementTree.ParseError, KeyError) as error:
        raise ReadError(f"{path} is not a list of labels as Mulan writes it ({error})") from None


def label_matrix(columns: Mapping[str, pa.Array], may_be_blank: bool) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row has each label, and which rows have no cell filled. Raises `RowError`."""
    flags = np.column_stack([_flags(name, array) for name, array in columns.items()])
    is_blank = np.isnan(flags).all(axis=1) & may_be_blank
    if len(gaps := np.argwhere(np.isnan(flags) & ~is_blank[:, None])):
        row, place = gaps[0]
        raise RowError(
            row, f"the label {shown(list(columns)[place])} is missing; write 0 where it does not apply"
        )
    return flags == 1, is_blank


def _flags(name: str, array: pa.Array) -> np.ndarray:
    texts, codes = encoded(present(as_text(name, array)).fill_null(""))
    values = [_FLAGS.get(canonical(text)) for text in texts]
    if None in values:
        code = values.index(None)
        cause = f"the column {shown(name)} is for one label, so it must hold 0 or 1, got {shown(texts[code])}"
        raise RowError((codes == code).argmax(), cause)
    return np.array(values, float)[codes]
