"""A Matérn 3/2 regression's likelihood and gradient, against tinygp's quasiseparable solver.

Run `python tests/benchmarks/markov.py`, with tinygp installed. Each measurement has a process of
its own, and reports the median CPU time of a call and the peak memory of that process.
"""

import resource
import subprocess
import sys
import time

import numpy as np

LS, SCALE, SIGMA = 0.5, 1.2, 0.3
SIZES = (10_000, 100_000, 300_000, 1_000_000)


def ours(x, y):
    """The density that the sampler sees, from unsorted rows."""
    import pymc as pm

    import pymc_bnp as bnp

    with pm.Model() as model:
        ls, scale, sigma = (pm.Flat(name) for name in ("ls", "scale", "sigma"))
        process = bnp.Matern(1.5, ls=LS * np.exp(ls), scale=SCALE * np.exp(scale))
        bnp.Regression("y", process, x, observed=y, sigma=SIGMA * np.exp(sigma), mean=0)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})

    def call():
        height, slope = function(np.zeros(4))
        return height + np.log(2 * np.pi) / 2, slope[:3]  # less the seed's standard normal

    return call


def peer(x, y):
    """Compiled, in double precision, with the rows sorted beforehand."""
    import jax
    import tinygp

    jax.config.update("jax_enable_x64", True)

    def likelihood(logs, x, y):
        ls, scale, sigma = np.array([LS, SCALE, SIGMA]) * jax.numpy.exp(logs)
        kernel = tinygp.kernels.quasisep.Matern32(ls, scale)
        process = tinygp.GaussianProcess(kernel, x, diag=sigma**2, assume_sorted=True)
        return process.log_probability(y)

    function, order = jax.jit(jax.value_and_grad(likelihood)), np.argsort(x)
    arguments = [jax.numpy.asarray(one) for one in (np.zeros(3), x[order], y[order])]
    return lambda: jax.block_until_ready(function(*arguments))


def measure(library, count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, count / 1000, count)
    call = {"ours": ours, "tinygp": peer}[library](x, np.sin(3 * x) + 0.3 * rng.normal(size=count))
    (height, slope), seconds = call(), []
    for _ in range(7):
        start = time.process_time()
        call()
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{library:7} n = {count:>9,}  {1e3 * np.median(seconds):7.1f} ms  peak {peak:5.0f} MB  "
        f"log-likelihood {height:.6f}  gradient {np.round(slope, 4)}"
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        from timing import keep_to_one_core  # here, to keep its imports out of the peer's memory

        keep_to_one_core()
        for count in SIZES:
            for library in ("ours", "tinygp"):
                subprocess.run([sys.executable, __file__, library, str(count)], check=True)
