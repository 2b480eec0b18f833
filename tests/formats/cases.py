"""Small models that between them hold every saved type, and what to ask of their draws.

They use documented names alone, so that any release can fit them.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
from scipy.spatial.distance import cdist
from support import MIXED

import pymc_bnp as bnp
from pymc_bnp import solvers


@dataclass(frozen=True, eq=False)
class Cauchy(bnp.processes.Process):
    """A user's own process, as the manual shows one."""

    bandwidth: object = None
    scale: object = None

    roughness = "bandwidth"
    is_series = has_lean_basis = False

    @property
    def hyperparameters(self):
        return {"bandwidth": self.bandwidth, "scale": self.scale}

    @property
    def pace(self):
        return float(self.bandwidth)

    def default_priors(self):
        return {"bandwidth": lambda: bnp.GammaBandwidth.dist(self.domain.ndim)}

    def kernel(self, a, b, da=None, db=None):
        squares = cdist(self.domain.to_unit(a), self.domain.to_unit(b), "sqeuclidean")
        return self.scale**2 / (1 + self.bandwidth**2 * squares)


_rng = np.random.RandomState(0)  # unlike a Generator's, its stream never changes
X = np.sort(_rng.uniform(0, 10, 30))
Y = np.sin(X) + 0.3 * _rng.normal(size=30)
COUNTS = _rng.poisson(np.exp(1 + np.sin(X)))
TABLE = pd.DataFrame({"a": X / 10, "b": _rng.uniform(size=30), "c": _rng.uniform(size=30)})
PLANE, KINDS = TABLE[["a", "b"]], ["u", "v", "w"] * 10
DAYS = pd.date_range("2020", periods=30)
# Across a change of the clocks.
HOURS = pd.date_range("2023-03-23", periods=30, freq="5h", tz="Europe/Berlin")
PLACES = pd.DataFrame({"lat": 100 * TABLE["b"] - 50, "lon": 30 * X - 150})
_ANGLES = np.linspace(0, 2 * np.pi, 30, endpoint=False)
RING = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)]
PATH = bnp.Graph(np.eye(6, k=1) + np.eye(6, k=-1), nodes=[*"abcdef"])
NODES = [*"abcdef"] * 5
DAY = bnp.Circle(pd.Timedelta(days=1))

# Inside the data and beyond them, where f is drawn afresh.
NEW_X, NEW_PLANE = [2.5, 7.1, 13.0], PLANE[:3] + 0.01
NEW_PLACES = pd.DataFrame({"lon": [10.0, -170], "lat": [20.0, -80]})


def regression(process, x=X, **options):
    return lambda: bnp.Regression("f", process, x, observed=Y, **options)


def counts(process, x=X, **options):
    def add():
        f = bnp.Latent("f", process, x, **options)
        pm.Poisson("y", pm.math.exp(pm.Normal("intercept", 0, 2) + f), observed=COUNTS)

    return add


def density(process=None, observed=Y, **options):
    return lambda: bnp.LogisticGP("f", process, observed=observed, **options)


def sequence(process, **options):
    observed = Y / np.arange(1, 31)
    return lambda: bnp.SequenceModel("f", process, observed=observed, n=100, **options)


def with_data():
    x, y = pm.Data("x", X), pm.Data("y", Y)
    bnp.Regression("f", bnp.Matern(1.5), x, observed=y, sigma=0.2 + X / 50, rho=0.5)


def with_covariance():
    ls = pm.LogNormal("ls", 0, 0.5)
    bnp.Regression("f", pm.gp.cov.RatQuad(1, 2.0, ls), X, observed=Y)


def _small(**options):
    return solvers.Basis(**options or {"size": 16})


# Each adds the piece "f" to a model, and gives the inputs to predict at.
CASES = {
    "dates": (regression(bnp.SqExp(), DAYS), ["2020-01-09T12", "2020-02-20"]),
    "zoned": (regression(bnp.Linear() + bnp.SqExp(2, domain=DAY), HOURS), HOURS[[3, 25]]),
    "durations": (regression(bnp.SqExp(3), DAYS - DAYS[0]), [pd.Timedelta(hours=50)]),
    "exact": (regression(bnp.SqExp(), solver="exact"), NEW_X),
    "exact_latent": (counts(bnp.Matern(), solver="exact"), NEW_X),
    "markov": (regression(bnp.Matern(1.5)), NEW_X),
    "markov_latent": (counts(bnp.Brownian(1)), NEW_X),
    "vecchia": (regression(bnp.Matern(1.5), PLANE, solver=solvers.Vecchia(8)), NEW_PLANE),
    "vecchia_latent": (counts(bnp.Matern(1.2), PLANE, solver=solvers.Vecchia(8)), NEW_PLANE),
    "inducing": (regression(bnp.SqExp(), solver=solvers.Inducing(10)), NEW_X),
    "spectral": (regression(bnp.SqExp(), solver=solvers.Inducing(10, "population")), NEW_X),
    "legendre": (counts(bnp.Series(basis="legendre"), PLANE, solver=_small()), NEW_PLANE),
    "wavelets": (regression(bnp.Series(basis="wavelet", tails=3), solver=_small()), NEW_X[:2]),
    "liouville": (regression(bnp.RiemannLiouville(0.8), solver=_small()), NEW_X[:2]),
    "fractional": (regression(bnp.FractionalBrownian(), solver=_small()), NEW_X[:2]),
    "stationary": (regression(bnp.Stationary(lambda w: (1 + w**2) ** -3.0)), NEW_X),
    "product": (counts(bnp.SqExp(1) * bnp.SqExp(2, domain=bnp.Circle(6))), NEW_X),
    "groups": (regression(bnp.SqExp(3), by=KINDS), NEW_X),
    "numbered_groups": (counts(bnp.SqExp(3), np.c_[X, np.arange(30) % 2], by=1), [[4.0, 1]]),
    "horseshoe": (regression(bnp.SqExp(select="horseshoe"), TABLE), TABLE[:3] + 0.01),
    "pattern": (
        regression(bnp.SqExp(select="pattern"), PLANE.assign(kind=KINDS)),
        NEW_PLANE.assign(kind=["w", "u", "v"]),
    ),
    "subspace": (regression(bnp.SqExp(select="subspace", dimension=1), TABLE), TABLE[:3] + 0.01),
    "deep": (regression(bnp.Deep(knots=6), PLANE), NEW_PLANE),
    "sphere": (regression(bnp.Heat(domain=bnp.Sphere()), PLACES), NEW_PLACES),
    "extrinsic": (regression(bnp.SqExp(domain=bnp.Sphere(), extrinsic=True), PLACES), NEW_PLACES),
    "graph": (counts(bnp.Matern(1.5, domain=PATH), NODES), ["f", "a"]),
    "graph_series": (regression(bnp.Series(domain=PATH), NODES), ["f", "a"]),
    "cloud": (regression(bnp.Heat(domain=bnp.PointCloud()), RING), RING[:2] + 0.01),
    "sequence": (sequence(bnp.Series(basis="fourier"), rho=0.5), [0.1, 0.9]),
    "sequence_inducing": (sequence(bnp.Series(), solver=solvers.Inducing(8)), [0.1, 0.9]),
    "density": (density(observed=np.exp(Y).round(1), domain=(0, None)), [0.5, 4.0]),
    "conditional": (density(bnp.Series(), given=X, solver=_small()), [[2.0, 0.5], [6.0, -1]]),
    "selecting_density": (
        density(bnp.SqExp(select="horseshoe"), Y[:12], given=PLANE[:12]),
        NEW_PLANE.assign(f=0.3),
    ),
    "circle_density": (density(observed=HOURS, domain=DAY, resolution=0), HOURS[[3, 25]]),
    "torus_density": (density(observed=6 * PLANE, domain=bnp.Torus()), NEW_PLANE),
    "sphere_density": (density(observed=PLACES, domain=bnp.Sphere()), NEW_PLACES),
    "graph_density": (density(observed=NODES[:20], domain=PATH), ["f", "a"]),
    "data": (with_data, NEW_X),
    "covariance": (with_covariance, NEW_X),
    "own_process": (regression(Cauchy()), NEW_X),
}


def _quick_cycle():
    x = np.arange(120.0)
    y = np.sin(x / 30) + 0.3 * np.sin(x) + np.random.RandomState(0).normal(0, 0.2, 120)
    bnp.Regression("f", bnp.SqExp(2), x, observed=y)


def _smooth_counts():
    x = np.linspace(0, 10, 250)
    y = np.random.RandomState(0).poisson(np.exp(2 + np.sin(x / 2)))
    f = bnp.Latent("f", bnp.Linear() + bnp.SqExp(), x)
    pm.Poisson("y", pm.math.exp(pm.Normal("intercept", 0, 2) + f), observed=y)


def _stripes():
    rng = np.random.RandomState(0)
    x = rng.uniform(size=(2_100, 2))
    y = rng.poisson(np.exp(2 + np.sin(150 * x[:, 0]) + x[:, 1]))
    f = bnp.Latent("f", bnp.SqExp(pm.LogNormal.dist(np.log([60, 1]), 0.1)), x)
    pm.Poisson("y", pm.math.exp(pm.Normal("intercept", 0, 2) + f), observed=y)


# What format 1 could not hold: fitted bases, neighbours and rounding, and a check of residuals.
_ROUGH = bnp.SqExp(pm.LogNormal.dist(np.log(90), 0.1))
_AGES = np.random.RandomState(1).normal(0, 10, 400)
_HEAPED = np.r_[5 * np.round(_AGES[:200] / 5), _AGES[200:].round(1)]
_ALONG_A = bnp.Matern(1.5, ls=pm.LogNormal.dist(np.log([0.2, 5]), 0.1))
_GRID = pd.DataFrame({"a": np.arange(30) // 3 / 9, "b": np.arange(30) % 3 / 2})
_SUBJECTS = TABLE.assign(kind=KINDS, subject=[f"s{i}" for i in range(30)], day=DAYS)


def _survival():
    """The times tie, and end in a long stretch without an event."""
    times, rows = np.where(X < 8, np.ceil(X), 500), TABLE.assign(kind=KINDS)
    bnp.Survival("f", "b + c:s(time)", rows, observed=times, event=X < 8, strata="kind")


def _formula():
    formula = (
        "kind * b + s(a) + s(a, by=subject) + c:s(log(a + 1)) + re(kind, b) + offset(sqrt(c))"
        " + s(day, process=Matern(0.5))"
    )
    pm.Poisson("y", pm.math.exp(bnp.Latent("f", formula, _SUBJECTS)), observed=COUNTS)


def _narrowed():
    rng = np.random.RandomState(0)
    frame = pd.DataFrame({"t": rng.uniform(size=600), "g": np.arange(600) % 30})
    y = np.sin(8 * frame["t"] + frame["g"]) + rng.normal(0, 0.1, 600)
    bnp.Regression("f", "s(t, by=g)", frame, observed=y)


_AREAS = bnp.Graph.from_edges([[*"ab"], [*"bc"], [*"de"]], [*"abcdef"])
_IN_AREAS = bnp.Besag(domain=_AREAS, active_dims="node")
_PANEL = pd.DataFrame({"node": NODES, "a": TABLE["a"].round(1), "kind": KINDS})


def _many_sites():
    """So many for a weak signal that the fit keeps only some as knots."""
    x = pd.DataFrame(np.random.RandomState(1).uniform(size=(1_000, 2)), columns=["a", "b"])
    f = bnp.Latent("f", bnp.Matern(1.5, isotropic=True), x)
    pm.Bernoulli("y", logit_p=f, observed=np.random.RandomState(2).uniform(size=1_000) < x["a"])


def _far_value_and_season():
    frame = TABLE.assign(a=np.r_[500, TABLE["a"][1:]])
    bnp.Regression("f", "s(a) + s(b, period=0.5)", frame, observed=COUNTS)


def _summed():
    import dask.dataframe as dd  # which opening the draws does not need

    frame = dd.from_pandas(TABLE.assign(kind=KINDS, y=COUNTS), npartitions=2)
    bnp.Regression("f", "s(a) + kind", frame, observed=frame["y"])


def _events_in_polygon():
    heights = pd.DataFrame({"a": [0.25, 0.25, 0.75, 0.75], "b": [0.25, 0.75] * 2, "h": range(4)})
    corners = [(0, 0), (1, 0), (1, 1), (0.02, 1)]
    bnp.PointProcess("f", "h + a", observed=PLANE[3:], domain=corners, covariates=heights)


def _events_on_graph():
    bnp.PointProcess("f", bnp.Heat(), observed=NODES[:20], domain=PATH)


def _monotone():
    frame = TABLE.assign(kind=KINDS)
    formula = "s(a, monotone='increasing') + s(b, by=kind, monotone='decreasing')"
    bnp.Regression("f", formula, frame, observed=Y + X)


def _outputs():
    table = {"p": Y, "q": np.where(X < 7, 100 * COUNTS, np.nan)}
    bnp.Regression("f", bnp.SqExp(ls=2), X, observed=table, outputs=2, correlated=True)


LATER_CASES = {
    "events_in_polygon": (_events_in_polygon, {"a": [0.3, 0.9], "b": [0.6, 0.1]}),
    "events_on_graph": (_events_on_graph, ["f", "a"]),
    "summed": (_summed, {"a": [0.2, 0.7], "kind": KINDS[:2]}),
    "outputs": (_outputs, NEW_X),
    "monotone": (_monotone, {"a": [0.5, 1.4], "b": [0.3, -0.2], "kind": ["u", "new"]}),
    "far_value": (_far_value_and_season, {"a": [0.5, 200.0], "b": [0.1, 0.3]}),
    "narrowed": (_narrowed, {"t": [0.3, 0.8], "g": [0, 7]}),
    "refined": (counts(_ROUGH + bnp.Linear(), solver="basis"), NEW_X),
    "refined_to_exact": (counts(_ROUGH), NEW_X),
    "refined_to_vecchia": (_stripes, NEW_PLANE.to_numpy()),
    "coarsened": (_smooth_counts, NEW_X),
    "mixture_base": (density(observed=np.exp(_AGES / 5)), [0.5, 4.0]),
    "heaped": (density(observed=_HEAPED), [0.5]),
    "joint_pattern": (density(bnp.SqExp(select="pattern"), PLANE), NEW_PLANE),
    "joint_subspace": (density(bnp.SqExp(select="subspace", dimension=1), PLANE), NEW_PLANE),
    "residuals": (_quick_cycle, NEW_X),
    "stretched": (counts(_ALONG_A, _GRID, solver=solvers.Vecchia(4)), NEW_PLANE),
    "formula": (_formula, _SUBJECTS[:3].assign(a=[0.5, 0.5, 1.4], subject=["s1", "new", "s2"])),
    "mixed": (counts(bnp.Matern(0.5) + bnp.SqExp(), solver=MIXED), NEW_X),
    "sparse": (counts(bnp.Matern(), PLANE, solver=solvers.Sparse(12, 5)), NEW_PLANE),
    "sparse_knots": (_many_sites, NEW_PLANE),
    "sparse_product": (
        counts(
            _IN_AREAS * bnp.Matern(0.5, active_dims="a") + bnp.Grouped(_IN_AREAS, "kind"),
            _PANEL,
            solver="sparse",
        ),
        _PANEL[:3].assign(a=[0.5, 1.2, 0.0]),
    ),
    "survival": (_survival, TABLE[:3].assign(kind="u", time=[0.5, 2.0, 400.0])),
    "besag": (regression(bnp.Besag(domain=_AREAS), NODES, solver="exact"), ["f", "a"]),
    "bym2": (counts(bnp.BYM2(domain=_AREAS), NODES, solver="exact"), ["f", "a"]),
    "selecting_inducing": (
        regression(bnp.SqExp(select="pattern"), TABLE, solver=solvers.Inducing(10)),
        TABLE[:3] + 0.01,
    ),
    "selecting_vecchia": (
        regression(bnp.SqExp(select="subspace"), TABLE, solver=solvers.Vecchia(8)),
        TABLE[:3] + 0.01,
    ),
}


def cases_of(version):
    return CASES | LATER_CASES if version > 1 else CASES


def build(case):
    with pm.Model() as model:
        (CASES | LATER_CASES)[case][0]()
    return model


def results(case, idata):
    """Return what the draws predict at new inputs and at the fitted ones."""
    model = build(case) if case == "covariance" else None  # which draws cannot hold
    fitted = TABLE.assign(kind=KINDS) if case == "summed" else None  # which these draws lack
    inputs = {"new": (CASES | LATER_CASES)[case][1], "fitted": fitted}
    return {key: bnp.predict(idata, "f", x, model=model).to_numpy() for key, x in inputs.items()}
