"""Integrate f out of a joint density in which it cancels.

With Gaussian noise and an exact transport, the coefficients' prior, the Jacobian and the
likelihood add up to the marginal likelihood and a standard normal density. Each stays right
alone, so every PyMC call sees the generative model. A rewrite takes the shortcut where it finds
all three in one sum, and missing it costs only time.
"""

from collections import defaultdict
from collections.abc import Container
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_bnp.backend.arrays import Tensor
from pymc_bnp.backend.markers import Marker


class Share(Marker):
    """Marks one of the three. The Jacobian's second input is their total, with power `rho`."""

    __props__ = ("piece", "role", "rho")

    def __init__(self, piece: str, role: str, rho: float = 1.0) -> None:
        self.piece, self.role, self.rho = piece, role, rho


def _collect(value: Tensor, weight: float, terms: dict[Tensor, float]) -> None:
    """Add `weight * value` to `terms`, as a linear combination."""
    op, inputs = (value.owner.op, value.owner.inputs) if value.owner else (None, [])
    variables = [one for one in inputs if not isinstance(one, Constant)]
    if op == pt.add:
        for one in inputs:
            _collect(one, weight, terms)
    elif op == pt.sub:
        _collect(inputs[0], weight, terms)
        _collect(inputs[1], -weight, terms)
    elif op == pt.mul and len(variables) == 1:
        factors = [float(one.data) for one in inputs if isinstance(one, Constant)]
        _collect(variables[0], weight * float(np.prod(factors)), terms)
    else:
        terms[value] += weight


def linear_terms(total: Tensor) -> dict[Tensor, float]:
    """Return the terms of a scalar sum, with their weights. An array has none."""
    terms: dict[Tensor, float] = defaultdict(float)
    if not total.ndim:
        _collect(total, 1.0, terms)
    return terms


def sum_without(terms: dict[Tensor, float], dropped: Container[Tensor], start: Tensor) -> Tensor:
    return sum((np.float64(w) * term for term, w in terms.items() if term not in dropped), start)


@register_canonicalize
@node_rewriter([pt.add, pt.sub])
def _integrate_out(fgraph: Any, node: Apply) -> list[Tensor] | None:
    terms = linear_terms(node.outputs[0])
    shares = [term for term in terms if term.owner and isinstance(term.owner.op, Share)]
    for jacobian in (share for share in shares if share.owner.op.role == "jacobian"):
        own = [share for share in shares if share.owner.op.piece == jacobian.owner.op.piece]
        wanted = {"prior": 1.0, "jacobian": 1.0, "likelihood": jacobian.owner.op.rho}
        found = [sum(terms[s] for s in own if s.owner.op.role == role) for role in wanted]
        if np.allclose(found, list(wanted.values()), rtol=1e-12, atol=0):
            return [sum_without(terms, own, jacobian.owner.inputs[1])]
    return None
