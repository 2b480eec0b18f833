"""The Laplace approximation to a model's density, with the coefficients integrated out."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import clone_replace

from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.inference.blocks import Block, FittedBlock, find_blocks
from pymc_bnp.inference.curvature import (
    Gradient,
    StackedDesign,
    Taylor,
    couples_rows,
    differentiate,
)
from pymc_bnp.inference.snapshot import Snapshot
from pymc_bnp.numerics.newton import NewtonStep, maximize
from pymc_bnp.solvers.conditional import Centre

_CONVERGED = 1e-3  # nats that a Newton step gains, a twentieth of a standard deviation away
_SLACK = 1e-2  # nats that a step may lose, since some conditionals only approximate the mode
_REMEMBERED = 8  # points, since a search comes back to its best
_PRECISION_PARAMETERS = 12
_TAIL = 2.0  # posterior deviations, as a multiple of the Laplace approximation's


class NotFiniteError(ArithmeticError):
    """The density or its gradient is not finite where the pilot needs it."""


# What a point far from any mode can raise, such as a failed factorisation or a parameter check.
TRIAL_ERRORS = (ArithmeticError, ValueError)


class Laplace:
    """The density at z = 0 under the present transports, as a function of the other variables.

    That `objective` is the marginal density where a quadratic is exact. Elsewhere it is a cheap
    surrogate about the last `refit`, and `log_evidence` is the value that depends on no history.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        exact, self.fitted = find_blocks(snapshot)
        self.blocks: list[Block] = [*exact, *self.fitted]
        self.hyperparameters = snapshot.mask(snapshot.read_by(*(b.factor for b in self.blocks)))
        self.seconds = 0.0  # that the last value of the density took
        self._centre: Any = None  # the point of the last refit
        stand_ins = snapshot.stand_ins

        # First the density with f as an input, where its quadratic is yet to be fitted.
        covered = {name for block in self.blocks for name in block.columns}
        replacements = {
            stand_ins[rv.name]: pt.constant(snapshot.initial[rv.name])
            for rv in snapshot.coefficients
            if rv.name not in covered
        }
        for block in self.fitted:
            for copies, stand_in in zip(block.readouts, block.inputs, strict=True):
                replacements |= dict.fromkeys(copies, stand_in)
        coefficients, self._log_det = self._at_mode(exact)
        logp = clone_replace(snapshot.logp, replacements | coefficients) + self._log_det
        self._given_f = rewrite_pregrad(clone_replace(logp))
        self.factors = snapshot.function([block.factor for block in self.blocks])
        self.start = self._first_fit() if self.fitted else snapshot.start

        coefficients, log_det = self._at_mode(self.fitted)
        # Laplace's method gives each coefficient a factor √(2π).
        log_det += np.float64(sum(block.size for block in self.blocks) * np.log(2 * np.pi) / 2)
        log_density = self.density_at(coefficients) + log_det
        # Unless its copies of the factor and the transport merge, each gets a gradient of its own.
        # A transport of constants alone would be folded, and miss the next refit.
        if self.fitted and all(snapshot.read_by(b.factor, *b.conditioning) for b in self.fitted):
            log_density = rewrite_pregrad(clone_replace(log_density))
        self.log_density = log_density
        self._evaluate = snapshot.function([log_density, snapshot.gradient(log_density)])
        self._last = Memo(_REMEMBERED)
        self.objective = snapshot.objective(self._objective)
        self.modes = snapshot.function([self._mode(block)[0] for block in self.blocks])

    def density_at(self, coefficients: dict[Tensor, Tensor]) -> Tensor:
        """Return the log density at the fitted blocks' coefficients, the others integrated out."""
        readouts = {
            stand_in: clone_replace(copies[0], coefficients)
            for block in self.fitted
            for copies, stand_in in zip(block.readouts, block.inputs, strict=True)
        }
        return clone_replace(self._given_f, coefficients | readouts)

    def _objective(self, point: Array) -> tuple[float, Array]:
        def timed() -> tuple[float, Array]:
            start, found = time.perf_counter(), guarded(self._evaluate, point)
            self.seconds = time.perf_counter() - start
            return found

        return self._last.get((point,), timed)

    def _mode(self, block: Block) -> tuple[Tensor, Tensor]:
        return block.conditional.unwhiten(
            pt.constant(np.zeros(block.size)), block.factor, block.conditioning
        )

    def _at_mode(self, blocks: list) -> tuple[dict[Tensor, Tensor], Tensor]:
        coefficients, total = {}, pt.constant(np.zeros(()))
        for block in blocks:
            u, log_det = self._mode(block)
            total += log_det
            for name, columns in block.columns.items():
                coefficients[self.snapshot.stand_ins[name]] = u[columns].astype(
                    self.snapshot.stand_ins[name].dtype
                )
        return coefficients, total

    def _first_fit(self) -> Array:
        """Fit the other variables with f at zero, and expand the likelihood there."""
        snapshot = self.snapshot
        inputs = [stand_in for block in self.fitted for stand_in in block.inputs]
        coefficients = [snapshot.stand_ins[name] for block in self.fitted for name in block.columns]
        slopes = [
            pt.concatenate(pt.grad(self._given_f, block.inputs, disconnected_inputs="ignore"))
            for block in self.fitted
        ]
        for block, slope in zip(self.fitted, slopes, strict=True):
            count = snapshot.mask(snapshot.read_by(block.factor)).sum()
            is_followed = count <= block.expansion.most_conditioning or not block.design.is_linear
            own = [block.factor] if is_followed else []
            block.follow(snapshot, snapshot.read_by(*_without_shapes([slope]), *own))
        extra = [*inputs, *coefficients]
        self._slopes = snapshot.function(slopes, extra)
        self._log_density = snapshot.function(
            [self._given_f, snapshot.gradient(self._given_f)], extra
        )
        self._u = [np.zeros(block.size) for block in self.fitted]
        self._weights = [np.zeros(block.size) for block in self.fitted]
        self._factors = self.factors(snapshot.start)[-len(self.fitted) :]  # of those weights

        arguments = self._arguments(self._weights, self._u)
        objective = snapshot.objective(lambda point: guarded(self._log_density, point, *arguments))
        point, log_density = snapshot.start, objective.evaluate(snapshot.start)[0]
        if not np.isfinite(log_density):
            raise NotFiniteError
        for _ in range(8):
            sizes, before = objective.step_sizes(point), log_density
            point, log_density = objective.maximize(point, sizes, ~self.hyperparameters, 20)
            if log_density < before + 1:
                break
        for i, block in enumerate(self.fitted):
            if any(op.by_output for op in block.operations):
                f = block.design.values(self._weights[i], self._factors[i])
                at = point[block.conditioning_positions]
                if couples_rows(self._gradient(i, point), block.design, f, at):
                    block.design = block.by_output()
        self._expand(point, sizes)
        return point

    def _arguments(self, weights: list[Array], u: list[Array]) -> list[Array]:
        each = zip((block.design for block in self.fitted), weights, self._factors, strict=True)
        f = [part for design, *at in each for part in design.split(design.values(*at))]
        pairs = zip(self.fitted, u, strict=True)
        return f + [one[columns] for block, one in pairs for columns in block.columns.values()]

    def _expand(self, point: Array, sizes: Array, is_passing: bool = False) -> None:
        for i, block in enumerate(self.fitted):
            where, gradient = block.conditioning_positions, self._gradient(i, point)
            at = self._weights[i], self._factors[i], point[where], sizes[where]
            block.taylor = Taylor.expand(gradient, block.design, *at)
            factor_at = partial(self._factor_at, block, point)
            root = partial(self._covariance_root, where, point, sizes)
            block.centre = Centre(at[0], *at[2:], factor_at, root, is_passing)
            self._adopt(
                block, block.quadratic.log_precision[1:] if block.quadratic else 0.0 * where
            )

    def _adopt(self, block: FittedBlock, log_precision: Array) -> None:
        quadratic = block.taylor.quadratic(log_precision)
        if not (np.isfinite(quadratic.hessian.sum()) and np.isfinite(quadratic.linear).all()):
            raise NotFiniteError
        block.quadratic, self._last = quadratic, Memo(_REMEMBERED)
        if block.conditional is None:
            block.conditional = block.expansion.conditional(quadratic, block.centre)
        else:
            block.conditional.update(quadratic, block.centre)

    def _factor_at(self, block: FittedBlock, point: Array, conditioning: Array) -> Array:
        at = point.copy()
        at[block.conditioning_positions] = conditioning
        return self.factors(at)[self.blocks.index(block)]

    def _covariance_root(self, where: Array, point: Array, sizes: Array) -> Array:
        is_free = (self.hyperparameters | self.snapshot.is_logarithmic)[where]
        root = np.zeros((len(where), is_free.sum()))
        root[is_free] = self.objective.covariance_root(point, where[is_free], sizes)
        return root

    def _gradient(self, index: int, point: Array) -> Gradient:
        """Return one block's gradient in f, as a function of f and its conditioning parameters."""
        first = sum(len(block.inputs) for block in self.fitted[:index])
        own, block = slice(first, first + len(self.fitted[index].inputs)), self.fitted[index]
        fixed, moved = self._arguments(self._weights, self._u), Memo()
        centre = point[block.conditioning_positions]
        follows = self._centre is not None and not block.has_basis
        follows &= any(other.has_basis for other in self.fitted)

        def shift(conditioning: Array) -> Array:
            """A design that is not linear moves f with the prior's factor."""
            factor = self._factor_at(block, point, conditioning)
            return block.design.values(self._weights[index], factor) - np.concatenate(fixed[own])

        def slope(f: Array, conditioning: Array) -> Array:
            if not (block.design.is_linear or np.array_equal(conditioning, centre)):
                f = f + shift(conditioning)
            at = point.copy()
            at[block.conditioning_positions] = conditioning
            arguments = list(moved.get((at,), lambda: self._offset(at)) if follows else fixed)
            arguments[own] = block.design.split(f)
            return self._slopes(at, *arguments)[index]

        return slope

    def _offset(self, point: Array) -> list[Array]:
        """Return the arguments once the functions on a basis have moved to their mode here.

        They offset an intercept, so a function in another block must not feel it or offset it too.
        """
        own = slice(-len(self.fitted), None)

        def at_mode(at: Array) -> list[Array]:
            states = zip(self.fitted, self.modes(at)[own], self.factors(at)[own], strict=True)
            return [
                b.expansion.weights(u, factor) if b.has_basis else 0 * u for b, u, factor in states
            ]

        moves = zip(self._weights, at_mode(point), at_mode(self._centre), strict=True)
        return self._arguments([w + new - old for w, new, old in moves], self._u)

    def refit(self, point: Array, sizes: Array) -> None:
        """Move the expansion to the mode of f at `point`, by damped Newton steps."""
        if not self.fitted:
            return
        self._centre, factors = point, self.factors(point)[-len(self.fitted) :]
        self._factors = factors
        ends = np.cumsum([block.size for block in self.fitted])[:-1]

        def state(joined: Array) -> tuple[list[Array], list[Array]]:
            u = np.split(joined, ends)
            pairs = zip(self.fitted, u, factors, strict=True)
            return [block.expansion.weights(*pair) for block, *pair in pairs], u

        def log_density(u: Array) -> float:
            return guarded(self._log_density, point, *self._arguments(*state(u)))[0]

        def mode() -> Array:
            return np.concatenate(self.modes(point)[-len(self.fitted) :])

        def step_at(u: Array) -> NewtonStep:
            self._weights, self._u = state(u)
            self._expand(point, sizes, is_passing=True)
            return NewtonStep(log_density, mode())

        # The last coefficients mean another f under new hyperparameters, so start from the best
        # of them, zero, and what the last quadratic predicts.
        last = np.concatenate(self._u)
        start = max([mode(), last, 0 * last], key=log_density)
        maximize(step_at, start, _CONVERGED, slack=_SLACK)
        for i in range(len(self.fitted)):
            self._follow_precision(i, point, sizes)

    def log_evidence(self, point: Array, sizes: Array | None = None) -> float:
        """Return the approximate log density of the other variables, whatever was fitted before."""
        self.refit(point, self.objective.step_sizes(point) if sizes is None else sizes)
        return self.objective.evaluate(point)[0]

    def about_mode(
        self, block: FittedBlock, point: Array
    ) -> tuple[Gradient, Array, StackedDesign, Array]:
        """Return the likelihood's gradient, and f, its tangent and the factor of the last refit."""
        index = self.fitted.index(block)
        at, design = (self._weights[index], self._factors[index]), block.design
        return self._gradient(index, point), design.values(*at), design.tangent(*at), at[1]

    def scores(self, block: FittedBlock, name: str, point: Array) -> list[Array]:
        """Return the log-likelihood's gradient at the mode of f, for each readout of a function."""
        design, (gradient, f, *_) = block.design, self.about_mode(block, point)
        slope = gradient(f, point[block.conditioning_positions])
        pairs = zip((design.unsplit or design).columns, design.split(slope), strict=True)
        return [part for columns, part in pairs if columns == block.columns[name]]

    def derivatives(self, block: FittedBlock, point: Array) -> tuple[Array, Array]:
        """Return the score and the curvature at the mode of f, where rows are independent."""
        gradient, f, *_ = self.about_mode(block, point)
        slope, curvature = differentiate(gradient, f, point[block.conditioning_positions])
        return slope, curvature(np.ones(len(f)))

    def average_hessian(self, point: Array, sizes: Array) -> None:
        """Fit the Hessian to the whole posterior, where that at the mode would serve it badly.

        Where one function sets another's noise, a few rows form a funnel that no fixed quadratic
        removes. Steps that suit its neck are a little slow elsewhere, but do not diverge. A design
        that is not linear gives the tangent that suits the posterior's spread.
        """
        factors = self.factors(point)[len(self.blocks) - len(self.fitted) :]
        for i, (block, factor) in enumerate(zip(self.fitted, factors, strict=True)):
            if (is_shared := len(block.columns) > 1) or not block.design.is_linear:
                where, mode = block.conditioning_positions, self._weights[i]
                deviations = block.conditional.deviations(factor, point[where])
                far = _TAIL * deviations.T
                around = [*(mode + far), *(mode - far)] if is_shared else []
                at = mode, factor, point[where], sizes[where]
                block.taylor = Taylor.expand(
                    self._gradient(i, point), block.design, *at, around, deviations
                )
                self._adopt(block, block.quadratic.log_precision[1:])

    def excess_curvature(self, point: Array) -> float:
        """Return the most that a likelihood's curvature over the posterior is, by that at the mode.

        It is large where outcomes are all but separated, and bound a basis's f on one side only.
        """
        found = 1.0
        for i, block in enumerate(self.fitted):
            design, at = block.design, point[block.conditioning_positions]
            if block.has_basis and design.is_linear and (block.taylor.is_by_row or design.unsplit):
                gradient = self._gradient(i, point)
                f = design.values(self._weights[i], self._factors[i])
                moves = design.apply(block.conditional.deviations(self._factors[i], at)).T
                _, curvature = differentiate(gradient, f, at)
                secants = [one @ (gradient(f - one, at) - gradient(f + one, at)) for one in moves]
                tangents = [2 * one @ curvature(one) for one in moves]
                found = np.fmax(found, np.median(np.divide(secants, tangents)))
        return float(found)

    @property
    def is_linear(self) -> bool:
        """Whether every function is linear in its weights."""
        return all(block.design.is_linear for block in self.fitted)

    def unfollow_hyperparameters(self) -> None:
        """Hold the precision until the next refit. Far from a mode, its trend invents peaks."""
        for block in self.fitted:
            is_other = ~self.hyperparameters[block.conditioning_positions]
            self._adopt(block, block.quadratic.log_precision[1:] * is_other)

    def _follow_precision(self, index: int, point: Array, sizes: Array) -> None:
        """Measure how each conditioning parameter scales the curvature over the posterior of f.

        A noise level scales it directly. A prior's scale does so through f, which saturates a
        probability. An intercept does not, since f offsets it.
        """
        block, own = self.fitted[index], index - len(self.fitted)
        where, design = block.conditioning_positions, block.design
        factor = self._factors[index]
        deviations = block.conditional.deviations(factor, point[where])
        draws = design.tangent(self._weights[index], factor).apply(deviations)
        probes = [np.sqrt(np.mean(draws**2, axis=1))] if block.taylor.is_by_row else draws.T[:6]

        def mean_curvature(at: Array) -> float:
            there = self.factors(at)[own]
            f = design.values(block.expansion.weights(self.modes(at)[own], there), there)
            _, curvature = differentiate(self._gradient(index, at), f, at[where])
            return sum(probe @ curvature(probe) for probe in probes)

        base, slopes = mean_curvature(point), np.zeros(len(where))
        for i, position in enumerate(where[:_PRECISION_PARAMETERS]):
            step = 0.2 * sizes[position] * (np.arange(len(point)) == position)
            slopes[i] = np.log(mean_curvature(point + step) / base) / step.sum()
        block.centre = replace(block.centre, is_passing=False)
        limit = np.maximum(1 / sizes[where], 3 * self.snapshot.is_logarithmic[where])
        self._adopt(block, np.nan_to_num(slopes, posinf=0, neginf=0).clip(-limit, limit))


def guarded(function: Callable, point: Array, *arguments: Array) -> tuple[float, Array]:
    """Return a log density and its gradient, or −∞ where either fails."""
    try:
        log_density, slope = function(point, *arguments)
    except TRIAL_ERRORS:
        return -np.inf, np.zeros(len(point))
    if np.isfinite(log_density) and np.isfinite(slope).all():
        return float(log_density), slope
    return -np.inf, np.zeros(len(point))


def _without_shapes(graphs: list[Tensor]) -> list[Tensor]:
    """Drop the dependence on variables that only lend a gradient its shape."""
    return rewrite_pregrad(clone_replace(graphs))
