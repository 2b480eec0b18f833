"""`contraction_study`."""

import warnings
from concurrent.futures import Executor
from contextlib import closing
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from rich.progress import Progress

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.common.numbers import read_count, read_number, read_numbers
from pymc_bnp.models.tempering import read_rho
from pymc_bnp.posterior.sets import read_level
from pymc_bnp.processes import Process
from pymc_bnp.theory.minimax import minimax_exponent
from pymc_bnp.theory.study.cells import CellSimulator
from pymc_bnp.theory.study.design import Prior, StudyDesign, in_coefficients
from pymc_bnp.theory.study.execution import run_tasks
from pymc_bnp.theory.study.exponents import fitted_exponent, predicted_exponent
from pymc_bnp.theory.study.likelihoods import SETTINGS
from pymc_bnp.theory.study.sequence import GaussianSequence, StudentSequence
from pymc_bnp.theory.truths import PowerLaw, Truth

_METHODS = ("bayes", "empirical_bayes")
_MAX_CELLS = 1024


def contraction_study(
    process: Process,
    truth: Any,
    n: Any,
    *,
    setting: str = "white_noise",
    replicates: int = 50,
    method: str = "bayes",
    beta: float | None = None,
    prob: float | None = None,
    blowup: float = 1.0,
    rho: float = 1.0,
    sigma: float = 1.0,
    cells: int = 256,
    draws: int = 1000,
    executor: Executor | None = None,
    progressbar: bool = True,
    random_seed: Seed = None,
) -> xr.Dataset:
    """Simulate data from a truth at each sample size, and measure the posterior's error.

    The loss is the L² distance between functions, between probabilities in classification, and
    between the square roots of densities, which is Hellinger's.

    Parameters
    ----------
    process : Process
        On its own domain, or else (0, 1). Its scale and one other hyperparameter may be unknown.
    truth : function, vector of coefficients, `PowerLaw` or "prior"
        f: in classification the log-odds, and for a density its logarithm up to a constant.
        "prior" draws a new one for each replicate.
    n : vector
        The sample sizes.
    setting : "white_noise", "regression", "classification" or "density"
    replicates : int
        For each sample size.
    method : "bayes" or "empirical_bayes"
        Integrate the unknown hyperparameters, or maximise their marginal likelihood.
    beta : float, optional
        The truth's smoothness, for the predicted rate. A `PowerLaw` knows its own, and an analytic
        function's is `np.inf`.
    prob, blowup
        Of the ball whose coverage is measured, as for `credible_ball`.
    rho : float
        The power of the likelihood.
    sigma : float
        The known standard deviation of the noise in regression.
    cells : int
        The domain is cut into this many equal cells, on which f is constant. A `Series` in white
        noise needs none.
    draws : int
        From each posterior.
    executor : concurrent.futures.Executor, optional
        Runs the replicates, with the same results. For Dask, `client.get_executor()`.
    progressbar : bool
    random_seed : int or Generator, optional

    Returns
    -------
    Dataset
        By `n` and `replicate`: the posterior mean's `error`, the posterior's root-mean-square
        `spread` about it, the ball's `radius`, whether it `covered`, the mean of each unknown
        hyperparameter, and a `failure` message, which is empty unless the rest are NaN. By `n`:
        `rmse` and `coverage`. And, for rmse ∝ n**-r: `exponent`, its standard error
        `exponent_se`, `predicted_exponent` and `minimax_exponent`.

    Examples
    --------
    >>> process, truth = bnp.Series(alpha=1, scale=1), bnp.theory.PowerLaw(beta=1)
    >>> study = bnp.theory.contraction_study(process, truth, [1e3, 1e6], progressbar=False)
    >>> round(float(study["predicted_exponent"]), 3)
    0.333
    """
    prior, sizes = Prior.read(process), _read_sizes(n, setting)
    prob, blowup = read_level(prob, blowup)
    _check_options(prior, setting, method, sigma, executor)
    replicates, draws = read_count("replicates", replicates), read_count("draws", draws, 50)
    cells = read_count("cells", cells, 4**prior.placed.ndim, _MAX_CELLS)
    if beta is None and isinstance(truth, PowerLaw):
        beta = truth.beta
    predicted = minimax = np.nan
    if beta is not None:
        beta = beta if np.ndim(beta) == 0 and beta == np.inf else read_number("beta", beta)
        minimax = minimax_exponent(beta, prior.placed.ndim)
        predicted = predicted_exponent(prior, beta)
    truth = _read_truth(truth, prior, setting, cells)
    design = StudyDesign(
        prior, truth, setting, method != "bayes", read_rho(rho), sigma, cells, draws
    )

    entropy = int(np.random.default_rng(random_seed).integers(2**63))
    tasks = {
        (i, j): (design, float(sizes[i]), prob, blowup, (entropy, i, j))
        for i, j in np.ndindex(len(sizes), replicates)
    }
    names = ["error", "spread", "radius", "covered", *prior.learnt]
    results = {name: np.full((len(sizes), replicates), np.nan) for name in names}
    failures = np.full((len(sizes), replicates), "", dtype=object)
    runs = run_tasks(_replicate, tasks, executor)
    progress = Progress(disable=not progressbar)
    with progress, closing(runs):
        bar = progress.add_task("Simulating", completed=0, total=len(tasks))
        for place, result in runs:
            if isinstance(result, Exception):
                failures[place] = f"{type(result).__name__}: {result}"
            else:
                for name, value in result.items():
                    results[name][place] = value
            progress.advance(bar)
    _simulator.cache_clear()
    _report(failures, sizes)

    study = xr.Dataset(
        {
            k: (("n", "replicate"), v)
            for k, v in (results | {"failure": failures.astype(str)}).items()
        },
        {"n": sizes, "replicate": np.arange(replicates)},
        {"setting": setting, "method": method, "prob": prob, "blowup": blowup, "rho": design.rho},
    )
    exponent, exponent_se = fitted_exponent(study["error"])
    return study.assign(
        rmse=np.sqrt((study["error"] ** 2).mean("replicate")),
        coverage=study["covered"].mean("replicate"),
        exponent=exponent,
        exponent_se=exponent_se,
        predicted_exponent=predicted,
        minimax_exponent=minimax,
    )


@lru_cache(2)
def _simulator(design: StudyDesign) -> CellSimulator | GaussianSequence | StudentSequence:
    if not in_coefficients(design.prior.placed, design.setting):
        return CellSimulator(design)
    return StudentSequence(design) if design.prior.placed.tails else GaussianSequence(design)


def _replicate(
    design: StudyDesign, n: float, prob: float, blowup: float, seed: Any
) -> dict[str, float]:
    error, distances, means = _simulator(design).replicate(n, np.random.default_rng(seed))
    radius, spread = blowup * np.quantile(distances, prob), np.sqrt(np.mean(distances**2))
    if not np.isfinite(error + spread):
        raise FloatingPointError("The posterior is not finite.")
    return {"error": error, "spread": spread, "radius": radius, "covered": error <= radius} | means


def _report(failures: Array, sizes: Array) -> None:
    if len(failed := np.argwhere(failures != "")):
        i, j = failed[0]
        warnings.warn(
            f"{len(failed)} of {failures.size} replicates failed and are left out; see `failure` "
            f"in the result. The first, replicate {j} at n={sizes[i]:g}: {failures[i, j]}",
            stacklevel=3,
        )


def _read_sizes(n: Any, setting: str) -> Array:
    sizes = np.atleast_1d(read_numbers("n", n))
    if setting != "white_noise":
        sizes = sizes.round()
    if sizes.ndim > 1 or len(np.unique(sizes)) < len(sizes) or not sizes.all():
        raise ValueError(f"n must be a vector of different sample sizes; got {n!r}.")
    return np.sort(sizes)


def _check_options(prior: Prior, setting: str, method: str, sigma: float, executor: Any) -> None:
    if setting not in SETTINGS:
        raise ValueError(f"setting must be one of {list(SETTINGS)}; got {setting!r}.")
    if method not in _METHODS:
        raise ValueError(f"method must be one of {list(_METHODS)}; got {method!r}.")
    if read_number("sigma", sigma) != 1 and setting != "regression":
        raise ValueError("sigma applies only to setting='regression'.")
    if not isinstance(executor, Executor | None):
        raise TypeError(
            "executor must be a concurrent.futures.Executor. For Dask, pass client.get_executor()."
        )
    if prior.placed.tails and (prior.learnt or not in_coefficients(prior.placed, setting)):
        raise ValueError(
            "With tails=, process must be a lone Series with fixed alpha and scale, and setting "
            "must be 'white_noise'."
        )


def _read_truth(truth: Any, prior: Prior, setting: str, cells: int) -> Any:
    """Evaluate a user's function here, since a worker may not be able to load it."""
    if isinstance(truth, str) and truth == "prior":
        return None
    read = Truth.read(truth, prior.placed, "truth")
    if not in_coefficients(prior.placed, setting):
        return read.on_cells(cells, SETTINGS[setting].response)
    return read.portable()
