"""The likelihood's score at each row of a function's inputs, and what it shows."""

from itertools import product
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.inference.blocks import FittedBlock
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.residuals import along_input, among_neighbors
from pymc_bnp.inference.snapshot import present_inputs
from pymc_bnp.inference.summed import features_of, row_sums_of
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.grouped import groupings
from pymc_bnp.processes.monotone import monotone_parts
from pymc_bnp.solvers.basis.sums import View
from pymc_bnp.solvers.marginalized import Marginalized
from pymc_bnp.storage.records import DensityRecord, SequenceRecord, Structure

_MAX_TABLE = 20_000_000  # features times rows, past which a sample of the rows serves
_FEWEST_NATS = 5.0
# A wave of frequency ω is fitted best by a bandwidth near ω / 3, and nearly whole by 0.7 of that.
_FREQUENCY_PER_BANDWIDTH, _NEAR = 3.0, 0.7


def structures_left(pilot: Pilot, name: str, point: Array) -> list[Structure]:
    """Return what a function's residuals show at a mode, the strongest first."""
    rv = pilot.snapshot.model[name]
    if isinstance(record := rv.owner.op.record, DensityRecord | SequenceRecord):
        return []
    field = pilot.fields[name]
    domains = [leaf.domain for leaf in leaves(field.process).values()]
    is_ordered = [
        column.kind in ("numbers", "dates", "durations") for column in field.schema.columns
    ]
    axes = sorted({axis for domain in domains for axis in domain.axes if is_ordered[axis]})
    axes = record.residual_axes(axes)
    boxes = {tuple(box.axes): box for box in domains if type(box) is Box and _is_joint(box, axes)}
    grouped, own = groupings(field.process), leaves(pilot.process(name, point))
    # No bandwidth lets a monotone curve follow data that turn back.
    bound = {id(one.slope) for one in monotone_parts(field.process)}
    free = [label for label, leaf in leaves(field.process).items() if id(leaf) not in bound]
    sections = [*((axis,) for axis in axes), *boxes]
    views = [*product(sections, dict.fromkeys([None, *grouped.values()]))]
    if not (rows := views and _scores_by_view(pilot, name, point, views)):
        return []

    def within(by: int | None) -> list[Structure]:
        found = []
        for axis in axes:
            points, scores = rows[(axis,), by]
            found.append(along_input(points, scores, axis, None if by is None else points[:, by]))
        for joint, box in boxes.items() if not any(found) else ():
            points, scores = rows[joint, by]
            groups = None if by is None else points[:, by]
            found.append(among_neighbors(points, scores, list(joint), box.span, groups))
        able = [own[label] for label in free if by in (None, grouped.get(label))]
        return [
            one.evolve(by=by)
            for one in found
            if one and one.nats > _FEWEST_NATS and not any(_follows(leaf, one) for leaf in able)
        ]

    # What all groups share would show within each too.
    left = [] if isinstance(field.schema, GroupedSchema) else within(None)
    for by in dict.fromkeys(grouped.values()):
        left += [one for one in within(by) if all(one.axes != other.axes for other in left)]
    return sorted(left, key=lambda one: -one.nats)


def _is_joint(box: Box, ordered: list[int]) -> bool:
    return box.ndim > 1 and set(box.axes) <= set(ordered)


def rates_along(leaf: Process, structure: Structure) -> Array | None:
    """Return a term's bandwidths along a structure's axes, over those that would follow it."""
    if leaf.rates is None or not set(structure.axes) <= set(axes := list(leaf.domain.axes)):
        return None
    own = leaf.rates[[axes.index(axis) for axis in structure.axes]]
    return own * structure.wavelengths * _FREQUENCY_PER_BANDWIDTH / (2 * np.pi)


def degrees_of_freedom(leaf: Process) -> float:
    """Return about how many independent values a term takes over its inputs, or 0 if unknown."""
    if leaf.rates is None:
        return 0.0
    extents = leaf.domain.span * leaf.domain.occupied
    return float(np.prod((_FREQUENCY_PER_BANDWIDTH * leaf.rates * extents / np.pi).clip(1)))


def _follows(leaf: Process, structure: Structure) -> bool:
    """A smooth term shrinks what it fits, which leaves a trace of it in the residuals."""
    ratios = None if leaf.is_rough else rates_along(leaf, structure)
    return ratios is not None and bool((ratios > _NEAR).all())


def _scores_by_view(
    pilot: Pilot, name: str, point: Array, views: list[View]
) -> dict[View, tuple[Array, Array]]:
    """Return the rows and scores to search along each view. Those of a Dask frame are bins."""
    model, field, laplace = pilot.snapshot.model, pilot.fields[name], pilot.laplace
    if sums := row_sums_of(model, model[name].owner.op.piece):
        index = laplace.blocks.index(pilot.block_of[name])
        u, factor = laplace.modes(point)[index], laplace.factors(point)[index]
        return sums.binned_residuals(features_of(field), field.expansion.weights(u, factor), views)
    points, scores = _scores(pilot, name, point, present_inputs(model, model[name]))
    points = model[name].owner.op.record.residual_inputs(points)
    is_usable = len(scores) == len(points) and np.isfinite(scores).all()
    return dict.fromkeys(views, (points, scores)) if is_usable else {}


def _scores(pilot: Pilot, name: str, point: Array, points: Array) -> tuple[Array, Array]:
    """Return rows of x, and the derivative of the log-likelihood in f there, up to a factor."""
    laplace, block, field = pilot.laplace, pilot.block_of[name], pilot.fields[name]
    index = laplace.blocks.index(block)
    expansion: Any = field.expansion
    if isinstance(block, FittedBlock):
        record = pilot.snapshot.model[name].owner.op.record
        return points, record.residuals(laplace.scores(block, name, point), len(points))
    u = laplace.modes(point)[index]
    if isinstance(expansion, Marginalized):
        gaps, variances, noise = pilot.leave_one_out(name, point)
        return expansion.data_of(u[0]).points, gaps / (variances + noise)
    response, sigma = pilot.snapshot.function(block.gaussian)(point)
    if len(response) != len(points):
        return points, points[:0, 0]
    rows = np.arange(len(points))
    design = field.readout(points).design
    if getattr(design, "table_size", 0) > _MAX_TABLE:
        rows = np.random.default_rng(0).permutation(rows)[: _MAX_TABLE // expansion.size]
        design = field.readout(points[rows]).design
    f = design.apply(expansion.weights(u, laplace.factors(point)[index]))
    return points[rows], (response[rows] - f) / np.broadcast_to(sigma, len(points))[rows] ** 2
