"""The data and scores that `large.py` and `large_peers.py` share. It needs no PyMC."""

import resource
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
NOISE = 0.3


def field(rows, new=10_000, seed=0):
    """A Matérn 3/2 path of lengthscale 0.1 on the unit square: x, y, and new x, y and f."""
    rng = np.random.default_rng(seed)
    frequencies = rng.normal(size=(2, 2000)) / np.sqrt(rng.chisquare(3, 2000) / 3) / 0.1
    phases, weights = rng.uniform(0, 2 * np.pi, 2000), rng.normal(size=2000) / np.sqrt(1000)
    x = rng.uniform(size=(new + rows, 2))
    parts = np.array_split(x, 1 + len(x) // 500)
    f = np.concatenate([np.cos((p @ frequencies + phases).astype("f4")) @ weights for p in parts])
    y = f + NOISE * rng.normal(size=len(f))
    return x[new:], y[new:], x[:new], y[:new], f[:new]


def real(name):
    """Longitude and latitude, with a random tenth held out."""
    table = pd.read_csv(DATA / f"{name}.csv")
    table = table[table["observed"] == 1] if "observed" in table else table
    x, y = table[["lon", "lat"]].to_numpy(), table.get("anomaly", table.get("temp100")).to_numpy()
    held = np.random.default_rng(0).permutation(len(y)) < len(y) // 10
    return x[~held], y[~held], x[held], y[held], y[held]


def scores(mean, variance, y, truth):
    """RMSE to the truth; CRPS and 95% coverage of y, whose predictive variance is given."""
    z = (y - mean) / np.sqrt(variance)
    crps = np.sqrt(variance) * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    rmse, covered = np.sqrt(np.mean((mean - truth) ** 2)), np.mean(np.abs(z) < 1.96)
    return f"RMSE {rmse:.4f}, CRPS {crps.mean():.4f}, coverage {covered:.3f}"


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@contextmanager
def timed(label, repeats=1):
    start = time.process_time()
    yield
    seconds = (time.process_time() - start) / repeats
    print(f"{label}: {seconds:.3f} s, peak {peak_megabytes():.0f} MB", flush=True)
