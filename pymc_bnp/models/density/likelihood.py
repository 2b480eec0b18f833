"""The observed variable of a density model: a term for each point, and a cheaper sum."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.gradient import grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.rewriting.basic import register_canonicalize
from scipy.special import logsumexp, softmax

from pymc_bnp.bridge.fused import Interpreted
from pymc_bnp.bridge.graphs import current, is_data, totals_of
from pymc_bnp.bridge.linking import Held
from pymc_bnp.bridge.staleness import while_unchanged
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.common.memo import Memo
from pymc_bnp.models.density.total import DensityTotal, summarise
from pymc_bnp.solvers.density.base import CellRule
from pymc_bnp.solvers.density.space import DensitySpace

_KEPT_VALUES = 200_000


class _Sample:
    """Remembers the last observations seen, since every draw brings the same ones."""

    def __init__(self, space: DensitySpace, groups: Array | None) -> None:
        self.space, self._groups, self._summary, self._cells = space, groups, Memo(), Memo()

    def groups(self, rows: int) -> Array:
        if self._groups is None:
            return np.zeros(rows, dtype=int)
        if rows != len(self._groups):
            raise ValueError(
                f"observed has {rows} rows, and by has {len(self._groups)}. Build the model anew."
            )
        return self._groups

    def summary(self, y: Array) -> Held:
        y = np.array(y, dtype=float).reshape(len(y), -1)
        groups = self.groups(len(y))
        summary = partial(summarise, self.space, y, groups, groups.max() + 1)
        return self._summary.get((y,), lambda: Held(summary))

    def draw(self, f: Array, uniforms: Array) -> Array:
        groups, y = self.groups(len(uniforms)), np.empty((len(uniforms), self.space.width))
        for group, own in enumerate(f.reshape(groups.max() + 1, -1)):
            y[groups == group] = self.space.draw(own, uniforms[groups == group])
        return y

    def logs(self, y: Array, f: Array) -> Iterator[tuple[slice, CellRule, Array]]:
        """Yield chunks of observations, and the logs of what each one's points contribute."""
        y = np.reshape(y, (len(y), -1))
        if self.space.is_conditional and len(f) != len(y) * self.space.size:
            raise ValueError(
                f"observed has {len(y)} rows, and given has {len(f) // self.space.size}."
            )
        chunks: Iterable[tuple[slice, CellRule]] = self.space.cells(y, self.groups(len(y)))
        if y.size <= _KEPT_VALUES:
            chunks = self._cells.get((y,), partial(list, chunks))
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
        storage[0][0] = self.sample.draw(*inputs).ravel()


@register_canonicalize
@node_rewriter([DensityTerms])
def _sum_density_terms(fgraph: Any, node: Apply) -> dict[Tensor, Tensor] | None:
    (y, f), totals = node.inputs, totals_of(fgraph, node.outputs[0])
    if not (totals and is_data(y)):
        return None
    summary = node.op.sample.summary(current(y))
    f = pt.specify_shape(while_unchanged(f, [y]), len(summary.arrays.linear))
    return dict.fromkeys(totals, DensityTotal(summary)(f))


class DensityRV(SymbolicRandomVariable):
    """A sample from the density, from `(rng, f on the grid, its size)`."""

    name = "logistic_gp"
    _print_name = ("LogisticGP", "\\operatorname{LogisticGP}")
    sample: _Sample

    @classmethod
    def build(cls, space: DensitySpace, f: Tensor, count: Tensor, groups: Array | None) -> Tensor:
        """Return a variable of `count` observations, from each group's f on the grid of `space`."""
        rng, sample, ndim = normalize_rng_param(None), _Sample(space, groups), space.width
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
