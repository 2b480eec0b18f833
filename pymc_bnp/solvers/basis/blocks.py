"""The conditional of a basis whose features fall into many blocks and a small border.

Groups do not meet in a row, so each is a block, and the terms that they share are the border.
Smooths of unrelated inputs are nearly such blocks too. The border comes first in the map, with the
blocks eliminated by a Schur complement that is found at the mode. Each block then follows exactly,
given the border.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from pymc_bnp.bridge.linking import Held
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.numerics.conjugate import GaussianPosterior
from pymc_bnp.processes.grouped import copies_of
from pymc_bnp.solvers.basis.block_transform import BlockDiagonal, BlockTransform
from pymc_bnp.solvers.basis.conditional import INFORMED, BasisConditional, most_coupled
from pymc_bnp.solvers.basis.design import as_dense, has_many_groups
from pymc_bnp.solvers.basis.low_rank import LowRankConditional
from pymc_bnp.solvers.conditional import Centre, Conditional, State
from pymc_bnp.solvers.quadratic import Quadratic

BORDER = -1  # the label of a feature that is in no block
_SMALL_BLOCK, _SMALL_BORDER = 64, 300  # features
_FEW_GROUPS, _FEW_COUPLED = 12, 24
_SMALL_HEAD = 120  # features that are informed at the mode: one dense factor serves them fastest
_USUAL_HEAD = 250  # features, where terms may stand in for each other
_COUPLED = 0.3  # a canonical correlation between two terms' coefficients
_DEVIATIONS = 12


def basis_conditional(bases: Sequence[Any], quadratic: Quadratic, centre: Any) -> Conditional:
    """Return the conditional that suits these terms. Only many groups use the `centre`."""
    terms = np.repeat(np.arange(len(bases)), [basis.size for basis in bases])
    if not has_many_groups(bases):
        return SumConditional(quadratic, terms)
    if centre is None:
        return _DenseGroups(quadratic, bases)
    are_few = max(copies_of(basis).count for basis in bases) <= _FEW_COUPLED
    if are_few and not sparse.issparse(quadratic.hessian):
        return CoupledConditional(quadratic, terms)
    labels = _by_group(bases, sparse.csr_array(quadratic.hessian))
    return BlockConditional(quadratic, labels, _state_at(centre))


def _state_at(centre: Centre) -> State:
    return centre.factor_at(centre.conditioning), centre.conditioning


def _by_group(bases: Sequence[Any], hessian: sparse.csr_array) -> Array:
    """Label the blocks. A term joins those of the finest grouping, if that leaves them small.

    Otherwise it is in the border or, if that would grow large, it has blocks of its own.
    """
    ends, terms = np.cumsum([basis.size for basis in bases]), [*map(copies_of, bases)]
    labels = np.full(ends[-1], BORDER)
    for i in sorted(range(len(terms)), key=lambda i: -terms[i].count):
        if terms[i].count == 1:
            break
        own, width = np.arange(ends[i] - terms[i].size, ends[i]), terms[i].basis.size
        earlier, apart = np.flatnonzero(labels != BORDER), labels.copy()
        apart[own] = labels.max() + 1 + np.arange(len(own)) // width
        links = hessian[own][:, earlier].tocoo()
        ends_of_links = apart[own[links.row]], apart[earlier[links.col]]
        graph = sparse.coo_array((np.ones(links.nnz), ends_of_links), (apart.max() + 1,) * 2)
        joined = np.where(apart == BORDER, BORDER, connected_components(graph)[1][apart])
        before, after = (
            np.bincount(one[one != BORDER], minlength=1).max() for one in (labels, joined)
        )
        if after <= max(2 * (before + width), _SMALL_BLOCK):
            labels = joined
        elif terms[i].size > _SMALL_BORDER and terms[i].count > _FEW_GROUPS:
            labels = apart
    return labels


class _DenseGroups(BasisConditional):
    """An exact quadratic is never refitted, so its blocks are eliminated only at the final mode."""

    def __init__(self, quadratic: Quadratic, bases: Sequence[Any]) -> None:
        super().__init__(quadratic)
        self.bases = bases

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        quadratic = replace(self.quadratic, hessian=sparse.csr_array(self.quadratic.hessian))
        labels = _by_group(self.bases, quadratic.hessian)
        return BlockConditional(quadratic, labels, mode).final(states, mode)


class SumConditional(BasisConditional):
    """The sampler factorises terms one by one, where they are many and hardly trade off."""

    def __init__(self, quadratic: Quadratic, terms: Array) -> None:
        super().__init__(quadratic)
        self.terms = terms  # of each feature

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        reached = [*states()]
        head = np.flatnonzero(self.reach([mode, *reached]) >= INFORMED)
        if np.sum(self.reach([mode]) >= INFORMED) > _SMALL_HEAD and self.terms.max() > 1:
            labels = self._clusters(head, mode)
            largest = np.bincount(labels[head]).argmax()
            if np.mean(labels[head] == largest) < 0.6:
                labels[labels == largest] = BORDER
                return BlockConditional(self.quadratic, labels, mode).final(lambda: reached, mode)
        return super().final(lambda: reached, mode)

    def _large_head(self, information: Array, mode: State) -> Array:
        """One term's features in its rare states must not displace another's usual ones."""
        found, usual = super()._large_head(information, mode), self.reach([mode])
        if self.terms.max() > 1:
            found |= self._most_coupled(usual, _USUAL_HEAD) & (usual >= INFORMED)
        return found

    def _clusters(self, head: Array, mode: State) -> Array:
        """Give terms one label if they are coupled, directly or through others."""
        scales = np.exp(mode[0]) * np.sqrt(self.quadratic.precision(mode[1]))
        hessian, rows = self.quadratic.hessian, {}
        for term in np.unique(self.terms[head]):
            own = head[self.terms[head] == term]
            posterior = GaussianPosterior.of(hessian[np.ix_(own, own)], 0 * own, scales[own])
            rows[term] = own, scales[own, None] * posterior.deviations(np.eye(len(own)))
        links = np.zeros((self.terms.max() + 1,) * 2)
        for (a, (first, left)), (b, (second, right)) in combinations(rows.items(), 2):
            coupling = np.nan_to_num(left.T @ hessian[np.ix_(first, second)] @ right, nan=1.0)
            links[a, b] = np.linalg.norm(coupling, 2) > _COUPLED
        return connected_components(links)[1][self.terms]


class CoupledConditional(SumConditional):
    """A few groups that the likelihood couples, as a softmax does its classes, are no blocks."""

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        reached = [*states()]
        found = LowRankConditional.if_possible(self.quadratic, self.reach([mode, *reached]))
        return found or super().final(lambda: reached, mode)


class _System:
    """The blocks' precision I + diag(t) H diag(t), and the border's once they are eliminated."""

    def __init__(self, hessian: Any, labels: Array, t: Array) -> None:
        self.hessian, self.is_inside, self.t = hessian, labels != BORDER, t
        entries = sparse.coo_array(hessian)
        kept = self.is_inside[entries.row] & self.is_inside[entries.col]
        places = entries.row[kept], entries.col[kept]
        self.inside = sparse.coo_array((entries.data[kept], places), entries.shape)
        self.blocks = BlockDiagonal.of(self.inside, labels)
        self._solve_blocks = self.blocks.solver(t[:, 0])

        self.upper = as_dense(hessian[np.flatnonzero(~self.is_inside)])  # the border's rows
        self.to_border = self.responses(self.upper.T)
        schur = self.upper[:, ~self.is_inside] - self.upper @ self.to_border
        if not np.isfinite(schur).all():
            raise FloatingPointError("The blocks cannot be eliminated at these hyperparameters.")
        # Where the groups can take a feature over, rounding may leave its curvature negative.
        values, vectors = np.linalg.eigh((schur + schur.T) / 2)
        self.schur = (vectors * values.clip(0)) @ vectors.T

    def responses(self, linear: Array) -> Array:
        """Return the mean of the blocks' weights for each column of linear terms."""
        t, right = self.t, self.t * linear * self.is_inside[:, None]
        if not (self.blocks.dropped.nnz and right.size):
            return t * self._solve_blocks(right)
        hessian, sizes = self.inside.tocsr(), np.linalg.norm(right, axis=0).clip(1e-150)

        def operator(function: Callable[[Array], Array]) -> LinearOperator:
            shape = (right.size,) * 2
            return LinearOperator(shape, lambda x: function(x.reshape(right.shape)), dtype=float)

        precision = operator(lambda x: x + t * (hessian @ (t * x)))
        options = {"rtol": 1e-10, "maxiter": 300, "M": operator(self._solve_blocks)}
        found, _ = cg(precision, (right / sizes).ravel(), **options)
        return t * found.reshape(right.shape) * sizes


class BlockConditional(BasisConditional):
    """Entries between two blocks, as of crossed groups, count in the mean and not in the spread."""

    def __init__(self, quadratic: Quadratic, labels: Array, state: State) -> None:
        self.labels, self.at_border = labels, np.flatnonzero(labels == BORDER)
        self.followed = np.arange(len(self.at_border))  # the border's weights that blocks follow
        self._systems = Memo()
        reduced = self._eliminate(quadratic, state)
        self.border = BasisConditional(reduced) if len(self.at_border) else None
        self.blocks = BlockTransform(Held(self._packer(self._system.blocks)))

    def update(self, quadratic: Quadratic, centre: Centre) -> None:
        reduced = self._eliminate(quadratic, _state_at(centre))
        if self.border:
            self.border.update(reduced, centre)
        self.blocks.held.rebuild(self._packer(self._system.blocks))

    def _eliminate(self, quadratic: Quadratic, state: State) -> Quadratic:
        """Find how the blocks' mean follows δ and the border, and return the border's quadratic."""
        self.quadratic, border = quadratic, self.at_border
        t = np.exp(state[0])[:, None] * np.sqrt(quadratic.precision(state[1]))
        # The pilot often changes only the linear terms.
        key = id(quadratic.hessian), t.astype(np.float32)
        self._system = self._systems.get(key, lambda: _System(quadratic.hessian, self.labels, t))
        system = self._system
        self._own_responses = system.responses(quadratic.linear.T)
        linear = quadratic.linear[:, border] - (system.upper @ self._own_responses).T
        return Quadratic(system.schur, linear, quadratic.log_precision)

    def _packer(self, diagonal: BlockDiagonal) -> Callable:
        """Correct the linear terms for what is dropped, which keeps the mean at the mode."""
        system, followed = self._system, self.followed
        linear = np.vstack([self.quadratic.linear, -system.upper[followed]])
        if diagonal.dropped.nnz:
            responses = np.c_[self._own_responses, -system.to_border[:, followed]]
            linear -= (diagonal.dropped @ responses).T
        log_precision = np.r_[self.quadratic.log_precision, np.zeros(len(followed))]
        return partial(diagonal.packed, linear, log_precision)

    def final(self, states: Callable[[], Sequence[State]], mode: State) -> Conditional:
        reached, border, final = [*states()], self.at_border, copy(self)
        information = self.reach([mode, *reached])
        alone = self.labels.max() + 1 + np.arange(len(self.labels))
        scales = sparse.diags_array(1 / self.quadratic.diagonal.clip(1e-150))
        squares = scales @ self._system.inside.power(2) @ scales
        is_kept = most_coupled(information, squares, self.labels, _SMALL_BLOCK)
        is_kept = is_kept & (information >= INFORMED) | (self.labels == BORDER)
        labels = np.where(is_kept, self.labels, alone)
        final.followed = np.flatnonzero(information[border] >= INFORMED / 10)
        final.blocks = BlockTransform(
            Held(final._packer(BlockDiagonal.of(self._system.inside, labels)))
        )
        if self.border:
            own = [(factor[border], conditioning) for factor, conditioning in (mode, *reached)]
            final.border = self.border.final(lambda: own[1:], own[0])  # type: ignore[assignment]
        del final._system, final._systems, final._own_responses
        return final

    def _with_border(self, u: Tensor, log_scales: Tensor, conditioning: list[Tensor]) -> Tensor:
        return pt.concatenate([conditioning[0], (pt.exp(log_scales) * u)[self.followed]])

    def unwhiten(
        self, z: Tensor, factor: Tensor, conditioning: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        if not self.border:
            return self.blocks(z, factor, *conditioning)[:2]
        own = factor[self.at_border]
        u, log_det = self.border.unwhiten(z[self.at_border], own, conditioning)
        given = self._with_border(u, own, conditioning)
        whole, more = self.blocks(z[self.at_border].set(u), factor, given)[:2]
        return whole, log_det + more

    def whiten(self, u: Tensor, factor: Tensor, conditioning: list[Tensor]) -> Tensor:
        own = u[self.at_border], factor[self.at_border], conditioning
        z = self.blocks.inverse(u, factor, self._with_border(*own))
        return z[self.at_border].set(self.border.whiten(*own)) if self.border else z

    def deviations(self, factor: Array, conditioning: Array) -> Array:
        border, scales = self.at_border, np.exp(factor)
        normals = np.random.default_rng(1).standard_normal((_DEVIATIONS, len(factor)))
        if self.border:
            weights = self.border.deviations(factor[border], conditioning)
            normals[:, border] = weights.T[:_DEVIATIONS] / scales[border].clip(1e-300)
        mean, *draws = (
            self.blocks.run(z, factor, np.r_[conditioning, (scales * z)[border]])[0]
            for z in (0 * factor, *normals)
        )
        return (scales * (draws - mean)).T
