"""The random variables that the pilot looks for in a model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import _logprob
from pymc.model import BaseModel
from pymc.pytensorf import normalize_rng_param

from pymc_bnp.backend.arrays import Tensor
from pymc_bnp.sampling.shares import Share
from pymc_bnp.solvers.field import Field

type Check = Callable[[BaseModel], None]


class CoefficientsRV(SymbolicRandomVariable):
    """Standard normal coefficients, from `(rng, factor, *hyperparameters)`.

    The draw and its density ignore the parameters. They are inputs because a transform may
    read those.
    """

    name = "coefficients"
    _print_name = ("Coefficients", "\\operatorname{Coefficients}")
    field: Field
    piece: str  # the name of the model piece
    fingerprint: int  # of its record
    data_checks: Sequence[Check] = ()  # before any use of data that `pm.set_data` may have changed
    fit_checks: Sequence[Check] = ()  # and before a fit to them

    @classmethod
    def build(
        cls, piece: str, field: Field, factor: Tensor, hyperparameters: Sequence[Tensor]
    ) -> Tensor:
        rng, parameters = normalize_rng_param(None), [factor, *hyperparameters]
        next_rng, u = pt.random.normal(size=field.expansion.size, rng=rng, return_next_rng=True)
        cores = [
            "(" + ",".join(f"d{i}{k}" for k in range(p.ndim)) + ")"
            for i, p in enumerate(parameters)
        ]
        op = cls(
            [rng, *(parameter.type() for parameter in parameters)],
            [next_rng, u],
            extended_signature=f"[rng],{','.join(cores)}->[rng],(m)",
        )
        op.field, op.piece = field, piece
        return op(rng, *parameters)


class SeedRV(CoefficientsRV):
    """Stands for the coefficients of an f that is integrated out: see `solvers.seeded`.

    Its hyperparameters end with the mean and the sigma that all rows share.
    """

    _print_name = ("Seed", "\\operatorname{Seed}")


def standard_normal_logp(value: Tensor, size: int) -> Tensor:
    return -0.5 * pt.sum(value**2) - size / 2 * np.log(2 * np.pi)


@_logprob.register(CoefficientsRV)
def _coefficients_logp(
    op: CoefficientsRV, values: list, _: Any, factor: Tensor, *rest: Any, **kwargs: Any
) -> Tensor:
    density = standard_normal_logp(values[0], op.field.expansion.size)
    return Share(op.piece, "prior")(density) if factor.ndim == 2 else density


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
        # Resizing to the same size gives it a random stream of its own.
        return cls.rv_op(change_dist_size(dist, (), expand=True))


@_logprob.register(HyperparameterRV)
def _hyperparameter_logp(op: HyperparameterRV, values: list, dist: Tensor, **kwargs: Any) -> Tensor:
    return pm.logp(dist, *values, warn_rvs=False)
