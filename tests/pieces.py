"""Every model piece under every solver. A new piece joins the suite of standard calls here."""

from itertools import product

import numpy as np
import pymc as pm
from scipy import interpolate, special, stats
from support import KEPT, MIXED, leave_one_out

import pymc_bnp as bnp
from pymc_bnp.posterior.draws import Draws

_rng = np.random.default_rng(5)
X = np.sort(_rng.uniform(0, 10, 40)).round(1)  # with ties
COVARIATE = _rng.normal(size=40)
MEASURED = 3 + np.sin(X) + 0.3 * _rng.normal(size=40)
CENTRED = MEASURED - MEASURED.mean()
COUNTS = _rng.poisson(np.exp(1.5 + 0.3 * COVARIATE + np.sin(X)))


class Piece:
    """`build(fixed)` returns a model whose observed variable "y" changes with the data "x".

    `mean` and `log_likelihood` give each draw's law of y by way of `bnp.predict` and SciPy.
    """

    name, hyperparameter = "y", "y_scale"
    x, new_x, observed = X, np.array([9.03, 2.52, 5.01]), MEASURED
    has_inputs = True
    most_steps = 20  # leapfrogs for each draw, on average
    nuts_sampler = None
    most_misfit = 3  # of the transport, in the density's slope at a normal draw
    deserved = ("diverged",)  # phrases of the findings that are judged otherwise, or are true

    def __init__(self, kind, solver="auto", rho=1.0):
        self.kind, self.solver, self.rho = kind, solver, rho

    def process(self, fixed):
        if self.kind == "series":
            return bnp.Series(alpha=1.5, scale=2.0) if fixed else bnp.Series()
        if self.kind == "matern":
            return bnp.Matern(1.5, bandwidth=4.0, scale=1.0) if fixed else bnp.Matern(1.5)
        if self.kind == "brownian":
            return bnp.Brownian(2, released=1.0, scale=10.0 if fixed else None)
        return bnp.SqExp(bandwidth=4.0, scale=1.0) if fixed else bnp.SqExp()

    def build(self, fixed=False):
        with pm.Model() as model:
            self.add(pm.Data("x", self.x), fixed)
        return model

    def function(self, idata):
        return bnp.predict(idata, self.name, X[::8], center=True)

    def mean(self, idata, x):
        return self.law(idata, x).mean()

    def log_likelihood(self, idata):
        law = self.law(idata, self.x)
        return (law.logpmf if hasattr(law.dist, "pmf") else law.logpdf)(self.observed)


class Regression(Piece):
    def add(self, x, fixed):
        options = {"sigma": 0.3 if fixed else None, "solver": self.solver, "rho": self.rho}
        bnp.Regression("y", self.process(fixed), x, observed=self.observed, **options)

    def law(self, idata, x):
        return stats.norm(bnp.predict(idata, "y", x), idata.posterior["y_sigma"].values[..., None])


class Seasonal(Regression):
    hyperparameter = "y_season_scale"

    def process(self, fixed):
        season = super().process(fixed).evolve(domain=bnp.Circle(2 * np.pi))
        return bnp.Sum(trend=bnp.Linear(1.0), season=season)


class Rising(Regression):
    """It is only linearised for the transport, and is sampled in smaller steps."""

    observed, most_steps, most_misfit = 2 * X + np.sin(X) + 1.5 * COVARIATE, 40, 10

    def process(self, fixed):
        # Unless noise hides them, rising prior draws correlate with a rising response.
        return bnp.Monotone(bnp.SqExp(2.0, 0.02) if fixed else bnp.SqExp())


class Integrated(Regression):
    """With f integrated out, each term of the log-likelihood is given the other rows."""

    def log_likelihood(self, idata):
        names, terms = ("y_ls", "y_scale", "y_sigma"), []
        columns = [idata.posterior[name].values for name in names]
        for ls, scale, sigma in zip(*(column.ravel() for column in columns), strict=True):
            u = np.sqrt(3) * np.abs(np.subtract.outer(X, X)) / ls
            covariance = scale**2 * (1 + u) * np.exp(-u) + 4 * MEASURED.var()
            terms.append(leave_one_out(covariance + sigma**2 * np.eye(len(X)), CENTRED))
        return np.reshape(terms, (*columns[0].shape, -1))


class SelectingRegression(Regression):
    def process(self, fixed):
        return bnp.SqExp([4.0], 1.0, select="horseshoe") if fixed else bnp.SqExp(select="horseshoe")

    def log_likelihood(self, idata):
        return Deep.log_likelihood(self, idata)


class Deep(Regression):
    """No transport straightens the hidden layer, so it takes more steps."""

    most_steps = 64
    nuts_sampler = "nutpie"  # its own step method is tested against importance sampling

    def process(self, fixed):
        options = {"coupling": 0.3, "scale": 1.0 if fixed else None, "clip": None, "knots": 5}
        return bnp.Deep(bandwidth=2.0 if fixed else pm.LogNormal.dist(0.7, 0.2), **options)

    def log_likelihood(self, idata):
        draws, terms = Draws(idata, "y"), []
        for process, sigma in zip(draws.processes, draws.coefficients[:, 2], strict=True):
            covariance = process.kernel(draws.inputs, draws.inputs)
            terms.append(leave_one_out(covariance + sigma**2 * np.eye(len(X)), CENTRED))
        return np.reshape(terms, (*draws.shape, -1))


class Counts(Piece):
    name, hyperparameter, observed = "f", "f_scale", COUNTS
    deserved = ("diverged", "overdispersion")  # the counts also follow a covariate that it lacks

    def add(self, x, fixed):
        f = bnp.Latent("f", self.process(fixed), x, solver=self.solver)
        # Declared after f, which must follow it all the same.
        rate = pm.math.exp(pm.Normal("intercept", 0, 2) + f)
        pm.Poisson("y", rate, observed=self.observed, shape=f.shape)

    def law(self, idata, x):
        return stats.poisson(np.exp(bnp.predict(idata, "f", x) + idata.posterior["intercept"]))


class Refined(Counts):
    """The prior asks for a finer basis than the piece is built with, or for the exact solver."""

    def process(self, fixed):
        return bnp.SqExp(60.0, 1.0) if fixed else bnp.SqExp(pm.LogNormal.dist(np.log(90), 0.1))


class TrendAndSeason(Counts):
    hyperparameter = "f_season_scale"

    def process(self, fixed):
        scale = 0.5 if fixed else pm.LogNormal.dist(-1, 0.5)
        season = bnp.SqExp(*[4.0, 1.0] * fixed, domain=bnp.Circle(2 * np.pi))
        return bnp.Sum(trend=bnp.Matern(1.5, 4.0, scale), season=season)


class Formula(Counts):
    """It has enough groups for each to be a block of the transport."""

    deserved = Piece.deserved
    hyperparameter, columns = "f_s_t_scale", ("t", "z", "subject", "exposure")
    x = np.c_[X, COVARIATE, np.arange(40) % 13, 1 + np.arange(40) % 2]
    new_x = np.array([[9.03, 0.2, 3, 1], [2.52, -1, 0, 2], [5.01, 0.5, 12, 3]])

    def build(self, fixed=False):
        with pm.Model(coords={"column": self.columns}) as model:
            self.add(pm.Data("x", self.x, dims=("row", "column")), fixed)
        return model

    def add(self, x, fixed):
        curves = "s(t, by=subject, ls=2, scale=0.1)"
        # The default priors of an intercept and a slope have a hyperparameter.
        others = "0 + re(subject, scale=2) + s(t, ls=2, scale=1)"
        others = others if fixed else "z + s(t) + offset(log(exposure))"
        f = bnp.Latent("f", f"{others} + {curves}", x)
        pm.Poisson("y", pm.math.exp(f), observed=self.observed, shape=f.shape)

    def function(self, idata):
        return bnp.predict(idata, "f", self.x[::8])

    def law(self, idata, x):
        return stats.poisson(bnp.predict(idata, "f", x, transform=np.exp))


class Classes(Piece):
    name, hyperparameter = "f", "f_scale"
    observed = np.digitize(np.sin(X) + COVARIATE, [-0.5, 0.5])

    def add(self, x, fixed):
        f = bnp.Latent("f", self.process(fixed), x, outputs=3)
        pm.Categorical("y", logit_p=f, observed=self.observed, shape=f.shape[0])

    def function(self, idata):
        return super().function(idata).isel(output=0)

    def shares(self, idata, x):
        return special.softmax(bnp.predict(idata, "f", x), axis=-1)

    def mean(self, idata, x):
        return self.shares(idata, x) @ np.arange(3)

    def log_likelihood(self, idata):
        return np.log(self.shares(idata, X)[..., np.arange(len(X)), self.observed])


class CorrelatedCounts(Counts):
    """The response lists both outputs of each row in turn."""

    observed = np.c_[COUNTS, np.random.default_rng(0).poisson(np.exp(1.5 + np.sin(X) / 2))].ravel()

    def add(self, x, fixed):
        f = bnp.Latent("f", self.process(fixed), x, outputs=2, correlated=True).ravel()
        pm.Poisson(
            "y", pm.math.exp(1.5 + pm.math.clip(f, -20, 20)), observed=self.observed, shape=f.shape
        )

    def function(self, idata):
        return super().function(idata).isel(output=1)

    def law(self, idata, x):
        f = bnp.predict(idata, "f", x).values
        return stats.poisson(np.exp(1.5 + f.reshape(*f.shape[:2], -1)))


class Selecting(Counts):
    def process(self, fixed):
        return bnp.SqExp([4.0], 1.0, select="horseshoe") if fixed else bnp.SqExp(select="horseshoe")


class Sequence(Piece):
    """The data "x" are the observations themselves."""

    ranks = np.arange(1.0, 41)
    x = observed = np.sin(ranks) / ranks**2 + 0.01 * COVARIATE
    new_x, has_inputs = observed[::-1], False

    def add(self, x, fixed):
        bnp.SequenceModel("y", self.process(fixed), observed=x, n=1e4, operator=self.ranks**-0.5)

    def function(self, idata):
        return bnp.predict(idata, "y", [0.1, 0.5, 0.9])

    def law(self, idata, x):
        nodes = (np.arange(1000) + 0.5) / 1000
        cosines = np.where(self.ranks > 1, np.sqrt(2), 1) * np.cos(
            np.pi * np.outer(nodes, self.ranks - 1)
        )
        theta = bnp.predict(idata, "y", nodes).values @ cosines / 1000
        return stats.norm(theta * self.ranks**-0.5, 0.01)


class Density(Piece):
    """The data "x" are the observations themselves."""

    x = observed = MEASURED
    new_x, has_inputs = MEASURED[:3], False
    levels = 6 * (np.arange(300) + 0.5) / 300

    def add(self, x, fixed):
        bnp.LogisticGP("y", self.process(fixed), observed=x, domain=(0, 6))

    def function(self, idata):
        return bnp.predict(idata, "y", [2, 3, 4])

    def mean(self, idata, x):
        return (bnp.predict(idata, "y", self.levels).values @ self.levels / 50)[..., None]

    def log_likelihood(self, idata):
        return np.log(bnp.predict(idata, "y", self.observed))


class ConditionalDensity(Density):
    x, new_x, has_inputs = Piece.x, Piece.new_x, True
    observed = 6 * special.expit(0.7 * np.sin(X) + COVARIATE)

    def add(self, x, fixed):
        # A small basis keeps the numerical Jacobian quick.
        process = bnp.Series(2, 5) if fixed else bnp.Series(alpha=pm.Uniform.dist(1.5, 3))
        options = {"domain": (0, 6), "solver": bnp.solvers.Basis(size=100)}
        bnp.LogisticGP("y", process, observed=self.observed, given=x, **options)

    def function(self, idata):
        return bnp.predict(idata, "y", [[2, 4], [5, 2], [8, 4]])

    def mean(self, idata, x):
        found = bnp.predict(
            idata, "y", np.c_[np.repeat(x, 300), np.tile(self.levels, len(x))]
        ).values
        return found.reshape(*found.shape[:2], len(x), 300) @ self.levels / 50

    def log_likelihood(self, idata):
        return np.log(bnp.predict(idata, "y", np.c_[X, self.observed]))


class GroupedDensity(Density):
    """The labels are fixed, so new data have as many rows."""

    by, new_x = np.where(COVARIATE + np.sin(X) > 0, "high", "low"), MEASURED[::-1]

    def add(self, x, fixed):
        bnp.LogisticGP("y", self.process(fixed), observed=x, domain=(0, 6), by=self.by)

    def function(self, idata):
        return bnp.predict(idata, "y", [2, 3, 4], by=["low", "high", "high"])

    def mean(self, idata, x):
        densities = bnp.predict(idata, "y", self.levels).sel(group=self.by)
        return densities.values @ self.levels / 50

    def log_likelihood(self, idata):
        return np.log(bnp.predict(idata, "y", self.observed, by=self.by))


class JointDensity(Density):
    """It learns one direction in three columns. With fixed hyperparameters it has a pattern."""

    x = observed = 6 * special.expit(
        np.random.default_rng(7).logistic(size=(40, 3)) * [0.3, 1, 1] + np.outer(X > 5, [2, 0, 0])
    )
    new_x, levels = observed[:3], (np.arange(16) + 0.5) * 6 / 16

    def add(self, x, fixed):
        process = bnp.SqExp(select="subspace", dimension=1)
        process = bnp.SqExp(4.0, 1.0, select=[1, 0, 0]) if fixed else process
        bnp.LogisticGP("y", process, observed=x, domain=[(0, 6)] * 3)

    def function(self, idata):
        return bnp.predict(idata, "y", [[2, 3, 4], [3, 1, 2], [5, 4, 3]])

    def mean(self, idata, x):
        grid = np.array([*product(self.levels, repeat=3)])
        return (bnp.predict(idata, "y", grid).values @ grid * (6 / 16) ** 3)[..., None, :]


class Survival(Piece):
    """Every fourth time is censored."""

    observed = np.random.default_rng(6).exponential(size=40) / np.exp(0.7 * np.sin(X))
    event = np.arange(40) % 4 > 0

    def add(self, x, fixed):
        baseline = bnp.SqExp(2.0, 0.5) if fixed else None
        options = {"observed": self.observed, "event": self.event, "baseline": baseline}
        bnp.Survival("y", self.process(fixed), x, **options)

    def hazards(self, idata, x, times):
        """They are linear between the nodes."""
        nodes = Draws(idata, "y").record.timeline.nodes
        at_nodes = bnp.predict(idata, "y", nodes, term="baseline", transform=np.exp).values
        baseline = interpolate.make_interp_spline(nodes, at_nodes, k=1, axis=-1)
        ratios = bnp.predict(idata, "y", x, transform=np.exp).values
        return ratios, baseline(times), baseline.antiderivative()(times)

    def mean(self, idata, x):
        times = np.linspace(0, self.observed.max(), 400)
        ratios, hazards, totals = self.hazards(idata, x, times)
        curves = np.exp(-ratios[..., None] * totals[..., None, :])
        return np.trapezoid(curves, times) + curves[..., -1] / (ratios * hazards[..., -1:])

    def log_likelihood(self, idata):
        ratios, hazards, totals = self.hazards(idata, self.x, self.observed)
        return self.event * np.log(ratios * hazards) - ratios * totals


class OnSphere(Regression):
    x, new_x = np.c_[36 * X, 25 * COVARIATE], np.array([[-35.0, 10], [90, -20], [180, 0]])

    def process(self, fixed):
        return bnp.Heat(*[0.3, 1.0] * fixed, domain=bnp.Sphere())

    def function(self, idata):
        return bnp.predict(idata, "y", self.x[::8])


class OnCircle(Density):
    def add(self, x, fixed):
        bnp.LogisticGP("y", bnp.Heat(*[0.3, 1.0] * fixed), observed=x, domain=bnp.Circle(6))


class Events(Piece):
    """The data "x" are events, at the middles of 40 cells. "y" is the count in each."""

    nodes = (np.arange(40) + 0.5) / 4
    observed = np.random.default_rng(0).poisson(np.exp(1.5 + np.sin(nodes)))
    x = nodes.repeat(observed)
    new_x, has_inputs = x[::2], False

    def add(self, x, fixed):
        bnp.PointProcess("y", self.process(fixed), observed=x, domain=(0, 10), rho=self.rho)

    def function(self, idata):
        return bnp.predict(idata, "y", self.nodes[::8], transform=np.log)

    def law(self, idata, x):
        return stats.poisson(bnp.predict(idata, "y", self.nodes) / 4)

    def log_likelihood(self, idata):
        """Given its count, a cell's events are uniform in it, and may come in any order."""
        positions = special.gammaln(1 + self.observed) + self.observed * np.log(4)
        return super().log_likelihood(idata) + positions


PIECES = {
    "regression-sqexp-basis": Regression("sqexp", "basis"),
    "regression-matern-exact": Integrated("matern", "exact"),
    "regression-exact-kept": Regression("sqexp", KEPT),
    "regression-series-tempered": Regression("series", "basis", rho=0.5),
    "regression-matern-markov": Integrated("matern", "markov"),
    "regression-matern-vecchia": Integrated("matern", bnp.solvers.Vecchia(neighbors=40)),
    "regression-matern-inducing": Integrated("matern", bnp.solvers.Inducing(points=X)),
    "latent-matern-vecchia": Counts("matern", bnp.solvers.Vecchia(neighbors=8)),
    "latent-matern-sparse": Counts("matern", "sparse"),
    "latent-brownian-markov": Counts("brownian", "markov"),
    "latent-sqexp-basis": Counts("sqexp", "basis"),
    "latent-sqexp-exact": Counts("sqexp", "exact"),
    "latent-basis-refined": Refined("sqexp", "basis"),
    "latent-exact-refined": Refined("sqexp"),
    "latent-sum-mixed": TrendAndSeason("sum", MIXED),
    "latent-formula-groups": Formula("formula"),
    "latent-series-basis": Counts("series", "basis"),
    "regression-sum": Seasonal("sqexp"),
    "regression-monotone": Rising("monotone"),
    "regression-deep": Deep("deep"),
    "latent-classes": Classes("sqexp"),
    "latent-correlated": CorrelatedCounts("sqexp"),
    "latent-horseshoe": Selecting("sqexp"),
    "regression-horseshoe-inducing": SelectingRegression("sqexp", "inducing"),
    "regression-horseshoe-vecchia": SelectingRegression("sqexp", bnp.solvers.Vecchia(40)),
    "density-joint": JointDensity("sqexp"),
    "regression-heat-sphere": OnSphere("heat"),
    "density-circle": OnCircle("heat"),
    "survival": Survival("sqexp"),
    "sequence": Sequence("series"),
    "point-process": Events("sqexp"),
    "density": Density("sqexp"),
    "density-groups": GroupedDensity("sqexp"),
    "conditional-density": ConditionalDensity("series"),
}
QUICK = {
    "regression-matern-exact",
    "latent-brownian-markov",
    "sequence",
    "density",
    "latent-sqexp-basis",
    "regression-sqexp-basis",
}
# These share most of their code with a quick one, and the rest with one that CI takes.
SLOW = {
    "regression-matern-markov",
    "latent-matern-sparse",
    "regression-matern-vecchia",
    "latent-sum-mixed",
}
LONG = PIECES.keys() - QUICK - SLOW
