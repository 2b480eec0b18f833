"""Say what a fit's residuals show, in the user's units, and which term would follow it."""

import numpy as np

from pymc_bnp.domains.columns import Column
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.storage.records import Structure

_TIME_UNITS = {"days": 1, "hours": 24, "minutes": 24 * 60, "seconds": 24 * 60 * 60}


def describe_structure(draws: Draws, structure: Structure) -> str:
    """Return a finding that names the input, the period or the scale, and the term to add."""
    schema = draws.field.schema
    columns = [schema.columns[axis] for axis in structure.axes]
    inputs = " and ".join(column.describe() for column in columns)
    keys = [column.name or column.position for column in columns]
    chosen = f", active_dims={keys}" if len(schema.columns) > len(columns) else ""
    cost = f"The fit misses about {structure.nats:.0f} nats, and its intervals may mislead."
    if structure.is_cycle:
        words, code = _length(columns[0], structure.wavelengths[0], digits=4)
        return (
            f"The residuals of {draws.name} repeat every {words} along {inputs}. {cost} Add a "
            f"season to the process: bnp.SqExp(domain=bnp.Circle({code}){chosen})."
        )
    # A wave of length λ is followed by a lengthscale of about λ / 3.
    pairs = zip(columns, structure.wavelengths, strict=True)
    scales = " and ".join(_length(column, length / 3, digits=2)[0] for column, length in pairs)
    return (
        f"The residuals of {draws.name} are correlated along {inputs}, over a distance of about "
        f"{scales}. {cost} Add a rougher term to the process: bnp.Matern(0.5{chosen})."
    )


def _length(column: Column, length: float, digits: int) -> tuple[str, str]:
    """Return a length in words, and as code."""
    if column.kind == "numbers":
        return (_rounded(length, digits),) * 2
    unit = next((name for name, count in _TIME_UNITS.items() if length * count > 1.5), "seconds")
    number = _rounded(length * _TIME_UNITS[unit], digits)
    return f"{number} {unit}", f"pd.Timedelta({unit}={number})"


def _rounded(value: float, digits: int) -> str:
    return np.format_float_positional(value, digits, fractional=False, trim="-")
