"""The data sets of `deep.py` and of its peer. It needs NumPy, SciPy and pandas alone."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
NOISE, HELD_OUT = 0.1, 500


def pieces(x):
    t = x[:, 0]
    waves = [np.cos(12 * np.pi * t), 1.0]
    return 1.35 * np.select([t <= 0.33, t <= 0.66], waves, np.cos(6 * np.pi * t))


def bump(x):
    u = 6 * x - 2
    return 10 * u[:, 0] * np.exp(-np.square(u).sum(axis=1))


def step(x):
    return np.where(x[:, 0] > 0.5, 1.0, -1.0)


def composition(x):
    first, second = np.sin(np.pi * x[:, 0] * x[:, 1]), np.square(x[:, 2] - x[:, 3])
    return 2 * np.sin(5 * first) * np.exp(-2 * second)


def smooth(x):
    return np.sin(6 * x[:, 0]) + 0.5 * np.cos(11 * x[:, 0])


# The function, and the numbers of rows and of inputs.
SYNTHETIC = {
    "pieces": (pieces, 100, 1),
    "bump": (bump, 300, 2),
    "step": (step, 100, 1),
    "composition": (composition, 200, 10),
    "smooth": (smooth, 100, 1),
    "large": (bump, 2000, 2),
}


@dataclass(frozen=True)
class Problem:
    x: np.ndarray
    y: np.ndarray
    new: np.ndarray
    new_y: np.ndarray
    truth: np.ndarray

    def scores(self, mean, variance):
        """Return the RMSE to the truth, and the CRPS of a normal forecast of y."""
        sd = np.sqrt(variance)
        z = (self.new_y - mean) / sd
        crps = sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi))
        return {"rmse": np.sqrt(np.mean((mean - self.truth) ** 2)), "crps": crps.mean()}


def problem(name, seed):
    rng = np.random.default_rng(seed)
    if name == "mcycle":  # a quarter is held out, in units that suit the peer's starting values
        table = pd.read_csv(DATA / "mcycle.csv").iloc[rng.permutation(133)]
        x, y = table[["times"]].to_numpy() / 60, table["accel"].to_numpy() / 50
        return Problem(x[:100], y[:100], x[100:], y[100:], y[100:])
    function, rows, inputs = SYNTHETIC[name]
    x = rng.uniform(size=(rows + HELD_OUT, inputs))
    y = function(x) + NOISE * rng.normal(size=len(x))
    return Problem(x[:rows], y[:rows], x[rows:], y[rows:], function(x[rows:]))
