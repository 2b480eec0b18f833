"""The observed variable of a density model: a term for each point, and a cheaper sum."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.gradient import grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize
from scipy.special import logsumexp, softmax

from pymc_bnp.backend.arrays import Array, Tensor, double
from pymc_bnp.backend.fused import Fused, Interpreted
from pymc_bnp.backend.graphs import current, is_data, while_unchanged
from pymc_bnp.backend.linking import Held, kernel
from pymc_bnp.domains.inputs import distinct_rows
from pymc_bnp.models.density.space import Cells, DensitySpace

_KEPT_VALUES = 200_000


class Summary(NamedTuple):
    """The total is `constant + linear · f`, plus weighted log-sum-exps over cells and normalisers.

    The cells' points are rows of a sparse matrix whose entries are `columns` and `entries`.
    """

    constant: Array
    linear: Array
    cell_counts: Array
    cell_log_weights: Array
    columns: Array
    entries: Array
    group_counts: Array
    node_log_weights: Array


@kernel
def _total(summary: Summary, f: Array) -> tuple[Array, Array]:
    total, slope = np.empty(()), summary.linear.copy()
    total[()] = summary.constant[0]
    for k in range(len(f)):
        total[()] += slope[k] * f[k]
    nodes, points = len(summary.node_log_weights), summary.cell_log_weights.shape[1]
    logs = np.empty(max(nodes, points))
    for group in range(len(summary.group_counts)):
        top, mass, count = -np.inf, 0.0, summary.group_counts[group]
        for k in range(nodes):
            logs[k] = f[group * nodes + k] + summary.node_log_weights[k]
            top = max(top, logs[k])
        for k in range(nodes):
            logs[k] = np.exp(logs[k] - top)
            mass += logs[k]
        total[()] -= count * (top + np.log(mass))
        for k in range(nodes):
            slope[group * nodes + k] -= count / mass * logs[k]
    for cell in range(len(summary.cell_counts)):
        top, mass, count = -np.inf, 0.0, summary.cell_counts[cell]
        for k in range(points):
            value, row = summary.cell_log_weights[cell, k], cell * points + k
            for i in range(summary.entries.shape[1]):
                value += summary.entries[row, i] * f[summary.columns[row, i]]
            logs[k], top = value, max(top, value)
        for k in range(points):
            logs[k] = np.exp(logs[k] - top)
            mass += logs[k]
        total[()] += count * (top + np.log(mass))
        for k in range(points):
            share, row = count / mass * logs[k], cell * points + k
            for i in range(summary.entries.shape[1]):
                slope[summary.columns[row, i]] += share * summary.entries[row, i]
    return total, slope


@kernel
def _total_reverse(summary: Summary, f: Array, total: Array, slope: Array, d_total: Array) -> Array:
    d_f = np.empty(len(f))
    for k in range(len(f)):
        d_f[k] = d_total[()] * slope[k]
    return d_f


class DensityTotal(Fused):
    """The log-likelihood of a whole sample, from f on the grid."""

    forward, reverse = staticmethod(_total), staticmethod(_total_reverse)
    saved = (1,)
    default_output = 0

    def result_shapes(self, *inputs: Tensor) -> list[tuple[()]]:
        return [()]

    def plain(self, *inputs: Tensor) -> list[Tensor]:
        [f], summary = inputs, self.held.arrays
        by_group = f.reshape((len(summary.group_counts), -1)) + summary.node_log_weights
        total = (
            summary.constant[0]
            + f @ summary.linear
            - pt.logsumexp(by_group, 1) @ summary.group_counts
        )
        if len(summary.cell_counts):
            at_points = (f[summary.columns.astype(int)] * summary.entries).sum(axis=1)
            by_cell = at_points.reshape(summary.cell_log_weights.shape) + summary.cell_log_weights
            total += pt.logsumexp(by_cell, 1) @ summary.cell_counts
        return [total]


def _summarise(space: DensitySpace, y: Array) -> Summary:
    group_counts = np.ones(len(y)) if space.is_conditional else np.array([float(len(y))])
    linear, constant = np.zeros(len(group_counts) * space.size), np.zeros(1)
    counts = np.ones(len(y))
    are_points = max(space.cell_points) == 1
    if not (are_points or space.is_conditional):
        y, index = distinct_rows(y)
        counts = np.bincount(index).astype(float)
    kept: list[Any] = []
    for _, cells in space.cells(y):
        if are_points:
            linear[: cells.to_points.shape[1]] += cells.to_points.sum(axis=0)
            constant += cells.log_weights.sum()
        else:
            shape = (cells.log_weights.size, -1)
            matrix = cells.to_points
            kept.append(
                (cells.log_weights, matrix.indices.reshape(shape), matrix.data.reshape(shape))
            )
    log_weights, columns, entries = map(
        np.concatenate, zip(*kept or [[np.zeros((0, 1))] * 3], strict=True)
    )
    cell_parts = counts[: len(log_weights)], log_weights, columns.astype(np.uint32), entries
    parts = constant, linear, *cell_parts, group_counts, space.log_weights
    contiguous: list[Any] = [np.ascontiguousarray(part) for part in parts]
    return Summary(*contiguous)


class _Sample:
    """Remembers the last observations seen, since every draw brings the same ones."""

    def __init__(self, space: DensitySpace) -> None:
        self.space = space
        self._y: Array = np.zeros(0)
        self._cells: list[tuple[slice, Cells]] = []
        self._summary: Held | None = None

    def _read(self, y: Array) -> Array:
        y = np.reshape(y, (len(y), -1))
        if not np.array_equal(y, self._y):
            self._y, self._cells = np.array(y, dtype=float), []
            self._summary = Held(partial(_summarise, self.space, self._y))
        return self._y

    def summary(self, y: Array) -> Held:
        self._read(y)
        assert self._summary
        return self._summary

    def logs(self, y: Array, f: Array) -> Iterator[tuple[slice, Cells, Array]]:
        """Yield chunks of observations, and the logs of what each one's points contribute."""
        y = self._read(y)
        if self.space.is_conditional and len(f) != len(y) * self.space.size:
            raise ValueError(
                f"observed has {len(y)} rows, and given has {len(f) // self.space.size}."
            )
        chunks: Any = self._cells or self.space.cells(y)
        if y.size <= _KEPT_VALUES:
            chunks = self._cells = list(chunks)
        for part, cells in chunks:
            at_points = cells.to_points @ f[: cells.to_points.shape[1]]
            yield part, cells, at_points.reshape(cells.log_weights.shape) + cells.log_weights


class _SampleOp(Interpreted):
    __props__ = ("sample",)

    def __init__(self, sample: _Sample) -> None:
        self.sample = sample

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, [double(value) for value in inputs], [pt.dvector()])

    def __str__(self) -> str:
        return type(self).__name__


class DensityTerms(_SampleOp):
    """Each observation's log density, from `(y, f)`."""

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[0][:1]]

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        normalisers = self.sample.space.log_normalisers(inputs[1])
        chunks = self.sample.logs(*inputs)
        storage[0][0] = np.concatenate(
            [logsumexp(logs, 1) - normalisers[c.group] for _, c, logs in chunks]
        )

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        return [
            grad_undefined(self, 0, inputs[0]),
            _TermsReverse(self.sample)(*inputs, *cotangents),
        ]


class _TermsReverse(_SampleOp):
    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        y, f, cotangent = inputs
        masses, slope = self.sample.space.masses(f), np.zeros(len(f))
        for part, cells, logs in self.sample.logs(y, f):
            shares = (softmax(logs, axis=1) * cotangent[part, None]).ravel()
            slope[: cells.to_points.shape[1]] += cells.to_points.T @ shares
            slope -= (
                np.bincount(cells.group, cotangent[part], len(masses))[:, None] * masses
            ).ravel()
        storage[0][0] = slope


class _Draw(_SampleOp):
    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        storage[0][0] = self.sample.space.draw(*inputs).ravel()


@register_canonicalize
@node_rewriter([Sum])
def _sum_density_terms(fgraph: Any, node: Apply) -> list[Tensor] | None:
    terms = node.inputs[0].owner
    if terms is None or not isinstance(terms.op, DensityTerms) or not is_data(terms.inputs[0]):
        return None
    y, f = terms.inputs
    summary = terms.op.sample.summary(current(y))
    f = pt.specify_shape(while_unchanged(f, [y]), len(summary.arrays.linear))
    return [DensityTotal(summary)(f)]


class DensityRV(SymbolicRandomVariable):
    """A sample from the density, from `(rng, f on the grid, its size)`."""

    name = "logistic_gp"
    _print_name = ("LogisticGP", "\\operatorname{LogisticGP}")
    sample: _Sample

    @classmethod
    def build(cls, space: DensitySpace, f: Tensor, count: Tensor) -> Tensor:
        rng, sample, ndim = normalize_rng_param(None), _Sample(space), space.width
        inputs = [rng, pt.dvector(), pt.lscalar()]
        next_rng, uniforms = pt.random.uniform(
            size=(inputs[2], 1 + ndim), rng=rng, return_next_rng=True
        )
        y = _Draw(sample)(inputs[1], uniforms).reshape((inputs[2], ndim)[: 1 + (ndim > 1)])
        signature = f"[rng],(m),()->[rng],({'d' if ndim > 1 else ''})"
        op = cls(inputs, [next_rng, y], extended_signature=signature)
        op.sample = sample
        return op(rng, f, pt.as_tensor(count).astype("int64"))


@_logprob.register(DensityRV)
def _density_logp(
    op: DensityRV, values: list, _: Any, f: Tensor, count: Tensor, **kwargs: Any
) -> Tensor:
    return DensityTerms(op.sample)(values[0], f)


@_support_point.register(DensityRV)
def _density_support(op: DensityRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    return pt.full_like(rv, np.squeeze(op.sample.space.origin))
