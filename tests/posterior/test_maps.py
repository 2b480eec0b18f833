"""Maps show what `predict` gives, where there are data, on scales that compare."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.spatial.distance import cdist
from support import transported_draws

import pymc_bnp as bnp

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("maps")]

_rng = np.random.default_rng(0)
_places = _rng.uniform(size=(200, 2)) * [4, 2]
_places = _places[(_places[:, 0] < 2) | (_places[:, 1] < 0.8)][:120]  # an L
SITES = pd.DataFrame({"Y": _places[:, 1], "X": _places[:, 0], "year": 2000 + np.arange(120) % 3})
SITES = SITES.assign(depth=_rng.uniform(size=120), kind=["$_^$", "_b"] * 60)
FIELD = "s(Y, X, ls=2, scale=1)"
GRID = pd.DataFrame({"X": np.arange(12) % 4 / 2, "Y": np.arange(12) // 4 / 2})[1:]
GRID = GRID.assign(depth=np.linspace(0, 1, 11))

NAMES = ["c", "a", "$_^$", "island"]
GRAPH = bnp.Graph.from_edges([("c", "a"), ("a", "$_^$")], NAMES)
SQUARES = {
    name: np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) + np.array([i, 59])
    for i, name in enumerate(NAMES)
}
AREAS = pd.DataFrame({"area": NAMES * 2, "z": [0.1, 0.9, 0.4, 0.3] * 2, "urban": [*"yyny"] * 2})
AREAS = AREAS.assign(year=np.repeat([2000, 2001], 4), people=np.arange(1.0, 9))
BESAG = "s(area, process=Besag(1, domain=GRAPH))"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def fit(process, x, **options):
    y = np.cos(np.arange(len(x)) / 9)
    with pm.Model() as model:
        bnp.Regression("f", process, x, observed=y, sigma=0.3, **options)
    return transported_draws(model, 6)


@cache
def survey():
    formula = f"depth + s(X, Y, ls=3, scale=1) + {FIELD}:s(year, ls=2, scale=1)"
    return fit(formula, SITES, solver=bnp.solvers.Basis(max_bandwidth=3))


@cache
def disease():
    return fit(f"z + urban + {BESAG} + offset(log(people))", AREAS[:-1])


def figure_of(collection):
    figure = collection.viz["figure"].item()
    figure.draw_without_rendering()  # fails if a label is read as mathematics
    return figure


def maps_of(collection):
    return [ax for ax in figure_of(collection).axes if ax.get_label() != "<colorbar>"]


def colour_at(ax, place):
    """Return the pixel there, as it is rendered without the data's points."""
    for dots in ax.collections[1:]:
        dots.set_visible(False)
    ax.figure.canvas.draw()
    x, y = ax.transData.transform(place)
    return np.asarray(ax.figure.canvas.buffer_rgba())[-int(y) - 1, int(x)] / 255


def expected(idata, x, statistic="mean", **options):
    return getattr(bnp.predict(idata, "f", x, **options), statistic)(("chain", "draw")).to_numpy()


def assert_shows(ax, place, value):
    np.testing.assert_allclose(colour_at(ax, place), ax.collections[0].to_rgba(value), atol=0.04)


def test_a_field_has_equal_aspect_and_its_data_and_is_blank_far_from_them():
    idata, near, far = fit(FIELD, SITES), {"X": 1.0, "Y": 1.2}, {"X": 3.5, "Y": 1.7}
    mean, sd = maps_of(bnp.plot_function(idata, "f", transform=np.exp))
    assert (mean.get_xlabel(), mean.get_ylabel(), mean.get_aspect()) == ("X", "Y", 1)
    assert not cdist(_places, mean.collections[1].get_offsets()).min(axis=1).any()
    assert_shows(mean, [*near.values()], *expected(idata, near, transform=np.exp))
    assert_shows(sd, [*near.values()], *expected(idata, near, "std", transform=np.exp))
    assert (colour_at(mean, [*far.values()]) == 1).all()
    mean, _ = maps_of(bnp.plot_function(idata, "f", too_far=np.inf))
    assert_shows(mean, [*far.values()], *expected(idata, far))

    triangle = [(0, 0), (4, 0), (4, 2)]
    mean, _ = maps_of(bnp.plot_function(idata, "f", polygons=triangle))
    assert (colour_at(mean, [*near.values()]) == 1).all()
    assert_shows(mean, [3.5, 1.4], *expected(idata, {"X": 3.5, "Y": 1.4}))


@pytest.mark.parametrize(
    ("names", "options", "aspect"),
    [
        (["lon", "lat"], {}, pytest.approx(2, rel=0.01)),
        (["utm_easting", "utm_northing"], {}, 1),
        (["a", "b"], {"isotropic": True}, 1),
        (["age", "weight"], {}, "auto"),
    ],
)
def test_the_aspect_follows_the_units(names, options, aspect):
    x = pd.DataFrame(_places + np.array([0, 59]), columns=names)
    idata = fit(bnp.SqExp(1, 1, **options), x)
    [ax] = maps_of(bnp.plot_function(idata, "f", x, ax=plt.subplots()[1]))
    assert ax.get_aspect() == aspect


def cells_of(ax):
    return ax.collections[0].get_array().compressed()


def test_each_time_has_a_map_on_one_scale_with_covariates_from_x():
    collection = bnp.plot_function(survey(), "f", GRID)
    axes = maps_of(collection)
    assert [ax.get_title() for ax in axes] == ["2000", "2001", "2002"] * 2
    assert len(figure_of(collection).axes) == 6 + 2
    means = [expected(survey(), GRID.assign(year=year)) for year in (2000, 2001, 2002)]
    for ax, mean, year in zip(axes, means, (2000, 2001, 2002), strict=False):
        np.testing.assert_allclose(cells_of(ax), mean)
        np.testing.assert_allclose(ax.collections[0].get_clim(), [np.min(means), np.max(means)])
        dots = sorted(ax.collections[1].get_offsets()[:, 0])
        np.testing.assert_allclose(dots, sorted(SITES["X"][SITES["year"] == year]))


def test_times_are_chosen_by_by_or_by_the_rows_of_x():
    later = GRID.assign(year=2001.5, depth=0.2)
    _, axes = plt.subplots(1, 2)
    for ax, x, by in zip(axes, [later, later.drop(columns="year")], [None, 2001.5], strict=True):
        bnp.plot_function(survey(), "f", x, by=by, ax=ax)
        np.testing.assert_allclose(cells_of(ax), expected(survey(), later))
    _, axes = plt.subplots(1, 2)
    bnp.plot_function(survey(), "f", pd.concat([later, GRID.assign(year=2000)]), ax=axes)
    assert [ax.get_title() for ax in axes] == ["2000", "2001.5"]
    np.testing.assert_allclose(sorted(cells_of(axes[1])), sorted(expected(survey(), later)))


def test_many_dates_give_six_maps_with_the_data_of_nearby_days():
    x = SITES[["X", "Y"]].assign(when=pd.date_range("2020", periods=120))
    idata = fit("s(X, Y, ls=3, scale=1) + s(when, bandwidth=1, scale=1)", x)
    axes = maps_of(bnp.plot_function(idata, "f", GRID))
    assert [ax.get_title() for ax in axes[:6:5]] == ["2020-01-01", "2020-04-29"]
    assert len(axes) == 12 and len(axes[2].collections[1].get_offsets()) == 19


@pytest.mark.parametrize("is_formula", [False, True])
def test_groups_have_a_map_each(is_formula):
    if is_formula:
        idata = fit(f"{FIELD[:-1]}, by=kind)", SITES)
    else:
        idata = fit(bnp.SqExp(ls=2, scale=1), SITES[["X", "Y", "kind"]], by="kind")
    axes = maps_of(bnp.plot_function(idata, "f", GRID[["X", "Y"]]))
    assert [ax.get_title() for ax in axes] == ["$_^$", "_b"] * 2
    x = GRID[["X", "Y"]].assign(kind="_b")
    np.testing.assert_allclose(cells_of(axes[1]), expected(idata, x))
    [ax] = maps_of(bnp.plot_function(idata, "f", x, by="_b", ax=plt.subplots()[1]))
    np.testing.assert_allclose(cells_of(ax), expected(idata, x))


def test_a_term_in_space_and_time_has_panels_among_the_others():
    axes = maps_of(bnp.plot_terms(survey(), "f"))
    assert [ax.get_title()[-4:] for ax in axes[2:]] == ["2000", "2001", "2002"]
    assert len({ax.collections[0].get_clim() for ax in axes[2:]}) == 1


@pytest.mark.parametrize("is_polar", [False, True])
def test_a_part_of_the_sphere_is_a_map_of_that_part(is_polar):
    east = (90 * SITES["X"] if is_polar else 170 + 5 * SITES["X"] + 180) % 360 - 180
    x = pd.DataFrame({"lat": -80 + 10 * SITES["Y"], "lon": east})
    idata = fit(bnp.SqExp(ls=0.6, scale=1, domain=bnp.Sphere()), x, solver="basis")
    mean, _ = maps_of(bnp.plot_function(idata, "f"))
    place, drawn = {"lon": -177.0, "lat": -76.0}, (183, -76)
    if is_polar:  # seen from below, with Greenwich at the top
        drawn = 2 * np.sin(np.radians(7)) * np.array([np.sin(a := np.radians(-177)), np.cos(a)])
    else:
        assert np.ptp(mean.get_xlim()) < 20
        assert "175°W" in [one.get_text() for one in mean.get_xticklabels()]
    assert_shows(mean, drawn, *expected(idata, place))


def filled(ax):
    return ax.collections[0].get_array().filled(np.nan)


def test_areas_are_filled_with_their_own_covariates_and_no_offset():
    mean, sd = maps_of(bnp.plot_function(disease(), "f", polygons=SQUARES, transform=np.exp))
    x = AREAS[:4].assign(people=1.0)
    for ax, statistic in ((mean, "mean"), (sd, "std")):
        values = expected(disease(), x, statistic, transform=np.exp)
        np.testing.assert_allclose(filled(ax), values, rtol=2e-3)
    assert_shows(mean, [2.5, 59.5], filled(mean)[2])


def test_a_geodataframe_is_matched_by_its_column_or_index_and_may_be_x():
    geopandas, shapely = pytest.importorskip("geopandas"), pytest.importorskip("shapely")
    shapes = [*map(shapely.Polygon, SQUARES.values())]
    frame = geopandas.GeoDataFrame(AREAS[:4], geometry=shapes, crs=4326)[::-1]
    values = expected(disease(), frame.assign(people=1.0))
    for given in (
        {"polygons": frame},
        {"polygons": frame.set_index("area").geometry},
        {"x": frame},
    ):
        mean, _ = maps_of(bnp.plot_function(disease(), "f", **given))
        np.testing.assert_allclose(filled(mean), values, atol=2e-3)
        assert mean.get_aspect() == pytest.approx(1 / np.cos(np.radians(59.5)))
    *_, last = maps_of(bnp.plot_terms(disease(), "f", polygons=frame.to_crs(3857)))
    np.testing.assert_allclose(filled(last), expected(disease(), frame, term=BESAG), atol=2e-3)
    assert last.get_aspect() == 1


def test_a_graph_in_time_has_a_map_for_each_with_other_areas_grey():
    idata = fit(f"re(area, scale=1) + {BESAG}:s(year, ls=1, scale=1)", AREAS)
    polygons = SQUARES | {"abroad": SQUARES["a"] + 1}
    axes = maps_of(bnp.plot_function(idata, "f", polygons=polygons))
    assert [ax.get_title() for ax in axes] == ["2000", "2001"] * 2
    np.testing.assert_allclose(filled(axes[1]), [*expected(idata, AREAS[4:]), np.nan], atol=2e-3)


def test_a_covariate_that_changes_in_time_comes_from_each_times_rows():
    idata = fit(f"people + C(year) + {BESAG}", AREAS[:-1])
    axes = maps_of(bnp.plot_function(idata, "f", polygons=SQUARES))
    np.testing.assert_allclose(filled(axes[1]), [*expected(idata, AREAS[4:7]), np.nan], atol=2e-3)


def test_islands_do_not_distort_a_graph_that_has_no_polygons():
    path = bnp.Graph.from_edges(np.c_[np.arange(9), np.arange(1, 10)], range(12))
    mean, _ = maps_of(bnp.plot_function(fit(bnp.BYM2(1, 0.5, domain=path), np.arange(12)), "f"))
    gaps = cdist(*[mean.collections[-1].get_offsets()] * 2)
    np.testing.assert_allclose(gaps[0, :10], np.arange(10), atol=1e-6)
    assert 1 < np.sort(gaps[10:], axis=1)[:, 1].min() and gaps.max() < 10


@pytest.mark.parametrize(
    ("fitted", "options", "message"),
    [
        (survey, {}, r"a map needs \['depth'\] at each place"),
        (survey, {"x": GRID[["X", "Y"]]}, "lacks the columns"),
        (survey, {"x": pd.concat([GRID, GRID.assign(depth=3)]).assign(year=2000)}, "several"),
        (survey, {"x": GRID, "by": range(30)}, "at most 24"),
        (survey, {"x": GRID, "ax": [None]}, "3 Axes for the means"),
        (survey, {"x": GRID, "too_far": -1}, "positive"),
        (survey, {"x": GRID.assign(Y=1.0)[3:7]}, "to vary"),
        (survey, {"x": GRID, "too_far": 1, "polygons": SQUARES["a"]}, "drop too_far"),
        (survey, {"term": "depth", "polygons": SQUARES["a"]}, "are for maps"),
        (disease, {"polygons": SQUARES["a"]}, "GeoDataFrame"),
        (disease, {"polygons": dict(enumerate(SQUARES.values()))}, "not a node, and lacks"),
    ],
)
def test_refusals(fitted, options, message):
    with pytest.raises(ValueError, match=message):
        bnp.plot_function(fitted(), "f", **options)
