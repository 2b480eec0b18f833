"""The tables of docs/combinations.md: written from the code, and read back by the tests."""

import re
from dataclasses import replace
from itertools import combinations, takewhile
from pathlib import Path

import numpy as np
import pytest
from cells import ALL_PIECES, ALL_SOLVERS, DOMAINS, PIECES, PROCESSES, SELECTED, SOLVERS, Cell

from pymc_bnp.solvers.base import TooLargeError

PAGE = Path(__file__).resolve().parents[1] / "docs" / "combinations.md"
_FIRST = "## Selected cases"
_LETTERS = {"Separable": "B", "Joint": "B", "Correlated": "B", "InducedSeries": "I", "Pivoted": "E"}
_REMEDY = re.compile(
    r"\b([Uu]se|[Pp]ass|[Dd]rop|[Gg]ive|Add|must be|needs|may have|works in|serves|takes no)\b"
)


def _builds(cell):
    """Return the model or the refusal. Any other error, or one without a remedy, is a fault."""
    try:
        return cell.build()
    except ValueError as error:
        assert _REMEDY.search(str(error)), f"{cell}: {error}"
        return error


def _letter(cell, model):
    expansion = model[f"{cell.name}_coef"].owner.op.field.expansion
    expansion = getattr(expansion, "rest", expansion)  # the solver that a basis stands beside
    kind = type(getattr(expansion, "method", expansion)).__name__
    return next((letter for start, letter in _LETTERS.items() if kind.startswith(start)), kind[0])


def _entry(piece, process, domain, solvers=SOLVERS):
    cells = [Cell(piece, process, domain, solver) for solver in solvers]
    if not cells[0].can_be_written:
        return "–"
    auto, *results = map(_builds, cells)
    chosen, marks = None if isinstance(auto, ValueError) else _letter(cells[0], auto), []
    for cell, result in zip(cells[1:], results, strict=True):
        letter = cell.solver[0].upper()
        if not isinstance(result, ValueError):
            marks.append(f"**{letter}**" if letter == chosen else letter)
        elif isinstance(result, TooLargeError) and letter == "B":
            marks += ["(B)"] * (not isinstance(_builds(replace(cell, by_hand=True)), ValueError))
    return " ".join(marks) or "–"


def table(piece):
    rows = [["Process", *DOMAINS]]
    for process in PROCESSES:
        rows.append([f"`{process}`", *(_entry(piece, process, domain) for domain in DOMAINS)])
    return _section(f"## {piece}", rows)


def selected_table():
    rows = [[f"`{a}`", f"`{b}`", c, _entry(a, b, c, ALL_SOLVERS)] for a, b, c in SELECTED]
    return _section(_FIRST, [["Piece", "Process", "Domain", "Solvers"], *rows])


def _section(title, rows):
    head, *body = ["| " + " | ".join(row) + " |\n" for row in rows]
    return f"{title}\n\n{head}{'|---' * len(rows[0])}|\n{''.join(body)}"


def write_page():
    introduction, _ = PAGE.read_text(encoding="utf-8").split(_FIRST + "\n")
    tables = selected_table(), *map(table, ALL_PIECES)
    PAGE.write_text(introduction + "\n".join(tables), encoding="utf-8")


def _rows_under(title):
    lines = PAGE.read_text(encoding="utf-8").splitlines()
    for line in takewhile(bool, lines[lines.index(title) + 4 :]):
        yield line.strip("|` ").replace("`", "").split(" | ")


def _marked(piece, process, domain, entry):
    return [
        Cell(piece, process, domain, solver, solver == "basis" and "(B)" in entry)
        for solver in ALL_SOLVERS
        if ("**" if solver == "auto" else solver[0].upper()) in entry
    ]


def working_cells(pieces=PIECES):
    """Return what the page says works."""
    return [
        cell
        for piece in pieces
        for process, *entries in _rows_under(f"## {piece}")
        for domain, entry in zip(DOMAINS, entries, strict=True)
        for cell in _marked(piece, process, domain, entry)
    ]


def selected_cells():
    """Return what the page says works among its selected cases."""
    return [cell for row in _rows_under(_FIRST) for cell in _marked(*row)]


def covering(cells, together=2):
    """Return a few cells that hold every choice, or every pair of choices, that occurs in any."""
    shuffled = np.random.default_rng(0).permutation(cells)
    held = {one: {*combinations([*vars(one).items()][:4], together)} for one in shuffled}
    seen, chosen = set(), []
    for wanted in range(6, 0, -1):
        for cell, choices in held.items():
            if len(choices - seen) >= wanted:
                seen |= choices
                chosen.append(cell)
    return chosen


def half_in_ci(cases):
    """Mark every other case slow, and the rest long."""
    marks = pytest.mark.slow, pytest.mark.long
    return [pytest.param(case, marks=marks[i % 2]) for i, case in enumerate(cases)]
