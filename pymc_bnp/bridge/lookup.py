"""A function of a positive number as a table of polynomials, read for eight numbers at once.

Each octave has eight panels, so a number's leading bits name its panel and the rest place it
there. One table serves every correlation function, and costs less than an exponential.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from pymc_bnp.bridge.lanes import LANES, VECTOR
from pymc_bnp.bridge.simd import address, transpose, vector
from pymc_bnp.common.arrays import Array, Numeric

_LOWEST, _HIGHEST, _BITS = -80, 16, 3  # powers of two; the function is constant beyond the ends
PANELS = (_HIGHEST - _LOWEST) << _BITS
_PLACES = np.cos(np.pi * (np.arange(LANES) + 0.5) / LANES) / 2
_TO_POWERS = np.linalg.inv(np.vander(_PLACES, increasing=True)).T
_OCTAVES, _STEPS = np.divmod(np.arange(PANELS)[:, None], 2**_BITS)
_NODES = (2.0 ** (_LOWEST + _OCTAVES) * (1 + (_STEPS + 0.5 + _PLACES) / 2**_BITS)).ravel()
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)


def tabulate(function: Callable[[Array], Numeric]) -> Numeric:
    """Return the function where a table needs it: a vector, for `to_powers`."""
    return function(_NODES)


def to_powers(values: Array) -> Array:
    """Return each panel's polynomial. Without the first value taken out, rounding would show."""
    values = values.reshape(-1, LANES)
    powers = (values - values[:, :1]) @ _TO_POWERS
    powers[:, 0] += values[:, 0]
    return powers


def from_powers(cotangents: Array) -> Array:
    """The adjoint of `to_powers`."""
    return (cotangents @ _TO_POWERS.T).ravel()


def _locate(builder: Any, first: Any, x: Any) -> tuple[list[Any], Any, Any]:
    """Return each lane's row, its place from −½ to ½, and that place's slope in x."""

    def every(value: Any) -> Any:
        return (VECTOR if isinstance(value, float) else _INTEGERS)([value] * LANES)

    # NaN goes to the lowest panel, so that no read leaves the table.
    for order, limit in ((">", 2.0**_LOWEST), ("<", float(np.nextafter(2.0**_HIGHEST, 0)))):
        x = builder.select(builder.fcmp_ordered(order, x, every(limit)), x, every(limit))
    bits, fraction = builder.bitcast(x, _INTEGERS), 2**52 - 1
    panels = builder.sub(builder.lshr(bits, every(52 - _BITS)), every((1023 + _LOWEST) << _BITS))
    rows = [builder.extract_element(panels, ir.IntType(32)(i)) for i in range(LANES)]
    rest = builder.and_(builder.shl(bits, every(_BITS)), every(fraction))
    place = builder.fsub(builder.bitcast(builder.or_(rest, every(1023 << 52)), VECTOR), every(1.5))
    slope = builder.sub(every((2046 + _BITS) << 52), builder.and_(bits, every(2047 << 52)))
    return [builder.add(first, row) for row in rows], place, builder.bitcast(slope, VECTOR)


@intrinsic
def look_up(_: Any, powers: Any, first: Any, x: Any) -> Any:
    """Return the value and the slope, from the table that starts at row `first`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def step(total: Any, term: Any) -> Any:
            product = builder.fmul(total, place, flags=["contract"])
            return builder.fadd(product, term, flags=["contract"])

        rows, place, stretch = _locate(builder, *values[1:])
        found = [address(context, builder, powers, values[0], row) for row in rows]
        *terms, slope = transpose(builder, [builder.load(at, align=8) for at in found])
        value = step(slope, terms.pop())
        for term in reversed(terms):
            value, slope = step(value, term), step(slope, value)
        results = [value, builder.fmul(slope, stretch)]
        return context.make_tuple(builder, signature.return_type, results)

    return numba.types.UniTuple(vector, 2)(powers, numba.intp, vector), generate


@intrinsic
def add_to_table(_: Any, cotangents: Any, first: Any, x: Any, weight: Any) -> Any:
    """Add `weight` times the gradient of `look_up`'s value in the table."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        (rows, place, _), terms = _locate(builder, *values[1:3]), [values[3]]
        while len(terms) < LANES:
            terms.append(builder.fmul(terms[-1], place))
        for row, change in zip(rows, transpose(builder, terms), strict=True):
            at = address(context, builder, cotangents, values[0], row)
            builder.store(builder.fadd(builder.load(at, align=8), change), at, align=8)

    return numba.void(cotangents, numba.intp, vector, vector), generate
