"""The weights of the coordinates in a search for neighbours. Only their proportions matter."""

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.radial.hyperparameters import learnt_roughnesses
from pymc_bnp.solvers.radial.pairs import Kernel
from pymc_bnp.solvers.radial.terms import Terms

_LEAST_SHARE = 1e-8  # since a weight of zero would merge distinct points


def metric_of(kernel: Kernel) -> Array:
    """Weigh each coordinate by how fast the sum of the terms changes along it."""
    shares = np.sqrt(kernel.variances / kernel.variances.max()).clip(_LEAST_SHARE)
    return kernel.rates * np.repeat(shares, np.diff(kernel.edges))


def input_of(coordinates: Array) -> Array:
    """Number the coordinates by their input, since terms that share an input repeat it."""
    return np.unique(coordinates[:64], axis=1, return_inverse=True)[1].ravel()


def distortion(metric: Array, other: Array, inputs: Array) -> float:
    """Return the log of the most that one metric stretches an input against another."""
    return float(np.ptp(np.log(np.bincount(inputs, metric**2) / np.bincount(inputs, other**2))) / 2)


def is_metric_learnt(terms: Terms, points: Array) -> bool:
    """Return whether learnt hyperparameters decide which points are nearest."""
    learnt = learnt_roughnesses(terms, points)
    is_open = any(one.is_by_input for one in learnt) or (bool(learnt) and len(terms.forms) > 1)
    return is_open and not terms.is_warped
