"""Every model piece on manifolds, against dense conditioning and independent quadrature."""

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import linalg, special, stats
from support import (
    KEPT,
    PYTHON,
    assert_mean,
    at_centre,
    central_differences,
    condition,
    converged,
    logp_and_gradient,
    read_data,
    transported_draws,
)
from test_manifolds import ANGLES, CLOUD, CYCLE, DOMAINS, PARTS, PLACES, PROCESSES, space_of

import pymc_bnp as bnp
from pymc_bnp.domains.sphere import to_degrees, to_vectors

NOISE = np.random.default_rng(1).normal(size=40)
QUIET = {"progressbar": False, "compile_kwargs": PYTHON}
CAP = to_degrees(stats.vonmises_fisher([-1, 0, 0], 20).rvs(200, random_state=0))  # on the date line
TURNS = stats.vonmises(3).rvs((200, 2), random_state=0)
SAMPLES = {
    "circle": (bnp.Circle(), TURNS[:, 0]),
    "rounded": (bnp.Circle(360), np.degrees(TURNS[:, 0]).round(-1) % 360),
    "torus": (bnp.Torus(), TURNS),
    "sphere": (bnp.Sphere(2), CAP),
    "graph": (bnp.Graph(CYCLE), np.random.default_rng(0).binomial(11, 0.4, 200)),
    "cloud": (bnp.PointCloud(CLOUD), CLOUD[CLOUD[:, 0] > -0.1]),
}


def regression(process, x, y, **options):
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y, **options)
    return model


def figure_of(collection):
    return collection.viz["figure"].item()


@pytest.mark.parametrize(
    ("name", "kind", "solver"),
    [
        *((name, "heat", "basis") for name in DOMAINS),
        ("sphere", "matern", KEPT),
        ("sphere", "series", "auto"),
        ("graph", "matern", "auto"),
    ],
)
def test_saved_regression_matches_dense_conditioning(name, kind, solver, tmp_path):
    domain, x = DOMAINS[name]
    process, fitted, y = PROCESSES[kind](domain), x[:-5], NOISE[: len(x) - 5]
    model = regression(process, fitted, y, sigma=0.5, mean=0, solver=solver)
    transported_draws(model, 100).to_netcdf(tmp_path / "fit.nc")
    idata = az.from_netcdf(tmp_path / "fit.nc")
    mean, covariance = condition(process.covariance, fitted, y, 0.25, x[-8:])
    found = bnp.predict(idata, "y", x[-8:])
    assert_mean(found, mean)
    assert_mean((found - mean) ** 2 / np.diag(covariance), 1)
    np.testing.assert_allclose(bnp.predict(at_centre(model), "y")[0, 0, -3:], mean[:3], atol=1e-3)
    if solver == "basis":
        axes = figure_of(bnp.plot_function(idata.isel(draw=slice(10)), "y")).axes
        assert axes[0].name == "polar" if name == "circle" else "mean" in axes[0].get_title()


@pytest.mark.parametrize("extrinsic", [False, True])
def test_vecchia_with_every_neighbour_is_exact_on_the_sphere(extrinsic):
    def process(ls):
        return bnp.Matern(1.5, ls=ls, scale=1, domain=bnp.Sphere(2), extrinsic=extrinsic)

    def evidence(log_ls):
        covariance = process(np.exp(log_ls)).covariance(PLACES) + 0.25 * np.eye(40)
        return stats.multivariate_normal(cov=covariance).logpdf(NOISE) + stats.norm.logpdf(log_ls)

    with pm.Model() as model:
        options = {"sigma": 0.5, "mean": 0, "solver": bnp.solvers.Vecchia(neighbors=39)}
        bnp.Regression("y", process(pm.LogNormal("ls")), PLACES, observed=NOISE, **options)
    evaluate, point = logp_and_gradient(model)
    (low, _), (high, slope) = (evaluate(np.r_[value, point[1:]]) for value in (-1, 0.3))
    assert high - low == pytest.approx(evidence(0.3) - evidence(-1), abs=1e-6)
    assert slope[0] == pytest.approx((evidence(0.3001) - evidence(0.2999)) / 2e-4, abs=1e-5)


def test_the_basis_grows_with_the_detail_and_a_small_one_is_refused():
    rng = np.random.default_rng(0)
    places = to_degrees(rng.normal(size=(500, 3)))
    height, noise = to_vectors(places)[:, 0], 0.1 * rng.normal(size=500)
    process, sizes = bnp.Heat(domain=bnp.Sphere()), []
    for truth in (height, np.sin(7 * height)):
        idata = at_centre(regression(process, places, truth + noise))
        assert (bnp.predict(idata, "y") - truth).std() < 0.07
        sizes.append(idata.posterior["y_coef"].size - 1)
    assert sizes[0] < sizes[1] and all(np.sqrt(sizes) % 1 == 0)
    with pytest.raises(ValueError, match=r"eigenfunctions, and the basis has 49.*Basis\(size="):
        at_centre(regression(process, places, truth + noise, solver=bnp.solvers.Basis(size=40)))


def test_a_graph_of_one_edge_and_lone_nodes_gives_each_node_its_mean():
    nodes, adjacency = np.arange(40) % 4, np.pad([[0, 1], [1, 0]], (0, 2))
    y = np.array([1, 1.5, -2, 4])[nodes] + 0.05 * NOISE
    idata = at_centre(regression(bnp.Heat(domain=bnp.Graph(adjacency)), nodes, y))
    expected = np.bincount(nodes, y) / 10
    np.testing.assert_allclose(bnp.predict(idata, "y", np.arange(4))[0, 0], expected, atol=0.01)


def test_latent_follows_new_nodes_and_adds_to_other_terms():
    labels, process = (
        100 + 3 * np.arange(22),
        bnp.Heat(0.5, 1, domain=bnp.Graph(PARTS, 100 + 3 * np.arange(22))),
    )
    with pm.Model() as model:
        f = bnp.Latent("f", process, pm.Data("x", labels[:15]))
        pm.Poisson(
            "y", pm.Deterministic("rate", pm.math.exp(f)), observed=np.arange(15), shape=f.shape
        )
    idata = transported_draws(model := cloudpickle.loads(cloudpickle.dumps(model)), 3)
    pm.set_data({"x": labels[::-4]}, model)
    found = pm.sample_posterior_predictive(
        idata, model, var_names=["rate"], predictions=True, **QUIET
    )
    expected = bnp.predict(idata, "f", labels[::-4])
    np.testing.assert_allclose(np.log(found.predictions["rate"]), expected, atol=1e-6)
    assert expected["x"].values.tolist() == labels[::-4].tolist()

    frame = pd.DataFrame({"day": ANGLES[:, 0], "lat": PLACES[:, 1], "lon": PLACES[:, 0]})
    both = bnp.Sum(place=PROCESSES["heat"](bnp.Sphere()), trend=bnp.Linear(2, active_dims="day"))
    idata = at_centre(regression(both, frame, NOISE, sigma=0.5, mean=0))
    kernel = both.parts["place"].covariance(PLACES)
    total = kernel + bnp.Linear(2).covariance(ANGLES[:, 0]) + 0.25 * np.eye(40)
    expected = kernel @ np.linalg.solve(total, NOISE)
    np.testing.assert_allclose(bnp.predict(idata, "y", term="place")[0, 0], expected, atol=1e-3)
    with pytest.raises(ValueError, match="derivative= is not available on a Sphere"):
        bnp.predict(idata, "y", derivative={"lat": 1})


@pytest.mark.parametrize("name", DOMAINS)
def test_sequence_model_shrinks_each_coefficient(name):
    domain, x = DOMAINS[name]
    process, space = bnp.Heat(0.3, 1, domain=domain), space_of(domain, x)
    with pm.Model() as model:
        bnp.SequenceModel("y", process, observed=NOISE[:9], n=50)
    variances = np.exp(-0.3 * space.eigenvalues(2000))
    totals = variances.sum()
    if name == "graph":  # each component has a mean variance of 1
        diagonal = np.diag(linalg.expm(-0.3 * (np.diag(PARTS.sum(axis=1)) - PARTS)))
        means = np.array([one.mean() for one in np.split(diagonal, [12, 21])])
        totals = 22 * means[np.digitize(np.abs(space.vectors[:9]).argmax(axis=1), [12, 21])]
    shrunk = NOISE[:9] / (1 + totals / variances[:9] / 50)
    expected = shrunk @ space.functions(9, np.reshape(x, (len(x), -1)).astype(float))
    np.testing.assert_allclose(bnp.predict(at_centre(model), "y", x)[0, 0], expected, atol=1e-6)


def test_integrals_on_the_sphere_are_over_area():
    places = to_degrees(np.random.default_rng(0).normal(size=(300, 3)))
    y = 1 + to_vectors(places)[:, 2]
    idata = at_centre(regression(bnp.Heat(0.3, 1, domain=bnp.Sphere(2)), places, y, sigma=1e-3))
    found = bnp.integral(idata, "y", {"all": None, "north": lambda lon, lat: lat > 0})
    np.testing.assert_allclose(found.to_dataarray().squeeze(), [16 * np.pi, 12 * np.pi], rtol=1e-3)


@pytest.mark.parametrize("name", SAMPLES)
def test_density_is_normalised_and_is_what_the_model_scores_and_draws(name):
    domain, sample = SAMPLES[name]
    with pm.Model() as model:
        solver = bnp.solvers.Basis(size=144 if name == "sphere" else 60)
        bnp.LogisticGP("y", bnp.SqExp(3, 3), observed=sample, domain=domain, solver=solver)
    idata = transported_draws(model, 10)
    nodes, volumes = space_of(domain, sample).quadrature(4000 if name == "sphere" else 900)
    density = bnp.predict(idata, "y", nodes).values[0]
    np.testing.assert_allclose(density @ volumes, 1, atol=1e-4)

    cells = [sample]
    if name == "rounded":
        cells = sample + np.linspace(-4.9, 4.9, 50)[:, None]
    expected = np.log(np.mean([bnp.predict(idata, "y", one) for one in cells], axis=0))
    scored = pm.compute_log_likelihood(idata, model=model, **QUIET).log_likelihood["y"]
    np.testing.assert_allclose(scored, expected, atol=2e-3)

    def statistic(*columns):
        return np.cos(np.radians(columns[0]) if name in ("rounded", "sphere") else columns[0])

    means = density @ (volumes * statistic(*nodes.T))
    np.testing.assert_allclose(bnp.integral(idata, "y", statistic)[0], means, atol=1e-3)
    drawn = pm.sample_posterior_predictive(
        idata, model, random_seed=0, **QUIET
    ).posterior_predictive
    drawn = statistic(*drawn["y"].values.reshape(10 * len(sample), -1).T)
    assert_mean((drawn - means.repeat(len(sample)))[None], 0)
    at_mode = bnp.integral(at_centre(model), "y", statistic).item()
    assert_mean(statistic(*sample.reshape(len(sample), -1).T)[None], at_mode)
    assert figure_of(bnp.plot_density(idata, "y")).axes[0].has_data()


def test_rounded_places_are_averaged_over_their_cells_with_a_right_gradient():
    sample = np.repeat((CAP[:15] / 10).round() * 10, 2, axis=0)
    with pm.Model() as model:
        process, solver = bnp.Heat(0.3, domain=bnp.Sphere()), bnp.solvers.Basis(size=49)
        bnp.LogisticGP("y", process, observed=sample, solver=solver)
    idata, offsets = at_centre(model), np.linspace(-4.75, 4.75, 20)
    cell = sample[0] + np.stack(np.meshgrid(offsets, offsets), axis=-1).reshape(-1, 2)
    expected = np.average(bnp.predict(idata, "y", cell)[0, 0], weights=special.cosdg(cell[:, 1]))
    scored = pm.compute_log_likelihood(idata, model=model, **QUIET).log_likelihood["y"]
    assert scored[0, 0, 0] == pytest.approx(np.log(expected), abs=1e-3)
    evaluate, point = logp_and_gradient(model)
    slope = central_differences(lambda at: evaluate(np.r_[at, point[3:]])[0], point[:3] + 0.3)
    np.testing.assert_allclose(evaluate(np.r_[point[:3] + 0.3, point[3:]])[1][:3], slope, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": NOISE}, "given= is not available"),
        ({"base": stats.norm()}, "base must be 'uniform'"),
        ({"process": bnp.Heat(domain=bnp.Torus())}, "one domain"),
        ({"observed": PLACES * [1, 3]}, "beyond ±90°"),
    ],
)
def test_bad_density_is_refused(options, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        bnp.LogisticGP("y", **{"observed": PLACES, "domain": bnp.Sphere()} | options)


@pytest.mark.slow
def test_heat_time_posterior_matches_quadrature():
    places = to_degrees(np.random.default_rng(0).normal(size=(80, 3)))
    y = np.sin(3 * to_vectors(places)[:, 0]) + 0.3 * np.random.default_rng(1).normal(size=80)
    process = bnp.Heat(scale=0.7, domain=bnp.Sphere())
    idata = converged(regression(process, places, y, sigma=0.3, mean=0))
    depths, degrees = np.linspace(0.01, 6, 200), np.arange(120)
    cosines = (to_vectors(places) @ to_vectors(places).T).clip(-1, 1)
    polynomials, logs = np.polynomial.legendre.legvander(cosines, 119), []
    for depth in depths:
        terms = (2 * degrees + 1) * np.exp(-degrees * (degrees + 1) * np.exp(-depth))
        law = stats.multivariate_normal(
            cov=0.49 * polynomials @ terms / terms.sum() + 0.09 * np.eye(80)
        )
        logs.append(law.logpdf(y) + depth - np.exp(depth) * depth**2 / 1024)
    assert_mean(-np.log(idata.posterior["y_time"]), special.softmax(logs) @ depths)


@pytest.mark.long
def test_wind_direction_beats_a_von_mises_law():
    direction = read_data("wind_direction")["direction"]
    held = np.arange(len(direction)) // 5 % 4 == 0  # whole nights
    with pm.Model() as model:
        bnp.LogisticGP("y", observed=direction[~held], domain=bnp.Circle())
    density = bnp.predict(converged(model), "y", direction[held]).mean(("chain", "draw"))
    rival = stats.vonmises(*stats.vonmises.fit(direction[~held], fscale=1))
    assert np.log(density).mean() > rival.logpdf(direction[held]).mean()


@pytest.mark.slow
def test_a_swiss_roll_is_better_unrolled():
    rng = np.random.default_rng(0)
    turn, height = np.pi * np.sqrt(rng.uniform(1.5**2, 4.5**2, 1500)), rng.uniform(0, 21, 1500)
    x = np.column_stack([turn * np.cos(turn), height, turn * np.sin(turn)])
    truth, errors = np.sin(turn**2 / 8) + 0.5 * np.cos(height / 7), []
    y = truth[:150] + 0.2 * rng.normal(size=150)
    for process in (bnp.Heat(domain=bnp.PointCloud(x)), bnp.SqExp(extrinsic=True)):
        draws = transported_draws(regression(process, x[:150], y), 100)
        mean = bnp.predict(draws, "y", x[150:], joint=False).mean(("chain", "draw"))
        errors.append(np.sqrt(np.mean((mean - truth[150:]) ** 2)))
    assert errors[0] < errors[1]
