"""A joint density as the distribution of an observed variable."""

from functools import partial

import numpy as np

from pymc_bnp.bridge.closures import NumpyOp, WithPullback
from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.solvers.joint.conditional import JointConditional
from pymc_bnp.solvers.joint.evidence import Evidence, JointFit, JointPrior
from pymc_bnp.solvers.joint.expansion import JointExpansion
from pymc_bnp.solvers.joint.sample import JointSample
from pymc_bnp.solvers.joint.space import JointSpace


class JointTerms(NumpyOp):
    """Each observation's log density, from `(y, f)`."""

    def __init__(self, law: JointLaw) -> None:
        super().__init__(law.terms, [0], data=1)
        self.law = law


class JointLaw:
    """It stands where `DensityRV` takes a grid, and its `f` is that of `JointSample`."""

    def __init__(self, space: JointSpace, expansion: JointExpansion, prior: JointPrior) -> None:
        self.space, self.expansion, self.prior = space, expansion, prior
        self.width, self.origin = space.width, space.origin
        self.terms_op, self._samples, self._conditionals = JointTerms(self), Memo(), Memo()

    def sample(self, y: Array) -> JointSample:
        """Return these observations. Every draw brings the same ones."""
        y = np.asarray(y, dtype=float).reshape(len(y), -1)
        return self._samples.get((y,), partial(JointSample, self.space, self.expansion, y))

    def conditional(
        self, y: Array, rho: float, fits: list[JointFit] | None = None
    ) -> JointConditional:
        """Return the transport for these observations, and search them unless given `fits`."""
        evidence = Evidence(sample := self.sample(y), self.prior, rho)
        return self._conditionals.get((sample, rho), partial(JointConditional, evidence, fits))

    def terms(self, y: Array, f: Array) -> WithPullback:
        """Return each observation's log density."""
        sample = self.sample(y)
        return [sample.terms(f)], lambda counts: sample.total(f, counts)[1](1.0)

    def draw(self, f: Array, uniforms: Array) -> Array:
        """Draw from the base, and then anew along the selected axes."""
        u, factor = np.split(f, [self.expansion.size])
        space, own = self.space, self.expansion.unpack(factor)
        if np.isnan(own.scale):
            raise ValueError(
                f"A pattern may select at most {len(self.expansion.cubes) - 1} columns."
            )
        coordinates = space.from_uniforms(uniforms[:, 1:])
        # These are uniform, and independent of what the other coordinates keep.
        replaced = np.c_[uniforms[:, 0], space.project(coordinates, own.axes)]
        levels = own.cube.draw(own.table(u), replaced)
        return space.observations(space.with_levels(coordinates, own.axes, levels))
