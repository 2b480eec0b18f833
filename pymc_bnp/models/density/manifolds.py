"""Densities on a manifold or a graph, with respect to its length, area or count of nodes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.conformal import ConformalMap
from pymc_bnp.domains.finite import Finite
from pymc_bnp.domains.frames import as_frame
from pymc_bnp.domains.graph import Graph
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold, Space
from pymc_bnp.domains.margins import Arc, Margin
from pymc_bnp.domains.rounding import Rounding
from pymc_bnp.domains.sphere import Globe
from pymc_bnp.models.density.grids import fit_panels, simple_factors
from pymc_bnp.models.density.sizing import grown
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import Composite, leaves
from pymc_bnp.processes.heat import Heat
from pymc_bnp.processes.intrinsic import Intrinsic
from pymc_bnp.processes.product import Product
from pymc_bnp.solvers import Basis
from pymc_bnp.solvers.base import TooLargeError
from pymc_bnp.solvers.density.charts import ChartSpace, SphereSpace
from pymc_bnp.solvers.density.nodes import NodeSpace
from pymc_bnp.solvers.density.sample import DensitySample
from pymc_bnp.solvers.density.space import DensitySpace, cell_points, telling_sites

_LENGTHS = "ls", "time"
# What a large graph's eigenpairs grow to, while their vectors take under about a minute to find.
_MORE_EIGENPAIRS, _MOST_ENTRIES = (1_500, 3_000), 12_000_000


def find_manifold(process: Process | None, domain: Any, given: Any) -> Manifold | None:
    """Return the one manifold that `domain` and the process name, if they name any."""
    own = [] if process is None else [leaf.domain for leaf in leaves(process).values()]
    named = [one for one in (domain, *own) if one is not None]
    if not any(isinstance(one, Manifold) for one in named):
        return None
    if given is not None:
        raise ValueError("given= is not available on a manifold or a graph. Use a box for both.")
    if not all(isinstance(one, Manifold) and one == named[0] for one in named):
        raise ValueError("A density has one domain. Give it once, as LogisticGP's domain=.")
    return named[0]


def process_on(manifold: Manifold, process: Process | None) -> Process:
    """Give the domain to every part of the process."""
    if process is None:
        return Heat(domain=manifold)
    if isinstance(process, Product) and not manifold.is_wrapped_interval:
        raise ValueError("A product of processes serves a density on an interval or a Circle.")
    if isinstance(process, Composite):
        return process.each(lambda part: process_on(manifold, part))
    if process.active_dims is not None:
        raise ValueError("A density uses every column of observed: drop active_dims.")
    return process.evolve(domain=manifold)


def read_sample(manifold: Manifold, observed: Any) -> tuple[pd.DataFrame, list[int]]:
    """Return the columns that the manifold reads, and their positions in its own order."""
    frame, read = as_frame(observed, "observed"), manifold.selection(None)
    positions = [column.position for column in read(frame)] if read else range(frame.shape[1])
    return frame.iloc[:, sorted(positions)], list(positions)


class DensityProblem(NamedTuple):
    """`LogisticGP`'s checked arguments. `register` adds the hyperparameters, given f's inputs."""

    process: Process
    register: Callable[[Process, Array], Process]
    schema: Schema
    sample: DensitySample
    solver: Basis
    base: Any
    resolution: list[Any]

    @property
    def points(self) -> Array:
        """The encoded observations."""
        return self.sample.points

    @property
    def manifold(self) -> Manifold:
        """The domain as the user gave it."""
        return next(iter(leaves(self.process).values())).domain

    @property
    def columns(self) -> list[tuple[Column, Array, Any]]:
        """Each column with its values and its resolution."""
        return list(zip(self.schema.columns, self.points.T, self.resolution, strict=True))


type Discretised = tuple[Process, Any, Any]


def on_manifold(problem: DensityProblem) -> Discretised:
    """Return the process with its hyperparameters registered, its expansion, and the grid."""
    if not (problem.base is None or (isinstance(problem.base, str) and problem.base == "uniform")):
        raise ValueError("On a manifold or a graph, base must be 'uniform' or left out.")
    return _discretise(problem.manifold.fit(problem.schema, problem.points, None), problem)


@singledispatch
def _discretise(domain: Space, problem: DensityProblem) -> Discretised:
    """A grid is a solver's type, which `domains` may not import, so each kind has a case here."""
    raise ValueError(f"LogisticGP is not available on a {domain.label}.")


@_discretise.register
def _on_nodes(domain: Finite, problem: DensityProblem) -> Discretised:
    if any(problem.resolution):
        raise ValueError(f"resolution= does not apply to a {domain.label}.")
    process = problem.register(problem.process, problem.points)
    # A node that the sample misses says as much as one that it visits.
    sites = int(domain.capacity + domain.unlisted)

    def discretised(domain: Any) -> Discretised:
        placed, space = _placed_on(process, domain, sites), NodeSpace(domain, problem.points[0])
        usual = problem.solver.for_sites(placed, sites)
        expansion, _ = grown(usual, placed, problem.solver, lambda *_: space, problem.sample)
        return placed, expansion, space

    graph = problem.manifold
    if isinstance(graph, Graph) and graph.eigenpairs is None and domain.unlisted:
        for pairs in (pairs for pairs in _MORE_EIGENPAIRS if pairs * sites <= _MOST_ENTRIES):
            with suppress(TooLargeError):
                return discretised(domain)
            domain = replace(graph, eigenpairs=pairs).fit(problem.schema, problem.points, None)
    return discretised(domain)


def _placed_on(process: Process, domain: Finite, places: int) -> Process:
    """Move a placed process to the same nodes, with as many eigenpairs as `domain` has."""
    if isinstance(process, Composite):
        process = process.each(lambda part: _placed_on(part, domain, places))
    if isinstance(process, Intrinsic):
        process = process.evolve(places=places)
    return process.evolve(domain=domain) if isinstance(process.domain, Finite) else process


@_discretise.register
def _on_torus(domain: Ring, problem: DensityProblem) -> Discretised:
    if domain.ndim > 2:
        raise ValueError(f"observed has {domain.ndim} columns, and a Torus may have two here.")
    pairs = zip(problem.columns, domain.span, strict=True)
    margins = [Arc.around(*column, period) for column, period in pairs]
    space = (DensitySpace if domain.ndim == 1 else ChartSpace)(margins, [], [], False)
    ends = [(margin.low, margin.high) for margin in margins]
    return _with_panels(problem, space, ends, unit=1.0, stretch=np.ones(len(problem.points)))


@_discretise.register
def _on_sphere(domain: Globe, problem: DensityProblem) -> Discretised:
    ends, (east, (column, latitudes, step)) = [(-180.0, 180.0), (-90.0, 90.0)], problem.columns
    margins = [
        Arc.around(*east, 360.0),
        Margin.fit(column, latitudes, ends[1], None, step).evenly_rounded(),
    ]
    simple = leaves(problem.process).values()
    has_units = any(one.hyperparameters.get(key) is not None for one in simple for key in _LENGTHS)
    is_uniform = problem.base or has_units
    conformal_map = ConformalMap(np.zeros(3)) if is_uniform else ConformalMap.fit(problem.points)
    space = SphereSpace(margins, [], [], False, conformal_map, domain.radius)
    stretch = np.exp(conformal_map.log_magnification(problem.points) / 2)
    return _with_panels(problem, space, ends, np.radians(domain.radius), stretch)


def _with_panels(
    problem: DensityProblem,
    space: DensitySpace,
    ends: list[tuple[float, float]],
    unit: float,
    stretch: Array,
) -> Discretised:
    """Size the basis, and give `space` panels between `ends` that resolve it.

    `unit` is the length of one unit of a coordinate, and `stretch` is how much wider each
    observation's rounding cell is among the levels.
    """
    points, solver, groups = problem.points, problem.solver, problem.sample.groups
    levels = space.levels(points)
    process = problem.register(problem.process, levels)
    sites = telling_sites(levels[problem.sample.in_largest_group])
    expansion, nodes = solver.for_sites(process, sites), 0
    blurs = [margin.resolution * stretch for margin in space.margins]

    def space_for(pairs: list[tuple[Process, Any]], _: DensitySample) -> DensitySpace:
        top = unit * max(_top_frequency(*pair) for pair in pairs)
        panels = [
            fit_panels(pair, top, values, blur, groups)
            for pair, values, blur in zip(ends, levels.T, blurs, strict=True)
        ]
        return space.evolve(panels=panels, cell_points=[cell_points(top * b.max()) for b in blurs])

    # An angle's cells are all alike, so a larger basis would take heaps for peaks.
    if not any(step is None and _has_heaps(values) for _, values, step in problem.columns):
        expansion, nodes = grown(expansion, process, solver, space_for, problem.sample)
    pairs = list(zip(process.terms, expansion.bases, strict=True))
    return process, expansion, space_for(pairs, problem.sample).refined_to(nodes)


def _has_heaps(values: Array) -> bool:
    return not Rounding.infer(values).is_uniform


def _top_frequency(term: Process, basis: Any) -> float:
    """A series keeps weight on its top frequency, so it needs twice the nodes."""
    return sum(
        (1 + (not isinstance(factor, Composite))) * np.sqrt(own.eigenvalues[-1])
        for factor, own in simple_factors(term, basis)
    )
