"""Gaussian noise around f: one term for each point, and a cheaper way to their sum."""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_bnp.bridge.graphs import current, is_data, totals_of
from pymc_bnp.bridge.linking import Held
from pymc_bnp.bridge.logp_terms import LogpTerm
from pymc_bnp.bridge.markers import Marker
from pymc_bnp.bridge.staleness import while_unchanged
from pymc_bnp.common.arrays import Array, Tensor, double
from pymc_bnp.solvers.basis.design import Design
from pymc_bnp.solvers.basis.ops import Combine, GaussianTotal, Moments
from pymc_bnp.solvers.conditional import gaussian_terms
from pymc_bnp.solvers.exact.ops import CholeskyProduct
from pymc_bnp.solvers.sparse.squares import field_parts, sum_of_squares


class RegressionRV(SymbolicRandomVariable):
    """Normal(mean + f, sigma), from `(rng, f, mean, sigma)`."""

    name = "regression"
    extended_signature = "[rng],(),(),()->[rng],()"
    _print_name = ("Regression", "\\operatorname{Regression}")
    piece: str

    @classmethod
    def build(cls, piece: str, *parameters: Tensor) -> Tensor:
        """Return the response, from f, the mean and sigma."""
        rng = normalize_rng_param(None)
        f, mean, sigma = (pt.tensor(dtype="float64", shape=p.type.shape) for p in parameters)
        next_rng, y = pt.random.normal(mean + f, sigma, rng=rng, return_next_rng=True)
        op = cls([rng, f, mean, sigma], [next_rng, y.astype("float64")])
        op.piece = piece
        return op(rng, *parameters)


class GaussianTerms(Marker):
    """Marks the pointwise log-likelihood, with `(y, f, mean, sigma)`."""

    __props__ = ("piece",)

    def __init__(self, piece: str) -> None:
        self.piece = piece


@_logprob.register(RegressionRV)
def _regression_logp(
    op: RegressionRV, values: list, _: Any, *parameters: Tensor, **kwargs: Any
) -> Tensor:
    [y], (f, mean, sigma) = values, parameters
    terms = check_parameters(gaussian_terms(y - mean - f, sigma), sigma > 0, msg="sigma > 0")
    return GaussianTerms(op.piece)(terms, y, f, mean, sigma)


@_support_point.register(RegressionRV)
def _regression_support(op: RegressionRV, rv: Tensor, _: Any, *parameters: Tensor) -> Tensor:
    return parameters[0] + parameters[1]


def _is_fixed(y: Tensor, mean: Tensor, sigma: Tensor) -> bool:
    return sigma.ndim == 0 and is_data(y) and (mean.ndim == 0 or is_data(mean))


def has_statistics(y: Tensor, mean: Tensor, sigma: Tensor, design: Design) -> bool:
    """Return whether sums over the rows can be taken once, for all parameter values."""
    # With many groups, the rows themselves cost less.
    return _is_fixed(y, mean, sigma) and not design.is_sparse


def _centred(y: Tensor, mean: Tensor, rows: int) -> tuple[Array, Tensor]:
    """Return the centred response, and how far the mean is from that centre."""
    response = current(y) - (current(mean) if mean.ndim else 0.0)
    if len(response) != rows:
        raise ValueError(f"observed has {len(response)} values, and x has {rows} rows.")
    centre = response.mean()
    return response - centre, pt.as_tensor((0.0 if mean.ndim else mean) - centre)


def statistics(design: Design, y: Tensor, mean: Tensor) -> tuple[Held, Tensor]:
    """Return the moments of the centred response, and how far the mean is from that centre."""
    centred, shift = _centred(y, mean, design.rows)
    return design.summaries.get((centred,), lambda: Held(partial(_moments, design, centred))), shift


def _moments(design: Design, y: Array) -> Moments:
    gram, products = design.moments(np.column_stack([y, np.ones(len(y))]))
    totals = np.array([len(y), y.sum(), y @ y])
    with_y, with_one = np.ascontiguousarray(products.T)
    return Moments(np.ascontiguousarray(gram), with_y, with_one, totals)


@register_canonicalize
@node_rewriter([GaussianTerms])
def _sum_gaussian_terms(fgraph: Any, node: Apply) -> dict[Tensor, Tensor] | None:
    if not (totals := totals_of(fgraph, node.outputs[0])):
        return None
    terms, y, f, mean, sigma = node.inputs
    readout = f.owner.op if f.owner else None
    if isinstance(readout, CholeskyProduct):
        return dict.fromkeys(totals, LogpTerm(node.op.piece, "likelihood")(terms.sum()))
    data = [y, mean] if mean.ndim else [y]
    if _is_fixed(y, mean, sigma) and (parts := field_parts(f)):
        centred, shift = _centred(y, mean, parts[0].owner.op.design.rows)
        squares = sum_of_squares(*parts, centred, while_unchanged(shift, data))
        total = len(centred) * gaussian_terms(double(0), sigma) - squares / (2 * sigma**2)
        return dict.fromkeys(totals, check_parameters(total, sigma > 0, msg="sigma > 0"))
    if not (isinstance(readout, Combine) and has_statistics(y, mean, sigma, readout.design)):
        return None
    moments, shift = statistics(readout.design, y, mean)
    shift = while_unchanged(shift, data)
    return dict.fromkeys(totals, GaussianTotal(moments)(*f.owner.inputs, shift, sigma))
