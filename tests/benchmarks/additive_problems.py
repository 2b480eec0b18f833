"""Additive models, each as our formula and as mgcv's."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pymc_bnp as bnp

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
TRUTHS = {
    # Gu and Wahba's. In each, d is idle.
    "bumps": lambda a, b, c: (
        2 * np.sin(np.pi * a)
        + np.exp(2 * b)
        + 0.2 * c**11 * (10 * (1 - c)) ** 6
        + 10 * (10 * c) ** 3 * (1 - c) ** 10
    ),
    "waves": lambda a, b, c: 3 * np.sin(14 * a) + 6 * b + 3 * np.sin(9 * c**2),
    "corners": lambda a, b, c: 14 * np.abs(a - 0.4) + 3 * np.tanh(15 * b - 8) + 6 * np.sqrt(c),
}


@dataclass(frozen=True)
class Problem:
    """The response is the column y. `family` is mgcv's name."""

    frame: pd.DataFrame
    family: str
    ours: str
    peers: str
    peer: str = "gam"

    def rows(self, chosen):
        return replace(self, frame=self.frame[chosen])

    def model(self):
        frame, y = self.frame, self.frame["y"]
        with pm.Model() as model:
            if self.family == "gaussian":
                bnp.Regression("f", self.ours, frame, observed=y)
                return model
            f = bnp.Latent("f", self.ours, frame)
            if self.family == "binomial":
                pm.Bernoulli("y", logit_p=f, observed=y)
            elif self.family == "poisson":
                pm.Poisson("y", pm.math.exp(f), observed=y)
            else:
                alpha = pm.LogNormal("f_alpha", 3, 2)
                pm.NegativeBinomial("y", mu=pm.math.exp(f), alpha=alpha, observed=y)
        return model

    def log_scores(self, f, dispersion):
        """Return each row's log predictive density, from draws of f in rows."""
        y = self.frame["y"].to_numpy()
        terms = {
            "gaussian": lambda: stats.norm.logpdf(y, f, dispersion),
            "binomial": lambda: special.log_expit(np.where(y, f, -f)),
            "nb": lambda: stats.nbinom.logpmf(y, dispersion, 1 / (1 + np.exp(f) / dispersion)),
        }[self.family]()
        return special.logsumexp(terms, axis=0) - np.log(len(terms))


def respond(family, f, rng, sd=1.0):
    if family == "gaussian":
        return rng.normal(f, sd)
    return rng.poisson(np.exp(f)) if family == "poisson" else rng.binomial(1, special.expit(f))


def smooths(frame, family):
    names = [name for name in frame if name not in ("y", "truth")]
    ours, peers = (" + ".join(f"s({name}{size})" for name in names) for size in ("", ", k=20"))
    return Problem(frame, family, ours, peers)


def four_smooths(n, family="poisson", truth="bumps", seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.random((n, 4)), columns=[*"abcd"])
    f = TRUTHS[truth](frame["a"], frame["b"], frame["c"])
    f = {"gaussian": f, "poisson": f / 5, "binomial": (f - f.mean()) / 2}[family]
    return smooths(frame.assign(truth=f, y=respond(family, f, rng, 2.0)), family)


def twelve_smooths(family):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((20_000, 12))).add_prefix("x")
    f = sum(0.3 * np.sin((1 + 1.5 * i) * frame[f"x{i}"] + i) for i in range(12) if i % 4 != 3)
    return smooths(frame.assign(y=respond(family, f, rng)), family)


def subjects(count, family="gaussian"):
    rng = np.random.default_rng(0)
    subject, t = np.arange(count).repeat(20), rng.random(20 * count)
    frequencies, phases = rng.normal(0, 3.5, (count, 30)), rng.uniform(0, 2 * np.pi, (count, 30))
    own = np.cos(frequencies[subject] * t[:, None] + phases[subject]).sum(axis=1) / np.sqrt(15)
    y = respond(family, 1 + np.sin(6 * t) + 0.7 * own, rng, 0.3)
    frame = pd.DataFrame({"subject": [f"s{i}" for i in subject], "t": t, "y": y})
    peers = "s(t) + s(t, subject, bs='fs', k=6)"
    return Problem(frame, family, "s(t) + s(t, by=subject)", peers, "bam")


def read(name, response):
    return pd.read_csv(DATA / f"{name}.csv").rename(columns={response: "y"})


def chicks():
    frame = read("chick_weight", "weight")
    frame = frame.assign(
        chick="c" + frame["chick"].astype(str), diet="d" + frame["diet"].astype(str)
    )
    peers = "diet + s(time, by=diet, k=8) + s(time, chick, bs='fs', k=8)"
    return Problem(frame, "gaussian", "s(time, by=diet) + s(time, by=chick)", peers, "bam")


def chicago():
    frame = read("chicago", "death")
    dates = pd.to_datetime(frame["date"])
    frame = frame.assign(date=dates, time=np.arange(len(frame)), day=dates.dt.dayofyear)
    ours = "s(date) + s(date, period='365.25D') + s(temp) + s(o3)"
    return Problem(frame, "nb", ours, "s(time, k=200) + s(day, bs='cc') + s(temp) + s(o3)", "bam")


PROBLEMS = {
    **{f"counts-{n}": lambda n=n: four_smooths(n) for n in (400, 4_000, 40_000)},
    "twelve-counts": lambda: twelve_smooths("poisson"),
    "twelve-normal": lambda: twelve_smooths("gaussian"),
    "wage": lambda: Problem(
        read("wage", "wage"),
        "gaussian",
        "s(age) + s(year) + education",
        "s(age) + s(year, k=7) + education",
    ),
    "wesdr": lambda: Problem(read("wesdr", "ret"), "binomial", *["s(dur) + s(gly) + s(bmi)"] * 2),
    "chick_weight": chicks,
    "chicago": chicago,
    "canada_weather": lambda: Problem(
        read("canada_weather", "temp"),
        "gaussian",
        "s(day, period=365) + s(day, period=365, by=place)",
        "s(day, bs='cc', k=40) + s(day, place, bs='fs', xt='cc', k=20)",
        "bam",
    ),
    "subjects-200": lambda: subjects(200),
    "subjects-1000": lambda: subjects(1_000),
    "subject-counts-1000": lambda: subjects(1_000, "poisson"),
}
