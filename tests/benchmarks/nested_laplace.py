"""`bnp.laplace` against mgcv and NUTS, in CPU seconds. Run each case once before, for the cache.

Each case wants a process of its own, since a first fit also loads numba's kernels. Accuracy on
real data is in tests/posterior/test_nested_laplace_on_real_data.py, the waits under `pm.sample`
are in waits.py, and GPBoost's is `fields.py peer counts-10000`.
"""

import argparse
import time
import warnings

import numpy as np
import pymc as pm


def timed_import(_):
    start = time.process_time()
    import pymc_bnp as bnp

    print(f"import pymc_bnp: {time.process_time() - start:.3f} s")
    for name in ("Regression", "predict", "theory"):
        start = time.process_time()
        getattr(bnp, name)
        print(f"then the first use of bnp.{name}: {time.process_time() - start:.2f} s")


def fit(build, repeats):
    """Time the model and the fit, once all of the package is loaded."""
    from pymc_bnp import laplace

    for _ in range(repeats):
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            idata = laplace(build(), random_seed=0)
        record = {
            key: idata.sample_stats.attrs[key] for key in ("pareto_k", "efficiency", "corrected")
        }
        figures = ", ".join(f"{key} {value:.2g}" for key, value in record.items())
        print(f"{time.process_time() - start:.1f} s, {figures}", flush=True)
    return idata


def smooth(options):
    import pymc_bnp as bnp

    rng = np.random.default_rng(0)
    x = rng.random(options.rows)

    def build():
        with pm.Model() as model:
            bnp.Regression("f", bnp.SqExp(), x, observed=rng.normal(np.sin(9 * x), 0.3))
        return model

    fit(build, options.repeats)


def counts(options):
    """Four smooths, against `gam`, or `bam` from 100,000 rows."""
    from additive import in_r
    from additive_problems import four_smooths

    problem, peer = four_smooths(options.rows), "gam" if options.rows < 100_000 else "bam"
    fit(problem.model, options.repeats)
    print(peer, in_r(problem, peer))


def field(options):
    """Counts on a map. With --nuts, how far the draws are from that sampler's."""
    from field_problems import problem
    from fields import gaps, moments, scores

    import pymc_bnp as bnp

    own, start = problem(f"counts-{options.rows}"), time.process_time()
    idata = fit(lambda: own.model, 1)
    ours = moments(bnp.predict(idata, "f", own.new))
    print(f"with predictions: {time.process_time() - start:.1f} s, {scores(*ours[:2], own.truth)}")
    if options.nuts:
        start = time.process_time()
        other = pm.sample(500, model=own.model, chains=2, cores=1, random_seed=1, quiet=True)
        print(f"NUTS, after the pilot: {time.process_time() - start:.1f} s")
        print(gaps(ours, moments(bnp.predict(other, "f", own.new))))
        for name in (rv.name for rv in own.model.free_RVs if not rv.name.endswith("_coef")):
            mine, theirs = (one.posterior[name].to_numpy() for one in (idata, other))
            gap = np.subtract(*(np.quantile(one, [0.05, 0.95], (0, 1)) for one in (mine, theirs)))
            print(name, "5% and 95% points, in sd:", (gap / theirs.std((0, 1))).round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = {"import": timed_import, "smooth": smooth, "counts": counts, "field": field}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("rows", nargs="?", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--nuts", action="store_true")
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
