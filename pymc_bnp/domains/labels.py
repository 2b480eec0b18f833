"""Match the labels of groups, categories and nodes with the fitted ones."""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.frames import name_row, quote_cell
from pymc_bnp.domains.times import is_duration


def _tidy(text: str) -> str:
    visible = (c for c in unicodedata.normalize("NFC", text) if unicodedata.category(c) != "Cf")
    return " ".join("".join(visible).split())


def _parsed(text: str) -> Any:
    """Return the number, truth value or date that text spells, or else the text."""
    for parse in (int, float, *[pd.Timestamp] * bool(re.match(r"\d{4}-\d\d", text))):
        with suppress(ValueError):
            return parse(text)
    return {"true": 1, "false": 0}.get(text.lower(), text)


def _canonical(label: Any) -> Any:
    """Return what a label is, whatever its type and its white space."""
    if isinstance(label, datetime.date | np.datetime64):
        return pd.Timestamp(label)
    if not isinstance(label, Number) or is_duration(label):
        text = label.decode() if isinstance(label, bytes) else label
        label = _parsed(_tidy(str(pd.Timedelta(text) if is_duration(text) else text)))
    if isinstance(label, Number) and label % 1:  # type: ignore[operator]
        return f"{label:.7g}"  # as much as single precision keeps
    return label


def _loose(label: Any) -> Any:
    """Also ignore case, every space and the zone, which may be meant."""
    label = _canonical(label)
    if isinstance(label, pd.Timestamp):
        return label.tz_localize(None)
    return label.replace(" ", "").casefold() if isinstance(label, str) else label


def is_alike(first: Any, second: Any) -> bool:
    """Return whether two labels differ at most in case, spaces, type or zone."""
    return _loose(first) == _loose(second)


def check_distinct(labels: Sequence[Any], subject: str) -> None:
    """Refuse labels that a stray space or a second type would silently split in two."""
    seen: dict[Any, list[Any]] = defaultdict(list)
    for label in labels:
        for other in seen[key := _canonical(label)]:
            are_text = isinstance(label, str) and isinstance(other, str)
            if _tidy(label) == _tidy(other) if are_text else type(label) is not type(other):
                raise ValueError(
                    f"{subject} holds both {other!r} and {label!r}. Give them one type and remove "
                    "the spaces, as .astype(str).str.strip() does, or rename one."
                )
        seen[key].append(label)


def read_levels(column: pd.Series, subject: str) -> tuple[list[Any], str | None]:
    """Return the labels in order, as numbers or text, and any dtype that restores dates."""
    levels = pd.Categorical(column).remove_unused_categories().categories
    check_distinct(levels.tolist(), subject)
    levels = pd.DatetimeIndex(levels) if levels.inferred_type == "date" else levels
    is_time = levels.dtype.kind in "mM" or isinstance(levels, pd.PeriodIndex)
    labels = levels.tolist() if levels.dtype.kind in "biuf" else list(map(str, levels))
    return labels, str(levels.dtype) if is_time and "(" not in str(levels.dtype) else None


def match_label(known: Sequence[Any], label: Any, name: str) -> int:
    """Return one label's place among the levels of the column `name`."""
    [place], new = match_labels(known, pd.Series([label]), name)
    if new:
        raise ValueError(f"{name!r} has no level {label!r}. It has {list(known)[:20]}.")
    return int(place)


def match_labels(known: Sequence[Any], column: pd.Series, subject: str) -> tuple[Array, list[Any]]:
    """Return each row's place among the labels, and the new ones, which follow the `known`."""
    index, labels = pd.factorize(column)
    if (index < 0).any():
        raise ValueError(
            f"{subject} is missing in {name_row(column, np.argmin(index))}. Drop or label it."
        )
    exact = {label: i for i, label in enumerate(known)}
    places = [exact.get(label, exact.get(str(label), -1)) for label in labels]
    if min(places) >= 0:
        return np.array(places)[index], []

    same, alike = defaultdict(list), {_loose(label): label for label in known}
    for i, label in enumerate(known):
        same[_canonical(label)].append(i)
    new: list[Any] = []
    for k in (k for k, place in enumerate(places) if place < 0):
        found = same[_canonical(label := labels[k])]
        if len(found) != 1 and _loose(label) in alike:
            raise ValueError(
                f"{subject} holds {quote_cell(column, np.argmax(index == k))}, which is not the "
                f"fitted {alike[_loose(label)]!r} but is close to it. Spell it as it was fitted, "
                "or give a new label a distinct name."
            )
        if not found:
            found.append(len(known) + len(new))
            new.append(label)
        places[k] = found[0]
    return np.array(places)[index], new
