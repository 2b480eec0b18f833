"""Every process on every domain, under every solver, in every model piece, on a few rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import pymc_bnp as bnp
from pymc_bnp.processes.composite import with_inputs
from pymc_bnp.processes.covariance import as_process

ROWS = 12
_rng = np.random.default_rng(10)
# The first two rows are corners, so the data's box is the unit cube.
_UNIT = np.r_[np.zeros((1, 3)), np.ones((1, 3)), _rng.uniform(size=(ROWS - 2, 3))]
RESPONSE = np.sin(3 * _UNIT[:, 0]) + 0.3 * _rng.normal(size=ROWS)
GROUPS = np.arange(ROWS) % 2
# What the checks put in place of a hyperparameter, by the last word of its name.
VALUES = {"bandwidth": 2.0, "scale": 1.3, "nu": 2.2, "alpha": 2.2, "hurst": 0.7, "time": 0.09}
VALUES |= {"sigma": 0.5, "ls": 0.4, "hidden": 0.0, "share": 0.6, "partial": 0.8, "ratio": 0.3}


def midpoints(count, ndim):
    axes = np.meshgrid(*[(np.arange(count) + 0.5) / count] * ndim)
    return np.stack(axes, axis=-1).reshape(-1, ndim)


@dataclass(frozen=True)
class Domain:
    """`place` maps the unit cube to inputs, and keeps volumes."""

    ndim: int
    manifold: object = None
    place: Callable = np.asarray
    volume: float = 1.0

    @property
    def x(self):
        return self.place(_UNIT[:, : self.ndim])

    @property
    def nodes(self):
        """Inputs over which an average is the domain's."""
        return self.place(midpoints({1: 120, 2: 16, 3: 6}[self.ndim], self.ndim))

    @property
    def is_finite(self):
        return isinstance(self.manifold, bnp.Graph | bnp.PointCloud)

    @property
    def given(self):
        return self.manifold or [(0, 1)] * self.ndim


def _wrapped(unit):
    return 2 * unit - 0.3 * (unit == 1)  # so that the corners do not tie


def _on_sphere(unit):
    return np.c_[359 * unit[:, 0], np.degrees(np.arcsin(1.998 * unit[:, 1] - 0.999))]


def _on_ring(unit):
    angles = 2 * np.pi * np.floor(59.999 * unit) / 60
    return np.c_[np.cos(angles), np.sin(angles)]


_PATH = np.eye(20, k=1) + np.eye(20, k=-1)
DOMAINS = {
    "1 input": Domain(1),
    "2 inputs": Domain(2),
    "3 inputs": Domain(3),
    "Circle": Domain(1, bnp.Circle(2.0), _wrapped, 2.0),
    "Torus": Domain(2, bnp.Torus(2.0), _wrapped, 4.0),
    "Sphere": Domain(2, bnp.Sphere(), _on_sphere, 4 * np.pi),
    "Graph": Domain(1, bnp.Graph(_PATH), lambda unit: np.floor(19.999 * unit).astype(int), 20),
    "PointCloud": Domain(1, bnp.PointCloud(_on_ring(midpoints(60, 1))), _on_ring, 2 * np.pi),
}


class Parts:
    """Makes processes on one domain, whose hyperparameters are left out or else are `VALUES`."""

    def __init__(self, domain, ndim, fixed):
        self.domain, self.ndim, self.fixed = domain, ndim, fixed

    def __call__(self, kind, *learnt, **options):
        values = {name: VALUES[name] for name in ("scale", *learnt)} if self.fixed else {}
        return kind(**{"domain": self.domain} | values | options)

    def sqexp(self, **options):
        return self(bnp.SqExp, "bandwidth", **options)

    def matern(self, nu):
        return self(bnp.Matern, "bandwidth", nu=nu)

    def selecting(self, select):
        """With every input selected it is the plain process."""
        return self.sqexp() if self.fixed else self.sqexp(select=select)

    def rational(self):
        if self.fixed:
            return pm.gp.cov.RatQuad(self.ndim, 2.0, VALUES["ls"])
        return pm.gp.cov.RatQuad(self.ndim, 2.0, pm.LogNormal("own_ls", -1, 0.5))


def _spectrum(frequencies):
    return (1 + frequencies**2 / 5) ** -4.0


PROCESSES = {
    "SqExp()": lambda p: p.sqexp(),
    "SqExp(extrinsic=True)": lambda p: p.sqexp(extrinsic=True),
    "SqExp(select='pattern')": lambda p: p.selecting("pattern"),
    "SqExp(select='horseshoe')": lambda p: p.selecting("horseshoe"),
    "SqExp(select='subspace')": lambda p: p.selecting("subspace"),
    "Matern(1.5)": lambda p: p.matern(1.5),
    "Matern()": lambda p: p(bnp.Matern, "bandwidth", "nu"),
    "Stationary(density)": lambda p: p(bnp.Stationary, "bandwidth", spectral_density=_spectrum),
    "Series()": lambda p: p(bnp.Series, "alpha"),
    "Series(basis='wavelet')": lambda p: p(bnp.Series, "alpha", basis="wavelet"),
    "Series(tails=3)": lambda p: p(bnp.Series, "alpha", tails=None if p.fixed else 3),
    "Brownian(1)": lambda p: p(bnp.Brownian, integrated=1),
    "RiemannLiouville(0.8)": lambda p: p(bnp.RiemannLiouville, alpha=0.8),
    "RiemannLiouville()": lambda p: p(bnp.RiemannLiouville, "alpha"),
    "FractionalBrownian()": lambda p: p(bnp.FractionalBrownian, "hurst"),
    "Heat()": lambda p: p(bnp.Heat, "time"),
    "Linear()": lambda p: p(bnp.Linear),
    "SqExp() + Matern(1.5)": lambda p: p.sqexp() + p.matern(1.5),
    "Linear() + Matern(1.5)": lambda p: p(bnp.Linear) + p.matern(1.5),
    "Brownian(1) + SqExp(domain=Circle())": lambda p: (
        p(bnp.Brownian, integrated=1) + p.sqexp(domain=bnp.Circle(0.4))
    ),
    "SqExp() * Series()": lambda p: p.sqexp() * p(bnp.Series, "alpha", scale=1.0),
    # With its hidden units at zero it is the plain process.
    "Deep()": lambda p: p.sqexp() if p.fixed else p(bnp.Deep),
    "pm.gp.cov.RatQuad": Parts.rational,
}
SOLVERS = ["auto", "basis", "exact", "markov", "vecchia", "inducing"]
# These are tried only in the `SELECTED` cases.
ALL_PROCESSES = PROCESSES | {
    "Besag()": lambda p: p(bnp.Besag),
    "BYM2()": lambda p: p(bnp.BYM2, "share"),
    "Monotone(SqExp())": lambda p: bnp.Monotone(p.sqexp()),
    "Monotone(Matern(1.5))": lambda p: bnp.Monotone(p.matern(1.5)),
}
ALL_SOLVERS = [*SOLVERS, "sparse"]


def _regression(process, x, y, domain, **options):
    bnp.Regression("y", process, x, observed=y, **options)


def _latent(process, x, y, domain, rho=1, **options):
    f = bnp.Latent("f", process, x, dims="row", **options)
    bnp.temper(pm.Normal("y", f, VALUES["sigma"], observed=y, shape=f.shape), rho)


def _density(process, x, y, domain, **options):
    options |= {"base": "uniform"} if domain.manifold else {}
    options |= {} if domain.is_finite else {"resolution": 0}
    bnp.LogisticGP("y", process, observed=x, domain=domain.given, **options)


def _conditional(process, x, y, domain, **options):
    bnp.LogisticGP("y", process, observed=y, given=x, domain=(0, 1), resolution=0, **options)


def _sequence(process, x, y, domain, **options):
    bnp.SequenceModel("y", process, observed=y, n=20, **options)


PIECES = {
    "Regression": _regression,
    "Regression(by=)": _regression,
    "Latent": _latent,
    "Latent(by=)": _latent,
    "LogisticGP": _density,
    "LogisticGP(given=)": _conditional,
    "SequenceModel": _sequence,
}


def _made_of(piece, make):
    """`make` takes the process, on all the columns but the last, and that column's position."""

    def build(process, x, y, domain, **options):
        last = x.shape[1] - 1
        if isinstance(process, pm.gp.cov.Covariance):  # whose own active_dims stay as they are
            process.input_dim += 1
        piece(make(with_inputs(as_process(process), range(last)), last), x, y, domain, **options)

    return build


def as_frame(x):
    return pd.DataFrame(x).add_prefix("x")


def _formula(process, x, y, domain, **options):
    frame = as_frame(x)
    bnp.Regression("y", f"s({', '.join(frame)}, process=process)", frame, observed=y, **options)


# These read one more column, after the domain's.
_WITH_COLUMN = {
    "Regression(Grouped)": _made_of(_regression, bnp.Grouped),
    "Latent(Varying)": _made_of(_latent, bnp.Varying),
    "Latent(+ Effects)": _made_of(_latent, lambda process, by: process + bnp.Effects(by)),
}
ADDITIVE_PIECES = _WITH_COLUMN | {"Regression(formula)": _formula, "LogisticGP(by=)": _density}
ALL_PIECES = PIECES | ADDITIVE_PIECES


def _events(process, x, y, domain, **options):
    bnp.PointProcess("y", process, observed=x, domain=domain.given, **options)


def _survival(process, x, y, domain, **options):
    bnp.Survival("y", process, x, observed=np.exp(y), event=np.arange(len(y)) % 4 > 0, **options)


def _classes(process, x, y, domain, **options):
    f = bnp.Latent("f", process, x, outputs=2, dims="row", **options)
    pm.Categorical("y", logit_p=f, observed=GROUPS)


OTHER_PIECES = {
    "PointProcess": _events,
    "Survival": _survival,
    "Latent(outputs=)": _classes,
    "Latent(correlated=)": partial(_classes, correlated=True),
}
# A piece, a process and a domain, each under every solver.
SELECTED = [
    ("Regression", "Matern(1.5)", "2 inputs"),
    ("Regression", "Besag()", "Graph"),
    ("Regression", "BYM2()", "Graph"),
    ("Regression", "Monotone(SqExp())", "1 input"),
    ("Regression(by=)", "Monotone(SqExp())", "1 input"),
    ("Latent", "Matern(1.5)", "1 input"),
    ("Latent", "SqExp()", "2 inputs"),
    ("Latent", "Matern(1.5)", "Sphere"),
    ("Latent", "Besag()", "Graph"),
    ("Latent", "Monotone(Matern(1.5))", "1 input"),
    ("Latent", "Monotone(SqExp())", "2 inputs"),
    ("Latent", "Monotone(SqExp())", "Circle"),
    ("Latent(by=)", "BYM2()", "Graph"),
    ("Latent(+ Effects)", "Besag()", "Graph"),
    ("LogisticGP", "Besag()", "Graph"),
    ("LogisticGP", "Monotone(SqExp())", "1 input"),
    ("Latent(outputs=)", "SqExp()", "1 input"),
    ("Latent(outputs=)", "Matern(1.5)", "2 inputs"),
    ("Latent(outputs=)", "BYM2()", "Graph"),
    ("Latent(outputs=)", "Monotone(SqExp())", "1 input"),
    ("Latent(correlated=)", "SqExp()", "Circle"),
    ("Latent(correlated=)", "Matern(1.5)", "1 input"),
    ("Latent(correlated=)", "Besag()", "Graph"),
    ("PointProcess", "SqExp()", "1 input"),
    ("PointProcess", "Brownian(1)", "1 input"),
    ("PointProcess", "Monotone(SqExp())", "1 input"),
    ("PointProcess", "Deep()", "1 input"),
    ("PointProcess", "Matern(1.5)", "2 inputs"),
    ("PointProcess", "Heat()", "Circle"),
    ("PointProcess", "BYM2()", "Graph"),
    ("Survival", "SqExp()", "1 input"),
    ("Survival", "Monotone(SqExp())", "1 input"),
    ("Survival", "Deep()", "1 input"),
    ("Survival", "Matern(1.5)", "2 inputs"),
    ("Survival", "Heat()", "Circle"),
    ("Survival", "BYM2()", "Graph"),
]


@dataclass(frozen=True)
class Cell:
    piece: str
    process: str
    domain: str
    solver: str
    by_hand: bool = False  # follows the advice that a basis past its limit gives

    def __str__(self):
        return f"{self.piece} | {self.process} | {self.domain} | {self.solver}"

    @property
    def name(self):
        """Of the function in the model."""
        return "f" if self.piece.startswith("Latent") else "y"

    @property
    def can_be_written(self):
        """A `pm.gp.cov` covariance takes no domain."""
        is_plain = self.domain == "1 input" or "inputs" in self.domain
        is_placed = self.piece != "SequenceModel" or self.domain == "1 input"
        return "pm.gp" not in self.process or (is_plain and is_placed)

    def make_process(self, fixed=False):
        domain = DOMAINS[self.domain]
        # A sequence has no x to take a box from, and a point process takes its window.
        has_no_box = self.piece == "SequenceModel" or (fixed and self.piece == "PointProcess")
        own = domain.given if has_no_box else domain.manifold
        return ALL_PROCESSES[self.process](Parts(own, domain.ndim + ("given" in self.piece), fixed))

    @property
    def x(self):
        """A conditional density has two values at each row of covariates."""
        x = DOMAINS[self.domain].x
        if self.piece in _WITH_COLUMN:
            return self.rows(x)
        return np.tile(x[: ROWS // 2], (2, 1)) if "given" in self.piece else x

    @property
    def y(self):
        if "given" in self.piece:
            return np.r_[0, 1, _UNIT[:1:-1, 2]]
        return RESPONSE[:6] / np.arange(1, 7) if self.piece == "SequenceModel" else RESPONSE

    @property
    def width(self):
        """The number of columns that the domain has."""
        return DOMAINS[self.domain].x.shape[1]

    def rows(self, x, y=0.3):
        """Return what `predict` takes. A last column serves as labels and as weights."""
        if self.piece in _WITH_COLUMN:
            return np.c_[x[:, : self.width], 1 + np.arange(len(x)) % 2]
        return np.c_[x, y + np.zeros(len(x))] if "given" in self.piece else x

    def build(self, x=None, y=None, as_data=False, **options):
        x, y = self.x if x is None else x, self.y if y is None else y
        # With a variable for each row, the inducing solver's bound is the likelihood itself.
        solver = bnp.solvers.Inducing(size=ROWS) if self.solver == "inducing" else self.solver
        solver = bnp.solvers.Basis(min_bandwidth=2, max_bandwidth=4) if self.by_hand else solver
        options = ({"by": np.arange(len(x)) % 2} if "by=" in self.piece else {}) | options
        with pm.Model() as model:
            process, x = self.make_process(), pm.Data("x", x) if as_data else x
            add = (ALL_PIECES | OTHER_PIECES)[self.piece]
            add(process, x, y, DOMAINS[self.domain], solver=solver, **options)
        return model
