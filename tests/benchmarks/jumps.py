"""Heavy-tailed wavelets on Donoho and Johnstone's signals, against other denoisers.

python tests/benchmarks/jumps.py
"""

import time

import numpy as np
import pymc as pm
import pywt

import pymc_bnp as bnp

N, SIGNAL_TO_NOISE, COARSEST = 2048, 7.0, 5
X = (np.arange(N) + 0.5) / N


def universal(details):
    return np.sqrt(2 * np.log(N))


def sure(details):
    """SureShrink's threshold for one level at unit noise, with its rule for sparse levels."""
    count, sizes = len(details), np.sort(np.abs(details))
    ceiling = np.sqrt(2 * np.log(count))
    if np.mean(details**2 - 1) <= np.log2(count) ** 1.5 / np.sqrt(count):
        return ceiling
    below = np.arange(1, count + 1)
    return min(
        sizes[np.argmin(np.cumsum(sizes**2) + (count - below) * sizes**2 - 2 * below)], ceiling
    )


def thresholded(y, rule):
    """These are told the noise level, which the priors must learn."""
    coarse, *levels = pywt.wavedec(y, "sym8", "periodization", level=11 - COARSEST)
    shrunk = [pywt.threshold(level, rule(level), "soft") for level in levels]
    return pywt.waverec([coarse, *shrunk], "sym8", "periodization")


def posterior_mean(process, y, draws):
    start = time.process_time()
    with pm.Model():
        bnp.Regression("y", process, X, observed=y)
        idata = pm.sample(draws, tune=draws, chains=2, cores=1, random_seed=1, quiet=True)
    findings = bnp.diagnose(idata, show=False)
    print(f"  {process}: {time.process_time() - start:.0f} s; {findings}")
    return bnp.predict(idata, "y").mean(("chain", "draw")).to_numpy()


if __name__ == "__main__":
    for seed, name in enumerate(["Blocks", "Bumps", "Doppler"]):
        truth = pywt.data.demo_signal(name, N)
        truth *= SIGNAL_TO_NOISE / truth.std()
        y = truth + np.random.default_rng(seed).normal(size=N)
        estimates = {
            "heavy-tailed": posterior_mean(bnp.Series(basis="wavelet", tails=3), y, 250),
            "Gaussian": posterior_mean(bnp.Series(basis="wavelet"), y, 150),
            "universal": thresholded(y, universal),
            "SureShrink": thresholded(y, sure),
        }
        errors = {key: np.sqrt(np.mean((one - truth) ** 2)) for key, one in estimates.items()}
        print(name, {key: round(float(error), 3) for key, error in errors.items()}, flush=True)
