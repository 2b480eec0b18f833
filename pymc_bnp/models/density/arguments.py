"""The checks on `LogisticGP`'s arguments."""

from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.domains.frames import as_frame
from pymc_bnp.models.data import read_data
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.processes.series import is_wavelet
from pymc_bnp.solvers import Basis, Solver


def read_process(value: Any) -> Process:
    """Return the process, unless it is one that a density cannot use."""
    process = as_process(value)
    if not process.is_linear:
        raise ValueError("A density needs a Gaussian process, and Monotone is none. Use SqExp().")
    # The likelihood would reward the interpolant's overshoot at each of a wavelet's steps.
    if any(is_wavelet(getattr(leaf, "basis", "")) for leaf in leaves(process).values()):
        raise ValueError(
            "A density interpolates f between nodes, which wavelets do not allow. For jumps, use "
            "Series(tails=3) on its default basis, or Matern(0.5)."
        )
    if any(getattr(leaf, "extrinsic", False) for leaf in leaves(process).values()):
        raise ValueError(
            "A density fills its support, so extrinsic=True does not apply. Drop it, and for "
            "points on a curve or a surface pass domain=bnp.PointCloud()."
        )
    return process


def read_basis(solver: Solver | str) -> Basis:
    """Return the basis solver, which is the only one for a density."""
    if not isinstance(solver, Basis) and solver not in ("auto", "basis"):
        raise ValueError(f"solver must be 'auto', 'basis' or a bnp.solvers.Basis; got {solver!r}.")
    return solver if isinstance(solver, Basis) else Basis()


def read_table(name: str, observed: Any, given: Any) -> tuple[pd.DataFrame, int]:
    """Return the covariates and then the observations, and how many columns the latter have."""
    response = as_frame(read_data(observed, "observed"), "observed")
    ndim = response.shape[1]
    if given is None:
        return response, ndim
    if ndim > 1:
        raise ValueError(f"observed has {ndim} columns. It may have one with given=.")
    covariates = as_frame(read_data(given, "given"), "given")
    if len(covariates) != len(response):
        raise ValueError(f"observed has {len(response)} rows, and given has {len(covariates)}.")
    labels = [*covariates.columns, *response.columns]
    frame = pd.concat([covariates, response.set_axis(covariates.index)], axis=1, ignore_index=True)
    if any(label and isinstance(label, str) for label in labels):
        defaults = [*(f"x{i}" for i in range(covariates.shape[1])), name]
        frame.columns = [
            a if a and isinstance(a, str) else b for a, b in zip(labels, defaults, strict=True)
        ]
    return as_frame(frame, "given with observed"), ndim


def per_column(argument: str, value: Any, ndim: int) -> list[Any]:
    """Return an argument's value for each observed column. One value serves them all."""
    is_list = isinstance(value, list | tuple | np.ndarray)
    if argument == "domain" and is_list:
        is_list = any(isinstance(pair, list | tuple | np.ndarray) for pair in value)
    if is_list and len(value) != ndim:
        raise ValueError(f"{argument} must be one for all, or one for each of the {ndim} columns.")
    return list(value) if is_list else [value] * ndim
