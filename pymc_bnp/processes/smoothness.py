"""What a finite smoothness means for derivatives, and for the size of a basis."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.manifold import Orders
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.hyperparameters import Stored


def check_derivative(process: Process, derivative: Orders, smoothness: Any) -> None:
    """Refuse a derivative that paths of this smoothness lack. A learnt one is checked by draw."""
    if derivative is None or isinstance(smoothness, Variable | Stored):
        return
    orders, elsewhere = process.domain.split(derivative)
    if not elsewhere and smoothness <= (order := orders.sum()):
        raise ValueError(
            f"derivative={order} needs a smoothness above {order}, and this "
            f"{type(process).__name__} has {smoothness:.3g}. Use a smoother process, or a prior "
            "that keeps its smoothness above that."
        )


def rough_size(request: BasisRequest, ndim: int) -> int:
    """Return a size of basis that reaches past what the design resolves, up to a cap."""
    return request.size or int(np.clip(2 * request.sites, 128, 512 if ndim == 1 else 1024))


def rough_shortfall(log_weights: Array, decay: float, information: float, sites: int) -> str | None:
    """Say so if the data would inform more features, whose weights fall as rank**-decay."""
    size = len(log_weights)
    log_excess = (log_weights[-max(size // 20, 1) :].mean() + np.log(information) / 2) / decay
    if (needed := min(size * np.exp(min(log_excess, 50)), sites)) <= size:
        return None
    return (
        f"The data inform about {needed:.0f} features of a rough process, and the basis has "
        f"{size}. Pass solver=bnp.solvers.Basis(size={min(2 * needed, sites):.0f})."
    )
