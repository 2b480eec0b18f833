"""Integrate f out of a joint density in which it cancels.

With Gaussian noise and an exact transport, the coefficients' prior, the Jacobian and the
likelihood add up to the marginal likelihood and a standard normal density. Each stays right
alone, so every PyMC call sees the generative model. A rewrite takes the shortcut where it finds
all three in one sum, and missing it costs only time.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import general_toposort, walk
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_bnp.bridge.markers import Marker
from pymc_bnp.common.arrays import Tensor


class LogpTerm(Marker):
    """Marks one of the three. The Jacobian's second input is their total, with power `rho`."""

    __props__ = ("piece", "role", "rho")

    def __init__(self, piece: str, role: str, rho: float = 1.0) -> None:
        self.piece, self.role, self.rho = piece, role, rho


def _summands(value: Tensor) -> list[tuple[Tensor, float]]:
    """Return what a scalar is a linear combination of, with the weights, or else nothing."""
    op, inputs = (value.owner.op, value.owner.inputs) if value.owner else (None, [])
    if op not in (pt.add, pt.sub, pt.mul) or value.ndim:
        return []
    if op != pt.mul:
        return [(one, -1.0 if i and op == pt.sub else 1.0) for i, one in enumerate(inputs)]
    variables = [one for one in inputs if not isinstance(one, Constant)]
    factors = [float(one.data) for one in inputs if isinstance(one, Constant)]
    return [(variables[0], float(np.prod(factors)))] if len(variables) == 1 else []


def _linear_terms(total: Tensor) -> dict[Tensor, float]:
    """Return the terms of a sum, with their weights. A shared part is visited once."""
    weights: dict[Tensor, float] = defaultdict(float, {total: 1.0})
    order = general_toposort([total], lambda value: [one for one, _ in _summands(value)])
    for value in reversed(list(order)):
        if summands := _summands(value):
            weight = weights.pop(value)
            for one, factor in summands:
                weights[one] += weight * factor
    return weights


def sums_around(fgraph: Any, term: Tensor) -> Iterator[tuple[Tensor, dict[Tensor, float]]]:
    """Yield each scalar sum that holds `term`, from the inside out, with its terms."""

    def users(value: Tensor) -> list[Tensor]:
        outputs = (out for client, _ in fgraph.clients[value] for out in client.outputs)
        return [out for out in outputs if _summands(out)]

    for total in walk(users(term), users):
        yield total, _linear_terms(total)


def sum_without(terms: dict[Tensor, float], dropped: Container[Tensor], start: Tensor) -> Tensor:
    """Return `start` plus the weighted terms, less those `dropped`."""
    return sum((np.float64(w) * term for term, w in terms.items() if term not in dropped), start)


@register_canonicalize
@node_rewriter([LogpTerm])
def _integrate_out(fgraph: Any, node: Apply) -> dict[Tensor, Tensor] | None:
    if node.op.role != "jacobian":
        return None
    wanted = {"prior": 1.0, "jacobian": 1.0, "likelihood": node.op.rho}
    for total, terms in sums_around(fgraph, node.outputs[0]):
        shares = [term for term in terms if term.owner and isinstance(term.owner.op, LogpTerm)]
        own = [share for share in shares if share.owner.op.piece == node.op.piece]
        found = [sum(terms[s] for s in own if s.owner.op.role == role) for role in wanted]
        if np.allclose(found, list(wanted.values()), rtol=1e-12, atol=0):
            return {total: sum_without(terms, own, node.inputs[1])}
    return None
