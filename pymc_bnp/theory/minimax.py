"""The best rates that any estimator can reach."""

from typing import Any

import numpy as np

from pymc_bnp.common.numbers import read_number, read_numbers


def minimax_exponent(beta: Any, d: Any = 1, *, ill_posedness: float = 0.0) -> float:
    """Return r, where n**-r is the minimax rate in L²: beta / (2 beta + 2 ill_posedness + d).

    Parameters
    ----------
    beta, d : float, or a vector with an entry for each layer
        The smoothness, and the number of inputs that matter. Vectors describe a composition,
        innermost layer first, each of whose components has smoothness beta[i] in d[i] inputs.
        Layer i then acts as if it had smoothness beta[i] · Π min(beta[j], 1) over the outer
        layers j, and the slowest layer sets the rate. That is minimax if no d[i] exceeds the width
        of an earlier layer.
    ill_posedness : float
        p, for an inverse problem whose operator smooths by p derivatives.

    Examples
    --------
    >>> bnp.theory.minimax_exponent(beta=2, d=1)
    0.4
    """
    betas, dims = np.atleast_1d(read_numbers("beta", beta)), read_numbers("d", d)
    if betas.ndim > 1 or dims.shape not in ((), betas.shape):
        raise ValueError("beta and d must be numbers, or vectors with an entry for each layer.")
    if ill_posedness != 0:
        read_number("ill_posedness", ill_posedness)
        if len(betas) > 1:
            raise ValueError("ill_posedness does not apply to a composition: give one beta.")
    effective = betas * np.r_[np.cumprod(np.minimum(betas, 1)[:0:-1])[::-1], 1]
    return float(np.min(effective / (2 * effective + 2 * ill_posedness + dims)))


def minimax_rate(n: Any, beta: Any, d: Any = 1, *, ill_posedness: float = 0.0) -> Any:
    """Return n**-`minimax_exponent(beta, d)`, for one sample size or an array of them."""
    return (read_numbers("n", n) ** -minimax_exponent(beta, d, ill_posedness=ill_posedness))[()]
