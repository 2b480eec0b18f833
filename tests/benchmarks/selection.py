"""Variable selection: what it finds, how well it predicts, and its speed against peers.

python tests/benchmarks/selection.py friedman many_rows bart gradient indicators
python tests/benchmarks/selection.py diabetes concrete --draws 100
"""

import argparse
import resource
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import pymc as pm
from timing import least_ess

import pymc_bnp as bnp

sys.path.append(str(Path(__file__).parents[1]))
from support import logp_and_gradient, read_data, sample

OVER = ("chain", "draw")


def friedman_data(inputs, rows=200, seed=11):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(rows + 1000, inputs))
    f = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5]
    return x[:rows], f[:rows] + rng.normal(size=rows), x[rows:], f[rows:]


def fit(select, x, y, draws, **options):
    start = time.process_time()
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(select=select), x, observed=y)
    idata = sample(model, draws, **({} if draws == 1000 else {"tune": draws}), **options)
    divergences = int(idata.sample_stats["diverging"].sum())
    print(f"{select}, {x.shape}: {time.process_time() - start:.0f} s, {divergences} divergences")
    return idata


def mean_at(idata, x):
    few = idata.isel(draw=slice(0, None, max(idata.posterior.sizes["draw"] // 50, 1)))
    return bnp.predict(few, "y", x, joint=False).mean(OVER).to_numpy()


def rmse(found, expected):
    return float(np.sqrt(np.mean((found - expected) ** 2)))


def friedman(draws):
    for select, inputs in (("pattern", 1000), ("pattern", 50), ("horseshoe", 50)):
        x, y, new, truth = friedman_data(inputs)
        idata = fit(select, x, y, draws)
        peak, found = (
            resource.getrusage(0).ru_maxrss / 1e6,
            bnp.inclusion(idata, "y", by_chain=True),
        )
        print(f"  true inputs ≥ {found[:, :5].min():.3f}, others ≤ {found[:, 5:].max():.3f}")
        print(f"  RMSE {rmse(mean_at(idata, new), truth):.2f}, peak so far {peak:.2f} GB")


def many_rows(draws, selects=("pattern", "horseshoe", "subspace")):
    x, y, new, truth = friedman_data(50, rows=20_000)
    for select in selects:
        idata = fit(select, x, y, draws)
        found = bnp.inclusion(idata, "y", by_chain=True)
        print(f"  true inputs ≥ {found[:, :5].min():.3f}, others ≤ {found[:, 5:].max():.3f}")
        print(f"  RMSE {rmse(mean_at(idata, new), truth):.3f}; {bnp.diagnose(idata, show=False)}")


def noise(draws):
    rng = np.random.default_rng(12)
    idata = fit("pattern", rng.uniform(size=(200, 50)), rng.normal(size=200), draws)
    print(f"  pure noise: inclusion ≤ {bnp.inclusion(idata, 'y', by_chain=True).max():.3f}")


def single_index(draws):
    rng = np.random.default_rng(13)
    x, direction = rng.uniform(-1, 1, (200, 10)), rng.normal(size=10)
    direction /= np.linalg.norm(direction)
    posterior = fit(
        "subspace", x, np.sin(2 * x @ direction) + 0.2 * rng.normal(size=200), draws
    ).posterior
    found = np.linalg.eigh(posterior["y_projection"].mean(OVER).to_numpy())[1][:, -1]
    angle = np.degrees(np.arccos(abs(found @ direction)))
    print(f"  {angle:.1f}° off, mean dimension {posterior['y_dimension'].mean():.2f}")


def bart(draws):
    import pymc_bart as pmb

    for inputs in (50, 1000):
        x, y, new, truth = friedman_data(inputs)
        with pm.Model() as model:
            f = pmb.BART("f", pm.Data("x", x), y, m=50)
            pm.Normal("y", f, pm.HalfNormal("sigma", 5), observed=y, shape=f.shape)
            few = sample(model, draws).isel(draw=slice(0, None, 10))
            pm.set_data({"x": new})
            options = {"var_names": ["f"], "sample_vars": ["f"], "progressbar": False}
            found = pm.sample_posterior_predictive(few, **options).posterior_predictive["f"]
        print(f"pymc-bart, {inputs} inputs: RMSE {rmse(found.mean(OVER), truth):.2f}")


def marginal(x, y, rates):
    """The same model in `pm.gp`. Scaling the inputs lets a rate be zero."""
    scale, sigma = pm.HalfCauchy("scale", y.std()), pm.HalfCauchy("sigma", y.std())
    kernel = scale**2 * pm.gp.cov.ExpQuad(x.shape[1], ls=0.5**0.5) + 4 * y.var()
    process = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(y.mean()), cov_func=kernel)
    process.marginal_likelihood("y", x * rates, y, sigma)


def gradient(_):
    x, y, _, _ = friedman_data(10, rows=1000)
    with pm.Model() as ours:
        bnp.Regression("y", bnp.SqExp(pm.Exponential.dist(1, shape=10)), x, observed=y)
    with pm.Model() as peer:
        marginal(x, y, pm.Exponential("rates", 1, shape=10))
    calls = [logp_and_gradient(model, "NUMBA") for model in (ours, peer)]
    timers = [timeit.Timer(lambda f=f, at=at: f(at), timer=time.process_time) for f, at in calls]
    first, second = np.min([[timer.timeit(2) / 2 for timer in timers] for _ in range(8)], axis=0)
    print(
        f"gradient: {1e3 * first:.0f} ms against {1e3 * second:.0f} ms, ratio {second / first:.1f}"
    )


def indicators(draws):
    """Both sides are timed from their first iteration, after compilation."""
    x, y, _, _ = friedman_data(50)
    with pm.Model() as peer:
        pattern = pm.Bernoulli("pattern", 1 / 51, shape=50)
        bandwidth = bnp.GammaBandwidth("bandwidth", pm.math.maximum(pattern.sum(), 1))
        marginal(x, y, bandwidth * pattern)
    with pm.Model() as ours:
        bnp.Regression("y", bnp.SqExp(select="pattern"), x, observed=y)
    for label, model, prefix in (("ours", ours, "y_"), ("peer", peer, "")):
        times = []
        options = {"callback": lambda *_, times=times, **__: times.append(time.process_time())}
        posterior = sample(model, draws, tune=draws, **options).posterior
        size = least_ess([posterior[prefix + name] for name in ("bandwidth", "scale", "sigma")])
        found = posterior[prefix + "pattern"].mean("draw").sum(axis=1).to_numpy()
        print(f"{label}: ESS {size:.0f} in {np.ptp(times):.0f} s; patterns of mean size {found}")


def real_data(name, draws):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    data = read_data(name).sample(frac=1, random_state=0)
    x, y, cut = data.iloc[:, :-1], data.iloc[:, -1].to_numpy(), 3 * len(data) // 4
    standard = ((x - x[:cut].mean()) / x[:cut].std()).to_numpy()
    kernel = kernels.ConstantKernel() * kernels.RBF(np.ones(x.shape[1])) + kernels.WhiteKernel()
    peer = GaussianProcessRegressor(kernel, normalize_y=True).fit(standard[:cut], y[:cut])
    squares = (peer.predict(standard[cut:]) - y[cut:]) ** 2
    error = squares.std() / np.sqrt(4 * squares.sum())
    print(f"{name}: scikit-learn's ARD has RMSE {np.sqrt(squares.mean()):.2f} ± {error:.2f}")
    for select in ("horseshoe", "pattern", "exponential", "subspace"):
        idata = fit(select, x[:cut], y[:cut], draws)
        found = bnp.inclusion(idata, "y").to_series()
        print(f"  RMSE {rmse(mean_at(idata, x[cut:]), y[cut:]):.2f}; {[*found.index[found > 0.5]]}")


def main():
    every = friedman, many_rows, noise, single_index, bart, gradient, indicators
    runs = {run.__name__: run for run in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", choices=[*runs, "diabetes", "concrete"])
    parser.add_argument("--draws", type=int, default=1000)
    options = parser.parse_args()
    for name in options.runs:
        runs[name](options.draws) if name in runs else real_data(name, options.draws)


if __name__ == "__main__":
    main()
