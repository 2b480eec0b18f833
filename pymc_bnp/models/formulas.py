"""A model piece's `process`, which may be a formula, and the formula's known terms."""

from collections import ChainMap
from typing import Any

from pymc_bnp import hyperpriors, processes
from pymc_bnp.bridge.graphs import mutable_data
from pymc_bnp.common.arrays import Numeric, double
from pymc_bnp.domains.circle import Circle, Torus
from pymc_bnp.domains.frames import as_frame
from pymc_bnp.domains.graph import Graph
from pymc_bnp.domains.point_cloud import PointCloud
from pymc_bnp.domains.predictors import DerivedColumn
from pymc_bnp.domains.sphere import Sphere
from pymc_bnp.models.data import Inputs, read_data
from pymc_bnp.processes import Process
from pymc_bnp.processes.additive import formula_of
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.formula import read_formula

_OUR_NAMES = {
    name: getattr(module, name) for module in (hyperpriors, processes) for name in module.__all__
} | {domain.__name__: domain for domain in (Circle, Graph, PointCloud, Sphere, Torus)}


def read_process(process: Any, x: Any, by: Any) -> Process:
    """Return the process. A formula sees the names of whoever called the piece that calls this."""
    if not isinstance(process, str):
        return as_process(process)
    if by is not None:
        raise ValueError("With a formula, give by= to a term, as in 's(x) + s(x, by=group)'.")
    from formulaic.utils.context import capture_context  # slow to import

    names = ChainMap[str, Any](capture_context(2), _OUR_NAMES)  # type: ignore[arg-type]
    return read_formula(process, as_frame(read_data(x, "x"), "x"), names)


def offset_of(process: Process, inputs: Inputs) -> Numeric | None:
    """Return the sum of a placed formula's offsets, which follows x if that is `pm.Data`."""
    if not ((formula := formula_of(process)) and formula.offsets):
        return None
    if not mutable_data([inputs.given]):
        return formula.offset(inputs.points)
    total = 0.0
    for column in (inputs.schema.columns[axis] for axis in formula.offsets.values()):
        values = double(inputs.given[:, column.position])
        total += column.apply(values) if isinstance(column, DerivedColumn) else values
    return total
