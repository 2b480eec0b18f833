"""Random ordinary problems, and a dense Laplace fit of each that shares no code with the package.

The oracle has its own copy of the default priors that docs/priors.md states.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special, stats

# How often each is drawn. Most users have one or two inputs.
LIKELIHOODS = {"normal": 3, "student": 1, "poisson": 1, "negbin": 1, "bernoulli": 1, "rare": 1}
INPUTS = {1: 5, 2: 2.5, 3: 1, 4: 0.75, 5: 0.75}
DESIGNS = {"uniform": 3, "even": 2, "normal": 2, "skewed": 1, "gap": 1, "far": 1, "rounded": 1}
DEGREES, INTERCEPT_SD = 4, 5.0
_WAVES = 200


def _choose(rng, weights):
    shares = np.array([*weights.values()])
    return [*weights][rng.choice(len(shares), p=shares / shares.sum())]


def _log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _column(rng, design, n):
    """Return an input whose bulk is about one unit wide."""
    t = rng.uniform(size=n)
    match design:
        case "even":
            return rng.permutation(n) / n
        case "normal":
            return rng.normal(0, 0.25, n)
        case "skewed":
            return rng.lognormal(0, 0.9, n) / 5
        case "gap":
            return t + (t > rng.uniform(0.3, 0.7)) * _log_uniform(rng, 0.3, 20)
        case "far":
            return np.r_[_log_uniform(rng, 3, 100), t[1:]]
        case "rounded":
            return np.round(t * (levels := rng.integers(8, 60))) / levels
    return t


@dataclass(frozen=True)
class Problem:
    """Data, the truth on the scale of the link, and the hyperparameters that generated them."""

    seed: int
    likelihood: str
    designs: list[str]
    period: float | None  # of a cycle along the first input, in rows
    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray
    starts: list[np.ndarray]  # log bandwidths, log scale and any log noise; with any cycle too

    @classmethod
    def draw(cls, seed):
        rng = np.random.default_rng([2027, seed])
        likelihood, d = _choose(rng, LIKELIHOODS), _choose(rng, INPUTS)
        n = round(_log_uniform(rng, 20, 20_000))
        designs = [_choose(rng, DESIGNS) for _ in range(d)]
        t = np.column_stack([_column(rng, design, n) for design in designs])
        rates = _log_uniform(rng, 0.7, 15 / d, d)
        rates[1:] = np.where(rng.random(d - 1) < 0.25, 0.02, rates[1:])  # all but idle
        angles = t @ (np.sqrt(2) * rates[:, None] * rng.normal(size=(d, _WAVES)))
        f = np.sqrt(2 / _WAVES) * np.cos(angles + rng.uniform(0, 2 * np.pi, _WAVES)).sum(axis=1)
        versions, period = [rates], None
        if rng.random() < 0.3 and designs[0] != "rounded":
            period = _log_uniform(rng, 4, n / 3)
            frequency = 2 * np.pi * n / period
            f += rng.uniform(0.4, 1.4) * np.sin(frequency * t[:, 0] + rng.uniform(0, 2 * np.pi))
            versions.append(np.r_[frequency / 3, rates[1:]])
        scale, level, noise, y = _respond(rng, likelihood, f)
        starts = [np.log([*(one * np.ptp(t, axis=0)), scale, *noise]) for one in versions]
        x = (t + rng.choice([0, 0, 5, 2000], d)) * _log_uniform(rng, 1e-3, 1e4, d)
        return cls(seed, likelihood, designs, period, x, y, level + scale * f, starts)

    def __str__(self):
        cycle = f", a cycle of {self.period:.1f} rows" if self.period else ""
        return f"{self.seed}: {self.likelihood}, n = {len(self.y)}, {'/'.join(self.designs)}{cycle}"


def _respond(rng, likelihood, f):
    """Return the scale, the intercept, any noise parameter and the response."""
    if likelihood in ("normal", "student"):
        scale = _log_uniform(rng, 1e-3, 1e4)
        level, sigma = scale * rng.choice([0, 3, 100]), scale * _log_uniform(rng, 0.05, 1.5)
        errors = rng.normal(size=len(f))
        if likelihood == "student":
            errors = rng.standard_t(DEGREES, len(f))
        return scale, level, [sigma], level + scale * f + sigma * errors
    if likelihood in ("bernoulli", "rare"):
        scale = rng.uniform(0.5, 2.0 if likelihood == "bernoulli" else 1.2)
        level = rng.uniform(-1, 1) if likelihood == "bernoulli" else rng.uniform(-5, -3)
        return scale, level, [], rng.binomial(1, special.expit(level + scale * f))
    scale, level = rng.uniform(0.3, 1.2), rng.uniform(-1, 5)
    mean = np.exp(level + scale * f)
    if likelihood == "poisson":
        return scale, level, [], rng.poisson(mean)
    alpha = _log_uniform(rng, 1, 20)
    return scale, level, [alpha], rng.negative_binomial(alpha, alpha / (alpha + mean))


def _occupied(column):
    """The share of the range outside the gaps that are longer than all shorter ones together."""
    gaps = np.sort(np.diff(np.unique(column)))
    for i in range(len(gaps) - len(gaps) // 5, len(gaps)):
        if gaps[i] > gaps[:i].sum():
            return gaps[:i].sum() / gaps.sum()
    return 1.0


class Oracle:
    """The log evidence plus log hyperprior, as a density in the logs of the hyperparameters.

    It follows algorithms 3.1 and 5.1 of Rasmussen and Williams, with the intercept in the kernel.
    Under Student t noise the determinant takes the expected curvature, which is never negative.
    """

    def __init__(self, problem):
        self.kind, self.y, self.d = problem.likelihood, problem.y, problem.x.shape[1]
        unit = (problem.x - problem.x.min(axis=0)) / np.ptp(problem.x, axis=0)
        self.squares = np.array([np.subtract.outer(one, one) ** 2 for one in unit.T])
        self.occupied = np.array([_occupied(one) for one in problem.x.T])
        self.spread = self.y.std()
        is_shifted = self.kind in ("normal", "student")
        self.mean, self.sd = (self.y.mean(), 2 * self.spread) if is_shifted else (0, INTERCEPT_SD)
        widths = {"normal": self.spread, "student": stats.iqr(self.y) / 1.349}
        self.width = widths.get(self.kind, 1.0)
        self.starts, self.first_guess = problem.starts, problem.truth - self.mean

    def log_prior(self, logs):
        values, d = np.exp(logs), self.d
        shape, rates = (2, 0.2 * self.occupied) if d == 1 else (1, d * self.occupied / 10)
        total = stats.gamma.logpdf(values[:d], shape, scale=1 / rates).sum()
        total += stats.halfcauchy.logpdf(values[d], scale=self.width)
        if self.kind == "normal":
            total += stats.halfcauchy.logpdf(values[-1], scale=self.spread)
        elif self.kind == "student":
            total += stats.halfnorm.logpdf(values[-1], scale=self.spread)
        elif self.kind == "negbin":
            total += stats.expon.logpdf(values[-1], scale=10)
        return total + logs.sum()

    def terms(self, f, log_noise):
        """Return each row's log-likelihood, its slope, its curvature and a weight for Newton."""
        y, eta, noise = self.y, f + self.mean, np.exp(log_noise)
        if self.kind == "normal":
            weight = np.full(len(y), noise**-2)
            return stats.norm.logpdf(y, eta, noise), weight * (y - eta), weight, weight
        if self.kind == "student":
            weight = (DEGREES + 1) / (DEGREES * noise**2 + (y - eta) ** 2)
            expected = np.full(len(y), (DEGREES + 1) / (DEGREES + 3) / noise**2)
            return stats.t.logpdf(y, DEGREES, eta, noise), weight * (y - eta), expected, weight
        if self.kind == "poisson":
            mean = np.exp(eta)
            return y * eta - mean - special.gammaln(y + 1), y - mean, mean, mean
        if self.kind == "negbin":
            p = special.expit(eta - log_noise)
            weight = (y + noise) * p * (1 - p)
            return stats.nbinom.logpmf(y, noise, 1 - p), y - (y + noise) * p, weight, weight
        p = special.expit(eta)
        return y * eta - np.logaddexp(0, eta), y - p, p * (1 - p), p * (1 - p)

    def _mode(self, kernel, log_noise):
        """Return f at its mode and the log density there, by damped Newton steps from the truth."""
        f, a, top = self.first_guess, 0 * self.first_guess, -np.inf
        for _ in range(1 if self.kind == "normal" else 60):
            _, slope, _, weight = self.terms(f, log_noise)
            root, right = np.sqrt(weight), weight * f + slope
            solved = linalg.cho_solve(_factor(kernel, root), root * (kernel @ right))
            step, before = right - root * solved - a, top
            for length in 0.5 ** np.arange(20):
                at = kernel @ (trial := a + length * step)
                if (reached := self.terms(at, log_noise)[0].sum() - trial @ at / 2) > top:
                    a, f, top = trial, at, reached
                    break
            if not top > before + 1e-3:
                break
        return f, a, top

    def evaluate(self, logs):
        """Return the log density and its gradient."""
        d, log_noise, h = self.d, logs[-1], 1e-5
        rates = np.exp(2 * logs[:d])
        signal = np.exp(2 * logs[d] - np.minimum(np.tensordot(rates, self.squares, 1), 60))
        kernel = signal + self.sd**2
        f, a, top = self._mode(kernel, log_noise)
        _, slope, curvature, _ = self.terms(f, log_noise)
        root = np.sqrt(curvature.clip(1e-12))
        factor = _factor(kernel, root)
        value = top - np.log(factor[0].diagonal()).sum() + self.log_prior(logs)

        inverse = linalg.cho_solve(factor, np.eye(len(f)))
        variances, precision = (1 - inverse.diagonal()) / root**2, root[:, None] * inverse * root
        # The mode moves with the hyperparameters, and the determinant with the mode.
        by_f = -variances * (self.terms(f + h, log_noise)[2] - curvature) / (2 * h)
        by_f -= precision @ (kernel @ by_f)
        by_kernel = signal * ((np.outer(a, a) - precision) / 2 + np.outer(by_f, slope))
        gradient = [*(-2 * rates * np.tensordot(self.squares, by_kernel, 2)), 2 * by_kernel.sum()]
        if len(logs) > d + 1:
            pairs = zip(self.terms(f, log_noise + h), self.terms(f, log_noise - h), strict=True)
            rows, slopes, curvatures, _ = ((up - down) / (2 * h) for up, down in pairs)
            gradient.append(rows.sum() - variances @ curvatures / 2 + by_f @ kernel @ slopes)
        return value, gradient + optimize.approx_fprime(logs, self.log_prior)

    def optimum(self):
        """Return the best log density near the generating hyperparameters, and where it is."""
        found = []

        def loss(logs):
            found.append((*self.evaluate(logs), logs.copy()))
            return -found[-1][0], -found[-1][1]

        for start in self.starts:
            options = {"maxfun": 40, "gtol": 0.2}
            bounds = np.c_[start - 4, start + 4]
            optimize.minimize(loss, start, jac=True, bounds=bounds, options=options)
        value, _, logs = max(found, key=lambda one: np.nan_to_num(one[0], nan=-np.inf))
        return float(value), logs.tolist()


def _factor(kernel, root):
    matrix = root[:, None] * kernel * root
    matrix[np.diag_indices(len(root))] += 1
    return linalg.cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)
