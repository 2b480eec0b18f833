"""The observed variable of a joint density: a term for each row, and a cheaper sum."""

from typing import Any

from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.rewriting.basic import register_canonicalize

from pymc_bnp.bridge.graphs import current, is_data, totals_of
from pymc_bnp.bridge.staleness import while_unchanged
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.models.density.likelihood import DensityRV
from pymc_bnp.solvers.conditional import Conditional
from pymc_bnp.solvers.joint.law import JointLaw, JointTerms


class JointDensityRV(DensityRV):
    """It is built from a `JointLaw`, and its f is the coefficients and then their factor."""

    @property
    def law(self) -> JointLaw:
        """What it was built from."""
        law: Any = self.sample.space
        return law

    def conditional(self, y: Array, rho: float) -> Conditional:
        """Return the transport of its coefficients, which the pilot takes in place of its own."""
        return self.law.conditional(y, rho)


@_logprob.register(JointDensityRV)
def _joint_logp(
    op: JointDensityRV, values: list, _: Any, f: Tensor, count: Tensor, **kwargs: Any
) -> Tensor:
    return op.law.terms_op(values[0], f)


@register_canonicalize
@node_rewriter([JointTerms])
def _sum_joint_terms(fgraph: Any, node: Apply) -> dict[Tensor, Tensor] | None:
    (y, f), totals = node.inputs, totals_of(fgraph, node.outputs[0])
    if not (totals and is_data(y)):
        return None
    return dict.fromkeys(totals, node.op.law.sample(current(y)).total_op(while_unchanged(f, [y])))
