"""Integrals over polygons, and with some inputs held fixed."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_mean, at_centre, transported_draws

import pymc_bnp as bnp
from pymc_bnp.domains.polygons import Region
from pymc_bnp.posterior import functions

shapely = pytest.importorskip("shapely")
pytestmark = pytest.mark.xdist_group("totals")

_rng = np.random.default_rng(0)
# North comes first, so that a polygon's coordinates must be found by their names.
FRAME = pd.DataFrame({"Y": _rng.uniform(0, 2, 60), "X": _rng.uniform(0, 4, 60)})
FRAME = FRAME.assign(year=2000 + np.arange(60) % 3, gear=["net", "line"] * 30, effort=2.0)
RESPONSE = np.sin(FRAME["X"]) + FRAME["Y"] / 2 + 0.2 * _rng.normal(size=60)
TRIANGLE = np.array([[1, 0.5], [1, 1.5], [3, 0.5]])
ISLANDS = shapely.MultiPolygon(
    [
        shapely.Point(1.2, 1).buffer(0.8).difference(shapely.box(1, 0.7, 1.5, 1.2)),
        shapely.Polygon([(2.5, 0.3), (3.7, 0.4), (3, 0.9), (3.5, 1.7), (2.4, 1.5)]),
    ]
)


def fit(process, x=FRAME, draws=8, **options):
    with pm.Model() as model:
        bnp.Regression("f", process, x, observed=RESPONSE, sigma=0.2, **options)
    return transported_draws(model, draws)


@cache
def plane():
    return fit("X + Y")


@cache
def survey():
    field = "s(X, Y, ls=1.5, scale=0.5"
    return fit(f"{field}) + {field}, by=year) + year + gear + offset(log(effort))")


def coarse_grid(shape, step):
    """Return the centroids and areas of shapely's own intersections with square cells."""
    x, y = np.mgrid[0:4:step, 0:2:step].reshape(2, -1)
    cells = shapely.intersection(shapely.box(x, y, x + step, y + step), shape)
    cells = cells[shapely.area(cells) > 0]
    x, y = shapely.get_coordinates(shapely.centroid(cells)).T
    return pd.DataFrame({"Y": y, "X": x}), shapely.area(cells)


_CORNERS = st.tuples(st.integers(-6, 6), st.integers(-6, 6))


@given(st.lists(st.tuples(_CORNERS, st.integers(1, 4), st.booleans()), min_size=1, max_size=6))
def test_cells_have_the_areas_that_shapely_gives(parts):
    shapes = [
        shapely.Point(corner).buffer(size, 2, cap_style="square" if is_square else "round")
        for corner, size, is_square in parts
    ]
    shape = shapely.symmetric_difference(shapely.union_all(shapes), shapely.box(0, 0, 1, 0.5))
    cells = Region.read(shape, "domain").cells(300)
    [side] = np.ptp(cells.centres[:, :1], axis=0) / np.ptp(cells.indices[:, 1])
    boxes = shapely.box(*(cells.centres - side / 2).T, *(cells.centres + side / 2).T)
    expected = shapely.area(shapely.intersection(boxes, shape))
    np.testing.assert_allclose(cells.areas, expected, atol=1e-9)
    assert cells.areas.sum() == pytest.approx(shape.area)


def test_a_plane_integrates_to_its_value_at_the_centroid():
    at_centroid = bnp.predict(plane(), "f", {"X": ISLANDS.centroid.x, "Y": ISLANDS.centroid.y})
    parts = [{"type": "Feature", "geometry": one.__geo_interface__} for one in ISLANDS.geoms]
    for domain in (ISLANDS, ISLANDS.reverse(), {"type": "FeatureCollection", "features": parts}):
        found = bnp.integral(plane(), "f", domain=domain)
        np.testing.assert_allclose(found, ISLANDS.area * at_centroid[..., 0], rtol=1e-5)


def test_the_exponential_of_a_plane_on_a_triangle_has_its_closed_form():
    """It is twice the area times the divided difference of exp at the corners."""
    corners = bnp.predict(plane(), "f", {"X": TRIANGLE[:, 0], "Y": TRIANGLE[:, 1]}).to_numpy()
    a, b, c = (np.roll(corners, shift, axis=-1) for shift in range(3))
    found = bnp.integral(plane(), "f", domain=TRIANGLE, transform=np.exp)
    np.testing.assert_allclose(found, 2 * (np.exp(a) / (a - b) / (a - c)).sum(-1), rtol=2e-4)


def test_a_weight_may_jump_inside_the_polygon():
    weights = {"west": lambda X, Y: X < 1.37, "all": None}
    found = bnp.integral(plane(), "f", weights, domain=ISLANDS)
    west = bnp.integral(plane(), "f", domain=ISLANDS.intersection(shapely.box(0, 0, 1.37, 2)))
    np.testing.assert_allclose(found["west"], west, rtol=3e-3)


def test_totals_for_held_years_match_sums_over_cells(monkeypatch):
    monkeypatch.setattr(functions, "HELD_VALUES", 10_000)  # so that the draws come in parts
    held = {"year": [2002, 2000], "effort": 3.0}
    found = bnp.integral(survey(), "f", domain=ISLANDS, given=held, transform=np.exp)
    assert found.dims == ("chain", "draw", "gear", "point")
    assert found["year"].values.tolist() == [2002, 2000]
    grid, areas = coarse_grid(ISLANDS, 0.04)
    for point, gear in enumerate(["net", "line"]):
        x = grid.assign(year=held["year"][point], gear=gear, effort=3.0)
        expected = np.exp(bnp.predict(survey(), "f", x)).to_numpy() @ areas
        np.testing.assert_allclose(found.sel(gear=gear)[..., point], expected, rtol=2e-3)


def test_a_held_input_serves_a_box_too():
    idata = fit(bnp.SqExp(ls=2, scale=1), FRAME[["X", "Y"]].to_numpy())
    found = bnp.integral(idata, "f", domain=(1, 3), given={"x1": [0.5, 1.0]})
    nodes, weights = np.polynomial.legendre.leggauss(20)
    expected = bnp.predict(idata, "f", np.c_[2 + nodes, np.ones(20)]).to_numpy() @ weights
    np.testing.assert_allclose(found[..., 1], expected, rtol=1e-8)


def test_a_total_of_a_rough_field_has_the_variance_of_joint_paths():
    process = bnp.Matern(0.5, ls=1, scale=1, active_dims=["X", "Y"])
    with pm.Model() as model:
        pm.Normal("y", bnp.Latent("f", process, FRAME[:5], solver="exact"), observed=RESPONSE[:5])
    idata = at_centre(model).isel(draw=[0] * 100)
    idata["posterior"] = idata["posterior"].to_dataset().assign_coords(draw=np.arange(100))
    found = bnp.integral(idata, "f", domain=TRIANGLE, random_seed=0)
    grid, areas = coarse_grid(shapely.Polygon(TRIANGLE), 0.05)
    both = process.covariance(pd.concat([FRAME[["Y", "X"]][:5], grid]))
    gain = np.linalg.solve(both[:5, :5], both[:5, 5:] @ areas)
    mean = gain @ bnp.predict(idata, "f").to_numpy()[0, 0]
    variance = areas @ both[5:, 5:] @ areas - gain @ both[:5, 5:] @ areas
    assert_mean(found, mean)
    assert_mean((found - mean) ** 2, variance)


def test_a_polygon_on_the_sphere_has_its_area_there():
    places = {"lat": 40 * FRAME["Y"] - 20, "lon": 80 * FRAME["X"]}
    idata = fit(bnp.Heat(4, 1, domain=bnp.Sphere(radius=3)), places)
    area = bnp.integral(idata, "f", domain=shapely.box(-30, 0, 30, 30), transform=np.ones_like)
    np.testing.assert_allclose(area, 9 * np.pi / 3 * 0.5, rtol=1e-5)
    whole = bnp.integral(idata, "f", domain=shapely.box(-180, -90, 180, 90))
    np.testing.assert_allclose(whole, bnp.integral(idata, "f"), rtol=5e-3)


def test_a_total_over_a_graph_at_held_times_is_a_sum():
    graph = bnp.Graph.from_edges([("net", "line")])
    in_time = bnp.SqExp(ls=2, scale=1, active_dims="year")
    idata = fit(bnp.BYM2(1, 0.5, domain=graph, active_dims="gear") * in_time)
    found = bnp.integral(idata, "f", given={"year": 2001}, transform=np.exp)
    each = bnp.predict(idata, "f", {"gear": ["net", "line"], "year": 2001}, transform=np.exp)
    np.testing.assert_allclose(found[..., 0], each.sum("point"), rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": None}, r"A polygon covers two inputs.*'year'"),
        ({"given": {"yaer": 2000}}, r"inputs to hold fixed.*'year'"),
        ({"given": [2000]}, "inputs to hold fixed"),
        ({"domain": shapely.Point(1, 1)}, "holds a Point"),
        ({"domain": shapely.Polygon()}, "no area"),
        ({"domain": [(0, 0), (1, 1), (2, 2)]}, "no area"),
        ({"domain": [(0, 0), (1, 1), (2, np.nan)]}, "none missing"),
        ({"domain": [(0, 0), (3, 2), (3, 0), (0, 1)]}, "crosses or overlaps"),
        ({"domain": shapely.GeometryCollection([ISLANDS] * 2)}, "crosses or overlaps"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        bnp.integral(survey(), "f", **{"domain": ISLANDS, "given": {"year": 2000}} | options)


def test_a_polygon_in_other_units_gets_a_warning():
    with pytest.warns(UserWarning, match=r"beyond all the fitted inputs.*\(X, Y\)"):
        bnp.integral(plane(), "f", domain=1000 * TRIANGLE)
