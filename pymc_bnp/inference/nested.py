"""Draws from a nested Laplace approximation, corrected by importance sampling where that works.

Each draw is weighed by the model's own joint density, over that of the proposal for the other
variables and of the Gaussian for the coefficients. So one Pareto k answers for both.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from arviz_stats.base import array_stats

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.importance import (
    MAX_PARETO_K,
    MIN_EFFICIENCY,
    Batch,
    Proposal,
    Weighted,
    adapt,
    gather,
)
from pymc_bnp.inference.marginal import NestedDensity

_MOST_PROPOSED = 40  # variables, beyond which only a Markov chain serves
_EFFECTIVE_SHARE, _LEAST_EFFECTIVE = 0.4, 200  # of the draws
_FEWEST_WEIGHTS = 1000  # from which to judge a correction
# When the joint weights fail, the proposal is to blame unless its own are as good as this.
_BLAMELESS_K = 0.5
_GOOD = 0.6, 0.45  # a Pareto k and an efficiency that leave little to gain
_HOPELESS = 0.08  # an efficiency
_PAIRS, _MOST_AXES, _SLIGHT = 24, 6, 0.15
_CHAINS, _TUNING, _TARGET_ACCEPT = 2, 200, 0.9
_MOST_DIVERGENT, _LEAST_CHAIN_ESS = 0.01, 100


@dataclass(frozen=True)
class NestedDraws:
    """Rows of v and u, as `NestedDensity` has them, and how far to trust them."""

    v: Array
    u: Array
    pareto_k: float
    efficiency: float
    is_corrected: bool
    diverging: Array
    has_mixed: bool | None = None  # of the Markov chain, if one was run


def draw_nested(density: NestedDensity, count: int, rng: np.random.Generator) -> NestedDraws:
    """Propose the other variables independently if that works, and else run NUTS on them."""
    is_few = density.size <= _MOST_PROPOSED
    return (is_few and _from_proposal(density, count, rng)) or _from_chain(density, count, rng)


def _from_proposal(
    density: NestedDensity, count: int, rng: np.random.Generator
) -> NestedDraws | None:
    start = Proposal.standard(density.size, density.placed)
    proposal, trial = adapt(start, density.log_marginal, rng)
    wanted = max(_EFFECTIVE_SHARE * count, _LEAST_EFFECTIVE)

    def marginal() -> Weighted:
        batch = partial(proposal.weighted, density.log_marginal, rng=rng)
        return gather(batch, wanted, Weighted(*batch(int(wanted))))

    if not density.fitted:
        return _resampled(density, one, count, rng) if (one := marginal()).is_reliable() else None
    skew = _Skew.fit(density, trial.rows[trial.resample(_PAIRS, rng)], rng)
    if (joint := _joint_sample(skew, proposal, wanted, rng)).is_reliable():
        return _resampled(density, joint, count, rng)
    # A chain is dear, and can make up only for what the proposal loses.
    is_correctable = joint.efficiency >= MIN_EFFICIENCY * (alone := marginal()).efficiency
    if not alone.is_reliable(_BLAMELESS_K if is_correctable else MAX_PARETO_K):
        return None
    return _uncorrected(skew, alone.rows[alone.resample(count, rng)], joint, rng)


def _joint_sample(
    skew: _Skew, proposal: Proposal, wanted: float, rng: np.random.Generator
) -> Weighted:
    """The proposal also draws z along its worst axes, whose long tails a Gaussian would miss."""
    proposal = proposal.extended(skew.axes.shape[1])

    def batch(count: int) -> Batch:
        return skew.weigh(*proposal.draw(count, rng), rng)

    sample = Weighted(*batch(_FEWEST_WEIGHTS))
    if sample.efficiency > _HOPELESS and not sample.is_reliable(*_GOOD):
        leading = Weighted(sample.rows[:, : len(proposal.centre)], sample.log_weights)
        proposal = proposal.refitted(leading)
        sample = sample.superseded(Weighted(*batch(_FEWEST_WEIGHTS)))
    return gather(batch, wanted, sample)


def _from_chain(density: NestedDensity, count: int, rng: np.random.Generator) -> NestedDraws:
    length = -(-max(count, _FEWEST_WEIGHTS) // _CHAINS)
    v, log_marginal, diverging = _run_nuts(density, length, rng)
    least = array_stats.ess(v, chain_axis=0, draw_axis=1).min()
    has_mixed = bool(diverging.mean() <= _MOST_DIVERGENT and least >= _LEAST_CHAIN_ESS)

    sample = even = Weighted(v.reshape(-1, density.size), np.zeros(diverging.size))
    if density.fitted:
        skew = _Skew.fit(density, even.rows[even.resample(_PAIRS, rng)], rng)
        along, own = Proposal.standard(skew.axes.shape[1], 0).draw(diverging.size, rng)
        sample = Weighted(*skew.weigh(np.c_[even.rows, along], log_marginal.ravel() + own, rng))
    if sample.is_reliable():
        found = _resampled(density, sample, count, rng)
    else:
        found = _uncorrected(skew, even.rows[even.resample(count, rng)], sample, rng)
    return replace(found, diverging=np.resize(diverging, count), has_mixed=has_mixed)


def _resampled(
    density: NestedDensity, sample: Weighted, count: int, rng: np.random.Generator
) -> NestedDraws:
    rows = sample.rows[sample.resample(count, rng)]
    v, u = rows[:, : density.size], rows[:, rows.shape[1] - density.fitted :]
    return NestedDraws(v, u, sample.pareto_k, sample.efficiency, True, np.zeros(count, bool))


def _uncorrected(skew: _Skew, v: Array, failed: Weighted, rng: np.random.Generator) -> NestedDraws:
    u = skew.density.coefficients(v, skew.shift + rng.standard_normal((len(v), len(skew.shift))))
    return NestedDraws(v, u, failed.pareto_k, failed.efficiency, False, np.zeros(len(v), bool))


@dataclass(frozen=True)
class _Skew:
    """How z departs from a standard normal: its mean, and its least normal directions."""

    density: NestedDensity
    shift: Array
    axes: Array  # orthonormal columns

    @classmethod
    def fit(cls, density: NestedDensity, rows: Array, rng: np.random.Generator) -> _Skew:
        """Take a damped Newton step on the mean log density, at opposite draws for each v."""
        normals = rng.standard_normal((len(rows), density.fitted))
        points = [(v, sign * z) for v, z in zip(rows, normals, strict=True) for sign in (1, -1)]
        logs, slopes = zip(*(density.joint_with_gradient(*one) for one in points), strict=True)
        gaps = np.add(slopes, [z for _, z in points]) * np.isfinite(logs)[:, None]
        # A few draws that stray would set a mean, and all the axes.
        shift = np.median(gaps[::2] + gaps[1::2], axis=0) / 2
        lengths = np.linalg.norm(gaps, axis=1, keepdims=True)
        gaps /= np.fmax(lengths / np.quantile(lengths, 0.75), 1)
        _, sizes, axes = np.linalg.svd(gaps / np.sqrt(len(gaps)), full_matrices=False)
        axes = axes[sizes > _SLIGHT][:_MOST_AXES].T
        for step in 0.5 ** np.arange(5)[:, None] * shift:
            is_slight = np.linalg.norm(shift) < _SLIGHT
            if is_slight or sum(density.joint(v, z + step)[0] for v, z in points) > sum(logs):
                return cls(density, step, axes)
        return cls(density, 0 * shift, axes)

    def weigh(self, rows: Array, log_proposal: Array, rng: np.random.Generator) -> Batch:
        """Given rows of v and of z along the axes, draw the rest of z, add u, and weigh them."""
        size, logs, found = self.density.size, -log_proposal, []
        for i, row in enumerate(rows):
            rest = rng.standard_normal(len(self.axes))
            rest -= self.axes @ (rest @ self.axes)
            log_density, u = self.density.joint(
                row[:size], self.shift + rest + self.axes @ row[size:]
            )
            logs[i] += log_density + rest @ rest / 2
            found.append(np.concatenate([row, u]))
        return np.array(found), logs


def _run_nuts(
    density: NestedDensity, length: int, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return v, its log marginal density and whether it diverged, by chain and draw."""
    import nutpie.compiled_pyfunc  # which is slow to load, and seldom needed

    evaluate, size = density.marginal_with_gradient(), density.size
    model = nutpie.compiled_pyfunc.from_pyfunc(
        size,
        lambda: evaluate,
        lambda *_: lambda v: {"v": v.copy()},
        [np.dtype(float)],
        [(size,)],
        ["v"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-1, 1, size),
    )
    options = {"tune": _TUNING, "target_accept": _TARGET_ACCEPT, "seed": int(rng.integers(2**31))}
    tree = nutpie.sample(
        model, draws=length, chains=_CHAINS, cores=1, progress_bar=False, **options
    )
    stats = tree["sample_stats"]
    return tree["posterior"]["v"].values, stats["logp"].values, stats["diverging"].values
