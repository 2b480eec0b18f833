"""Large fields: the whole wait, GPBoost's, and accuracy against exact computations.

Waits are CPU seconds from a new process, so run each once before to warm the cache.
"""

import argparse
import resource
import time

import arviz as az
import numpy as np
import pymc as pm
from field_problems import INTERCEPTS, LENGTHSCALE, observe, problem, simulate, simulated
from scipy import linalg, special, stats
from timing import least_ess

import pymc_bnp as bnp

CASES = [(family, nu) for family in ("counts", "binary") for nu in (0.5, 1.0, 1.5, None)]


def sample(model, options, seed=1):
    given = {"chains": options.chains, "cores": options.cores, "random_seed": seed, "quiet": True}
    return pm.sample(options.draws, model=model, **given)


def scores(mean, sd, truth):
    covered = np.mean(abs(mean - truth) < 1.96 * sd)
    return f"RMSE {np.sqrt(np.mean((mean - truth) ** 2)):.4f}, coverage {covered:.3f}"


def yearly_index(idata, cells):
    """pcod's: the density, summed over cells of 4 km²."""
    density = bnp.predict(idata, "f", cells, transform=special.expit)
    density *= bnp.predict(idata, "g", cells, transform=np.exp)
    return 4 * density.groupby("year").sum().transpose("chain", "draw", "year")


def wait(options):
    began = time.process_time()
    own = problem(options.problem)
    print(f"simulated and built in {time.process_time() - began:.1f} s", flush=True)
    idata = sample(own.model, options)
    sampled = time.process_time()
    f = yearly_index(idata, own.new) if own.names[1:] else bnp.predict(idata, "f", own.new)
    seconds, memory = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    monitored = [one for key, one in idata.posterior.items() if not key.endswith("_coef")]
    sizes = [idata.posterior[f"{name}_coef"].shape[-1] for name in own.names]
    mean, sd = f.mean(("chain", "draw")).values, f.std(("chain", "draw")).values
    print(
        f"{options.problem}: {seconds:.1f} s, of which {seconds - sampled:.1f} predict;"
        f" {memory:.2f} GB, {sizes} coefficients, {idata.sample_stats['n_steps'].mean():.0f} steps;"
        f" least ESS {least_ess(monitored):.0f}, of f {least_ess([f[..., :50]]):.0f};"
        f" {np.round([mean, sd]) if own.names[1:] else ''}"
        f"{'' if own.truth is None else scores(mean, sd, own.truth)};"
        f" findings {bnp.diagnose(idata, show=False)}"
    )


def peer(options):
    import gpboost

    family, count = options.problem.split("-")
    frame, new = simulate(family, int(count))
    began, likelihood = time.process_time(), {"counts": "poisson", "binary": "bernoulli_logit"}
    model = gpboost.GPModel(
        gp_coords=frame[["a", "b"]].to_numpy(),
        cov_function="matern",
        cov_fct_shape=1.5,
        likelihood=likelihood[family],
        gp_approx="vecchia",
        num_neighbors=20,
    )
    model.fit(y=frame["y"].to_numpy(float), X=np.ones((len(frame), 1)))
    print(f"GPBoost fits in {time.process_time() - began:.1f} s", flush=True)
    given = {"gp_coords_pred": new[["a", "b"]].to_numpy(), "X_pred": np.ones((len(new), 1))}
    found = model.predict(**given, predict_var=True, predict_response=False)
    summary = scores(found["mu"], np.sqrt(found["var"]), new["truth"])
    print(f"and with variances in {time.process_time() - began:.1f} s; {summary}")


def moments(f):
    """Return the mean and the sd at each point, and the Monte Carlo variance of each."""
    errors = (az.mcse(f, method=method).values ** 2 for method in ("mean", "sd"))
    return f.mean(("chain", "draw")).values, f.std(("chain", "draw")).values, *errors


def percentiles(f):
    """As `moments`, for the median and half the width of the central 68%.

    Few binary outcomes leave the scale its Cauchy tail, and f then has no variance to estimate.
    """
    levels = stats.norm.cdf([-1, 0, 1])
    low, middle, high = f.quantile(levels, ("chain", "draw")).values
    errors = [az.mcse(f, method="quantile", prob=one).values ** 2 for one in levels]
    return middle, (high - low) / 2, errors[1], (errors[0] + errors[2]) / 4


def gaps(ours, reference):
    """Root mean squares over points, in the reference's sd, beyond Monte Carlo error."""
    squares = [(ours[k] - reference[k]) ** 2 - ours[k + 2] - reference[k + 2] for k in (0, 1)]
    mean, sd = (np.sqrt(max(np.mean(one / reference[1] ** 2), 0)) for one in squares)
    return f"mean within {mean:.3f} sd, sd within {sd:.1%}"


def exact(options):
    """Against the exact solver's NUTS on 200 sites, with the hyperparameters learnt."""
    for seed, (family, nu) in enumerate(CASES):
        if options.only and seed not in options.only:
            continue
        found, scales = [], []
        for solver in ("auto", "exact"):
            own = simulated(family, 200, nu or 1.0, nu is None, seed, solver)
            found.append(bnp.predict(idata := sample(own.model, options), "f", own.new[:200]))
            scales.append(np.quantile(idata.posterior["f_s_a_b_scale"], [0.05, 0.5, 0.95, 1]))
        print(family, nu, gaps(*map(moments, found)), flush=True)
        print("  by percentiles:", gaps(*map(percentiles, found)), flush=True)
        print("  the scale's 5%, 50%, 95% and largest:", np.round(scales, 2).tolist(), flush=True)


def dense_laplace(family, covariance, y):
    """Return f's mean and sd at all points, of which the first were observed.

    The mean has the first correction for skewness, without which it would be the mode.
    """
    f, own = np.zeros(len(y)), covariance[: len(y)]
    for _ in range(15):
        p = special.expit(eta := INTERCEPTS[family] + f)
        mean, curvature, third = [np.exp(eta)] * 3
        if family == "binary":
            mean, curvature, third = p, p * (1 - p), p * (1 - p) * (1 - 2 * p)
        root = linalg.cho_factor(own[:, : len(y)] + np.diag(1 / curvature))
        weights = linalg.cho_solve(root, f + (y - mean) / curvature)
        f = f + np.clip(weights @ own[:, : len(y)] - f, -1, 1)
    posterior = covariance - own.T @ linalg.cho_solve(root, own)
    skew = (third * posterior.diagonal()[: len(y)]) @ posterior[: len(y)] / 2
    return weights @ own - skew, np.sqrt(posterior.diagonal()), 0, 0


def laplace(options):
    """Against a dense Laplace fit on 1,500 sites, at fixed hyperparameters."""
    for seed, (family, nu) in enumerate(CASES):
        frame, new = simulate(family, 1_500, nu or 0.8, seed, 300)
        points = np.r_[frame[["a", "b"]], new[["a", "b"]]]
        fixed = bnp.Matern(nu or 0.8, ls=LENGTHSCALE, scale=1.0)
        with pm.Model() as model:
            # As data, a smoothness takes the same way through the solver as a learnt one.
            process = fixed if nu else bnp.Matern(pm.Data("nu", 0.8), ls=LENGTHSCALE, scale=1.0)
            observe(
                family, INTERCEPTS[family] + bnp.Latent("f", process, points[:1_500]), frame["y"]
            )
        idata = sample(model, options)
        reference = dense_laplace(family, fixed.covariance(points), frame["y"].to_numpy())
        ours = moments(bnp.predict(idata, "f", points[-600:]))
        knots = idata.posterior["f_coef"].shape[-1]
        print(
            family,
            nu,
            f"{knots} knots,",
            gaps(ours, [*np.array(reference[:2])[:, -600:], 0, 0]),
            flush=True,
        )


if __name__ == "__main__":
    commands = {one.__name__: one for one in (wait, peer, exact, laplace)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("problem", nargs="?", default="counts-10000")
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--chains", type=int, default=2)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--only", type=int, nargs="*", help="places among the cases of exact")
    arguments = parser.parse_args()
    commands[arguments.command](arguments)
