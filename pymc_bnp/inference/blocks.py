"""Groups of coefficients that share one transport."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, applys_between
from scipy.sparse.csgraph import connected_components

from pymc_bnp.bridge.graphs import current, is_data
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.inference.curvature import StackedDesign
from pymc_bnp.inference.gaussian import RegressionRV, has_statistics, statistics
from pymc_bnp.inference.integrated import SeedConditional
from pymc_bnp.inference.snapshot import Snapshot
from pymc_bnp.inference.summed import row_sums_of
from pymc_bnp.inference.tempering import POTENTIAL, RHO
from pymc_bnp.solvers.base import Expansion, NonlinearDesign, Readout
from pymc_bnp.solvers.basis.blocks import basis_conditional
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.conditional import GaussianNoise
from pymc_bnp.solvers.marginalized import Marginalized
from pymc_bnp.solvers.quadratic import Quadratic

_MAX_CONDITIONING = 128


@dataclass(eq=False)
class Block:
    """`factor` and `conditioning` are graphs in the snapshot's stand-ins.

    The conditioning parameters are never coefficients, so the whole model's map is triangular.
    """

    columns: dict[str, slice]  # of each variable's coefficients
    factor: Tensor
    conditioning: list[Tensor] = field(default_factory=list)
    quadratic: Any = None  # a Quadratic, where the conditional is built from one
    conditional: Any = None
    gaussian: list[Tensor] = field(default_factory=list)  # y − mean and sigma, if it is conjugate
    is_exact: ClassVar[bool] = True

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return max(columns.stop for columns in self.columns.values())


@dataclass(eq=False, kw_only=True)
class FittedBlock(Block):
    """A block whose quadratic the pilot must fit, at its `readouts` of f."""

    is_exact: ClassVar[bool] = False
    expansion: Expansion  # of all its members
    design: StackedDesign
    readouts: list[list[Tensor]]  # for each design, the copies of its result in the density
    inputs: list[Tensor]  # and a stand-in for them
    operations: list[Readout]  # of which the designs are
    taylor: Any = None
    centre: Any = None  # where `taylor` was expanded
    conditioning_positions: Array = field(default_factory=lambda: np.zeros(0, dtype=int))

    @property
    def has_basis(self) -> bool:
        """Whether its functions are on a basis, and so hold all that they meet in a likelihood."""
        return isinstance(self.expansion, BasisExpansion)

    def by_output(self) -> StackedDesign:
        """Return the design with one for each output, so that a row's outputs may be coupled."""
        whole, pairs = self.design, []
        for op, design, own in zip(self.operations, whole.designs, whole.columns, strict=True):
            each = op.by_output() if op.by_output else [(design, slice(None))]
            pairs += [(one, np.arange(whole.size)[own][columns]) for one, columns in each]
        designs, columns = zip(*pairs, strict=True)
        # Vecchia's transport reads only the diagonal, so Newton's steps must too.
        is_diagonal = getattr(self.expansion, "rest", self.expansion).solver_name == "vecchia"
        return StackedDesign(
            designs, columns, whole.size, unsplit=whole, keeps_cross_terms=not is_diagonal
        )

    def follow(self, snapshot: Snapshot, names: list[str]) -> None:
        """Condition the quadratic on these variables, smallest first, up to a limit."""
        names = [name for name in names if name in snapshot.positions]
        names.sort(key=lambda name: len(snapshot.positions[name]))
        sizes = np.cumsum([len(snapshot.positions[name]) for name in names])
        names = names[: np.searchsorted(sizes, _MAX_CONDITIONING, side="right")]
        positions = [snapshot.positions[name] for name in names]
        self.conditioning_positions = np.concatenate([self.conditioning_positions[:0], *positions])
        self.conditioning = [_vector([snapshot.stand_ins[name] for name in names])]


def _vector(parts: list[Tensor]) -> Tensor:
    if all(part.ndim == 0 for part in parts):
        return pt.stack(parts).astype("float64") if parts else pt.constant(np.zeros(0))
    return pt.concatenate([part.ravel() for part in parts]).astype("float64")


def find_blocks(snapshot: Snapshot) -> tuple[list[Block], list[FittedBlock]]:
    """Return the blocks whose quadratic is known, and those whose quadratic must be fitted.

    Functions on a basis that meet in a likelihood share one block, since they may trade off.
    """
    names = {rv.name for rv in snapshot.coefficients}
    exact, groups, shared = [], [], []
    for rv in snapshot.coefficients:
        factor = snapshot.factor(rv)
        if names.intersection(snapshot.read_by(factor)):
            continue
        if block := _conjugate_block(snapshot, rv, factor) or _own_block(snapshot, rv, factor):
            exact.append(block)
        elif readouts := _readouts(snapshot, rv.name):
            member = rv, factor, readouts
            # One whose transform the user removed is sampled as it is, so it cannot share.
            has_basis = isinstance(snapshot.fields[rv.name].expansion, BasisExpansion)
            if has_basis and snapshot.model.rvs_to_transforms[rv] is not None:
                shared.append(member)
            else:
                groups.append([member])
    groups += _meeting(snapshot.model, shared)
    return exact, [_fitted_block(snapshot, group) for group in groups]


def _meeting(model: Any, members: list[tuple]) -> list[list[tuple]]:
    """Group the members whose coefficients are linked through the terms of the density."""
    terms = [*(rv.owner.inputs for rv in model.basic_RVs), *([one] for one in model.potentials)]
    read = [set(ancestors(inputs, blockers=model.basic_RVs)) for inputs in terms]
    reads = np.array([[rv in own for own in read] for rv, *_ in members]).reshape(-1, len(read))
    count, labels = connected_components(reads @ reads.T)
    return [[members[i] for i in np.flatnonzero(labels == label)] for label in range(count)]


def _readouts(snapshot: Snapshot, name: str) -> dict[Readout, list[Tensor]]:
    found: dict[Readout, list[Tensor]] = {}
    for node in applys_between([], [snapshot.logp]):
        if isinstance(node.op, Readout) and name in snapshot.read_by(node.inputs[0]):
            found.setdefault(node.op, []).append(node.outputs[0])
    return found


def _fitted_block(snapshot: Snapshot, members: list[tuple]) -> FittedBlock:
    columns, designs, spans, copies, start = {}, [], [], [], 0
    for rv, _, readouts in members:
        expansion = snapshot.fields[rv.name].expansion
        columns[rv.name] = slice(start, start := start + expansion.size)
        designs += [op.design for op in readouts]
        spans += [columns[rv.name]] * len(readouts)
        copies += readouts.values()
    factors = [factor for _, factor, _ in members]
    if len(members) > 1:
        each = (snapshot.fields[name].expansion.bases_by_term for name in columns)
        expansion = expansion.with_bases([basis for own in each for basis in own])
    hessian_for = rv.owner.op.hessian_for if len(designs) == 1 else None
    own_hessian = hessian_for and hessian_for(snapshot.model, snapshot.fields[rv.name])
    return FittedBlock(
        columns,
        pt.concatenate(factors) if len(factors) > 1 else factors[0],
        expansion=expansion,
        design=StackedDesign(designs, spans, start, own_hessian),
        readouts=copies,
        operations=[op for _, _, readouts in members for op in readouts],
        inputs=[same[0].type() for same in copies],
    )


def tempering(model: Any, name: str) -> float:
    """Return the power that `temper` gave an observed variable's likelihood."""
    return float(current(model[name + RHO])) if name + RHO in model.named_vars else 1.0


def _own_block(snapshot: Snapshot, coefficients: Tensor, factor: Tensor) -> Block | None:
    """Return a block if the piece's observed variable fits its own quadratics to its data."""
    model, op = snapshot.model, coefficients.owner.op
    observed = model.named_vars.get(op.piece)
    if observed not in model.observed_RVs or not hasattr(observed.owner.op, "conditional"):
        return None
    y, columns = current(model.rvs_to_values[observed]), slice(0, op.field.expansion.size)
    conditional = observed.owner.op.conditional(y, tempering(model, op.piece))
    return Block({coefficients.name: columns}, factor, [_vector([])], conditional=conditional)


def _conjugate_block(snapshot: Snapshot, coefficients: Tensor, factor: Tensor) -> Block | None:
    """Return a block if Gaussian noise around f is all that the coefficients affect."""
    model, piece = snapshot.model, coefficients.owner.op.piece
    observed = model.named_vars.get(piece)
    if observed not in model.observed_RVs or not isinstance(observed.owner.op, RegressionRV):
        return None
    expansion = snapshot.fields[coefficients.name].expansion
    if isinstance(expansion, Marginalized):  # f is integrated out already
        noise = snapshot.translate(coefficients.owner.inputs[-1:])
        seed = SeedConditional(expansion, piece)
        return Block({coefficients.name: slice(0, 1)}, factor, noise, conditional=seed)
    others = [rv for rv in model.basic_RVs if rv not in (coefficients, observed)]
    elsewhere = [parameter for rv in others for parameter in rv.owner.inputs]
    elsewhere += [one for one in model.potentials if one.name != piece + POTENTIAL]
    if coefficients in ancestors(elsewhere, blockers=model.basic_RVs):
        return None
    f, mean, sigma = snapshot.translate(observed.owner.inputs[1:])
    [y] = snapshot.translate([model.rvs_to_values[observed]])
    if {rv.name for rv in snapshot.coefficients}.intersection(snapshot.read_by(mean, sigma)):
        return None

    if not isinstance(f.owner.op, Readout) or isinstance(f.owner.op.design, NonlinearDesign):
        return None

    design, rho = f.owner.op.design, tempering(model, piece)
    sums = row_sums_of(model, piece)
    if not sums and is_data(y) and len(current(y)) != design.rows:
        raise ValueError(f"observed has {len(current(y))} values, and x has {design.rows} rows.")
    block = Block({coefficients.name: slice(0, expansion.size)}, factor, gaussian=[y - mean, sigma])
    if exact := expansion.gaussian_conditional(GaussianNoise(piece, design, rho)):
        block.conditioning, block.conditional = [y - mean, sigma], exact
        return block
    if not isinstance(expansion, BasisExpansion):
        return None
    if sums:
        held, shift = sums.moments(design.features), mean - sums.centre
    elif has_statistics(y, mean, sigma, design):
        held, shift = statistics(design, y, mean)
    else:
        return None
    gram, with_y, with_one, _ = held.arrays
    block.conditioning = [_vector([shift, pt.log(sigma)])]
    linear = np.array([with_y, -with_one, 0 * with_one])
    block.quadratic = Quadratic(gram, linear, np.array([np.log(rho), 0, -2]))
    block.conditional = basis_conditional(expansion.bases, block.quadratic, None)
    return block
