"""What `outputs=` adds to a model piece: its labels, a covariance, and f as a matrix."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pymc.model import Model

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.domains.frames import as_pandas
from pymc_bnp.hyperpriors import loadings
from pymc_bnp.models.data import Inputs, check_dims
from pymc_bnp.models.function import add_coefficients, growth_of
from pymc_bnp.models.parameters import register_parameter
from pymc_bnp.models.saving import store_record
from pymc_bnp.processes import Process
from pymc_bnp.processes.additive import formula_of
from pymc_bnp.processes.outputs import Outputs, may_be_correlated
from pymc_bnp.solvers import Solver
from pymc_bnp.solvers.deep import is_deep
from pymc_bnp.solvers.evaluation import field_at
from pymc_bnp.solvers.outputs.choice import expand_outputs
from pymc_bnp.solvers.outputs.field import OutputsField
from pymc_bnp.storage.records import OutputsRecord

_MOST_OUTPUTS, _MOST_CORRELATED = 1_000, 20


@dataclass(frozen=True)
class OutputLayout:
    """The outputs' labels, and the name of their dimension in the model."""

    labels: list[Any]
    is_correlated: bool
    dim: str

    @classmethod
    def read(cls, model: Model, name: str, outputs: Any, correlated: Any, dims: Any) -> Any:
        """Return it, or `None` for a plain function. A second name in `dims` is the outputs'."""
        if not isinstance(correlated, bool | np.bool_):
            raise ValueError(f"correlated must be True or False; got {correlated!r}.")
        if outputs is None:
            if correlated:
                raise ValueError("correlated=True needs outputs=, a number or a list of labels.")
            return None
        is_named = not isinstance(dims, str | None) and len(dims) == 2
        dim = dims[1] if is_named else model.name_for(f"{name}_output")
        labels, known = _read_labels(outputs), model.coords.get(dim)
        if known and isinstance(outputs, Integral) and len(known) == outputs:
            labels = _read_labels(known)
        if known and _read_labels(known) != labels:
            raise ValueError(f"dims {dim!r} has the labels {list(known)}, and outputs {labels}.")
        if len(labels) > (most := _MOST_CORRELATED if correlated else _MOST_OUTPUTS):
            kind = "correlated" if correlated else "independent"
            raise ValueError(
                f"There are {len(labels):,} {kind} outputs, and the limit is {most:,}."
            )
        return cls(labels, bool(correlated), dim)

    def row_dims(self, model: Model, dims: Any, rows: int, *data: Any) -> tuple[str] | None:
        """Return the rows' part of `dims`, if it fits the `data`."""
        is_both = not isinstance(dims, str | None) and len(dims) == 2
        return check_dims(model, dims[:1] if is_both else dims, rows, *data)

    def add_dim(self, model: Model) -> None:
        """Give the model the outputs' dimension, unless it has it."""
        if self.dim not in model.dim_lengths:
            model.add_coord(self.dim, self.labels)


def _read_labels(outputs: Any) -> list[Any]:
    """Labels other than numbers are kept as text."""
    outputs = as_pandas(outputs)
    if isinstance(outputs, Integral) and not isinstance(outputs, bool) and int(outputs) > 1:
        return list(range(min(int(outputs), 10**6)))
    if np.ndim(outputs) != 1 or len(outputs) < 2:
        raise ValueError(
            f"outputs must be a whole number from 2 up, or two or more labels; got {outputs!r}."
        )
    index = pd.Index(list(outputs), tupleize_cols=False)
    labels = index.tolist() if index.dtype.kind in "biuf" else list(map(str, index))
    if index.hasnans or len(set(labels)) < len(labels):
        raise ValueError(
            "outputs must hold each label once, and none that is missing. For classes, give the "
            "second result of pd.factorize, whose first is the response."
        )
    return labels


def _add_loadings(model: Model, name: str, process: Process, layout: OutputLayout) -> Tensor:
    if not process.is_linear:
        raise ValueError("Monotone is not Gaussian, so its outputs need correlated=False.")
    if not any(map(may_be_correlated, process.terms)):
        raise ValueError(
            "correlated=True applies to smooths and group effects, and there are none."
        )
    count, dims = len(layout.labels), (layout.dim, model.name_for(f"{name}_other_output"))
    model.add_coord(dims[1], layout.labels)
    shares = register_parameter(model, f"{name}_partial", loadings.partial_correlations(count))
    ratios = register_parameter(model, f"{name}_log_ratio", loadings.log_ratios(count))
    root = loadings.correlation_root(shares, count)
    # Rounding on the diagonal would be judged by R-hat.
    correlation = (root @ root.T) * (1 - np.eye(count)) + np.eye(count)
    register_parameter(model, f"{name}_correlation", correlation, dims)
    scaled = loadings.relative_scales(ratios, count)[:, None] * root
    return register_parameter(model, f"{name}_loadings", scaled, dims)


def add_outputs(
    model: Model,
    name: str,
    process: Process,
    inputs: Inputs,
    layout: OutputLayout,
    solver: Solver,
    units: Array | None = None,
    **response: Any,
) -> Tensor:
    """Add a registered process's copies, and return f with a column for each.

    `response` has what the record of a `Regression` holds.
    """
    if is_deep(process):
        raise ValueError("Deep has one output. Use a piece for each, or another process.")
    layout.add_dim(model)
    mixing = _add_loadings(model, name, process, layout) if layout.is_correlated else None
    count, schema = len(layout.labels), inputs.schema
    whole = Outputs.of(process, count, len(schema.columns), mixing)
    units = np.ones(count) if units is None else units
    kind: Any = partial(OutputsField, labels=layout.labels, units=units)
    points = kind(schema, whole, None).at_outputs(inputs.points)
    expansion = expand_outputs(solver, whole, points)
    if (growth := growth_of(solver, whole, expansion)) and formula_of(process):
        growth = replace(growth, may_leave_basis=False)
    field, coefficients = add_coefficients(
        model, name, whole, schema, expansion, growth=growth, kind=kind
    )
    assert isinstance(field, OutputsField)
    record = OutputsRecord(field, coefficients.name, *inputs.store(model, name), **response)
    store_record(model, name, record)
    f = field.shaped(values := field_at(coefficients, inputs.given, points))
    f.tag.without_offset = values  # for `evaluate`
    return f
