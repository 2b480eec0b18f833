"""The best rates that any estimator can reach."""

from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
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
        of an earlier layer. `beta=np.inf` stands for an analytic function, whose r is 1/2.
    ill_posedness : float
        p, for an inverse problem whose operator smooths by p derivatives.

    Returns
    -------
    float

    Examples
    --------
    >>> bnp.theory.minimax_exponent(beta=2, d=1)
    0.4
    """
    betas, dims = np.atleast_1d(read_smoothness(beta)), read_numbers("d", d)
    if betas.ndim > 1 or dims.shape not in ((), betas.shape):
        raise ValueError("beta and d must be numbers, or vectors with an entry for each layer.")
    if ill_posedness != 0:
        read_number("ill_posedness", ill_posedness)
        if len(betas) > 1:
            raise ValueError("ill_posedness does not apply to a composition: give one beta.")
    effective = betas * np.r_[np.cumprod(np.minimum(betas, 1)[:0:-1])[::-1], 1]
    return float(np.min(1 / (2 + (2 * ill_posedness + dims) / effective)))


def minimax_rate(n: Any, beta: Any, d: Any = 1, *, ill_posedness: float = 0.0) -> Any:
    """Return n**-`minimax_exponent(beta, d)`, for one sample size or an array of them.

    For an analytic function, `beta=np.inf`, it is the near-parametric √(log(n)**(d + 2p) / n),
    where p is the `ill_posedness`.

    Parameters
    ----------
    n : float or array
    beta, d, ill_posedness
        As for `minimax_exponent`.

    Returns
    -------
    float or array
        Like `n`.

    Examples
    --------
    >>> round(float(bnp.theory.minimax_rate(10_000, beta=np.inf)), 3)
    0.03
    """
    sizes = read_numbers("n", n)
    rate = sizes ** -minimax_exponent(beta, d, ill_posedness=ill_posedness)
    if np.isinf(beta).all():
        # About log n coefficients along each input stand above the noise.
        rate = rate * np.log(sizes).clip(1) ** (np.max(d) / 2 + ill_posedness)
    return rate[()]


def read_smoothness(beta: Any) -> Array:
    """Return one or more positive numbers, which may be infinite."""
    numbers = np.asarray(beta)
    is_analytic = np.isposinf(numbers) if numbers.dtype.kind == "f" else False
    finite = read_numbers(
        "beta", np.where(is_analytic, 1, numbers) if np.any(is_analytic) else beta
    )
    return np.where(is_analytic, np.inf, finite)
