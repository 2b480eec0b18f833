"""A posterior without a compiled sampler, as a tree like `pm.sample`'s."""

import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import from_dict
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import ancestors

from pymc_bnp.common.arrays import Seed
from pymc_bnp.common.progress import log, reporting
from pymc_bnp.hyperpriors.mixing import MixingRV
from pymc_bnp.inference.fits import fit_with_mode
from pymc_bnp.inference.importance import MAX_PARETO_K, MIN_EFFICIENCY
from pymc_bnp.inference.laplace import NotFiniteError
from pymc_bnp.inference.marginal import NestedDensity
from pymc_bnp.inference.modes import Mode
from pymc_bnp.inference.nested import draw_nested
from pymc_bnp.inference.snapshot import coefficients_of, is_held
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.selection import Selected
from pymc_bnp.storage.records import JointDensityRecord

_CHAINS = 2


def laplace(model: Any = None, draws: int = 1000, random_seed: Seed = None) -> xr.DataTree:
    """Return a tree like `pm.sample`'s, by a nested Laplace approximation that compiles nothing.

    It integrates the coefficients out, draws the other variables from that marginal and the
    coefficients given them, and corrects both by Pareto-smoothed importance sampling. Where the
    correction fails it warns, and so does `diagnose`, except that a model with a `Monotone` term
    is then sampled by NUTS. `Deep`, `select=`, heavy tails and discrete variables need `pm.sample`.

    Parameters
    ----------
    model : Model, optional
    draws : int
        For each of two chains.
    random_seed : int or Generator, optional

    Returns
    -------
    DataTree
        The attributes of its `sample_stats` hold the weights' `pareto_k` and `efficiency`, and
        whether the draws were `corrected`.

    Examples
    --------
    >>> with pm.Model():
    ...     observed = bnp.Regression("y", bnp.SqExp(), x, observed=y)
    ...     quick = bnp.laplace(draws=100, random_seed=0)
    >>> quick["sample_stats"].attrs["corrected"]
    1
    """
    return nested_tree(pm.modelcontext(model).root, _CHAINS, draws, random_seed)


def nested_tree(model: Any, chains: int, draws: int, random_seed: Seed) -> xr.DataTree:
    """Fit a model, and warn its caller's caller of any doubt."""
    for name, count in {"chains": chains, "draws": draws}.items():
        if not (isinstance(count, Integral) and count > 0):
            raise ValueError(f"{name} must be a positive integer; got {count!r}.")
    for reason in _refusals(model):
        raise ValueError(f"A Laplace approximation cannot {reason}. Use pm.sample.")
    try:
        mode, fit = fit_with_mode(model)
    except (NotFiniteError, NullTypeGradError, NotImplementedError) as error:
        raise ValueError(
            "A Laplace approximation needs a finite density and gradient where the function is "
            "zero. Use pm.sample."
        ) from error
    _check_integrated(mode)

    rng = np.random.default_rng(random_seed)
    with np.errstate(all="ignore"), reporting("Drawing from the Laplace approximation"):
        density = NestedDensity(mode, fit)
        found = draw_nested(density, chains * draws, rng)
        if is_usable := found.is_corrected or fit.is_linear:
            variables = density.variables(found.v, found.u, rng)
    if not is_usable:  # uncorrected draws would tilt the flat stretch that made the weights fail
        log.info("A monotone term's posterior is too far from normal, so NUTS samples it instead.")
        return pm.sample(draws, chains=chains, random_seed=rng, model=model)
    groups = {
        "posterior": {k: v.reshape(chains, draws, *v.shape[1:]) for k, v in variables.items()},
        "sample_stats": {"diverging": found.diverging.reshape(chains, draws)},
        "constant_data": find_constants(model),
        "observed_data": find_observations(model),
    }
    coords, dims = coords_and_dims_for_inferencedata(model)
    tree = from_dict(groups, coords=coords, dims=dims, check_conventions=False)
    tree["sample_stats"].attrs.update(
        pareto_k=found.pareto_k,
        efficiency=found.efficiency,
        corrected=int(found.is_corrected),  # netCDF has no booleans
    )
    if found.has_mixed is not None:
        tree["sample_stats"].attrs["chain_mixed"] = int(found.has_mixed)
    for finding in laplace_findings(tree):
        warnings.warn(finding, stacklevel=3)
    return tree


def _record(idata: xr.DataTree) -> dict:
    return idata["sample_stats"].attrs if "sample_stats" in idata.children else {}


def is_from_chains(idata: xr.DataTree) -> bool:
    """Return whether Markov chains made the draws, so that R-hat can judge them."""
    return "corrected" not in _record(idata) or "chain_mixed" in _record(idata)


def laplace_findings(idata: xr.DataTree) -> Iterator[str]:
    """Yield the reasons to doubt draws from a Laplace approximation, if they are such."""
    record = _record(idata)
    if not record.get("corrected", True):
        yield (
            "The Laplace approximation could not be corrected: its importance weights have a "
            f"Pareto k of {record['pareto_k']:.2f} (at most {MAX_PARETO_K} is needed) and an "
            f"efficiency of {record['efficiency']:.1%} (at least {MIN_EFFICIENCY:.0%}). Either it "
            "is poor, or the data inform too many coefficients for it to be checked. These draws "
            "are uncorrected and may be biased. Use pm.sample."
        )
    if not record.get("chain_mixed", True):
        yield (
            "The Markov chain on the Laplace approximation's marginal diverged or mixed poorly, so "
            "these draws may miss part of the posterior. Use pm.sample."
        )


def _refusals(model: Any) -> Iterator[str]:
    if not (coefficients := coefficients_of(model)):
        yield "be made for a model that has no pymc_bnp function"
    free = {rv.name for rv in model.free_RVs}
    for rv in coefficients:
        if isinstance(rv.owner.op.record, JointDensityRecord):
            yield "fit a density of three columns, or one that selects among its columns"
        for leaf in leaves(rv.owner.op.field.process).values():
            if isinstance(leaf, Warped) and leaf.network.hidden:
                yield "integrate out Deep's hidden layers"
            selector = isinstance(leaf, Selected) and leaf.hyperparameters[leaf.selector]
            if getattr(selector, "name", None) in free:
                yield "follow the many modes of select="
    if any(isinstance(rv.owner.op, MixingRV) for rv in model.free_RVs):
        yield "integrate out coefficients with heavy tails"
    if discrete := [rv.name for rv in model.free_RVs if is_held(rv)]:
        yield f"draw {discrete}, which are discrete"


def _check_integrated(mode: Mode) -> None:
    """Coefficients that the pilot left out are drawn from their prior, so nothing may read them."""
    snapshot = mode.pilot.snapshot
    model = snapshot.model
    terms = [*model.potentials, *(one for rv in model.basic_RVs for one in rv.owner.inputs)]
    read = set(ancestors(terms, blockers=model.basic_RVs))
    for rv in snapshot.coefficients:
        if rv.name not in mode.pilot.block_of and rv in read:
            raise ValueError(
                f"A Laplace approximation cannot integrate out {rv.name!r}, whose prior depends on "
                "another function, or which the model reads directly. Use pm.sample."
            )
