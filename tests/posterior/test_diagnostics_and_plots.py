import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from support import X, Y, sample, transported_draws

import pymc_bnp as bnp

pytestmark = pytest.mark.xdist_group("diagnostics")


@pytest.fixture(scope="module")
def idata():
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), pd.Series(X, name="cost in $ or $_^"), observed=Y)
    return sample(model)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def findings(idata):
    return " ".join(bnp.diagnose(idata, show=False))


def test_a_good_fit_passes(idata, capsys):
    assert bnp.diagnose(idata) == []
    assert "No problems found" in capsys.readouterr().out


def test_a_forecast_with_noise_has_a_smooth_mean_and_the_predictive_interval(idata):
    x = np.linspace(0, 20, 100)
    _, (plain, noisy) = plt.subplots(2)
    bnp.plot_function(idata, "y", x, ax=plain)
    bnp.plot_function(idata, "y", x, noise=True, ci_prob=0.8, ax=noisy)
    mean = noisy.lines[0].get_ydata()
    np.testing.assert_allclose(mean, plain.lines[0].get_ydata(), atol=0.01)
    assert np.abs(np.diff(mean, 4)).max() < 0.01
    outline = noisy.collections[0].get_paths()[0].vertices
    low, high = np.sort(np.unique(outline[outline[:, 0] == x[20], 1]))
    new = bnp.predict(idata, "y", x[20], noise=True, random_seed=0)
    assert abs(((low < new) & (new < high)).mean() - 0.8) < 4 * np.sqrt(0.16 * 1.5 / 1000)


def test_the_median_replaces_a_mean_that_a_few_draws_dominate(idata):
    _, (mild, skewed) = plt.subplots(2)
    bnp.plot_function(idata, "y", X, transform=np.exp, ax=mild)
    bnp.plot_function(idata, "y", X, transform=lambda f: np.exp(200 * f), ax=skewed)
    assert mild.lines[0].get_label() == "posterior mean"
    assert skewed.lines[0].get_label() == "posterior median"
    f = bnp.predict(idata, "y", np.sort(X))
    gaps = np.log(skewed.lines[0].get_ydata()) / 200 - f.median(("chain", "draw"))
    assert (abs(gaps) < 0.2 * f.std(("chain", "draw"))).all()


def test_divergences_disagreement_and_short_chains_are_reported(idata):
    broken = idata.copy(deep=True)
    broken.sample_stats["diverging"].values[0, :3] = True
    broken.posterior["y_sigma"].values[0] *= 2
    assert "3 of 2000 draws diverged" in findings(broken)
    assert "for y_sigma, and should be under 1.01" in findings(broken)
    assert "Raise draws=" in findings(idata.isel(draw=slice(30)))
    assert "two or more chains" in findings(idata.isel(chain=[0]))


def test_an_unresolved_basis_is_reported(idata):
    broken = idata.copy(deep=True)
    broken.posterior["y_bandwidth"].values[:, ::5] = 300
    assert "Basis(max_bandwidth=" in findings(broken)


def test_a_chain_left_in_a_worse_mode_is_reported():
    """The pilot cannot choose where a user's own variable starts."""
    x = np.linspace(0, 1, 400)
    y = 10 * x + np.sin(2 * np.pi * 25 * x) + 0.2 * np.random.default_rng(0).normal(size=400)
    with pm.Model() as model:
        bandwidth = pm.Exponential("bandwidth", 0.3)
        f = bnp.RescaledSqExp("f", x, bandwidth=bandwidth)
        pm.Normal("y", f, pm.HalfNormal("sigma", 1), observed=y)
    idata = transported_draws(model, 50)
    idata.posterior["bandwidth"].values[:] = np.linspace(0.5, 1.5, 50)
    assert "never visited a better mode" in findings(idata)


def test_plot_shows_the_mean_the_interval_and_the_data(idata):
    with az.rc_context({"stats.ci_prob": 0.5}):
        figure = bnp.plot_function(idata, "y", X).viz["figure"].item()
    [ax] = figure.axes
    figure.canvas.draw()  # fails if the label is read as mathematics
    assert ax.get_xlabel() == "cost in $ or $_^"
    draws = bnp.predict(idata, "y", X)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), draws.mean(("chain", "draw")), atol=0.01)
    band, data = ax.collections
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(
        draws.quantile(0.75, ("chain", "draw")).max().item(), abs=0.01
    )
    assert len(data.get_offsets()) == 40


def test_plot_of_a_latent_is_centred_and_takes_an_axes():
    with pm.Model() as model:
        pm.Normal("y", bnp.RescaledSqExp("f", X, ls=1, scale=5), 0.1, observed=Y + 4)
    _, ax = plt.subplots()
    bnp.plot_function(transported_draws(model), "f", X, ax=ax)
    assert ax.lines[0].get_ydata().mean() == pytest.approx(0, abs=1e-8)


def test_plot_of_two_inputs_maps_the_mean_and_sd():
    x = pd.DataFrame({"day": pd.date_range("2020", periods=40), "depth": np.cos(3 * X)})
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(2, 1), x, observed=Y, sigma=0.2)
    figure = bnp.plot_function(transported_draws(model, 10), "y").viz["figure"].item()
    assert [ax.get_title() for ax in figure.axes[:2]] == ["y: posterior mean", "y: posterior sd"]


def test_plot_draws_the_band_outside_the_interval(idata):
    few = idata.isel(draw=slice(400))
    figure = bnp.plot_function(few, "y", X, ci_prob=0.9, band=True, blowup=2).viz["figure"].item()
    _, shown, _ = figure.axes[0].collections
    assert shown.get_label() == "90% simultaneous band × 2"
    band = bnp.credible_band(bnp.predict(few, "y", X), 0.9, 2)
    heights = np.unique(shown.get_paths()[0].vertices[:, 1])
    np.testing.assert_allclose(heights, np.sort(band, axis=None))
    with pytest.raises(ValueError, match="needs band=True"):
        bnp.plot_function(idata, "y", blowup=2)
    with pytest.raises(ValueError, match="ci_prob= sets its level"):
        bnp.plot_function(idata, "y", band=0.95)


def test_plot_of_a_density_draws_a_band_that_holds_whole_draws():
    with pm.Model() as model:
        bnp.LogisticGP("y", bnp.SqExp(3, 1), observed=Y, domain=(-2, 2))
    draws, grid = transported_draws(model, 200), np.linspace(-2, 2, 50)
    figure = bnp.plot_density(draws, "y", grid, ci_prob=0.8, band=True).viz["figure"].item()
    outline = figure.axes[0].collections[1].get_paths()[0]
    curves = bnp.predict(draws, "y", grid[1:-1]).to_numpy()[0]
    held = [outline.contains_points(np.column_stack([grid[1:-1], one])).all() for one in curves]
    assert 0.8 <= np.mean(held) <= 0.88


def test_plot_of_a_path_graph_has_room_for_its_nodes():
    path = bnp.Graph(np.eye(8, k=1) + np.eye(8, k=-1))
    with pm.Model() as model:
        bnp.Regression("y", bnp.Heat(1, 1, domain=path), np.arange(8), observed=Y[:8], sigma=0.3)
    figure = bnp.plot_function(transported_draws(model, 5), "y").viz["figure"].item()
    figure.draw_without_rendering()
    assert figure.axes[0].get_position().height > 0.5
