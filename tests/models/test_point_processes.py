"""`PointProcess` against its exact likelihood, plain PyMC and shapely, and on users' data."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import PYTHON, assert_mean, assert_same_mean, converged, read_data, sample

import pymc_bnp as bnp
from pymc_bnp.bridge.graphs import current
from pymc_bnp.domains.polygons import Region

_rng = np.random.default_rng(0)
TIMES = 10 * _rng.beta(2, 4, 80)
PLACES = pd.DataFrame(_rng.uniform(size=(60, 2)) * [4, 2], columns=["x", "y"])
BOX = [(0, 4), (0, 2)]
GRID = pd.DataFrame([(x, y) for x in np.arange(0.25, 4, 0.5) for y in (0.5, 1.5)], columns=[*"xy"])
GRID = GRID.assign(height=_rng.normal(size=16), soil=["clay", "sand", "sand", "clay"] * 4)
SMOOTH = bnp.SqExp(bandwidth=2.0, scale=1.0)


def build(process=SMOOTH, observed=TIMES, domain=(0, 10), **options):
    with pm.Model() as model:
        bnp.PointProcess("p", process, observed=observed, domain=domain, **options)
    return model


def prior(model, draws=3):
    return pm.sample_prior_predictive(draws, model, random_seed=0, compile_kwargs=PYTHON)


def cells_of(model):
    return model["p_coef"].owner.op.record.cells


def counts_of(model):
    return current(model.rvs_to_values[model["p"]])


@pytest.fixture(scope="module")
def on_line():
    return prior(build(), 200)


@pytest.fixture(scope="module")
def on_map():
    return prior(build("height + soil + x", PLACES, BOX, covariates=GRID))


# The likelihood


def test_terms_add_up_to_the_exact_log_likelihood(on_line):
    few = on_line.isel(draw=slice(20))
    options = {"model": build(), "progressbar": False, "compile_kwargs": PYTHON}
    terms = pm.compute_log_likelihood(xr.DataTree.from_dict({"posterior": few.prior}), **options)
    nodes, weights = np.polynomial.legendre.leggauss(100)
    logs = np.log(bnp.predict(few, "p", TIMES))
    totals = bnp.predict(few, "p", 5 + 5 * nodes).values @ (5 * weights)
    # Each event is moved by at most half a cell, to either side, on a slope of about 0.3.
    error = 4.5 * np.sqrt(len(TIMES) / 12) * 0.3 * 10 / 256
    np.testing.assert_allclose(
        terms.log_likelihood["p"].sum("p_cell"), logs.sum("point") - totals, 1e-4, error
    )
    np.testing.assert_allclose(bnp.integral(few, "p"), totals, rtol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("rho", [1.0, 0.5])
def test_posterior_is_that_of_plain_pymc_on_the_events_themselves(rho):
    ranks, at = np.arange(10), np.array([0.5, 2.0, 5.0, 9.0])
    nodes, weights = np.polynomial.legendre.leggauss(100)

    def cosines(t):
        return np.where(ranks, np.sqrt(2), 1) * np.cos(np.pi * np.outer(t, ranks) / 10)

    with pm.Model() as plain:
        level = pm.Normal("level", np.log(len(TIMES) / 10), 3)
        theta = pm.LogNormal("p_scale", 0, 0.5) * pm.Normal("u", shape=10) * (1.0 + ranks) ** -1.5
        total = pm.Deterministic(
            "total", pm.math.exp(level + cosines(5 + 5 * nodes) @ theta) @ (5 * weights)
        )
        pm.Potential("events", rho * ((level + cosines(TIMES) @ theta).sum() - total))
        pm.Deterministic("logs", level + cosines(at) @ theta)
    expected = sample(plain, 2000, target_accept=0.95).posterior
    series = bnp.Series(1.0, pm.LogNormal.dist(0, 0.5), domain=(0, 10))
    model = build(series, solver=bnp.solvers.Basis(size=10), rho=rho)
    idata = converged(model, 2000)
    logs = bnp.predict(idata, "p", at, transform=np.log)
    assert_same_mean(logs, expected["logs"])
    centre = expected["logs"].mean(("chain", "draw")).values
    assert_same_mean((logs.values - centre) ** 2, (expected["logs"].values - centre) ** 2)
    assert_same_mean(bnp.integral(idata, "p"), expected["total"])
    assert_same_mean(*(np.log(one["p_scale"]) for one in (idata.posterior, expected)))
    quick = bnp.laplace(model, random_seed=0)
    assert_same_mean(bnp.predict(quick, "p", at, transform=np.log), expected["logs"])


@pytest.mark.slow
def test_predictive_counts_become_patterns_with_the_intensity(on_line):
    expected = bnp.integral(on_line, "p", domain=(2.01, 5.3)).values[0]
    kept = on_line.isel(draw=np.flatnonzero(bnp.integral(on_line, "p").values[0] < 500))
    expected = expected[kept.prior["draw"]]
    for tree in (kept, kept.drop_nodes("prior_predictive")):
        events = bnp.point_patterns(tree, "p", 200, random_seed=0)["x"]
        found = events.between(2.01, 5.3).groupby("draw").sum().reindex(kept.prior["draw"].values)
        assert_mean([(found.fillna(0) - expected) / np.sqrt(expected + 1)], 0)
    sizes = bnp.point_patterns(kept, "p", 200).groupby("draw").size()
    assert (sizes == kept.prior_predictive["p"].sum("p_cell")[0].sel(draw=sizes.index)).all()


# The cells


def test_cells_follow_a_tight_cluster_wherever_it_lies():
    for centre in (5.0, 5 + 5 / 256, 0.01):
        events = np.r_[TIMES, centre + 0.002 * np.random.default_rng(0).normal(size=100)]
        cells = cells_of(build(observed=events))
        assert cells.widths.max() < 4 * 0.002
        assert cells.widths[cells.locate(np.array([[centre]]))] < 0.002 / 4


def test_cells_resolve_a_season_and_a_fixed_lengthscale():
    season = bnp.SqExp(2.0, 1.0, domain=bnp.Circle(0.05))
    assert cells_of(build(season)).widths.max() < 0.05 / 20
    assert cells_of(build(bnp.Matern(1.5, ls=0.01, scale=1))).widths.max() < 0.01 / 1.9
    assert len(cells_of(build(cells=1000)).volumes) == 1000


def test_rounded_events_are_counted_by_their_own_steps():
    counts = np.random.default_rng(0).poisson(20, 31)
    days = pd.date_range("2024-03-01", periods=31)
    for observed, domain in [
        (days.repeat(counts), ("2024-03-01", "2024-04-01")),
        (days.repeat(counts), (days[0], days[-1])),
        (np.arange(1990, 2021).repeat(counts), (1990, 2021)),
        (np.arange(1990, 2021).repeat(counts), (1990, 2020)),
        (np.arange(1990, 2021).repeat(counts), (1989, 2020)),
    ]:
        model = build(observed=observed, domain=domain)
        np.testing.assert_array_equal(counts_of(model), counts)
        np.testing.assert_allclose(cells_of(model).volumes, 1)


@given(st.integers(0, 1000), st.floats(1e-3, 1e3), st.floats(-1e3, 1e3))
def test_shares_of_a_polygon_are_shapelys(seed, unit, origin):
    rng = np.random.default_rng(seed)
    angles = np.arange(9) * 2 * np.pi / 9
    star = shapely.Polygon(rng.uniform(0.3, 1, (9, 1)) * np.c_[np.cos(angles), np.sin(angles)])
    polygon = shapely.transform(star - shapely.box(0, 0, 0.1, 0.1), lambda xy: unit * (origin + xy))
    low = unit * (origin + rng.uniform(-1, 1, (30, 2)))
    high = low + unit * 10 ** rng.uniform(-3, 0, (30, 2))
    boxes = shapely.box(*low.T, *high.T)
    expected = shapely.area(shapely.intersection(boxes, polygon)) / shapely.area(boxes)
    np.testing.assert_allclose(Region.read(polygon, "").shares(low, high), expected, atol=1e-5)


RING = shapely.Point(2, 1).buffer(3) - shapely.box(4.2, 0.5, 4.5, 1.5)
_CIRCLE = np.c_[np.cos(np.arange(60) * np.pi / 30), np.sin(np.arange(60) * np.pi / 30)]
DOMAINS = {
    "polygon": (PLACES[["y", "x"]].assign(mark=1), RING, RING.area),
    "vertices": (PLACES, [(-9, -1), (13, -1), (2, 5)], 66),
    "three": (PLACES.assign(t=TIMES[:60]), [*BOX, (0, 10)], 80),
    "circle": (TIMES, bnp.Circle(3), 3),
    "torus": (PLACES, bnp.Torus([4, 2]), 8),
    "sphere": (PLACES.set_axis(["lat", "lon"], axis=1) * [20, -90], bnp.Sphere(2), 16 * np.pi),
    "graph": ([*"abbccc"], bnp.Graph.from_edges([[*"ab"], [*"bc"], [*"cd"]]), 4),
    "cloud": (_CIRCLE[:20], bnp.PointCloud(_CIRCLE), 2 * np.pi),
}


@pytest.mark.parametrize("key", DOMAINS)
def test_intensity_is_per_unit_of_the_domain(key):
    observed, domain, volume = DOMAINS[key]
    is_manifold = hasattr(domain, "fit")
    model = build(bnp.Heat(1.0, 1e-9) if is_manifold else bnp.Linear(1e-9), observed, domain)
    assert counts_of(model).sum() == len(observed)
    idata = prior(model)
    ratios = bnp.integral(idata, "p") / bnp.predict(idata, "p", observed).mean("point")
    np.testing.assert_allclose(ratios, volume, rtol=0.03 if key == "cloud" else 1e-6)
    new = bnp.point_patterns(idata, "p", random_seed=0)
    if key == "polygon":
        assert list(new) == ["y", "x"] and shapely.intersects_xy(RING, new["x"], new["y"]).all()


# Covariates and totals


def test_covariates_are_those_of_the_pixel_unless_x_gives_others(on_map):
    places = pd.DataFrame({"y": [0.1, 1.01, 2.0], "x": [0.49, 0.51, 4.0]})
    rows = GRID.iloc[[0, 3, 15]].assign(x=places["x"].values, y=places["y"].values)
    found = bnp.predict(on_map, "p", places)
    np.testing.assert_allclose(found, bnp.predict(on_map, "p", rows))
    factor = bnp.predict(on_map, "p", [0.0, 1.0], term="height")
    raised = bnp.predict(on_map, "p", places.assign(height=rows["height"].values + 1))
    np.testing.assert_allclose((raised / found)[..., 0], factor[..., 1] / factor[..., 0])
    with pytest.raises(ValueError, match=r"outside the domain in row 1.*'height', 'soil'"):
        bnp.predict(on_map, "p", {"x": [1, 5], "y": [1, 1]})


@pytest.mark.slow
def test_integral_is_the_expected_count_in_a_region(on_map):
    fine = pd.DataFrame((np.indices((400, 200)).reshape(2, -1).T + 0.5) / 100, columns=[*"xy"])
    masses = bnp.predict(on_map, "p", fine).values / 100**2
    disc = shapely.Point(2.1, 0.9).buffer(0.8)
    for domain, weight, expected in [
        (disc, None, shapely.contains_xy(disc, fine["x"], fine["y"])),
        ([(1.3, None), (0.2, 1.1)], None, (fine["x"] > 1.3) & fine["y"].between(0.2, 1.1)),
        (None, lambda y, x: y * (x < 3), fine["y"] * (fine["x"] < 3)),
    ]:
        found = bnp.integral(on_map, "p", weight, domain=domain)
        np.testing.assert_allclose(found, masses @ np.asarray(expected), rtol=0.02)
    with pytest.warns(UserWarning, match="Only 50% of domain"):
        half = bnp.integral(on_map, "p", domain=[(0, 8), (0, 2)])
    np.testing.assert_allclose(half, bnp.integral(on_map, "p"))


def test_an_arc_may_pass_the_seam_and_an_interval_the_end(on_line):
    idata = prior(build(domain=bnp.Circle(10)))
    parts = (bnp.integral(idata, "p", domain=arc) for arc in [(8, 13), (3, 8)])
    np.testing.assert_allclose(sum(parts), bnp.integral(idata, "p"))
    few, times = on_line.isel(draw=slice(3)), np.linspace(0, 10.4, 500)
    expected = np.trapezoid(bnp.predict(few, "p", times), times)
    np.testing.assert_allclose(bnp.integral(few, "p", domain=(None, 10.4)), expected, rtol=1e-3)


def test_a_dated_covariate_holds_from_its_date():
    days = pd.date_range("2024-03-30", periods=4, tz="Europe/Berlin", name="when")
    events = pd.Series(days[0] + pd.to_timedelta(TIMES / 3, "D"), name="when")
    dose = pd.DataFrame({"dose": [1.0, 2, 3, 4]}, days)
    model = build("offset(log(dose)) + when", events, (days[0], "2024-04-03"), covariates=dose)
    times = ["2024-03-30 23:59", "2024-03-31 00:01", "2024-04-02 23:00"]
    found = bnp.predict(prior(model), "p", times, term=["offset(log(dose))", "when"])
    trend = bnp.predict(prior(model), "p", times, term="when")
    np.testing.assert_allclose((found / trend)[0, 0], [1, 2, 4])


@pytest.mark.slow
def test_the_form_order_and_units_of_the_data_change_nothing():
    import polars as pl

    def summary(observed=PLACES, domain=BOX, covariates=GRID):
        model = build("height + x", observed, domain, covariates=covariates)
        idata = prior(model)
        return np.r_[counts_of(model), bnp.integral(idata, "p").values[0]]

    expected, moved = summary(), {"x": lambda t: 1e6 + 1e3 * t["x"], "y": lambda t: 1e3 * t["y"]}
    beyond = pd.concat([GRID, GRID[:2].assign(x=-0.25, height=np.nan)])
    for found in [
        summary(pl.from_pandas(PLACES[::-1]), covariates=pl.from_pandas(GRID[::-1])),
        summary(covariates=xr.Dataset.from_dataframe(GRID.set_index(["y", "x"]))),
        summary(covariates=beyond),
        summary(PLACES.assign(**moved), [(1e6, 1.004e6), (0, 2e3)], GRID.assign(**moved)),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.slow
def test_plots_show_the_intensity_and_the_events(on_line, on_map):
    _, ax = plt.subplots()
    bnp.plot_function(on_line, "p", ax=ax)
    times, heights = ax.lines[0].get_data()
    np.testing.assert_allclose(heights, bnp.predict(on_line, "p", times).mean(("chain", "draw")))
    np.testing.assert_allclose(
        np.sort(ax.collections[-1].get_offsets()[:, 0]), np.sort(TIMES), 0, 0.02
    )
    _, ax = plt.subplots()
    bnp.plot_function(on_map, "p", ax=ax)
    dots = np.array(ax.collections[-1].get_offsets())
    np.testing.assert_allclose(np.sort(dots, axis=0), np.sort(PLACES, axis=0))
    plt.close("all")


BOWTIE = [(0, 0), (5, 3), (4, 0), (0, 2)]
REFUSALS = {
    r"row 2 \(labelled c\) of observed, at 11.0, lies outside.* 1 of 3": {
        "observed": pd.Series([1, 2, 11.0], [*"abc"])
    },
    r"row 1 of observed, at 4.3, 1, lies outside": {
        "observed": [[0, 0], [4.3, 1]],
        "domain": RING,
    },
    "missing or infinite in row 1": {"observed": [1, np.nan]},
    "'soon' in row 1": {"observed": ["1", "soon"]},
    "observed is empty": {"observed": []},
    "domain must say where": {"domain": None},
    "low < high": {"domain": (10, 0)},
    "crosses or overlaps": {"observed": PLACES, "domain": BOWTIE},
    "one for each coordinate": {"observed": np.ones((3, 3)), "domain": BOX},
    "cannot show where none fell": {"observed": _CIRCLE, "domain": bnp.PointCloud()},
    "under the names that observed": {"covariates": GRID},
    "limit is 500,000": {"process": bnp.SqExp(domain=bnp.Circle(1e-4))},
    "rho must be": {"rho": 2},
}
ON_GRID = {
    "'height' of covariates is missing in row 3": GRID.assign(height=GRID["height"].drop(3)),
    "no row near x = 2": GRID[:6],
    "same coordinates in row 0 and row 16": pd.concat([GRID, GRID], ignore_index=True),
}
for _message, _grid in ON_GRID.items():
    REFUSALS[_message] = {
        "process": "height",
        "observed": PLACES,
        "domain": BOX,
        "covariates": _grid,
    }


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause(message):
    with pytest.raises(ValueError, match=message):
        build(**REFUSALS[message])


def test_new_data_that_the_cells_would_hide_are_refused():
    with pm.Model() as model:
        bnp.PointProcess("p", SMOOTH, observed=pm.Data("t", TIMES), domain=(0, 10))
    pm.set_data({"t": np.r_[TIMES, 5.01 + TIMES / 1e4]}, model)
    with pytest.raises(ValueError, match="Build the model anew"):
        model.logp()


# Whole fits


@pytest.mark.long
def test_a_tight_cluster_is_recovered():
    rng = np.random.default_rng(0)
    events = np.r_[rng.uniform(size=100), rng.normal(0.5, 0.001, 100)]
    idata = converged(build(bnp.Matern(1.5), events, (0, 1)))
    at = np.array([0.499, 0.5, 0.502])
    logs = bnp.predict(idata, "p", at, transform=np.log)
    errors = logs.mean(("chain", "draw")) - np.log(100 + 100 * stats.norm.pdf(at, 0.5, 0.001))
    assert (np.abs(errors) < 3 * logs.std(("chain", "draw"))).all()
    assert logs.std(("chain", "draw")).max() < 0.3
    assert_mean(bnp.integral(idata, "p"), 200, 0.3)  # the intercept's prior is all but flat


@pytest.mark.long
def test_diagnose_reports_cells_that_are_wider_than_the_lengthscale():
    rough = bnp.Matern(0.5, ls=pm.LogNormal.dist(-9, 0.1), scale=3.0)
    idata = sample(build(rough), 200)
    idata.posterior["p_coef"] = 0 * idata.posterior["p_coef"]  # paths vary only between the nodes
    assert any("varies within its" in one for one in bnp.diagnose(idata))


@pytest.mark.long
def test_coal_mining_disasters():
    dates = read_data("coal_dates")["date"]
    idata = converged(build(bnp.SqExp(), dates, (1851, 1963)))
    assert_mean(bnp.integral(idata, "p"), len(dates), 0.3)
    for years in [(1851, 1890), (1900, 1963)]:
        count = dates.between(*years).sum()
        assert abs(bnp.integral(idata, "p", domain=years).mean() - count) < np.sqrt(count)
