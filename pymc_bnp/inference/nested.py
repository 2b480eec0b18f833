"""Draws from a nested Laplace approximation, corrected by importance sampling where that works.

Each draw is weighed by the model's own joint density, over that of the proposal for the other
variables and of the Gaussian for the coefficients. So one Pareto k answers for both.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from arviz_stats.base import array_stats

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.importance import Batch, Proposal, Weighted, adapt, gather
from pymc_bnp.inference.marginal import NestedDensity

_MOST_PROPOSED = 40  # variables, beyond which only a Markov chain serves
_EFFECTIVE_SHARE, _LEAST_EFFECTIVE = 0.4, 200  # of the draws
_FEWEST_WEIGHTS = 1000  # from which to judge a correction
# When the joint weights fail, the proposal is to blame unless its own are as good as this.
_BLAMELESS_K = 0.5
_PAIRS, _SLIGHT_SHIFT = 24, 0.05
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
    has_mixed: bool = True  # unless a Markov chain was run, and failed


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
        return gather(lambda size: proposal.weighted(density.log_marginal, size, rng), wanted, 0)

    if not density.fitted:
        return _resampled(density, one, count, rng) if (one := marginal()).is_reliable() else None
    shift = _mean_shift(density, trial.rows[trial.resample(_PAIRS, rng)], rng)
    weigh = _weigher(density, shift, rng)
    joint = gather(lambda size: weigh(*proposal.draw(size, rng)), wanted, _FEWEST_WEIGHTS)
    if joint.is_reliable():
        return _resampled(density, joint, count, rng)
    if not (alone := marginal()).is_reliable(_BLAMELESS_K):
        return None
    return _uncorrected(density, alone.rows[alone.resample(count, rng)], shift, joint, rng)


def _from_chain(density: NestedDensity, count: int, rng: np.random.Generator) -> NestedDraws:
    length = -(-max(count, _FEWEST_WEIGHTS) // _CHAINS)
    v, log_marginal, diverging = _run_nuts(density, length, rng)
    least = array_stats.ess(v, chain_axis=0, draw_axis=1).min()
    has_mixed = bool(diverging.mean() <= _MOST_DIVERGENT and least >= _LEAST_CHAIN_ESS)

    sample = even = Weighted(v.reshape(-1, density.size), np.zeros(diverging.size))
    if density.fitted:
        shift = _mean_shift(density, even.rows[even.resample(_PAIRS, rng)], rng)
        sample = Weighted(*_weigher(density, shift, rng)(even.rows, log_marginal.ravel()))
    if sample.is_reliable():
        found = _resampled(density, sample, count, rng)
    else:
        found = _uncorrected(density, even.rows[even.resample(count, rng)], shift, sample, rng)
    return replace(found, diverging=np.resize(diverging, count), has_mixed=has_mixed)


def _resampled(
    density: NestedDensity, sample: Weighted, count: int, rng: np.random.Generator
) -> NestedDraws:
    v, u = np.hsplit(sample.rows[sample.resample(count, rng)], [density.size])
    return NestedDraws(v, u, sample.pareto_k, sample.efficiency, True, np.zeros(count, bool))


def _uncorrected(
    density: NestedDensity, v: Array, shift: Array, failed: Weighted, rng: np.random.Generator
) -> NestedDraws:
    u = density.coefficients(v, shift + rng.standard_normal((len(v), density.fitted)))
    return NestedDraws(v, u, failed.pareto_k, failed.efficiency, False, np.zeros(len(v), bool))


def _weigher(
    density: NestedDensity, shift: Array, rng: np.random.Generator
) -> Callable[[Array, Array], Batch]:
    """Return a function that adds u to rows of v, and weighs both, from v's log proposal density."""

    def weigh(rows: Array, log_proposal: Array) -> Batch:
        joined, logs = np.empty((len(rows), density.size + density.fitted)), -log_proposal
        for i, v in enumerate(rows):
            z = rng.standard_normal(density.fitted)
            log_density, u = density.joint(v, shift + z)
            joined[i, : density.size], joined[i, density.size :] = v, u
            logs[i] += log_density + z @ z / 2
        return joined, logs

    return weigh


def _mean_shift(density: NestedDensity, rows: Array, rng: np.random.Generator) -> Array:
    """Return how far the mean of z is from its mode, by a Newton step on the mean log density.

    Under a skewed likelihood that gap is most of the weights' variance.
    """
    normals = rng.standard_normal((len(rows), density.fitted))
    points = [(v, sign * z) for v, z in zip(rows, normals, strict=True) for sign in (1, -1)]
    logs, slopes = zip(*(density.joint_with_gradient(*point) for point in points), strict=True)
    shift = np.mean(slopes, axis=0)
    for step in 0.5 ** np.arange(5)[:, None] * shift:
        if shift @ shift < _SLIGHT_SHIFT:
            return shift
        if sum(density.joint(v, z + step)[0] for v, z in points) > sum(logs):
            return step
    return 0 * shift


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
