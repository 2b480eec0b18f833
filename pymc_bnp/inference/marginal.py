"""A model's density with its coefficients integrated out, and their Gaussian given the rest."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import truncated_graph_inputs

from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.inference.blocks import Block
from pymc_bnp.inference.laplace import TRIAL_ERRORS
from pymc_bnp.inference.modes import Mode
from pymc_bnp.inference.transport import Fit
from pymc_bnp.solvers.conditional import Conditional

_MOST_WHITENED = 200  # values of the user's variables
_WIDEST_LOG = 2.0
_STEP = 0.01  # of a conditional standard deviation


class NestedDensity:
    """Functions of v, the variables other than coefficients as roughly standard normal numbers.

    The first `placed` entries of v are our own hyperparameters. z, of length `fitted`, is standard
    normal under the Laplace approximation to the coefficients u whose likelihood is not Gaussian.
    """

    def __init__(self, mode: Mode, fit: Fit) -> None:
        self._pilot, self._fit, snapshot = mode.pilot, fit, mode.pilot.snapshot
        is_placed = snapshot.mask(list(fit.placements))
        self.size, self.placed = len(mode.point), int(is_placed.sum())
        self.fitted = sum(block.size for block in self._pilot.laplace.fitted)
        self._v = pt.tensor(dtype="float64", shape=(self.size,))
        self._z = pt.tensor(dtype="float64", shape=(self.fitted,))
        self._variables, self._log_jacobian = self._place(mode.point, is_placed)

    def _place(self, point: Array, is_placed: Array) -> tuple[dict[Tensor, Tensor], Tensor]:
        """Return each stand-in as a graph in v, and the log Jacobian up to a constant."""
        snapshot, placements = self._pilot.snapshot, self._fit.placements
        others = np.flatnonzero(~is_placed)
        unplaced = point[others] + self._whitening(point, others)(self._v[self.placed :])

        @cache
        def place(name: str) -> tuple[Tensor, Tensor]:
            where, is_own = snapshot.positions[name], name in placements
            first, shape = (
                int(np.sum(is_placed[: where[0]] == is_own)),
                snapshot.initial[name].shape,
            )
            source = self._v if is_own else unplaced
            own = source[first : first + len(where)].reshape(shape) if shape else source[first]
            if not is_own:
                return own, pt.constant(0.0)
            value, logs = placements[name].apply(
                own, [place(n)[0] for n in placements[name].leaders]
            )
            return value, logs.sum() if shape else logs

        stand_ins = {name: snapshot.stand_ins[name] for name in snapshot.positions}
        variables = {one: place(name)[0].astype(one.dtype) for name, one in stand_ins.items()}
        return variables, pt.add(np.float64(0), *(place(name)[1] for name in stand_ins))

    def _whitening(self, point: Array, where: Array) -> Callable[[Tensor], Tensor]:
        """Return a root of these coordinates' covariance. Slopes may be all but collinear."""
        objective = self._pilot.objective
        if not 0 < len(where) <= _MOST_WHITENED:
            sizes = objective.step_sizes(point)[where] if len(where) else np.zeros(0)
            return lambda v: sizes * v
        sizes = objective.step_sizes(point, where.tolist())[where]
        steps = _STEP * sizes[:, None] * np.eye(len(point))[where]
        changes = [
            objective.evaluate(point - h)[1] - objective.evaluate(point + h)[1] for h in steps
        ]
        hessian = np.array(changes)[:, where] * sizes / (2 * _STEP)
        floors = objective.is_logarithmic[where] * (sizes / _WIDEST_LOG) ** 2
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2 + np.diag(floors))
        root = sizes[:, None] * (vectors / np.sqrt(np.abs(values).clip(1e-7))) @ vectors.T
        return lambda v: pt.dot(root, v)

    def _in_v(self, graphs: list[Tensor]) -> list[Tensor]:
        return clone_replace(graphs, self._variables)

    @cached_property
    def _log_marginal(self) -> Tensor:
        return self._in_v([self._pilot.laplace.log_density])[0] + self._log_jacobian

    @cached_property
    def _marginal(self) -> Callable:
        return _finite_or_impossible([self._v], [self._log_marginal], [])

    def log_marginal(self, rows: Array) -> Array:
        """Return the Laplace approximation to the log density of each row of v."""
        return np.array([self._marginal(v)[0] if self.size else 0.0 for v in rows])

    def marginal_with_gradient(self) -> Callable:
        """Return that as a function of one v, with its gradient."""
        outputs = [self._log_marginal, pt.grad(self._log_marginal, self._v)]
        return _finite_or_impossible([self._v], outputs, [self.size])

    def _unwhiten(self, blocks: list, z: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Return the coefficients of some blocks, by name, and the log Jacobian."""
        found: dict[str, Tensor] = {}
        total, start = pt.constant(np.zeros(())), 0
        for block in blocks:
            own = pt.specify_shape(z[start : (start := start + block.size)], block.size)
            u, log_det = self._conditional(block).unwhiten(own, block.factor, block.conditioning)
            found |= {name: u[columns] for name, columns in block.columns.items()}
            total += log_det
        return found, total

    def _conditional(self, block: Block) -> Conditional:
        """The pilot's keeps every cross term, but that of a sparse field gives only its mean."""
        field = self._pilot.fields[name := next(iter(block.columns))]
        is_sparse = "sparse" in field.expansion.term_solvers(len(field.process.terms))
        return (self._fit.blocks[name] if is_sparse else block).conditional

    @cached_property
    def _log_joint(self) -> list[Tensor]:
        """The model's own log density of v and z, and u."""
        laplace, stand_ins = self._pilot.laplace, self._pilot.snapshot.stand_ins
        found, log_det = self._unwhiten(laplace.fitted, self._z)
        given = {stand_ins[name]: u.astype(stand_ins[name].dtype) for name, u in found.items()}
        graphs = [laplace.density_at(given) + log_det, pt.concatenate(list(found.values()))]
        log_density, u = self._in_v(graphs)
        return [log_density + self._log_jacobian, u]

    @cached_property
    def joint(self) -> Callable:
        """From v and z, the model's own log density of both, and u."""
        return _finite_or_impossible([self._v, self._z], self._log_joint, [self.fitted])

    @cached_property
    def joint_with_gradient(self) -> Callable:
        """From v and z, that log density and its gradient in z."""
        outputs = [self._log_joint[0], pt.grad(self._log_joint[0], self._z)]
        return _finite_or_impossible([self._v, self._z], outputs, [self.fitted])

    def coefficients(self, rows: Array, z: Array) -> Array:
        """Return u for each row of v and of z."""
        if not self.fitted:
            return z
        evaluate = _staged(self._v, [self._z], self._log_joint[1:])
        return np.array([evaluate(*pair)[0] for pair in zip(rows, z, strict=True)])

    def variables(self, rows: Array, u: Array, rng: np.random.Generator) -> dict[str, Array]:
        """Return the model's variables for each row of v and of u.

        The coefficients that u lacks are drawn here, from their exact Gaussian or their prior.
        """
        snapshot, laplace = self._pilot.snapshot, self._pilot.laplace
        model, exact = snapshot.model, [block for block in laplace.blocks if block.is_exact]
        z, given = pt.dvector(), self._z.type()
        found, _ = self._unwhiten(exact, z)
        normals, start = sum(block.size for block in exact), 0
        for block in laplace.fitted:
            own = given[start : (start := start + block.size)]
            found |= {name: own[columns] for name, columns in block.columns.items()}
        for name, field in snapshot.fields.items():
            if name not in found:
                found[name] = z[normals : (normals := normals + field.expansion.size)]

        others = [rv for rv in model.free_RVs if rv.name not in found]
        free = dict(zip(others, snapshot.translate(others), strict=True))
        free |= {model[name]: one.astype(model[name].dtype) for name, one in found.items()}
        data = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        empty = {  # variables of size zero have no place in a point
            snapshot.stand_ins[rv.name]: pt.constant(snapshot.initial[rv.name])
            for rv in others
            if rv.name not in snapshot.positions
        }
        graphs = [free[rv] for rv in model.free_RVs]
        graphs += clone_replace(list(model.deterministics), free | data)
        evaluate = _staged(self._v, [given, z], clone_replace(graphs, self._variables | empty))
        pairs = zip(rows, u, strict=True)
        draws = (evaluate(*pair, rng.standard_normal(normals)) for pair in pairs)
        names = [one.name for one in (*model.free_RVs, *model.deterministics)]
        return dict(zip(names, map(np.array, zip(*draws, strict=True)), strict=True))


def _staged(v: Tensor, others: list[Tensor], outputs: list[Tensor]) -> Callable:
    """Return a function that keeps what depends on v alone, since resampled draws repeat it."""
    kept = truncated_graph_inputs(outputs, others)
    kept = [one for one in kept if isinstance(one.type, pt.TensorType) and one.owner]
    stand_ins, last = [one.type() for one in kept], Memo()
    first = interpret([v], kept)
    rest = clone_replace(outputs, dict(zip(kept, stand_ins, strict=True)))
    second = interpret([v, *others, *stand_ins], rest)
    return lambda row, *more: second(row, *more, *last.get((row,), lambda: first(row)))


def _finite_or_impossible(
    inputs: list[Tensor], outputs: list[Tensor], sizes: list[int]
) -> Callable:
    """Return a function for a log density and vectors of these sizes, which never fails."""
    evaluate = interpret(inputs, outputs)

    def guarded(*arguments: Array) -> tuple:
        try:
            log_density, *vectors = evaluate(*arguments)
            if np.isfinite(log_density) and all(np.isfinite(one).all() for one in vectors):
                return float(log_density), *vectors
        except TRIAL_ERRORS:
            pass
        return -np.inf, *map(np.zeros, sizes)

    return guarded
