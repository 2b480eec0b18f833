"""The check on a hyperprior's own parameters."""

from pymc.distributions.dist_math import check_parameters

from pymc_bnp.common.arrays import Tensor


def if_positive(result: Tensor, **parameters: Tensor) -> Tensor:
    """Return `result`, under PyMC's check that the named parameters are positive."""
    message = ", ".join(f"{name} > 0" for name in parameters)
    return check_parameters(result, *(value > 0 for value in parameters.values()), msg=message)
