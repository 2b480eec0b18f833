"""The transport of a joint density's coefficients, which follows what is selected.

The likelihood is linear in f but for the normaliser, which does not depend on the axes. So only the
normaliser is expanded, about the nearest fit of the search, and the sample enters exactly. A move
to other axes then takes f along, as if it had been integrated out.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import softmax

from pymc_bnp.bridge.closures import NumpyOp, WithPullback
from pymc_bnp.bridge.fused import Reverse
from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.solvers.basis.conditional import INFORMED, BasisConditional
from pymc_bnp.solvers.conditional import Conditional
from pymc_bnp.solvers.joint.cube import Cube, Eigenfunctions
from pymc_bnp.solvers.joint.directions import fit_directions
from pymc_bnp.solvers.joint.evidence import Evidence, JointFit
from pymc_bnp.solvers.joint.expansion import Selection
from pymc_bnp.solvers.joint.patterns import fit_patterns
from pymc_bnp.solvers.quadratic import Quadratic

_LARGEST_HEAD = 700
_RIVAL_NATS = 15.0  # below the best pattern


class _Expanded:
    """The normaliser's quadratic about a fit, on a cube that has the fit's axes in `places`."""

    def __init__(self, fit: JointFit, cube: Cube, places: Sequence[int], total: float) -> None:
        own = fit.selection
        self.table = cube.extended(fit.table, own.cube, places)
        masses, features = cube.normalise(self.table)[1], Eigenfunctions(cube, own.bandwidth)
        self.expected = total * cube.grid_moments(masses)
        hessian = total * features.covariance(masses, slice(None))
        diagonal = hessian.diagonal().clip(0)
        information = diagonal * (2 * own.scale * np.exp(features.log_scales)) ** 2
        head = np.argsort(-information)[: min(np.sum(information > INFORMED), _LARGEST_HEAD)]
        self.hessian = np.diag(diagonal)
        self.hessian[np.ix_(head, head)] = hessian[np.ix_(head, head)]
        # The conditioning parameters are the linear term itself.
        linear = np.eye(cube.size + 1, cube.size, -1)
        self.op = BasisConditional(Quadratic(self.hessian, linear, np.zeros(len(linear)))).op

    @cached_property
    def inverse(self) -> Callable:
        inputs = [pt.dvector() for _ in range(3)]
        return interpret(inputs, [self.op.inverse(*inputs)])


class JointConditional(Conditional):
    """It searches the sample for the likely selections, whose `fits` are the best first."""

    def __init__(self, evidence: Evidence, fits: list[JointFit] | None = None) -> None:
        self.evidence, self.sample = evidence, evidence.sample
        is_pattern = self.sample.space.root is None
        fits = fits or (fit_patterns if is_pattern else fit_directions)(evidence)
        self.fits = sorted(fits, key=self._log_posterior, reverse=True)
        self._expanded: dict[tuple, _Expanded] = {}
        self._ops = NumpyOp(self._unwhiten, [0, None]), NumpyOp(self._whiten, [0])

    def _log_posterior(self, fit: JointFit) -> float:
        return fit.score + self.evidence.prior.log_sizes[fit.selection.cube.ndim]

    @property
    def rivals(self) -> list[JointFit]:
        """The fits that may hold some of the posterior."""
        least = self._log_posterior(self.fits[0]) - _RIVAL_NATS
        return [fit for fit in self.fits if self._log_posterior(fit) >= least]

    def pattern_proposal(self) -> tuple[Array, Array]:
        """The probabilities are flatter than the posterior."""
        patterns = np.array([fit.selection.axes.sum(axis=0) for fit in self.rivals])
        return patterns, softmax([self._log_posterior(fit) / 3 for fit in self.rivals])

    def starts(self) -> list[dict[str, Any]]:
        found, expansion = [], self.sample.expansion
        for own in (fit.selection for fit in self.fits):
            values: dict[str, Any] = {"bandwidth": own.bandwidth, "scale": own.scale}
            if expansion.root is None:
                found.append(values | {"pattern": own.axes.sum(axis=0)})
            elif dimension := len(own.axes):
                width, length = (
                    len(expansion.cubes) - 1,
                    max(expansion.inputs - dimension, 1) ** 0.5,
                )
                unused = np.random.default_rng(0).normal(size=(expansion.inputs, width - dimension))
                frame = np.linalg.qr(np.c_[np.linalg.solve(expansion.root, own.axes.T), unused])[0]
                values.update(frame=length * frame, dimension=dimension)
                found.append(values)
        return found

    def information(self, conditioning: list[Array], columns: Array) -> float:
        return self.evidence.total

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return self._ops[0](z, factor)

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        return self._ops[1](u, factor)

    def _quadratic(self, own: Selection) -> tuple[_Expanded, Array, Array]:
        """Return a selection's quadratic, the score at that one's fit, and its linear term."""
        within = [fit for fit in self.fits if set(fit.selection.members) <= set(own.members)]
        fit = max(within, key=lambda one: (one.selection.members == own.members, one.score))
        places = tuple(map(own.members.index, fit.selection.members))
        if (key := (fit, own.cube.ndim, places)) not in self._expanded:
            self._expanded[key] = _Expanded(fit, own.cube, places, self.evidence.total)
        about, adjoint = self._expanded[key], own.features.adjoint
        score = self.evidence.rho * self.sample.moments(own.cube, own.axes) - about.expected
        return about, score, adjoint(score) + about.hessian @ adjoint(about.table)

    def _unwhiten(self, z: Array, factor: Array) -> WithPullback:
        own = self.sample.expansion.unpack(factor)
        (about, score, linear), size = self._quadratic(own), own.cube.size
        inputs = z[:size], own.log_scales, linear
        outputs = about.op.run(*inputs)

        def pullback(d_u: Array, d_log_det: Array) -> list[Array]:
            reverse = Reverse(about.op, 3, 2)
            d_z, d_log_scales, d_linear = reverse.run(*inputs, *outputs, d_u[:size], d_log_det)
            d_moments = self.evidence.rho * own.features.table(d_linear)
            d_axes = self.sample.axes_gradient(own.cube, own.axes, d_moments, self.sample.ones)
            pairs = (score, d_linear), (about.table, about.hessian @ d_linear)
            d_factor = own.cotangent(len(factor), d_log_scales, d_axes, *pairs)
            return [np.concatenate([d_z, d_u[size:]]), d_factor]

        return [np.concatenate([outputs[0], z[size:]]), outputs[1]], pullback

    def _whiten(self, u: Array, factor: Array) -> WithPullback:
        own = self.sample.expansion.unpack(factor)
        (about, _, linear), size = self._quadratic(own), own.cube.size
        [z] = about.inverse(u[:size], own.log_scales, linear)
        return [np.concatenate([z, u[size:]])], _no_gradient


def _no_gradient(*_: Array) -> list[Array]:
    raise NotImplementedError("The inverse of a joint density's transport has no gradient.")
