"""Densities on a manifold or a graph, with respect to its length, area or count of nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pymc_bnp.common.arrays import Array
from pymc_bnp.domains.circle import Circle
from pymc_bnp.domains.conformal import ConformalMap
from pymc_bnp.domains.finite import Finite
from pymc_bnp.domains.frames import as_frame
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Manifold
from pymc_bnp.domains.margins import Arc, Margin
from pymc_bnp.domains.panels import Panels
from pymc_bnp.domains.rounding import Rounding
from pymc_bnp.domains.sphere import Globe
from pymc_bnp.models.density.sizing import grown
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import Composite, leaves
from pymc_bnp.processes.heat import Heat
from pymc_bnp.processes.intrinsic import Intrinsic
from pymc_bnp.processes.product import Product
from pymc_bnp.solvers import Basis
from pymc_bnp.solvers.density.charts import ChartSpace, SphereSpace
from pymc_bnp.solvers.density.nodes import NodeSpace
from pymc_bnp.solvers.density.space import DensitySpace, cell_points, telling_sites


def find_manifold(process: Process | None, domain: Any, given: Any) -> Manifold | None:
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
    if isinstance(process, Product) and not isinstance(manifold, Circle):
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


def on_manifold(
    process: Process,
    register: Callable[[Process, Array], Process],
    schema: Schema,
    points: Array,
    solver: Basis,
    base: Any,
    resolution: list[Any],
    rho: float,
) -> tuple[Process, Any, Any]:
    """Return the process with its hyperparameters registered, its expansion, and the grid."""
    if not (base is None or (isinstance(base, str) and base == "uniform")):
        raise ValueError("On a manifold or a graph, base must be 'uniform' or left out.")
    simple = list(leaves(process).values())
    has_units = any(one.hyperparameters.get(key) is not None for one in simple for key in _LENGTHS)
    domain = simple[0].domain.fit(schema, points, None)
    if isinstance(domain, Finite):
        if any(resolution):
            raise ValueError(f"resolution= does not apply to a {domain.label}.")
        process = register(process, points)
        sites = telling_sites(points[:, :1]) ** min(domain.ndim, 2)
        return process, solver.for_sites(process, sites), NodeSpace(domain, points[0])
    if points.shape[1] > 2:
        raise ValueError(f"observed has {points.shape[1]} columns, and a Torus may have two here.")

    columns = list(zip(schema.columns, points.T, resolution, strict=True))
    space: Any
    if isinstance(domain, Globe):
        margins = [
            Arc.around(*columns[0], 360.0),
            Margin.fit(*columns[1][:2], *_POLES, resolution[1]).evenly_rounded(),
        ]
        conformal_map = ConformalMap(np.zeros(3)) if base or has_units else ConformalMap.fit(points)
        space = SphereSpace(margins, [], [], False, conformal_map, domain.radius)
        ends, degree = [(-180.0, 180.0), (-90.0, 90.0)], np.radians(domain.radius)
        stretch = np.exp(conformal_map.log_magnification(points) / 2)
    else:
        margins = [Arc.around(*one, side) for one, side in zip(columns, domain.span, strict=True)]
        space = (DensitySpace if domain.ndim == 1 else ChartSpace)(margins, [], [], False)
        ends, degree, stretch = [(m.low, m.high) for m in margins], 1.0, np.ones(len(points))

    levels = space.levels(points)
    process = register(process, levels)
    expansion = solver.for_sites(process, telling_sites(levels))
    blurs = [margin.resolution * stretch for margin in margins]

    def space_for(pairs: list[tuple[Process, Any]], _: Array) -> DensitySpace:
        top = degree * max(_top_frequency(*pair) for pair in pairs)
        panels = [
            Panels.fit(*pair, top, values, blur, graded=False)
            for pair, values, blur in zip(ends, levels.T, blurs, strict=True)
        ]
        return space.evolve(panels=panels, cell_points=[cell_points(top * b.max()) for b in blurs])

    is_smooth = domain.ndim == 1 and isinstance(process, Intrinsic) and not process.is_rough
    # An angle's cells are all alike, so a larger basis would take heaps for peaks.
    if is_smooth and Rounding.infer(points[:, 0]).is_uniform:
        expansion = grown(expansion, process, solver, space_for, points[:, :0], points, rho)
    pairs = list(zip(process.terms, expansion.bases, strict=True))
    return process, expansion, space_for(pairs, points)


_LENGTHS = "ls", "time"
_POLES = (-90.0, 90.0), None


def _top_frequency(term: Process, basis: Any) -> float:
    """A series keeps weight on its top frequency, so it needs twice the nodes."""
    if isinstance(term, Product):
        return sum(map(_top_frequency, term.parts.values(), basis.bases, strict=True))
    if hasattr(basis, "families"):  # wavelets on a circle
        return 3 * basis.frequencies.max() / term.domain.span[0]
    return (1 + (not isinstance(term, Composite))) * np.sqrt(basis.eigenvalues[-1])
