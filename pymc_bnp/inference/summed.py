"""Gaussian noise around f in every row of a Dask frame, known only through sums over the rows."""

from typing import Any

import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.gradient import pullback
from pytensor.graph.basic import Apply
from pytensor.graph.replace import graph_replace

from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.bridge.refusal import Refusal
from pymc_bnp.common.arrays import Tensor
from pymc_bnp.domains.partitions import rows_needed
from pymc_bnp.inference.gaussian import RegressionRV
from pymc_bnp.solvers.basis.design import Features
from pymc_bnp.solvers.basis.ops import GaussianTotal
from pymc_bnp.solvers.basis.sums import RowSums
from pymc_bnp.solvers.evaluation import AtInputs
from pymc_bnp.solvers.field import Field


class SummedRV(RegressionRV):
    """Its value is empty, and its log density is that of all the rows. It cannot be drawn.

    f is given at one row, since only its coefficients and its resolution count.
    """

    extended_signature = "[rng],(m),(),()->[rng],(n)"
    sums: RowSums

    @classmethod
    def build(cls, piece: str, *parameters: Tensor) -> Tensor:
        rng = normalize_rng_param(None)
        f, mean, sigma = (pt.tensor(dtype="float64", shape=p.type.shape) for p in parameters)
        next_rng, y = pt.random.normal(mean + f, sigma, rng=rng, return_next_rng=True)
        remedy = "Leave it out of var_names=, and use bnp.predict(..., noise=True) on some rows."
        refusal = Refusal(rows_needed(piece, "Drawing the response", remedy))
        op = cls([rng, f, mean, sigma], [next_rng, refusal(y.astype("float64")[:0])])
        op.piece = piece
        return op(rng, *parameters)


def row_sums_of(model: Any, piece: str) -> RowSums | None:
    """Return the sums to which a piece is fitted, if it is observed on a Dask frame."""
    rv = model.named_vars.get(piece)
    return rv.owner.op.sums if rv in model.observed_RVs and type(rv.owner.op) is SummedRV else None


def pointwise_refusal(piece: str, call: str) -> ValueError:
    """Return the error for a call that needs each row's log-likelihood."""
    return rows_needed(piece, call, "To compare models, score bnp.predict on held-out rows.")


def features_of(field: Field) -> Features:
    """Return those of a function on a basis."""
    return Features(field.process.terms, field.expansion.bases_by_term)


def _total(sums: RowSums, features: Features, u: Tensor, factor: Tensor, noise: Any) -> Tensor:
    total = GaussianTotal(sums.moments(features))
    return total(pt.specify_shape(u, features.size), factor, noise[0] - sums.centre, noise[1])


class _TotalAtResolution(AtInputs):
    """The log-likelihood at whichever resolution a fit takes. The mean and sigma stand for x."""

    __props__ = ("field", "sums")  # type: ignore[assignment]

    def __init__(self, f: AtInputs, sums: RowSums) -> None:
        super().__init__(f.field, f.finer, is_encoded=True)
        self.sums = sums

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [pt.dscalar()])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [()]

    def _read(self, field: Field, u: Tensor, factor: Tensor, x: Tensor) -> Tensor:
        return _total(self.sums, features_of(field), u, factor, x)

    def _graph(self, field: Field, inputs: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        u, factor, noise, *hyperparameters = stand_ins = [one.type() for one in inputs]
        factor = factor if field is self.field else field.factor(hyperparameters)
        return stand_ins, self._read(field, u, factor, noise)

    def perform(self, node: Apply, inputs: list, storage: list) -> None:
        stand_ins, total = self._graph(self.finer.get(len(inputs[0]), self.field), node.inputs)
        [storage[0][0]] = interpret(stand_ins, [total])(*inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True]] * len(node.inputs)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list[Tensor]:
        stand_ins, total = self._graph(self.field_of(inputs[0]), inputs)
        gradients = pullback(total, stand_ins, cotangents[0], disconnected_inputs="ignore")
        return graph_replace(gradients, dict(zip(stand_ins, inputs, strict=True)), strict=False)


@_logprob.register(SummedRV)
def _summed_logp(op: SummedRV, values: list, _: Any, *parameters: Tensor, **kwargs: Any) -> Tensor:
    f, mean, sigma = parameters
    (u, factor, *others), reader = f.owner.inputs, f.owner.op
    if isinstance(reader, AtInputs):
        total = _TotalAtResolution(reader, op.sums)(u, factor, pt.stack([mean, sigma]), *others[1:])
    else:
        total = _total(op.sums, reader.design.features, u, factor, [mean, sigma])
    return check_parameters(total, sigma > 0, msg="sigma > 0")
