"""NumPyro's HSGP on the same problems and priors: effective draws per CPU second."""

import argparse
import time

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.hsgp.laplacian import eigenfunctions
from numpyro.contrib.hsgp.spectral_densities import diag_spectral_density_squared_exponential
from numpyro.infer import MCMC, NUTS, init_to_median
from problems import Problem
from timing import keep_to_one_core, least_ess

numpyro.enable_x64()
SIZE, HALF_WIDTH = 32, 1.5


def model(problem, features):
    spread = problem.y.std() if problem.is_regression else 1.0
    scale = numpyro.sample("scale", dist.HalfCauchy(spread))
    ls = np.ptp(problem.x) / np.sqrt(2) / numpyro.sample("bandwidth", dist.Exponential(0.1))
    spectrum = diag_spectral_density_squared_exponential(scale**2, ls, HALF_WIDTH, SIZE, 1)
    coefficients = numpyro.sample("coef", dist.Normal().expand([SIZE]))
    f = features @ numpyro.deterministic("weights", spectrum**0.5 * coefficients)
    if problem.kind == "poisson":
        offset = numpyro.sample("intercept", dist.Normal(0, 5))
        offset += numpyro.sample("slope", dist.Normal(0, 1)) * problem.covariate
        law = dist.Poisson(jax.numpy.exp(offset + f))
    elif problem.kind == "bernoulli":
        law = dist.Bernoulli(logits=f)
    else:
        level = numpyro.sample("level", dist.Normal(problem.y.mean(), 2 * spread))
        law = dist.Normal(level + f, numpyro.sample("sigma", dist.HalfCauchy(spread)))
    numpyro.sample("y", law, obs=problem.y)


def rates(problem, seeds):
    features, on_grid = (eigenfunctions(at, HALF_WIDTH, SIZE) for at in (problem.x, problem.grid))

    def chain(key):
        kernel = NUTS(lambda: model(problem, features), init_strategy=init_to_median)
        sampler = MCMC(kernel, num_warmup=400, num_samples=1000, progress_bar=False)
        sampler.run(key)
        return sampler.get_samples(group_by_chain=True)

    compiled = jax.jit(chain).lower(jax.random.key(0)).compile()
    for seed in seeds:
        start = time.process_time()
        draws = jax.block_until_ready(compiled(jax.random.key(seed)))
        seconds = time.process_time() - start
        f = draws["weights"] @ on_grid.T + draws.pop("level", np.zeros((1, 1)))[..., None]
        yield least_ess([f, *(value for value in draws.values() if value.ndim == 2)]) / seconds


if __name__ == "__main__":
    keep_to_one_core()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", nargs="+", type=int, default=[200, 2_000])
    for n in parser.parse_args().n:
        for kind in ("regression", "poisson", "bernoulli"):
            rate = np.median(list(rates(Problem.simulate(kind, n), (1, 2, 3))))
            print(f"numpyro {kind} n={n}: {rate:.4g}/s", flush=True)
