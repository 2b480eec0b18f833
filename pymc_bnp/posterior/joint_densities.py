"""What the draws of a `LogisticGP` of three columns, or one that selects, say about its density."""

from collections.abc import Iterator

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.posterior.densities import DensityPosterior
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.joint.expansion import MOST_SELECTED, Selection
from pymc_bnp.solvers.joint.patterns import screen
from pymc_bnp.solvers.joint.sample import JointSample

_CHECKED_DRAWS, _TYPICAL_ROWS = 100, 200
_DEPARTURE_NATS = 15.0


def functions_of(draws: Draws) -> Iterator[tuple[Selection, Array]]:
    """Yield what each draw selects, and the table of its f."""
    for process, u in zip(draws.processes, draws.coefficients, strict=True):
        yield (own := draws.field.expansion.selection(process)), own.table(u)


class JointDensityPosterior(DensityPosterior):
    """Each draw is normalised on the cube of its own columns or directions."""

    def density(self, target: Target, rng: np.random.Generator | None) -> Array:
        draws, space = self.draws, self.draws.record.space
        draws.check_size(len(target.points))
        density, inside = np.zeros((draws.count, len(target.points))), space.contains(target.points)
        y = target.points[inside]
        coordinates, log_base = space.coordinates(y), space.log_base(y)
        for out, (own, table) in zip(density, functions_of(draws), strict=True):
            f = own.cube.values(table, space.project(coordinates, own.axes))
            out[inside] = np.exp(log_base + f - own.cube.normalise(table)[0])
        return density

    def quadrature_errors(self) -> Array:
        gaps = [
            own.cube.refined().normalise(table)[0] - own.cube.normalise(table)[0]
            for own, table in functions_of(self.draws.thinned(_CHECKED_DRAWS))
        ]
        return len(self.draws.inputs) * np.array(gaps)

    def column_effects(self) -> Array:
        """Return each draw's squared loadings of the columns, in their standard errors."""
        draws, space = self.draws, self.draws.record.space
        rows = JointSample(space, draws.field.expansion, draws.typical_inputs(_TYPICAL_ROWS))
        whitening = np.linalg.inv(space.root)
        whitening /= np.linalg.norm(whitening, axis=0)
        slopes = (
            rows.slopes(own.cube, own.axes, table).T @ own.axes @ whitening
            for own, table in functions_of(draws)
        )
        return self.information() * np.array([(one**2).mean(axis=0) for one in slopes])

    def findings(self) -> Iterator[str]:
        """Also yield one if what f leaves out does not follow the base."""
        yield from super().findings()
        if labels := self._departing_columns():
            yield (
                f"The columns {labels[:10]} of {self.draws.name} depart from the base in ways that "
                f"f leaves out, and it can take at most {MOST_SELECTED} columns or directions. "
                "Give a base= that suits those columns, or fit fewer of them together."
            )

    def _departing_columns(self) -> list[str]:
        draws, space = self.draws, self.draws.record.space
        each = [own for own, _ in functions_of(draws.thinned(_CHECKED_DRAWS))]
        coordinates = space.coordinates(draws.inputs)
        if space.root is None:
            shares = np.mean([own.axes.sum(axis=0) for own in each], axis=0)
            levels, explained = coordinates, set(np.flatnonzero(shares > 0.5))
        else:
            axes = each[-1].axes
            fresh = np.random.default_rng(0).random((len(coordinates), len(axes)))
            rest = space.with_levels(coordinates, axes, fresh)
            levels, explained = space.project(rest, np.eye(space.width)), set()
        information = np.max(self.information()) or len(levels)
        gains = screen(levels, information / len(levels), min(space.width, 2))
        left = {j for own, gain in gains.items() if gain > _DEPARTURE_NATS for j in own} - explained
        return [draws.field.schema.columns[j].label for j in sorted(left)]
