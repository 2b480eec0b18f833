"""Read a formula such as "s(age) + education" into the sum that it stands for."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import count
from typing import Any, NoReturn

import pandas as pd

from pymc_bnp.domains.circle import Circle, Torus
from pymc_bnp.domains.columns import read_columns
from pymc_bnp.domains.frames import column_names
from pymc_bnp.domains.predictors import FUNCTIONS, Predictor
from pymc_bnp.processes.additive import Additive, Coding
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.centred import Centred
from pymc_bnp.processes.composite import with_domain, with_inputs
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.gaps import ShortenedGaps
from pymc_bnp.processes.grouped import Effects, Grouped
from pymc_bnp.processes.monotone import Monotone
from pymc_bnp.processes.parametric import INTERCEPT
from pymc_bnp.processes.product import Product
from pymc_bnp.processes.sqexp import SqExp
from pymc_bnp.processes.varying import Varying

_TERMS = ("s", "ti", "re", "offset", "C", "I")
_OF_SQEXP = ("bandwidth", "ls", "scale", "isotropic", "domain")
_NO_SIZE = "The data choose each basis, so drop it."
_HINTS = {
    "k": _NO_SIZE,
    "df": _NO_SIZE,
    "bs": "Use period= for a season, re(g) for group effects, and process= for another prior.",
    "te": "s(x, z) already gives each input a bandwidth of its own.",
}
_DIRECTIONS = {"increasing": True, "decreasing": False}


def read_formula(text: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> Additive:
    """Return the process. `names` are what arguments such as `process=` may refer to."""
    from formulaic import Formula, SimpleFormula  # slow to import
    from formulaic.errors import FormulaicError

    if not column_names(frame):
        raise ValueError("A formula needs x as a frame or a dictionary, whose columns have names.")
    try:
        terms = Formula(text, _ordering="none")
    except (FormulaicError, SyntaxError) as error:
        raise _unreadable(text, error) from None
    if not isinstance(terms, SimpleFormula):
        sign = re.search(r"[~|]", text)
        remedy = "Give the response as observed=." if "~" in text else "Write (1 | g) as re(g)."
        _refuse(text, sign.start() if sign else 0, f"A formula has only terms. {remedy}")
    reader = _Reader(text, frame, names)
    for term in terms:
        reader.add([_Factor.of(factor) for factor in term.factors])
    return reader.process()


def _unreadable(text: str, error: Exception) -> ValueError:
    """formulaic marks the place in a copy of the formula, between ⧛ and ⧚."""
    cause, _, marked = str(error).partition("\n\n")
    if isinstance(error, SyntaxError):
        cause = "A term is not valid Python. Put a column's name in `backticks` if it has spaces."
    position = max(marked.find("⧛"), 0)
    if "|" in text:
        cause, position = "Write (1 | g) as re(g), and (0 + x | g) as re(g, x).", text.index("|")
    elif "Missing operator" in cause:
        cause += " Put a column's name in `backticks` if it has spaces."
    return _error(text, position, cause)


def _error(text: str, position: int, cause: str) -> ValueError:
    line = re.sub(r"\s", " ", text)
    return ValueError(
        f"At position {position} of the formula: {cause}\n  {line}\n  {' ' * position}^"
    )


def _refuse(text: str, position: int, cause: str) -> NoReturn:
    raise _error(text, position, cause)


@dataclass(frozen=True)
class _Factor:
    """One operand of `:`, as Python's syntax tree, in which a column is a `Name` of any text."""

    label: str
    node: ast.expr
    position: int

    @classmethod
    def of(cls, factor: Any) -> _Factor:
        text, position = factor.expr, getattr(factor.token, "source_start", None) or 0
        if factor.eval_method.value == "lookup":
            return cls(text, ast.Name(text), position)
        quoted, numbers = {}, count()

        def stand_in(match: re.Match) -> str:
            quoted[name := f"_column_{next(numbers)}"] = match[1]
            return name

        node = ast.parse(re.sub("`([^`]*)`", stand_in, text), mode="eval").body
        for name in (one for one in ast.walk(node) if isinstance(one, ast.Name)):
            name.id = quoted.get(name.id, name.id)
        return cls(text, node, position)

    @property
    def function(self) -> str | None:
        return _dotted(self.node.func) if isinstance(self.node, ast.Call) else None


def _dotted(node: ast.expr) -> str | None:
    """Return a name, which as in R may have dots."""
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _number(node: ast.expr) -> float | None:
    try:
        return float(ast.literal_eval(node))
    except ValueError, TypeError:
        return None


class _Reader:
    """Gathers the terms. Its errors point into the factor that is being read."""

    def __init__(self, text: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> None:
        self.text, self.frame, self.names, self.position = text, frame, names, 0
        self.columns = column_names(frame) or []
        self.order: list[str] = []
        self.smooths: dict[str, Process] = {}
        self.effects: dict[str, list[Coding]] = {}
        self.offsets: dict[str, Predictor] = {}
        self.derived: list[Predictor] = []

    def refuse(self, cause: str, word: str = "") -> NoReturn:
        found = re.compile(rf"(?<!\w){re.escape(word)}(?!\w)").search(self.text, self.position)
        _refuse(self.text, found.start() if word and found else self.position, cause)

    def each(self, factors: list[_Factor]) -> Iterator[_Factor]:
        for factor in factors:
            self.position = factor.position
            yield factor

    def add(self, factors: list[_Factor]) -> None:
        label = ":".join(factor.label for factor in factors)
        random = [factor for factor in factors if factor.function in ("s", "ti", "re")]
        others = [factor for factor in factors if factor not in random]
        if label == "1":
            label = INTERCEPT
        elif len(factors) == 1 and factors[0].function == "offset":
            [call] = (self.call(one, 1, 1) for one in self.each(factors))
            self.offsets[label] = self.numbers(call.args[0])
        elif not random:
            self.effects[label] = [self.coding(factor.node) for factor in self.each(others)]
        else:
            self.smooths[label] = self.interaction(random, others)
        if label in self.order:
            self.refuse(f"Two terms have the label {label!r}. Rename the column.")
        self.order.append(label)

    def process(self) -> Additive:
        if not (self.smooths or self.effects):
            self.refuse("It needs a term that reads x, as in 's(x)'.")
        return Additive.build(
            self.order,
            self.smooths,
            effects=self.with_contrasts(),
            offsets=self.offsets,
            derived=self.derived,
        )

    def with_contrasts(self) -> dict[str, list[Coding]]:
        """As in R, a factor has contrasts in a term whose other variables are a term too."""
        spanned, found = {frozenset[Predictor]()} if INTERCEPT in self.order else set(), {}
        for label, codings in sorted(self.effects.items(), key=lambda item: len(item[1])):
            own = frozenset(coding.predictor for coding in codings)
            found[label] = [
                replace(one, has_contrasts=one.has_contrasts or own - {one.predictor} in spanned)
                for one in codings
            ]
            # A column for every level spans the term without that factor too.
            full = [one.predictor for one in found[label] if not one.has_contrasts]
            spanned |= {own, *(own - {one} for one in full if one.role == "factor")}
            if len(codings) == 1 and codings[0].has_contrasts:
                spanned.add(frozenset())  # cutpoints, or another intercept of the user's
        return found

    # Random terms

    def interaction(self, random: list[_Factor], others: list[_Factor]) -> Process:
        """Multiply the smooths, and then by each number. Each level of a factor gets a copy."""
        parts, groups = [], []
        for factor in self.each(random):
            process, by = (
                self.effects_of(factor) if factor.function == "re" else self.smooth(factor)
            )
            parts.append(process)
            groups += by
        process = parts[0] if len(parts) == 1 else Product(dict(zip(_keys(), parts, strict=False)))
        for predictor in (self.coding(factor.node).predictor for factor in self.each(others)):
            if predictor.role == "numbers":
                process = Varying(process, predictor)
            else:
                groups.append(str(predictor.key))
        for column in groups:
            process = Grouped(process, column)
        is_plain = not (groups or others) and all(one.function == "s" for one in random)
        return Centred({"": process}) if is_plain else process

    def effects_of(self, factor: _Factor) -> tuple[Process, list[str]]:
        call = self.call(factor, 1, 2, "scale")
        by, options = self.column(call.args[0]), self.options(call)
        slope = self.numbers(call.args[1]) if call.args[1:] else None
        return Effects(by, slope, **options).inner, [by]

    def smooth(self, factor: _Factor) -> tuple[Process, list[str]]:
        is_tensor = factor.function == "ti"
        keywords = "by", "period", "process", "monotone", *_OF_SQEXP
        call = self.call(factor, 1 + is_tensor, len(self.columns), *keywords)
        inputs = [self.numbers(node, may_hold_text="process" in _names(call)) for node in call.args]
        self.derived += [one for one in inputs if one.steps]
        keys = [one.text or one.key for one in inputs]
        by = [self.column(one.value) for one in call.keywords if one.arg == "by"]
        options = self.options(call)
        period, process = options.pop("period", None), options.pop("process", None)
        direction = options.pop("monotone", None)
        if process is not None and options:
            self.refuse(f"Give {min(options)}= to the process itself.", min(options))
        is_default = process is None and set(options) <= {"scale"}
        process = SqExp(**options) if process is None else as_process(process)
        if direction is not None:
            process = self.monotone(process, direction, len(keys) == 1 and period is None)
        is_default &= direction is None  # `Monotone` shortens gaps itself
        periods = list(period) if isinstance(period, list | tuple) else [period] * len(keys)
        if len(periods) != len(keys):
            self.refuse("period must be one for all inputs, or one for each.", "period")
        periods = [self.duration(one) if isinstance(one, str) else one for one in periods]

        def on(own: list[Any], lengths: list[Any]) -> Process:
            placed = with_inputs(process, own)
            if lengths[0] is None:
                return ShortenedGaps({"": placed}) if is_default and len(own) == 1 else placed
            return with_domain(placed, Circle(lengths[0]) if len(own) == 1 else Torus(lengths))

        if not is_tensor and len({one is None for one in periods}) == 1:
            return on(keys, periods), by
        margins = [on([key], [length]) for key, length in zip(keys, periods, strict=True)]
        margins = [Centred({"": one}) for one in margins] if is_tensor else margins
        return Product(dict(zip(_keys(), margins, strict=False))), by

    def monotone(self, process: Process, direction: Any, is_on_line: bool) -> Process:
        if not (isinstance(direction, str) and direction in _DIRECTIONS):
            cause = f"monotone must be 'increasing' or 'decreasing'; got {direction!r}."
            self.refuse(cause, "monotone")
        if not is_on_line:
            cause = "A monotone smooth has one input and no period. Give each input its own s()."
            self.refuse(cause, "monotone")
        return Monotone(process, _DIRECTIONS[direction])

    def duration(self, text: str) -> pd.Timedelta:
        try:
            return pd.Timedelta(text)
        except ValueError:
            self.refuse(
                f"{text!r} is no fixed length of time, such as '365.25D' or '24h'.", "period"
            )

    # Arguments

    def call(self, factor: _Factor, fewest: int, most: int, *keywords: str) -> ast.Call:
        call: Any = factor.node
        for name in (name for name in _names(call) if name not in keywords):
            hint = _HINTS.get(name) or _nearest(name, keywords) or f"It takes {list(keywords)}."
            self.refuse(f"{factor.function}() has no argument {name}=. {hint}", name)
        if not fewest <= len(call.args) <= max(most, fewest):
            bound = f"at least {fewest}" if len(call.args) < fewest else f"at most {most}"
            self.refuse(f"{factor.function}() takes {bound} of x's columns.")
        return call

    def options(self, call: ast.Call) -> dict[str, Any]:
        """Evaluate the keyword arguments that are no columns, as Python would in the caller."""
        found = {}
        for keyword in (one for one in call.keywords if one.arg != "by"):
            code = compile(ast.Expression(keyword.value), "<formula>", "eval")
            try:
                found[str(keyword.arg)] = eval(code, {}, self.names)
            except NameError as error:
                name = str(error.name)
                self.refuse(f"{name!r} is not defined. {_nearest(name, self.names)}", name)
        return found

    def column(self, node: ast.expr) -> str:
        if isinstance(node, ast.Call) and _dotted(node.func) in ("C", "Q") and node.args:
            node = node.args[0]
        name = node.value if isinstance(node, ast.Constant) else _dotted(node)
        if not isinstance(name, str):
            self.refuse(f"{ast.unparse(node)} must be the name of a column.")
        if name not in self.columns:
            nearest = _nearest(name, self.columns, cutoff=0)
            self.refuse(f"x has no column {name!r}. {nearest}", name)
        return name

    def coding(self, node: ast.expr) -> Coding:
        if isinstance(node, ast.Call) and _dotted(node.func) == "C":
            return self.factor(node)
        predictor = self.numbers(node, may_hold_text=True)
        values = self.frame.iloc[:, self.columns.index(str(predictor.key))]
        [column] = read_columns(self.frame, [predictor.key])
        if predictor.steps or not (column.kind == "text" or values.dtype == "category"):
            return Coding(predictor)
        # Nearly all of it is numbers, or no two cells agree: C() says that it is meant.
        is_number = pd.to_numeric(values.dropna().astype(str), errors="coerce").notna()
        is_unparsed = (
            values.dtype != "category" and 0.9 < is_number.mean() and values.nunique() > 20
        )
        if is_unparsed or (column.kind == "text" and column.levels is None):
            column.refuse_text(values)
        return Coding(replace(predictor, role="factor"))

    def factor(self, call: ast.Call) -> Coding:
        """Read C(g), which keeps contrasts if given `contr.treatment`, with or without a level."""
        predictor, rest = Predictor(self.column(call), "factor"), call.args[1:]
        rest += [one.value for one in call.keywords if one.arg == "contrasts"]
        if not rest and not call.keywords:
            return Coding(predictor)
        kind: Any = rest[0] if len(rest) == 1 == len(call.args) - 1 + len(call.keywords) else None
        name = _dotted(kind.func if isinstance(kind, ast.Call) else kind) or ""
        if name.lower() not in ("treatment", "contr.treatment"):
            self.refuse("C() takes a column, and then contr.treatment or contr.treatment('level').")
        given = (
            [*kind.args, *(k.value for k in kind.keywords)] if isinstance(kind, ast.Call) else []
        )
        return Coding(predictor, True, ast.literal_eval(given[0]) if given else None)

    def numbers(self, node: ast.expr, may_hold_text: bool = False) -> Predictor:
        """Read a column, or functions of one and arithmetic with numbers."""
        name, steps = self.steps(node)
        if not may_hold_text and read_columns(self.frame, [name])[0].kind == "text":
            values = self.frame.iloc[:, self.columns.index(name)]
            if pd.to_numeric(values, errors="coerce").isna().all():
                self.refuse(
                    f"{name!r} holds text, such as {values.dropna().iloc[0]!r}. Convert dates with "
                    f"pd.to_datetime. Give groups as a factor, as re({name}) or as by={name}.",
                    name,
                )
        return Predictor(name, "numbers", tuple(steps), ast.unparse(node) if steps else "")

    def steps(self, node: ast.expr) -> tuple[str, list[tuple]]:
        inner, step = self.outer_step(node)
        if inner is None:
            return self.column(node), []
        name, steps = self.steps(inner)
        return name, [*steps, *step]

    def outer_step(self, node: ast.expr) -> tuple[ast.expr | None, list[tuple]]:
        match node:
            case ast.Call(func=func, args=args, keywords=keywords) if _dotted(func) != "Q":
                name = re.sub(r"^(np|numpy)\.", "", _dotted(func) or "")
                if name not in (*FUNCTIONS, "I"):
                    known = (*_TERMS, *FUNCTIONS)
                    hint = _HINTS.get(name) or f"The functions are {', '.join(known)}."
                    cause = "cannot stand here." if name in known else f"is unknown. {hint}"
                    self.refuse(f"{name}() {cause}", name)
                if len(args) != 1 or keywords:
                    self.refuse(f"{name}() takes one argument.", name)
                return args[0], [] if name == "I" else [(name,)]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return operand, [("multiply", -1.0)]
            case ast.BinOp(left=left, op=op, right=right):
                return self.arithmetic(left, type(op), right)
        return None, []

    def arithmetic(self, left: ast.expr, op: type, right: ast.expr) -> tuple[ast.expr, list[tuple]]:
        steps: dict[type, list[tuple]] = {}
        if (number := _number(right)) is not None:
            steps = {ast.Sub: [("add", -number)], ast.Pow: [("power", number)]}
            steps |= {ast.Div: [("multiply", 1 / number)]} if number else {}
        elif (number := _number(left)) is not None:
            steps = {ast.Sub: [("multiply", -1.0), ("add", number)]}
            steps[ast.Div], left = [("power", -1.0), ("multiply", number)], right
        steps |= {ast.Add: [("add", number)], ast.Mult: [("multiply", number)]}
        if number is None or op not in steps:
            self.refuse(
                "Arithmetic takes one column and numbers, with + - * / and **. For anything "
                "else, add a column to x."
            )
        return left, steps[op]


def _names(call: ast.Call) -> list[str]:
    return [str(keyword.arg) for keyword in call.keywords]


def _keys() -> Iterator[str]:
    return map(str, count(1))


def _nearest(name: str, known: Any, cutoff: float = 0.6) -> str:
    folded = {one.casefold(): one for one in known}
    found = get_close_matches(name.casefold(), folded, 1, cutoff)
    return f"Did you mean {folded[found[0]]!r}?" if found else ""
