"""Say what a fit's residuals show, in the user's units, and which term would follow it."""

import re
from keyword import iskeyword

import numpy as np

from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.columns import Column
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.processes.additive import formula_of
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.monotone import monotone_parts
from pymc_bnp.storage.records import PointProcessRecord, RegressionRecord, Structure

# How many of each make a day, and what `pd.Timedelta` calls it in a string.
_TIME_UNITS = {
    "days": (1, "D"),
    "hours": (24, "h"),
    "minutes": (24 * 60, "min"),
    "seconds": (24 * 60 * 60, "s"),
}
_SAME_PERIOD = 0.03
_TIME_NAME = re.compile(r"^t$|(?<![a-z])(time|date|hour|day|week|month|year)s?(?![a-z])", re.I)


def describe_structure(draws: Draws, structure: Structure) -> str:
    """Return a finding that names the input, the period or the scale, and the term to add."""
    columns = [draws.field.schema.columns[axis] for axis in structure.axes]
    inputs = " and ".join(column.describe() for column in columns)
    inputs += " within each group" * (structure.by is not None)
    cost = f"The fit misses about {structure.nats:.0f} nats, and its intervals may mislead."
    if any(one.input_axes == structure.axes for one in monotone_parts(draws.field.process)):
        return (
            f"The residuals of {draws.name} have a pattern along {inputs}, which a monotone curve "
            f"cannot follow. {cost} The function may not be monotone, or may run the other way: "
            "compare it with a fit that has no such constraint."
        )
    if structure.is_cycle:
        period = _length(columns[0], structure.wavelengths[0], digits=4)
        remedy = f"Add a season to the {_season(draws, structure, *period)}."
        if _has_season_near(draws, structure):
            remedy = (
                "That is close to the period of its season. Unless that period is wrong, the "
                "season's shape changes, so add the product of the season and a smooth trend."
            )
        return (
            f"The residuals of {draws.name} repeat every {' '.join(period).strip()} along "
            f"{inputs}. {cost} {remedy}"
        )
    # A wave of length λ is followed by a lengthscale of about λ / 3.
    pairs = zip(columns, structure.wavelengths, strict=True)
    scales = " and ".join(" ".join(_length(one, length / 3, 2)).strip() for one, length in pairs)
    is_serial = len(columns) == 1 and _is_time(columns[0])
    return (
        f"The residuals of {draws.name} are correlated along {inputs}, over a distance of about "
        f"{scales}{': this is serial correlation' * is_serial}. {cost} Add a rougher term to the "
        f"{_rough_term(draws, structure, is_serial)}."
    )


def describe_roughness(draws: Draws, axis: int, nats: float) -> str:
    """Return a finding that a `SqExp` of this input is too smooth for its credible sets."""
    if formula_of(draws.field.process):
        remedy = _as_smooth(draws, [axis], None, "process=Series()")
    else:
        remedy = _as_process(draws, [axis], None, "Series")
    return (
        f"The data of {draws.name} are rougher along {draws.field.schema.columns[axis].describe()} "
        f"than SqExp suits: a Matérn process fits them better by about {nats:.0f} nats. The "
        "intervals are too narrow, and credible bands and balls will often miss the true function. "
        f"Give them blowup=1.5, and replace the term in the {remedy}."
    )


def describe_dispersion(draws: Draws, dispersion: float) -> str:
    """Return a finding that the rows vary this many times as much as the likelihood allows."""
    if isinstance(draws.record, PointProcessRecord):
        return (
            f"The events of {draws.name} cluster more than the process allows: the counts in its "
            f"cells vary {dispersion:.1f} times as much as a Poisson process's, so the intervals "
            "are too narrow. Add a rougher term of the coordinates, such as Matern(0.5). If events "
            "were recorded more than once, drop the repeats."
        )
    effects = "re(...) in the formula" if formula_of(draws.field.process) else "bnp.Effects"
    remedy = (
        "Leave sigma to be learnt"
        if isinstance(draws.record, RegressionRecord)
        else "Use pm.NegativeBinomial in place of a Poisson, or pm.BetaBinomial in place of a "
        "binomial"
    )
    return (
        f"The data of {draws.name} show overdispersion: the rows vary {dispersion:.1f} times as "
        "much as the likelihood allows, so the intervals are too narrow and the fit may follow "
        f"noise. {remedy}. If rows come in groups, give each an effect, with {effects}."
    )


def _has_season_near(draws: Draws, structure: Structure) -> bool:
    """Whether one that all groups share has about the period of a cycle that they share."""
    rings = (leaf.domain for leaf in leaves(draws.field.process).values())
    return structure.by is None and any(
        abs(np.log(ring.span[0] / structure.wavelengths[0])) < _SAME_PERIOD
        for ring in rings
        if isinstance(ring, Ring) and list(ring.axes) == structure.axes
    )


def _season(draws: Draws, structure: Structure, number: str, unit: str) -> str:
    if formula_of(draws.field.process):
        period = f"'{number}{_TIME_UNITS[unit][1]}'" if unit else number
        return _as_smooth(draws, structure.axes, structure.by, f"period={period}")
    period = f"pd.Timedelta({unit}={number})" if unit else number
    return _as_process(draws, structure.axes, structure.by, "SqExp", f"domain=bnp.Circle({period})")


def _rough_term(draws: Draws, structure: Structure, is_serial: bool) -> str:
    if not formula_of(draws.field.process):
        return _as_process(draws, structure.axes, structure.by, "Matern", "0.5")
    columns, by = draws.field.schema.columns, structure.by
    if is_serial and by is None:  # of nested groups, the finest are the series
        groups = [axis for axis, column in enumerate(columns) if column.variant == "groups"]
        by = max(groups, key=lambda axis: len(columns[axis].levels or ()), default=None)
    return _as_smooth(draws, structure.axes, by, "process=Matern(0.5)")


def _as_smooth(draws: Draws, axes: list[int], by: int | None, option: str) -> str:
    columns = draws.field.schema.columns
    grouping = [] if by is None else [f"by={_in_formula(columns[by])}"]
    return f"formula: s({', '.join([*(_in_formula(columns[i]) for i in axes), *grouping, option])})"


def _as_process(draws: Draws, axes: list[int], by: int | None, kind: str, *arguments: str) -> str:
    """A piece's own `by=` already gives each group a copy."""
    keys = [column.name or column.position for column in draws.field.schema.columns]
    chosen = [f"active_dims={[keys[axis] for axis in axes]}"] * (len(keys) > len(axes))
    call = f"bnp.{kind}({', '.join([*arguments, *chosen])})"
    if by is not None and by >= 0:
        call = f"bnp.Grouped({call}, {keys[by]!r})"
    return f"process: {call}"


def _in_formula(column: Column) -> str:
    label = column.label
    is_plain = label != column.name or (label.isidentifier() and not iskeyword(label))
    return label if is_plain else f"`{label}`"


def _is_time(column: Column) -> bool:
    return column.kind in ("dates", "durations") or bool(_TIME_NAME.search(column.name or ""))


def _length(column: Column, length: float, digits: int) -> tuple[str, str]:
    """Return a length as a rounded number and its unit of time, which may be empty."""
    unit = ""
    if column.kind in ("dates", "durations"):
        unit = next((key for key, (n, _) in _TIME_UNITS.items() if length * n > 1.5), "seconds")
        length *= _TIME_UNITS[unit][0]
    return np.format_float_positional(length, digits, fractional=False, trim="-"), unit
