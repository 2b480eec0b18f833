"""The coverage of credible sets, in docs/coverage.md. Name the parts to run, or run them all.

python tests/benchmarks/credible_sets.py [table] [held_out] [tempered] [sampler] [alarms] [real]
"""

import sys
from functools import cache, lru_cache
from itertools import product
from pathlib import Path

import numpy as np
import pymc as pm
from contraction import sloping
from scipy.special import softmax

import pymc_bnp as bnp
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.inference.modes import best_mode
from pymc_bnp.inference.smoothness import CLEAR_NATS, matern_gain
from pymc_bnp.numerics.conjugate import ScaleScan
from pymc_bnp.storage.codec import decode
from pymc_bnp.theory.study.lattice import Lattice

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("", "posterior")]

PROB, SIZES, MOST_SITES = 0.95, (100, 1_000, 10_000, 100_000), 500
TRUTHS = {
    "rough, β = ½": sloping(0.5),
    "rough, β = 1": sloping(1),
    "smooth, β = 2": sloping(2),
    "analytic": lambda x: np.exp(x) * np.sin(8 * x),
    "jump": lambda x: np.sin(4 * x) + (x > 0.6),
}
_WALK = np.random.default_rng(1).normal(size=5_000).cumsum()
# These had no part in choosing the blow-up factors.
HELD_OUT = {
    "a Brownian path": lambda x: np.interp(x, np.linspace(0, 1, len(_WALK)), _WALK),
    "a kink": lambda x: np.abs(x - 0.4),
    "a narrow peak": lambda x: np.sin(4 * x) + 2 * np.exp(-(((x - 0.3) / 0.02) ** 2)),
}
_BANDWIDTHS = np.geomspace(0.05, 400, 31)
# Each prior, and the nodes of the quadrature over what it learns beside its scale.
PRIORS = {
    "SqExp()": (bnp.SqExp(), {"bandwidth": np.geomspace(0.05, 400, 121)}),
    "Matern()": (bnp.Matern(), {"nu": np.geomspace(0.2, 12, 15), "bandwidth": _BANDWIDTHS[2:-4]}),
    "Series()": (bnp.Series(), {"alpha": np.geomspace(0.03, 12, 71)}),
    "Matern(1.5)": (bnp.Matern(1.5), {"bandwidth": np.geomspace(0.05, 400, 61)}),
    "Matern(0.5)": (bnp.Matern(0.5), {"bandwidth": _BANDWIDTHS}),
    "Brownian()": (bnp.Brownian(), {}),
    "Brownian(integrated=1)": (bnp.Brownian(integrated=1), {}),
}
BLOWUPS = dict(zip(PRIORS, [3, 1.5, 1.5, 2, 1, 1, 2], strict=True))
RATIOS = np.geomspace(1e-2, 1e5, 163)  # of the scale to sigma


def sites_for(n):
    return np.linspace(0, 1, min(n, MOST_SITES))


def truth_at(name, x):
    """Give every truth a standard deviation of 1, which is also that of the noise."""
    values = (TRUTHS | HELD_OUT)[name](x)
    return (values - values.mean()) / values.std()


class LatticeRegression:
    """A default `Regression`'s posterior for many data sets, each with equal counts at the sites.

    Given the ratio of the scale to sigma, the model is conjugate. The intercept is flat, and the
    priors of the scale and of sigma are read at sigma's estimate.
    """

    def __init__(self, process, grids, x):
        schema = Schema.read(x)
        points = schema.encode(x)
        placed = process.place(schema, points)
        priors = placed.with_default_priors(1.0).hyperparameters
        self.lattices = {name: Lattice.of(name, priors[name]) for name in ("scale", *grids)}
        self.nodes, centring = [], np.eye(len(x)) - 1 / len(x)
        for values in product(*grids.values()):
            shape = dict(zip(grids, values, strict=True))
            kernel = placed.evolve(scale=1.0, **shape).kernel(points, points)
            variances, vectors = np.linalg.eigh(centring @ kernel @ centring)
            kept = variances > 1e-13 * kernel.trace()
            root = (vectors[:, kept] * np.sqrt(variances[kept])).T
            log_prior = sum(self.log_prior(*pair) for pair in shape.items())
            self.nodes.append((log_prior, variances[kept], root))

    def log_prior(self, name, values):
        lattice = self.lattices[name]
        logs = np.log(values), np.log(lattice.values)
        return np.interp(*logs, lattice.log_prior, -np.inf, -np.inf)

    def draws(self, means, within, n, count, rng):
        """Return draws of f for each data set, from its means and sum of squares within sites."""
        rows, levels = n / means.shape[1], means.mean(axis=1, keepdims=True)
        total = within + rows * ((means - levels) ** 2).sum(axis=1)
        spread, scans, logs, squares = np.sqrt(total / n), [], [], []
        for log_prior, variances, root in self.nodes:
            scans.append(scan := ScaleScan(rows * variances, rows * root @ (means - levels).T))
            squares.append(left := total - scan.explained(RATIOS))
            sigma = np.sqrt(left / (n - 1)) / spread
            evidence = -(scan.log_determinant(RATIOS)[:, None] + (n - 1) * np.log(left)) / 2
            noise_prior = np.log(sigma / (1 + sigma**2))
            scale_prior = self.log_prior("scale", RATIOS[:, None] * sigma)
            logs.append(evidence + log_prior + noise_prior + scale_prior)
        weights = softmax(np.concatenate(logs), axis=0).T
        drawn = np.array([rng.choice(len(own), count, p=own) for own in weights])
        node, ratio = np.divmod(drawn, len(RATIOS))
        f = np.empty((*drawn.shape, means.shape[1]), np.float32)
        for i in np.unique(node):
            (data, draw), scan = np.nonzero(node == i), scans[i]
            own = ratio[data, draw]
            sigma = np.sqrt(squares[i][own, data] / rng.chisquare(n - 1, len(own)))[:, None]
            variances = scan.variances(RATIOS).astype(np.float32)[own]
            u = np.sqrt(variances) * rng.standard_normal(variances.shape, np.float32)
            u *= sigma
            u += variances * scan.projections.T.astype(np.float32)[data]
            level = levels[data] + sigma * rng.standard_normal(sigma.shape) / np.sqrt(n)
            f[data, draw] = u @ self.nodes[i][2].astype(np.float32) + level.astype(np.float32)
        return f


def measure(draws, truth):
    """Return the pointwise coverage, the blow-ups that band and ball need, and the band's width."""
    below = (draws < truth).mean(axis=0)
    low, high = bnp.credible_band(draws, PROB).to_numpy()
    ball = bnp.credible_ball(draws, PROB)
    error = truth - ball["center"].to_numpy()
    return (
        np.mean(np.abs(2 * below - 1) <= PROB),
        np.max(2 * np.abs(error) / (high - low)),
        np.sqrt(np.mean(error**2)) / ball["radius"].item(),
        np.mean(high - low),
    )


@lru_cache(2)
def lattice_for(prior, sites):
    return LatticeRegression(*PRIORS[prior], sites_for(sites))


def data_sets(name, n, replicates):
    """Return the truth, the sites' means and the sums of squares within sites, for any prior."""
    rng, x = np.random.default_rng([n, [*TRUTHS, *HELD_OUT].index(name)]), sites_for(n)
    truth = truth_at(name, x)
    means = rng.normal(truth, np.sqrt(len(x) / n), (replicates, len(x)))
    return truth, means, 2 * rng.standard_gamma((n - len(x)) / 2, replicates)


@cache
def simulate(prior, name, n, rho=1, replicates=100, draws=500):
    """Return `measure` for each data set, in rows."""
    truth, means, within = data_sets(name, n, replicates)
    rng = np.random.default_rng(0)
    posteriors = lattice_for(prior, len(truth)).draws(means, rho * within, rho * n, draws, rng)
    return np.array([measure(one, truth) for one in posteriors])


def percentages(found, blowup=1):
    """Return the coverage of the pointwise intervals as they are, and of the band and the ball."""
    return 100 * np.r_[found[:, 0].mean(), (found[:, 1:3] <= blowup).mean(axis=0)]


def cell(shares):
    return " / ".join(f"**{one:.0f}**" if round(one) < 90 else f"{one:.0f}" for one in shares)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def table(priors=PRIORS, truths=TRUTHS):
    for prior, name in product(priors, truths):
        found = [simulate(prior, name, n) for n in SIZES]
        restored = np.min([percentages(one, BLOWUPS[prior])[1:] for one in found], axis=0)
        label = f"`{prior}`, blow-up {BLOWUPS[prior]:g}" * (name == next(iter(truths)))
        plain = (cell(percentages(one)) for one in found)
        row(label, name, *plain, cell(restored), f"{found[2][:, 3].mean():.2f}")


def held_out():
    table(["SqExp()", "Series()"], HELD_OUT)


def tempered():
    for name in [*TRUTHS][:2]:
        row(name, cell(percentages(simulate("SqExp()", name, 10_000, rho=0.25))))


def regression(process, x, y):
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y)
    return model


def sampler():
    """Compare the quadrature with `pm.sample`, on one data set for each of three priors."""
    for prior, name, n in [
        ("SqExp()", "rough, β = 1", 10_000),
        ("Series()", "rough, β = ½", 1_000),
        ("Matern()", "analytic", 100),
    ]:
        rng, x = np.random.default_rng(0), sites_for(n)
        truth = truth_at(name, x)
        y = rng.normal(truth, size=(n // len(x), len(x)))
        model = regression(PRIORS[prior][0], np.tile(x, len(y)), y.ravel())
        idata = pm.sample(model=model, chains=2, cores=1, random_seed=0, quiet=True)
        sampled = bnp.predict(idata, "y", x).to_numpy().reshape(-1, len(x))
        means, within = y.mean(axis=0, keepdims=True), len(y) * y.var(axis=0).sum()
        [ours] = lattice_for(prior, len(x)).draws(means, within, n, len(sampled), rng)
        gaps = np.abs(ours.mean(axis=0) - sampled.mean(axis=0)) / sampled.std(axis=0)
        ratio = np.mean(ours.std(axis=0) / sampled.std(axis=0))
        print(f"{prior}, {name}, n = {n}: means within {gaps.max():.2f} sd, sd ratio {ratio:.3f}")
        print(np.round([measure(sampled, truth), measure(ours, truth)], 3))
        print(bnp.diagnose(idata, show=False))


@cache
def gains(name, n, replicates=50):
    """Return what `diagnose` compares with its threshold, for the first of the table's data sets.

    A real pilot on the first chooses the basis for all, and sigma is taken as known.
    """
    truth, means, _ = data_sets(name, n, 100)
    x, rows = sites_for(n), n // len(truth)
    noise = np.random.default_rng(0).normal(size=(rows, len(x)))
    y = means[0] + noise - noise.mean(axis=0)
    mode = best_mode(regression(bnp.SqExp(), np.tile(x, rows), y.ravel()))
    leaf = mode.pilot.process("y_coef", mode.point).terms[-1]
    basis = mode.pilot.fields["y_coef"].expansion.bases[-1]
    features = leaf.features(basis, x[:, None])
    features -= features.mean(axis=1, keepdims=True)
    hessian, slopes = rows * features @ features.T, rows * means[:replicates] @ features.T
    return np.array([matern_gain(leaf, basis, hessian, linear) for linear in slopes])


def alarms():
    flagged = missed = 0
    for name in TRUTHS:
        found = np.array([gains(name, n) > CLEAR_NATS for n in SIZES])
        misses = np.array([simulate("SqExp()", name, n)[: found.shape[1], 2] > 1 for n in SIZES])
        flagged, missed = flagged + (found & misses).sum(), missed + misses.sum()
        row(name, *(f"{100 * one:.0f}" for one in found.mean(axis=1)))
    print(f"It flags {flagged} of the {missed} fits whose ball misses.")


def real():
    """Print what the pilot reports on the tests' real data sets that have a smooth of one input."""
    from test_nested_laplace_on_real_data import CASES

    for name in "gp_regr mcycle nile sunspots wage coal wesdr co2 chicago".split():
        with pm.Model() as model:
            CASES[name]()
        model.logp()
        report = decode({"f_pilot": model["f_pilot"].get_value()}, "f_pilot")
        print(name, report.rougher, report.structures, flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (table, held_out, tempered, sampler, alarms, real)}
    for part in sys.argv[1:] or parts:
        parts[part]()
