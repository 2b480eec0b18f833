"""Densities of three columns, and of up to 50 of which f selects a few."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from scipy import special, stats

from pymc_bnp.bridge.graphs import current, is_data, is_random, length
from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.hyperpriors import SparsityPattern, Subspace
from pymc_bnp.models.density.joint_bases import joint_space
from pymc_bnp.processes import Process, SqExp
from pymc_bnp.processes.stationary_base import REACH
from pymc_bnp.solvers import Basis
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.density.sample import DensitySample
from pymc_bnp.solvers.joint.cube import Cube
from pymc_bnp.solvers.joint.evidence import JointFit, JointPrior
from pymc_bnp.solvers.joint.expansion import (
    LARGEST_RADII,
    MOST_SELECTED,
    USUAL_RADII,
    JointExpansion,
)
from pymc_bnp.solvers.joint.law import JointLaw

_MOST_COLUMNS = 50
_MOST_PANELS = 1, 100, 24, 8  # by dimension
_GROWTH, _ROUGHER = 1.4, 1.2  # of a cube, and of the bandwidth that it must also serve
_QUADRATURE_NATS, _VOID_NATS = 0.05, 1.0  # errors in the log-likelihood
# Between these quantiles of the base, a score changes about as a level does over its whole range.
_BOX_LEVELS = 0.04, 0.96


def is_joint(process: Process, ndim: int, given: Any) -> bool:
    """Return whether f selects among the observed columns, or there are too many for a plane."""
    return given is None and (
        ndim > 2 or (isinstance(process, SqExp) and process.select is not None)
    )


def in_joint(
    process: Any,
    register: Callable[[Process, Array], Process],
    schema: Schema,
    sample: DensitySample,
    solver: Basis,
    domain: Any,
    base: Any,
    resolution: Any,
) -> tuple[Process, JointLaw]:
    """Return the process with its hyperparameters registered, and the law of the observations."""
    selecting, log_sizes = _selecting(process, sample)
    space = joint_space(process, schema, sample.points, domain, base, resolution)
    fixed = (selecting.bandwidth, selecting.scale, selecting.select)
    bandwidth, scale, selection = (None if isinstance(one, Variable) else one for one in fixed)
    prior = JointPrior(bandwidth, scale, selection, log_sizes)
    radii = np.array(USUAL_RADII)
    if solver.max_bandwidth:
        radii = np.minimum(2 + int(REACH * solver.max_bandwidth / np.pi), LARGEST_RADII)
    cubes = [Cube.of(ndim, int(radii[ndim])) for ndim in range(len(log_sizes))]
    law = JointLaw(space, JointExpansion(cubes, space.width, space.root, None), prior)
    law = _sized(law, sample.points, sample.counts[0], may_grow=not solver.max_bandwidth)
    corners = space.from_unit_levels(np.outer(_BOX_LEVELS, np.ones(space.width)))
    return register(selecting, corners), law


def _selecting(process: Any, sample: DensitySample) -> tuple[SqExp, Array]:
    """Return the process with an explicit `select`, and the `log_sizes` of a `JointPrior`."""
    width, select = sample.width, getattr(process, "select", None)
    if width > (MOST_SELECTED if select is None else _MOST_COLUMNS):
        raise TooLargeError(
            f"observed has {width} columns. It may have {MOST_SELECTED}, or {_MOST_COLUMNS} under "
            "SqExp(select='pattern') or SqExp(select='subspace')."
        )
    if type(process) is not SqExp or process.ls is not None or np.ndim(process.bandwidth):
        raise ValueError("A density of three columns needs SqExp, with one bandwidth and no ls.")
    if process.isotropic or process.active_dims is not None:
        raise ValueError("A joint density takes no isotropic= or active_dims=.")
    most = min(width, MOST_SELECTED)
    if select is None:
        select = np.ones(width)
    elif isinstance(select, str) and select == "pattern":
        select = SparsityPattern.dist(
            width, stats.binom.pmf(range(most + 1), width, 1 / (width + 1))
        )
    process = process.evolve(select=select, domain=None)
    if (isinstance(select, str) and select == "subspace") or np.ndim(select) == 2:
        return _with_subspace(process, width)
    if process.dimension is not None:
        raise ValueError("dimension= needs select='subspace'.")
    return process, _log_pattern_priors(select, width)


def _log_pattern_priors(select: Any, width: int) -> Array:
    if isinstance(select, np.ndarray):
        sizes = np.eye(len(select) + 1)[int(select.sum())]
    elif is_random(select) and isinstance(select.owner.op, SparsityPattern.rv_type):
        sizes = current(select.owner.inputs[-1])
    else:
        raise ValueError(
            "Without given=, select must be 'pattern' or 'subspace', a SparsityPattern or a "
            "Subspace, or a fixed pattern or frame."
        )
    if len(sizes) != width + 1:
        raise ValueError(f"select must have an entry for each of the {width} columns.")
    if len(sizes := np.trim_zeros(sizes, "b")) > MOST_SELECTED + 1:
        raise ValueError(
            f"A joint density selects at most {MOST_SELECTED} columns. Give a SparsityPattern "
            f"sizes= of at most {MOST_SELECTED + 1} weights."
        )
    with np.errstate(divide="ignore"):
        return np.log(sizes / special.comb(width, np.arange(len(sizes))))


def _with_subspace(process: Any, width: int) -> tuple[SqExp, Array]:
    frame, dimension = process.select, process.dimension
    if isinstance(frame, str):
        is_fixed = not isinstance(dimension, Variable | None)
        count = min(int(dimension) if is_fixed else MOST_SELECTED, width)
        frame = Subspace.dist(width, count)
        if dimension is None and count > 1:
            dimension = pm.DiscreteUniform.dist(1, count)
    elif isinstance(frame, Variable) and is_data(frame):
        raise ValueError("Give a fixed frame as an array.")
    if length(frame) != width:
        raise ValueError(f"select must have a row for each of the {width} columns.")
    count, log_sizes = length(frame.T), np.r_[-np.inf, np.zeros(length(frame.T))]
    if isinstance(dimension, Variable):
        is_larger = is_random(dimension) and np.isfinite(current(pm.logp(dimension, count + 1)))
    else:
        is_larger = (dimension := dimension or count) > count
        log_sizes[np.arange(count + 1) != dimension] = -np.inf
    if is_larger or count > MOST_SELECTED:
        raise ValueError(
            f"dimension must be from 1 to {min(count, MOST_SELECTED)} in this density."
        )
    return process.evolve(select=frame, dimension=dimension), log_sizes


def _sized(law: JointLaw, y: Array, rho: float, may_grow: bool) -> JointLaw:
    """Search the sample on ever larger cubes, until they resolve and normalise its likely fits."""
    while True:
        found, cubes = law.conditional(y, rho), list(law.expansion.cubes)
        for fit in found.rivals:
            if larger := _larger(fit, found.evidence.total, may_grow):
                cubes[larger.ndim] = larger
        if cubes == law.expansion.cubes:
            break
        law = JointLaw(law.space, law.expansion.evolve(cubes=cubes), law.prior)
    if law.space.root is not None:
        anchors = np.zeros((len(cubes) - 1, law.width, len(cubes) - 1))
        for axes in (fit.selection.axes for fit in found.fits if fit.selection.members):
            anchors[len(axes) - 1, :, : len(axes)] = axes.T
        law = JointLaw(law.space, law.expansion.evolve(anchors=anchors), law.prior)
        law.conditional(y, rho, found.fits)
    return law


def _larger(fit: JointFit, total: float, may_grow: bool) -> Cube | None:
    """Return a cube with more features or nodes, if a fit needs them and the limits allow."""
    own, cube = fit.selection, fit.selection.cube
    error = total * abs(cube.refined().normalise(fit.table)[0] - cube.normalise(fit.table)[0])
    radius, panels = cube.radius, cube.panels
    if may_grow and replace(own, bandwidth=_ROUGHER * own.bandwidth).is_short(total):
        radius = min(round(_GROWTH * radius), LARGEST_RADII[cube.ndim])
    if not error < _QUADRATURE_NATS:
        panels = min(int(np.ceil(_GROWTH * panels)), _MOST_PANELS[cube.ndim])
    panels = max(panels, Cube.of(cube.ndim, radius).panels)
    if (radius, panels) != (cube.radius, cube.panels):
        return Cube(cube.ndim, radius, panels)
    if not error < _VOID_NATS:
        raise TooLargeError(
            "observed has peaks or ridges that are too narrow for a joint density's quadrature. "
            "Drop a column that the others nearly fix, or narrow the domain."
        )
    return None
