"""Simulation-based calibration of each model piece under each solver.

Each solver is tried where it is exact, on a few rows, and where it approximates, on 200.

NumPy draws the hyperparameters, f and the data from the model's definition. The model is then
built on those data, so that its pilot fits a transport to them. If sampling is right, the rank of
each true value among the posterior draws is uniform.

python tests/calibration.py --replicates 45 latent-basis
"""

import argparse
import gc
import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import nutpie
import pymc as pm
from nutpie.compiled_pyfunc import from_pyfunc
from scipy import integrate, special, stats
from support import MIXED, draws_at

import pymc_bnp as bnp

DRAWS, THINNING, TUNING = 99, 6, 200
X = np.array([0.02, 0.1, 0.17, 0.3, 0.3, 0.41, 0.55, 0.6, 0.74, 0.83, 0.9, 0.98])
CHECKED = np.array([0.3, 0.67])  # a fitted input, and a new one
MANY = np.r_[X, np.random.default_rng(0).uniform(size=200 - len(X))]
TERMS = 10
SMOOTH, ROUGH = ("basis", "exact", "inducing"), {"ls": 0.1, "scale": 0.3}
# All but the last choose their own resolution.
APPROXIMATE = {"basis": "basis", "inducing": "inducing", "mixed": MIXED}
APPROXIMATE["vecchia"] = bnp.solvers.Vecchia(neighbors=10)
APPROXIMATE["sparse"] = "sparse"
# Each prior is log-normal, with this median and this standard deviation of its logarithm.
PRIORS = {"alpha": (0.8, 0.5), "ls": (0.25, 0.5), "scale": (1.0, 0.5), "sigma": (0.3, 0.5)}


def prior(name):
    return pm.LogNormal.dist(np.log(PRIORS[name][0]), PRIORS[name][1])


def draw(name, rng):
    return rng.lognormal(np.log(PRIORS[name][0]), PRIORS[name][1])


def cosines(x, count):
    ranks = np.arange(count)
    return np.where(ranks, np.sqrt(2), 1) * np.cos(np.pi * np.outer(x, ranks))


def series_coefficients(count, rng):
    truth = {name: draw(name, rng) for name in ("alpha", "scale")}
    deviations = truth["scale"] * np.arange(1.0, count + 1) ** (-0.5 - truth["alpha"])
    return truth, rng.normal(0, deviations)


def series():
    return bnp.Series(prior("alpha"), prior("scale"), domain=(0, 1))


@dataclass(frozen=True)
class AtInputs:
    """A piece with a value of f for each row. f is drawn from the exact process."""

    solver: str
    is_approximate: bool = False

    @property
    def points(self):
        return np.r_[CHECKED, MANY if self.is_approximate else X]

    def function(self, rng):
        if self.solver == "basis" and not self.is_approximate:
            truth, theta = series_coefficients(TERMS, rng)
            return truth, cosines(self.points, TERMS) @ theta
        truth = {name: draw(name, rng) for name in ("ls", "scale")}
        r = np.abs(np.subtract.outer(self.points, self.points)) / truth["ls"]
        u = np.sqrt(3) * r
        correlation = np.exp(-(r**2) / 2) if self.solver in SMOOTH else (1 + u) * np.exp(-u)
        covariance = truth["scale"] ** 2 * correlation
        if self.solver == "mixed":  # Matérn ½, beside a smooth term
            covariance = truth["scale"] ** 2 * np.exp(-(r**2) / 2)
            covariance += ROUGH["scale"] ** 2 * np.exp(-r * truth["ls"] / ROUGH["ls"])
        return truth, rng.multivariate_normal(0 * self.points, covariance)

    def arguments(self):
        if self.solver == "basis" and not self.is_approximate:
            return {"process": series(), "x": X, "solver": bnp.solvers.Basis(size=TERMS)}
        options = {"ls": prior("ls"), "scale": prior("scale")}
        process = bnp.SqExp(**options) if self.solver in SMOOTH else bnp.Matern(1.5, **options)
        solver = APPROXIMATE[self.solver] if self.is_approximate else self.solver
        if self.solver == "mixed":
            process = bnp.Sum({"": bnp.SqExp(**options), "rough": bnp.Matern(0.5, **ROUGH)})
        return {"process": process, "x": self.points[2:], "solver": solver}

    def predict(self, idata, y):
        return bnp.predict(idata, "f", self.points).values[0]


class Counts(AtInputs):
    def simulate(self, rng):
        truth, f = self.function(rng)
        truth["intercept"] = rng.normal(1.5, 0.5)
        return truth, f, rng.poisson(np.exp(truth["intercept"] + f[2:]))

    def add(self, y):
        f = bnp.Latent("f", **self.arguments())
        pm.Poisson("y", pm.math.exp(pm.Normal("f_intercept", 1.5, 0.5) + f), observed=y)

    def log_likelihood(self, values, f, y):
        return stats.poisson.logpmf(y, np.exp(values["intercept"] + f[..., 2:]))


class Regression(AtInputs):
    def simulate(self, rng):
        truth, f = self.function(rng)
        truth |= {"sigma": draw("sigma", rng), "mean": rng.normal()}
        return truth, truth["mean"] + f, rng.normal(truth["mean"] + f[2:], truth["sigma"])

    def add(self, y):
        options = {"sigma": prior("sigma"), "mean": pm.Normal.dist()}
        bnp.Regression("f", observed=y, **options, **self.arguments())

    def log_likelihood(self, values, f, y):
        return stats.norm.logpdf(y, f[..., 2:], values["sigma"])


class Rising(Regression):
    """The slope is drawn from the exact process, and integrated on a finer grid than ours."""

    def function(self, rng):
        truth, grid = {name: draw(name, rng) for name in ("ls", "scale")}, np.linspace(0, 1, 401)
        correlation = np.exp(-((np.subtract.outer(grid, grid) / truth["ls"]) ** 2) / 2)
        root = np.linalg.cholesky(1 + correlation + 1e-9 * np.eye(len(grid)))
        slope = 0.1 * np.logaddexp(0, root @ rng.normal(size=len(grid)) / 0.1)
        f = np.interp(self.points, grid, integrate.cumulative_trapezoid(slope, grid, initial=0))
        return truth, truth["scale"] * (rng.normal() + f - f[2:].mean())

    def arguments(self):
        slope = bnp.SqExp(ls=prior("ls"), scale=prior("scale"), domain=(0, 1))
        return {"process": bnp.Monotone(slope), "x": self.points[2:]}


class TwoOutputs:
    """The second output is observed at the first half of X. `f` is that at `CHECKED`, and then
    both at the observed cells."""

    points, present = np.r_[CHECKED, X], np.c_[X >= 0, X < 0.5]

    def cells(self, f):
        return np.concatenate([f[..., :2, 1], f[..., 2:, :][..., self.present]], axis=-1)

    def simulate(self, rng):
        truth = {name: draw(name, rng) for name in ("ls", "scale", "sigma")}
        truth["r"], sds = rng.uniform(-1, 1), np.exp(rng.standard_t(4) * np.array([1, -1]) / 2**0.5)
        between = np.outer(sds, sds) * [[1, truth["r"]], [truth["r"], 1]]
        within = np.exp(-((np.subtract.outer(self.points, self.points) / truth["ls"]) ** 2) / 2)
        copies = rng.multivariate_normal(0 * self.points, within, 2).T
        f = self.cells(truth["scale"] * copies @ np.linalg.cholesky(between).T)
        return truth, f, rng.normal(f[2:], truth["sigma"])

    def add(self, y):
        table = np.full(self.present.shape, np.nan)
        table[self.present] = y
        sigma = pm.LogNormal("f_sigma", np.log(PRIORS["sigma"][0]), PRIORS["sigma"][1])
        process = bnp.SqExp(ls=prior("ls"), scale=prior("scale"))
        options = {"outputs": 2, "correlated": True, "sigma": sigma, "mean": 0}
        bnp.Regression("f", process, X, observed=table, **options)
        pm.Deterministic("f_r", pm.modelcontext(None)["f_correlation"][0, 1])

    def predict(self, idata, y):
        return self.cells(bnp.predict(idata, "f", self.points).values[0])

    def log_likelihood(self, values, f, y):
        return stats.norm.logpdf(y, f[..., 2:], values["sigma"])


class Density:
    """Its `f` is the density at `CHECKED` and then at the sample."""

    def simulate(self, rng):
        truth, theta = series_coefficients(TERMS, rng)
        cells = (np.arange(5_000) + 0.5) / 5_000
        heights = np.exp(cosines(cells, TERMS) @ theta)
        y = rng.choice(cells, 40, p=heights / heights.sum()) + rng.uniform(-1e-4, 1e-4, 40)
        return truth, np.exp(cosines(np.r_[CHECKED, y], TERMS) @ theta) / heights.mean(), y

    def add(self, y):
        solver = bnp.solvers.Basis(size=TERMS)
        bnp.LogisticGP("f", series(), observed=y, resolution=0, solver=solver)

    def predict(self, idata, y):
        return bnp.predict(idata, "f", np.r_[CHECKED, y]).values[0]

    def log_likelihood(self, values, f, y):
        return np.log(f[..., 2:])


class Sequence:
    """Its `f` is the function at `CHECKED` and then the operator's image."""

    size, n = 256, 400.0  # the terms that `SequenceModel` keeps, and the precision
    nodes = (np.arange(size) + 0.5) / size

    def __init__(self, operator):
        self.operator = operator
        self.matrix = np.diag(operator) if operator.ndim == 1 else operator

    def simulate(self, rng):
        truth, theta = series_coefficients(self.size, rng)
        image = self.matrix @ theta[:TERMS]
        f = np.r_[cosines(CHECKED, self.size) @ theta, image]
        return truth, f, rng.normal(image, self.n**-0.5)

    def add(self, y):
        bnp.SequenceModel("f", series(), observed=y, n=self.n, operator=self.operator)

    def predict(self, idata, y):
        f = bnp.predict(idata, "f", np.r_[CHECKED, self.nodes]).values[0]
        theta = f[:, 2:] @ cosines(self.nodes, TERMS) / self.size
        return np.c_[f[:, :2], theta @ self.matrix.T]

    def log_likelihood(self, values, f, y):
        return stats.norm.logpdf(y, f[..., 2:], self.n**-0.5)


class Events:
    """Its `f` is the log intensity at `CHECKED`, at `nodes` for its integral, and at the events."""

    length, nodes = 40.0, (np.arange(200) + 0.5) / 200
    fine = np.linspace(0, 1, 1_001)

    def simulate(self, rng):
        """Leaving out data sets by their size changes no posterior."""
        truth = {name: draw(name, rng) for name in ("ls", "scale")}
        u = np.sqrt(3) * np.abs(np.subtract.outer(self.fine, self.fine)) / truth["ls"]
        root = np.linalg.cholesky((1 + u) * np.exp(-u) + 1e-10 * np.eye(len(u)))
        f = truth["scale"] * root @ rng.normal(size=len(u))
        trials = rng.uniform(size=rng.poisson(self.length * np.exp(f.max())))
        y = trials[
            np.log(rng.uniform(size=len(trials))) < np.interp(trials, self.fine, f) - f.max()
        ]
        if not 0 < len(y) < 1_000:
            return self.simulate(rng)
        return truth, np.interp(np.r_[CHECKED, self.nodes, y], self.fine, f), y

    def add(self, y):
        medians = {name: (np.log(PRIORS[name][0]), PRIORS[name][1]) for name in ("ls", "scale")}
        ls, scale = (pm.LogNormal(f"f_{name}", *own) for name, own in medians.items())
        process = bnp.Matern(1.5, ls=self.length * ls, scale=scale)  # noqa: F841
        events = {"t": self.length * y}
        bnp.PointProcess("f", "0 + s(t, process=process)", observed=events, domain=(0, self.length))

    def predict(self, idata, y):
        return np.log(
            bnp.predict(idata, "f", self.length * np.r_[CHECKED, self.nodes, y]).values[0]
        )

    def log_likelihood(self, values, f, y):
        total = self.length * np.exp(f[..., 2 : -len(y)]).mean(axis=-1, keepdims=True)
        return f[..., -len(y) :] - total / len(y)


class Survival:
    """Its `f` is a log hazard ratio, a survival probability, and each subject's log-likelihood.

    The true intercept is within a few units of the centre of its vague prior, which is flat there.
    """

    x, times = MANY[:80], np.linspace(0, 1, 201)
    baseline_ls = 0.3

    def simulate(self, rng):
        def path(at, ls, scale):
            covariance = scale**2 * np.exp(-((np.subtract.outer(at, at) / ls) ** 2) / 2)
            return rng.multivariate_normal(0 * at, covariance, method="eigh", check_valid="ignore")

        truth = {name: draw(name, rng) for name in ("ls", "scale")}
        truth["baseline_scale"] = draw("scale", rng)
        f = path(np.r_[CHECKED, self.x], truth["ls"], truth["scale"])
        f -= f[2:].mean()
        log_baseline = path(self.times, self.baseline_ls, truth["baseline_scale"])
        log_baseline += rng.normal(0.5, 0.5) - log_baseline.mean()
        totals = integrate.cumulative_trapezoid(np.exp(log_baseline), self.times, initial=0)
        entry = rng.uniform(-0.3, 0.3, len(self.x)).clip(0)
        reached = np.interp(entry, self.times, totals) + rng.exponential(np.exp(-f[2:]))
        time, end = np.interp(reached, totals, self.times), rng.uniform(0.6, 1, len(self.x))
        y = {"observed": np.minimum(time, end), "event": time < end, "entry": entry}
        return truth, self._quantities(f, log_baseline, y), y

    def _quantities(self, f, log_baseline, y):
        totals = integrate.cumulative_trapezoid(np.exp(log_baseline), self.times, initial=0)
        first, last, half = (
            np.interp(one, self.times, totals) for one in (y["entry"], y["observed"], 0.5)
        )
        logs = f[2:] + np.interp(y["observed"], self.times, log_baseline)
        terms = y["event"] * logs - np.exp(f[2:]) * (last - first)
        return np.r_[f[0], np.exp(-np.exp(f[1]) * half), terms]

    def add(self, y):
        process = bnp.SqExp(ls=prior("ls"), scale=prior("scale"))
        baseline = bnp.SqExp(ls=self.baseline_ls, scale=prior("scale"), domain=(0, 1))
        bnp.Survival("f", process, self.x, baseline=baseline, **y)

    def predict(self, idata, y):
        f = bnp.predict(idata, "f", np.r_[CHECKED, self.x]).values[0]
        baselines = bnp.predict(idata, "f", self.times, term="baseline").values[0]
        found = np.array([self._quantities(*pair, y) for pair in zip(f, baselines, strict=True)])
        found[:, 1] = bnp.survival_curve(idata, "f", CHECKED[1:], 0.5).values.ravel()
        return found

    def log_likelihood(self, values, f, y):
        return f[..., 2:]


SOLVERS = "basis", "exact", "markov", "vecchia"  # the last has every earlier row as a neighbour
CASES = {
    **{f"latent-{solver}": Counts(solver) for solver in SOLVERS},
    **{f"regression-{solver}": Regression(solver) for solver in SOLVERS},
    **{f"latent-{one}-200": Counts(one, True) for one in ("basis", "vecchia", "mixed", "sparse")},
    **{f"regression-{one}-200": Regression(one, True) for one in ("basis", "vecchia", "inducing")},
    "regression-monotone-200": Rising("basis", True),
    "regression-outputs": TwoOutputs(),
    "density-basis": Density(),
    "point-process-markov": Events(),
    "survival-basis": Survival(),
    "sequence-diagonal": Sequence(np.arange(1.0, TERMS + 1) ** -0.5),
    "sequence-matrix": Sequence(np.tri(TERMS) / 2),
}


def posterior(model, seed):
    """Return thinned draws, and the number of divergences.

    nutpie calls the compiled density through Python, which saves it compiling two wrappers.
    """
    start = model.initial_point(0)
    density = model.logp_dlogp_function(ravel_inputs=True, initial_point=start)
    density.set_extra_values({})
    centre = np.hstack([start[value.name] for value in model.value_vars])

    def evaluate(point):
        value, slope = density._pytensor_function(point)
        return float(value), slope

    compiled = from_pyfunc(
        len(centre),
        lambda: evaluate,
        lambda *_: lambda point: {"point": point},
        [np.dtype(float)],
        [centre.shape],
        ["point"],
        make_initial_point_fn=lambda _: centre + np.random.default_rng(seed).uniform(-1, 1),
    )
    options = {"chains": 1, "seed": seed, "progress_bar": False, "save_warmup": False}
    trace = nutpie.sample(compiled, draws=DRAWS * THINNING, tune=TUNING, **options)
    points = trace.posterior["point"].values[0, THINNING - 1 :: THINNING]
    return draws_at(model, points), int(trace.sample_stats["diverging"].sum())


def replicate(case, rng):
    """Return each quantity's rank, spread evenly over (0, 1), and the number of divergences."""
    truth, f, y = case.simulate(rng)
    with pm.Model() as model:
        case.add(y)
    idata, divergences = posterior(model, int(rng.integers(2**31)))
    values = {name: idata.posterior[f"f_{name}"].values.T for name in truth}

    def quantities(values, f):
        return {name: np.squeeze(value) for name, value in values.items()} | {
            "f, fitted": f[..., 0],
            "f, new": f[..., 1],
            "log-likelihood": case.log_likelihood(values, f, y).sum(axis=-1),
        }

    true, drawn = quantities(truth, f), quantities(values, case.predict(idata, y))
    ranks = {name: np.sum(drawn[name] < true[name]) + rng.random() for name in true}
    return {name: rank / (DRAWS + 1) for name, rank in ranks.items()}, divergences


def calibrate(key, replicates, seed=0):
    """Return each quantity's ranks, and the number of divergences."""
    ranks, divergences = defaultdict(list), 0
    for i in range(replicates):
        found, count = replicate(
            CASES[key], np.random.default_rng([seed, zlib.crc32(key.encode()), i])
        )
        divergences += count
        for name, rank in found.items():
            ranks[name].append(rank)
    return dict(ranks), divergences


def p_value(ranks):
    """Test uniformity: the least of three exact p-values, times three.

    They are Kolmogorov's, and those of the normal scores' mean and of their sum of squares, which
    are more sensitive to a shifted posterior and to one of the wrong width.
    """
    scores = special.ndtri(ranks)
    below = stats.chi2.cdf(scores @ scores, len(scores))
    shift = special.ndtr(-abs(scores.sum()) / np.sqrt(len(scores)))
    least = min(stats.kstest(ranks, "uniform").pvalue, 2 * shift, 2 * min(below, 1 - below))
    return min(3 * least, 1.0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--replicates", type=int, default=45)
    parser.add_argument("--seed", type=int, default=0)
    options, pooled = parser.parse_args(), defaultdict(list)
    gc.set_threshold(100_000)

    def show(label, ranks):
        print(f"{label}:", "; ".join(f"{k} {p_value(v):.2g}" for k, v in ranks.items()), flush=True)

    for key in options.cases:
        ranks, divergences = calibrate(key, options.replicates, options.seed)
        show(f"{key}, {divergences} divergences", ranks)
        for name, found in ranks.items():
            pooled[name] += found
    show("pooled", pooled)


if __name__ == "__main__":
    main()
