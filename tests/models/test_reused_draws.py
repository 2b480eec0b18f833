"""Draws belong to the model and the data that made them."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pymc.model.transform.optimization import freeze_model
from support import PYTHON, X, Y, at_centre, draws_at, on_flat_values

import pymc_bnp as bnp

pytestmark = pytest.mark.filterwarnings("ignore:The effect of Potentials")
QUIET = {"progressbar": False, "compile_kwargs": PYTHON}
PIECES = {
    "latent": lambda x, y: pm.Normal(
        "y", f := bnp.RescaledSqExp("f", x), 0.1, observed=y, shape=f.shape
    ),
    "exact latent": lambda x, y: pm.Normal(
        "y", f := bnp.Latent("f", bnp.SqExp(), x, solver="exact"), 0.1, observed=y, shape=f.shape
    ),
    "basis": lambda x, y: bnp.Regression("f", bnp.SqExp(), x, observed=y),
    "integrated": lambda x, y: bnp.Regression("f", bnp.Matern(1.5), x, observed=y),
    "density": lambda x, y: bnp.LogisticGP("f", observed=x),
}
USES = {
    "predictive": lambda idata, model: pm.sample_posterior_predictive(idata, model, **QUIET),
    "posterior alone": lambda idata, model: pm.sample_posterior_predictive(
        idata.posterior.to_dataset(), model, **QUIET
    ),
    "log-likelihood": lambda idata, model: pm.compute_log_likelihood(
        idata.copy(), model=model, **QUIET
    ),
}


def build(piece, x=X, y=Y, as_data=False):
    with pm.Model() as model:
        PIECES[piece](*((pm.Data("x", x), pm.Data("response", y)) if as_data else (x, y)))
    return model


def some_draws(model, chains=2, draws=4):
    start = on_flat_values(model, [])[1]
    spread = 0.5 * np.random.default_rng(0).normal(size=(chains * draws, len(start)))
    idata = draws_at(model, start + spread)
    flat = idata.posterior.to_dataset().isel(chain=0, drop=True)
    parts = [flat.isel(draw=slice(i * draws, (i + 1) * draws)) for i in range(chains)]
    parts = [part.assign_coords(draw=np.arange(draws)) for part in parts]
    idata["posterior"] = xr.concat(parts, pd.Index(np.arange(chains), name="chain"))
    return idata


@pytest.fixture(scope="module", params=PIECES)
def piece(request):
    return request.param


@pytest.fixture(scope="module")
def idata(piece):
    return some_draws(build(piece))


@pytest.mark.parametrize("use", USES)
def test_a_model_built_on_other_inputs_refuses_the_draws(piece, idata, use):
    with pytest.raises(ValueError, match=r"built on other data.*bnp\.predict"):
        USES[use](idata, build(piece, 2 + X / 3))


@pytest.mark.parametrize("use", USES)
def test_a_model_built_again_on_the_same_data_takes_them(piece, idata, use):
    found = USES[use](idata, build(piece, pd.Series(X, name="t")))
    group = "log_likelihood" if use == "log-likelihood" else "posterior_predictive"
    assert all(np.isfinite(values).all() for values in found[group].data_vars.values())


@pytest.mark.parametrize("x", [1.7e9 + X, 1.7e9 + 3 + X], ids=["fitted", "shifted"])
def test_a_small_shift_of_large_inputs_is_noticed(x):
    idata = at_centre(build("latent", 1.7e9 + X))
    if x[0] == 1.7e9:
        assert "log_likelihood" in USES["log-likelihood"](idata, build("latent", x)).children
    else:
        with pytest.raises(ValueError, match="built on other data"):
            USES["log-likelihood"](idata, build("latent", x))


def test_a_regression_built_on_a_placeholder_response_refuses_the_draws():
    with pytest.raises(ValueError, match="built on other data"):
        USES["predictive"](at_centre(build("basis")), build("basis", X, Y + 100))


def test_a_model_with_a_fixed_basis_can_be_built_on_new_inputs():
    def model_at(x):
        with pm.Model() as model:
            f = bnp.SeriesGP("f", x, domain=(0, 10), solver=bnp.solvers.Basis(size=20), dims="row")
            pm.Normal("y", f, 0.1, observed=np.sin(x))
        return model

    idata, new = at_centre(model_at(X)), np.array([1.0, 4.5])
    found = pm.sample_posterior_predictive(idata, model_at(new), sample_vars=["f"], **QUIET)
    np.testing.assert_allclose(found.posterior_predictive["f"], bnp.predict(idata, "f", new), 1e-5)


def test_deterministics_are_not_computed_from_another_models_draws():
    def model_at(x):
        with pm.Model() as model:
            bnp.RescaledSqExp("f", x, dims="row")
        return model

    idata = at_centre(model_at(X))
    pm.compute_deterministics(idata.posterior, model=model_at(X), **QUIET)
    with pytest.raises(ValueError, match="built on other data"):
        pm.compute_deterministics(idata.posterior, model=model_at(X / 2), **QUIET)


def test_a_frozen_model_checks_every_call_though_it_compiles_once():
    model, other = build("latent", as_data=True), at_centre(build("latent", X / 2))
    frozen = freeze_model(model)
    assert "posterior_predictive" in USES["predictive"](at_centre(model), frozen).children
    with pytest.raises(ValueError, match="built on other data"):
        USES["predictive"](other, frozen)


def test_a_tree_updated_from_another_model_is_refused():
    idata = at_centre(build("latent"))
    idata.update(pm.sample_prior_predictive(1, build("latent", X / 2), compile_kwargs=PYTHON))
    with pytest.raises(ValueError, match="made by another model"):
        bnp.predict(idata, "f")


@pytest.mark.filterwarnings("ignore:groups .* already exist")
@pytest.mark.parametrize("route", ["extend", "update"])
def test_a_predictive_at_new_data_leaves_predictions_as_they_were(piece, route, tmp_path):
    model = build(piece, as_data=True)
    idata = some_draws(model)
    options = {} if piece == "density" else {"center": True}

    def results(idata):
        return [bnp.predict(idata, "f", **options), bnp.integral(idata, "f", np.cos)]

    before = results(idata)
    for new in (X[5:12] + 0.1, X[20:23]):
        pm.set_data({"x": new, "response": np.zeros(len(new))}, model)
        found = pm.sample_posterior_predictive(
            idata, model, extend_inferencedata=route == "extend", **QUIET
        )
        idata.update(found)
    idata.to_netcdf(tmp_path / "fit.nc")
    for after, expected in zip(results(az.from_netcdf(tmp_path / "fit.nc")), before, strict=True):
        xr.testing.assert_allclose(after, expected)


def test_a_new_posterior_in_the_same_tree_brings_its_own_data():
    model = build("latent", as_data=True)
    idata = at_centre(model)
    pm.set_data({"x": X[:9], "response": Y[:9]}, model)
    pm.sample_posterior_predictive(idata, model, extend_inferencedata=True, **QUIET)
    idata.update(at_centre(model))
    np.testing.assert_array_equal(bnp.predict(idata, "f")["x"], X[:9])


def test_loo_refuses_a_model_whose_data_have_changed():
    model = build("basis", as_data=True)
    idata = some_draws(model)
    pm.set_data({"response": Y[::-1]}, model)
    with pytest.raises(ValueError, match="not those that the draws were fitted to"):
        bnp.loo(idata, model=model)


def test_loo_needs_an_observed_variable():
    with pm.Model() as model:
        bnp.RescaledSqExp("f", X)
    with pytest.raises(ValueError, match="no observed variable"):
        bnp.loo(at_centre(model), model=model)


@pytest.mark.filterwarnings("ignore:Estimated shape")
@pytest.mark.parametrize("pointwise", [True, False])
def test_loo_follows_the_default_of_arviz(pointwise):
    idata = some_draws(model := build("basis"), draws=30)
    idata = USES["log-likelihood"](idata, model)
    with az.rc_context({"stats.ic_pointwise": pointwise}):
        assert (bnp.loo(idata).elpd_i is not None) == pointwise


@pytest.mark.parametrize("kind", ["temper", "basis", "integrated"])
def test_tempered_terms_are_not_stored_unasked_for_plain_loo(kind):
    with pm.Model() as model:
        if kind == "temper":
            bnp.temper(pm.Normal("y", pm.Normal("mean"), observed=Y), 0.5)
        else:
            process = bnp.SqExp() if kind == "basis" else bnp.Matern(1.5)
            bnp.Regression("y", process, X, observed=Y, rho=0.5)
    idata = at_centre(model)
    with pytest.raises(ValueError, match=r"tempered.*bnp\.loo"):
        pm.compute_log_likelihood(idata, model=model, **QUIET)
    with pytest.raises(ValueError, match=r"tempered.*bnp\.loo"):  # before it samples
        pm.sample(10**8, model=model, idata_kwargs={"log_likelihood": True}, quiet=True)
    assert "log_likelihood" not in idata.children
    pm.compute_log_likelihood(idata, var_names=["y"], model=model, **QUIET)
    assert idata.log_likelihood["y"].shape == (1, 1, len(Y))


def interrupted(idata, lengths):
    """nutpie leaves the draws that Ctrl-C kept it from making as NaN."""
    idata, posterior = idata.copy(), idata.posterior.to_dataset()
    idata["posterior"] = posterior.where(posterior["draw"] < xr.DataArray(lengths, dims="chain"))
    return idata


@pytest.mark.parametrize(
    ("lengths", "kept"), [([4, 0], {"chain": [0]}), ([3, 4], {"draw": slice(3)})], ids=str
)
def test_unfinished_draws_are_left_out_and_reported(piece, idata, lengths, kept):
    stopped = interrupted(idata, lengths)
    with pytest.warns(UserWarning, match="stopped early"):
        found = bnp.predict(stopped, "f", [2.5])
    xr.testing.assert_allclose(found, bnp.predict(idata.isel(kept), "f", [2.5]))
    assert "stopped early" in bnp.diagnose(stopped, show=False)[0]
    with pytest.raises(ValueError, match="stopped early"):
        USES["predictive"](stopped, build(piece))


def test_a_run_with_no_finished_draw_is_refused(idata):
    with pytest.raises(ValueError, match="Every chain"):
        bnp.predict(interrupted(idata, [0, 0]), "f")


@pytest.mark.parametrize("piece", ["basis", "integrated"])
@pytest.mark.parametrize(
    ("response", "message"),
    [(1e-5 * Y, "scaled to a response of size"), (1e5 * Y, "scaled to a"), (Y + 273, "The level")],
    ids=["small", "large", "shifted"],
)
def test_a_refit_on_a_response_in_other_units_is_refused(piece, response, message):
    model = build(piece, as_data=True)
    pm.set_data({"response": response}, model)
    observed = pm.observe(build(piece), {"f": response})
    for refit in (model.logp, observed.logp, lambda: bnp.empirical_bayes(model)):
        with pytest.raises(ValueError, match=message):
            refit()


def test_a_refit_in_other_units_is_right_under_the_users_own_priors():
    with pm.Model() as model:
        process, response = bnp.SqExp(scale=pm.LogNormal.dist(0, 9)), pm.Data("response", 1e3 * Y)
        bnp.Regression("f", process, X, observed=response, mean=0, sigma=pm.LogNormal.dist(0, 9))
        pm.set_data({"response": Y})
    assert np.std(bnp.predict(at_centre(model), "f") - np.sin(X)) < 0.1  # the noise level


def test_a_sequence_in_other_units_is_refused():
    with pm.Model() as model:
        bnp.SequenceModel("f", bnp.Series(), observed=pm.Data("response", 1e4 * Y), n=100)
        pm.set_data({"response": Y})
    with pytest.raises(ValueError, match="scaled to a response"):
        model.logp()


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (Y, Y / 50, "default base"),
        (Y, Y + 40, "default base"),
        (Y, Y.round(1), "rounded to 0,"),
        (Y.round(1), Y, "rounded to 0.1,"),
    ],
    ids=["narrow", "shifted", "now rounded", "no longer rounded"],
)
def test_a_density_refuses_a_sample_that_its_defaults_do_not_suit(first, second, message):
    model = build("density", first, as_data=True)
    pm.set_data({"x": second}, model)
    with pytest.raises(ValueError, match=message):
        model.logp()


@pytest.mark.parametrize("name", ["x", "response"])
def test_a_missing_value_from_set_data_is_named(name):
    model = build("basis", as_data=True)
    idata = at_centre(model)
    pm.set_data({name: np.where(np.arange(40) == 7, np.nan, X)}, model)
    if name == "x":
        with pytest.raises(ValueError, match="'x' is missing in row 7"):
            USES["predictive"](idata, model)
    with pytest.raises(ValueError, match=f"'{name}' is missing in row 7"):
        model.logp()
