"""The random variables that the pilot looks for in a model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import _logprob
from pymc.model import BaseModel
from pymc.pytensorf import normalize_rng_param
from pytensor.graph.basic import Apply

from pymc_bnp.bridge.callers import calling_model
from pymc_bnp.bridge.hooks import replace_in_shape_graphs
from pymc_bnp.bridge.logp_terms import LogpTerm
from pymc_bnp.bridge.markers import Marker
from pymc_bnp.common.arrays import Tensor
from pymc_bnp.inference.units import with_known_units
from pymc_bnp.solvers.conditional import standard_normal_logp
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.resolution import Growth
from pymc_bnp.storage.records import LatentRecord

type Check = Callable[[BaseModel], None]


class _AnyLength(Marker):
    """Hides a vector's length from its type, so that a longer one can take its place."""

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [pt.tensor(dtype=inputs[0].dtype, shape=(None,))])


class CoefficientsRV(SymbolicRandomVariable):
    """Standard normal coefficients, from `(rng, factor, *hyperparameters)`.

    The draw and its density ignore the parameters. They are inputs because a transform may
    read those. A draw from the prior always has the resolution that the piece was built with.
    """

    name = "coefficients"
    _print_name = ("Coefficients", "\\operatorname{Coefficients}")
    field: Field
    piece: str  # the name of the model piece
    record: LatentRecord
    growth: Growth | None  # without it, every fit has the resolution of `field`
    finer: dict[int, Field]  # the versions that fits and draws have had, by their size
    data_checks: Sequence[Check] = ()  # before any use of data that `pm.set_data` may have changed
    fit_checks: Sequence[Check] = ()  # and before a fit to them
    hessian_for: Callable | None = None  # from a model and a field, an `OwnHessian` if there is one

    @classmethod
    def build(
        cls,
        piece: str,
        field: Field,
        factor: Tensor,
        hyperparameters: Sequence[Tensor],
        growth: Growth | None = None,
    ) -> Tensor:
        """Return the coefficients of a piece's function, yet to be registered."""
        rng, parameters = normalize_rng_param(None), [factor, *hyperparameters]
        next_rng, u = pt.random.normal(size=field.expansion.size, rng=rng, return_next_rng=True)
        cores = [
            "(" + ",".join(f"d{i}{k}" for k in range(p.ndim)) + ")"
            for i, p in enumerate(parameters)
        ]
        op = cls(
            [rng, *(parameter.type() for parameter in parameters)],
            [next_rng, _AnyLength()(u) if growth else u],
            extended_signature=f"[rng],{','.join(cores)}->[rng],(m)",
        )
        op.field, op.piece, op.growth, op.finer = field, piece, growth, {}
        return op(rng, *parameters)


def _take_fitted_length(node: Apply) -> dict[Tensor, Tensor] | None:
    """Samplers learn the shapes of draws from the prior's graph. Give them the fit's instead."""
    u = node.outputs[1]
    if not node.op.finer:
        return None
    with suppress(NotImplementedError):  # outside a model
        model = calling_model(lambda model: u.name in model.named_vars)
        [dim] = model.named_vars_to_dims[u.name]
        return {u: pt.constant(np.zeros(len(model.coords[dim]), u.dtype))}
    return None


replace_in_shape_graphs(CoefficientsRV, _take_fitted_length)


class SeedRV(CoefficientsRV):
    """Stands for the coefficients of an f that is integrated out: see `solvers.seeded`.

    Its hyperparameters end with the mean and the sigma that all rows share.
    """

    _print_name = ("Seed", "\\operatorname{Seed}")


@_logprob.register(CoefficientsRV)
def _coefficients_logp(
    op: CoefficientsRV, values: list, _: Any, factor: Tensor, *rest: Any, **kwargs: Any
) -> Tensor:
    density = standard_normal_logp(values[0])
    return LogpTerm(op.piece, "prior")(density) if factor.ndim == 2 or op.growth else density


class HyperparameterRV(SymbolicRandomVariable):
    """Any distribution, unchanged but for its starting point, which comes from the pilot.

    An `initval` would do the same, but PyMC cannot copy a model that has one.
    """

    extended_signature = "()->()"
    _print_name = ("Hyperparameter", "\\operatorname{Hyperparameter}")

    @classmethod
    def rv_op(cls, dist: Tensor) -> Tensor:
        stand_in = dist.type()
        return cls([stand_in], [stand_in.copy()])(dist)

    @classmethod
    def build(cls, dist: Tensor) -> Tensor:
        """Wrap a `.dist()`, which may also serve other variables."""
        # Resizing to the same size gives it a random stream of its own.
        return cls.rv_op(change_dist_size(dist, (), expand=True))


@_logprob.register(HyperparameterRV)
def _hyperparameter_logp(op: HyperparameterRV, values: list, dist: Tensor, **kwargs: Any) -> Tensor:
    return with_known_units(pm.logp(dist, *values, warn_rvs=False))
