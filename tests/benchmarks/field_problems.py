"""Spatial and space-time problems, simulated and real. Each adds its pieces to a model."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
from additive_problems import DATA
from scipy import sparse, special
from scipy.spatial import Delaunay

import pymc_bnp as bnp

NEW_POINTS, LENGTHSCALE, WAVES = 2_000, 0.1, 2_000
INTERCEPTS = {"counts": 0.5, "binary": 0.0, "gaussian": 0.0}


@dataclass(frozen=True)
class Problem:
    model: pm.Model
    new: pd.DataFrame  # where the first of `names` is predicted
    truth: object = None
    names: tuple = ("f",)


def read(name):
    return pd.read_csv(DATA / f"{name}.csv")


def places(count, rng):
    """Unevenly spread, with a hole."""
    points = np.c_[rng.beta(1.5, 2, 2 * count), rng.random(2 * count)]
    return points[np.hypot(*(points - 0.5).T) > 0.12][:count]


def matern_field(points, nu, rng, ls=LENGTHSCALE):
    """A sum of random waves, whose frequencies follow Matérn's spectrum."""
    spreads = ls * np.sqrt(rng.gamma(nu, 1 / nu, WAVES))
    frequencies = (rng.normal(size=(points.shape[1], WAVES)) / spreads).astype("f4")
    phases = rng.uniform(0, 2 * np.pi, WAVES).astype("f4")
    parts = np.array_split(points.astype("f4"), 1 + len(points) // 2_000)
    return np.sqrt(2 / WAVES) * np.hstack(
        [np.cos(one @ frequencies + phases).sum(1) for one in parts]
    )


def simulate(family, count, nu=1.5, seed=0, new=NEW_POINTS):
    """Return the fitted rows and the new ones, with the linear predictor as `truth`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(places(count + new, rng), columns=["a", "b"])
    frame["truth"] = truth = INTERCEPTS[family] + matern_field(frame.to_numpy(), nu, rng).astype(
        float
    )
    frame["y"] = {
        "counts": rng.poisson(np.exp(truth)),
        "binary": rng.binomial(1, special.expit(truth)),
        "gaussian": rng.normal(truth, 0.5),
    }[family]
    return frame[:count], frame[count:]


def observe(family, f, y):
    if family == "counts":
        pm.Poisson("y", pm.math.exp(f), observed=y)
    else:
        pm.Bernoulli("y", logit_p=f, observed=y)


def simulated(family, count, nu=1.5, learnt=False, seed=0, solver="auto"):
    (frame, new), field = (
        simulate(family, count, nu, seed),
        bnp.Matern(None if learnt else nu, isotropic=True),
    )
    with pm.Model() as model:
        if family == "gaussian":
            bnp.Regression("f", field, frame[["a", "b"]], observed=frame["y"], solver=solver)
        else:
            f = bnp.Latent("f", "s(a, b, process=field)", frame, solver=solver)
            observe(family, f, frame["y"])
    return Problem(model, new[["a", "b"]], new["truth"].to_numpy())


def pcod():
    hauls, field = read("pcod"), "X, Y, process=Matern(1.0, isotropic=True)"
    formula = f"C(year) + s(log(depth)) + s({field}) + s({field}, by=year)"
    caught = hauls[hauls["present"] == 1]
    with pm.Model() as model:
        pm.Bernoulli("present", logit_p=bnp.Latent("f", formula, hauls), observed=hauls["present"])
        mean, shape = pm.math.exp(bnp.Latent("g", formula, caught)), pm.LogNormal("shape")
        pm.Gamma("density", shape, shape / mean, observed=caught["density"])
    years = pd.DataFrame({"year": hauls["year"].unique()})
    return Problem(model, years.merge(read("pcod_grid"), how="cross"), names=("f", "g"))


def ny_ozone():
    days = read("ny_ozone").dropna().astype({"date": "datetime64[s]"})
    field = "s(lon, lat, process=Matern(0.5, isotropic=True)):s(date, process=Matern(0.5))"
    formula = f"temp + wind + humidity + {field}"
    with pm.Model() as model:
        bnp.Regression("f", formula, days, observed=np.sqrt(days["ozone"]))
    new = days.sample(NEW_POINTS, replace=True, random_state=0)
    return Problem(model, new.assign(lon=new["lon"] + np.arange(NEW_POINTS) % 10 / 20))


def scotland():
    districts = read("scotland")
    areal = bnp.BYM2(domain=bnp.Graph.from_edges(read("scotland_edges"), districts["district"]))  # noqa: F841
    formula = "outdoor_work + s(district, process=areal) + offset(log(expected))"
    with pm.Model() as model:
        risk = bnp.Latent("f", formula, districts)
        pm.Poisson("y", pm.math.exp(risk), observed=districts["cases"])
    return Problem(model, districts)


def argo2016():
    floats = read("argo2016")
    with pm.Model() as model:
        field = bnp.Matern(domain=bnp.Sphere())
        bnp.Regression("f", field, floats[["lon", "lat"]], observed=floats["temp100"])
    return Problem(model, floats[["lon", "lat"]].sample(NEW_POINTS, random_state=0) + 0.3)


def areas(count, years=1):
    """Counts on a triangulated map."""
    rng = np.random.default_rng(0)
    starts, neighbours = Delaunay(points := places(count, rng)).vertex_neighbor_vertices
    graph = bnp.Graph(sparse.csr_array((np.ones(len(neighbours)), neighbours, starts)))
    frame = pd.DataFrame({"node": np.arange(count).repeat(years), "year": [*range(years)] * count})
    truth = (
        2 + matern_field(np.c_[points.repeat(years, axis=0), frame["year"] / 30], 0.5, rng, 0.2) / 2
    )
    areal = bnp.BYM2(domain=graph)  # noqa: F841
    formula = "s(node, process=areal)" + ":s(year, process=Matern(0.5)) + C(year)" * (years > 1)
    with pm.Model() as model:
        observe("counts", bnp.Latent("f", formula, frame), rng.poisson(np.exp(truth)))
    return Problem(model, frame[:NEW_POINTS], truth[:NEW_POINTS])


REAL = {one.__name__: one for one in (pcod, ny_ozone, scotland, argo2016)}


def problem(name):
    """Read names such as "pcod", "counts-10000" and "areas-500-10"."""
    kind, *sizes = name.split("-")
    if kind == "areas":
        return areas(*map(int, sizes))
    return REAL[kind]() if kind in REAL else simulated(kind, int(sizes[0]))
