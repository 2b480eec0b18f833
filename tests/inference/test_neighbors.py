"""Vecchia's neighbours follow the lengthscales that the pilot fits."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.spatial.distance import cdist
from support import PYTHON, at_centre, condition, sample, sqexp

import pymc_bnp as bnp
from pymc_bnp.inference import refinement
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.solvers import costs
from pymc_bnp.solvers.vecchia import ordering

_rng = np.random.default_rng(0)
X = np.column_stack([one.ravel() for one in np.mgrid[0:1:40j, 0:1:5j]])  # whose distances tie
X[:, 0] += np.tile(np.arange(5), 40) / 200
ALONG_ONE, ALONG_BOTH = (
    f + _rng.normal(0, 0.1, len(X)) for f in (np.sin(20 * X[:, 0]), np.sin(3 * X).sum(axis=1))
)


def build(y=ALONG_ONE):
    with pm.Model() as model:
        f = bnp.Latent("f", bnp.Matern(1.5), X, solver=bnp.solvers.Vecchia(6), dims="row")
        pm.Normal("y", f, 0.1, observed=pm.Data("response", y))
    return model


def divergence_from_exact(field, lengthscales):
    """Return the Kullback–Leibler divergence of the approximate prior, by dense algebra."""
    expansion, process = field.expansion, field.process
    factor = expansion.factor(process.fill([lengthscales, 1.0])).eval(**PYTHON)
    root = np.zeros((expansion.size,) * 2)
    np.add.at(root, (np.arange(expansion.size)[:, None], expansion.members), factor)
    scaled = expansion.sites / lengthscales
    distances = np.sqrt(3) * cdist(scaled, scaled)
    product = root @ ((1 + distances) * np.exp(-distances)) @ root.T
    return (np.trace(product) - len(root) - np.linalg.slogdet(product)[1]) / 2


def test_the_fitted_neighbours_are_far_nearer_the_exact_process():
    rng = np.random.default_rng(1)
    x = rng.uniform(size=(200, 2))
    with pm.Model() as model:
        process = bnp.Matern(1.5, ls=pm.LogNormal.dist(0, 2, shape=2))
        f = bnp.Latent("f", process, x, solver=bnp.solvers.Vecchia(6))
        pm.Normal("y", f, 0.1, observed=rng.normal(np.sin(20 * x[:, 0]), 0.1))
    built, fitted = model["f_coef"].owner.op.field, fit_of(model).fields["f_coef"]
    before, after = (divergence_from_exact(one, np.array([0.2, 20])) for one in (built, fitted))
    assert after < before / 10


def test_neighbours_that_suit_the_data_stay():
    assert fit_of(build(ALONG_BOTH)).resolutions == {"f_coef": ()}


@pytest.mark.long
def test_draws_keep_their_own_neighbours_after_a_refit_and_a_save(tmp_path):
    model = build()
    first = sample(model, 10, tune=30, chains=1)
    assert fit_of(model).resolutions["f_coef"]
    pm.set_data({"response": ALONG_BOTH}, model=model)
    second = sample(model, 10, tune=30, chains=1)
    first.to_netcdf(tmp_path / "first.nc")
    for idata in (xr.open_datatree(tmp_path / "first.nc"), second, first):
        stored, others = idata.posterior["f"], idata.posterior.to_dataset().drop_vars("f")
        np.testing.assert_allclose(bnp.predict(idata, "f"), stored, atol=1e-9)
        again = pm.compute_deterministics(others, model=model, progressbar=False)
        np.testing.assert_allclose(again["f"], stored, atol=1e-9)


def test_neighbours_on_a_grid_do_not_depend_on_how_a_tree_breaks_ties(monkeypatch):
    field = build()["f_coef"].owner.op.field
    usual = field.expansion.stretched(field.process, np.array([2.0, 1.0]))
    tree = ordering.KDTree
    monkeypatch.setattr(
        ordering, "KDTree", lambda points, **_: tree(points, 3, balanced_tree=False)
    )
    field.expansion.stretched(field.process, np.array([1.0, 5.0]))  # since the last graph is kept
    other = field.expansion.stretched(field.process, np.array([2.0, 1.0]))
    assert (other.sites == usual.sites).all()
    assert (other.members == usual.members).all()


@pytest.mark.slow
@pytest.mark.parametrize("is_grouped", [False, True])
def test_they_follow_by_group_and_beside_a_basis(is_grouped, monkeypatch):
    monkeypatch.setattr(costs, "_MOST_NEIGHBORS", 8)
    monkeypatch.setattr("pymc_bnp.solvers.auto.structure_of", lambda term: None)  # as of 4 inputs
    rng = np.random.default_rng(2)
    x, group = rng.uniform(size=(600, 3)), rng.integers(2, size=600)
    truth = np.sin(25 * x[:, 0] + is_grouped * group)
    with pm.Model() as model:
        process = bnp.Matern(1.5, active_dims=[0, 1])
        if is_grouped:
            f = bnp.Latent("f", process, x, by=group, solver=bnp.solvers.Vecchia(8))
        else:
            season = bnp.SqExp(2.0, 0.1, domain=bnp.Circle(1), active_dims=[2])
            f = bnp.Latent("f", process + season, x)
        pm.Normal("y", f, 0.1, observed=truth + rng.normal(0, 0.1, 600))
    *_, quick, idle = fit_of(model).resolutions["f_coef"][: -1 if is_grouped else None]
    assert quick > idle + 8  # two octaves


@pytest.mark.slow
@pytest.mark.parametrize("is_refit", [False, True])
def test_detail_beyond_the_largest_basis_gets_neighbours(is_refit, monkeypatch):
    monkeypatch.setattr(refinement, "_MAX_REFINED_SIZE", 470)
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 700).round(3)  # with ties
    y = np.sin(90 * x) + (noise := rng.normal(0, 0.2, 700))
    with pm.Model() as model:
        if is_refit:
            bnp.Regression("f", bnp.SqExp(), x, observed=pm.Data("y", np.sin(x) + noise), mean=0)
            pm.set_data({"y": y})
        else:
            pm.Normal("y", bnp.Latent("f", bnp.SqExp(), x), 0.2, observed=y)
    assert fit_of(model).fields["f_coef"].expansion.solver_name == "vecchia"
    mode = at_centre(model)
    ls, scale = (mode.posterior[name].item() for name in ("f_ls", "f_scale"))
    noise_variance = mode.posterior.get("f_sigma", np.array(0.2)).item() ** 2
    expected, covariance = condition(lambda a, b: sqexp(a, b, ls, scale), x, y, noise_variance, x)
    errors = (bnp.predict(mode, "f").values.ravel() - expected) / np.sqrt(np.diag(covariance))
    assert np.sqrt(np.mean(errors**2)) < 0.3  # posterior standard deviations
