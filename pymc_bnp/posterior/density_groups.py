"""The draws of a density with `by=`, read one group at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_bnp.common.arrays import Array, Seed
from pymc_bnp.common.gaussian import seeded_by
from pymc_bnp.domains.frames import as_pandas
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.posterior.draws import Draws


class GroupDraws(Draws):
    """One group, as if it had been fitted alone. A new group's coefficients are from the prior."""

    def __init__(self, whole: Draws, group: int, rng: np.random.Generator | None = None) -> None:
        vars(self).update(vars(whole))
        self._whole, self._group, self._rng = whole, group, rng
        schema, expansion = whole.field.schema, whole.field.expansion
        self._sizes = [copies.basis.size for copies in expansion.bases]
        self.field = whole.field.evolve(
            schema=schema.ungrouped,
            process=whole.field.process.inner,
            expansion=expansion.with_bases([copies.basis for copies in expansion.bases]),
        )

    @cached_property
    def coefficients(self) -> Array:  # type: ignore[override]
        every, count = self._whole.coefficients, len(self._whole.field.schema.labels)
        if self._group >= count:
            # Whatever the points, so that integrals and quantiles are those of `predict`'s draws.
            rng = self._rng or seeded_by(every, np.array(self._group))
            return rng.standard_normal((len(every), sum(self._sizes)))
        by_term = np.split(every, count * np.cumsum(self._sizes)[:-1], axis=1)
        return np.hstack([one.reshape(len(every), count, -1)[:, self._group] for one in by_term])

    @property
    def inputs(self) -> Array:
        every = self._whole.inputs
        return every[every[:, -1] == self._group, :-1]


def chosen_groups(draws: Draws, by: Any, random_seed: Seed = None) -> list[tuple[Any, Draws]]:
    """Return the labels in `by`, or else all, with their draws. With no groups it is `None`."""
    schema = draws.field.schema
    if not isinstance(schema, GroupedSchema):
        if by is not None:
            raise ValueError(f"by= needs a model with by=, and {draws.name!r} has none.")
        return [(None, draws)]
    by = schema.groups if by is None else by
    numbers, labels = schema.number(by, 1 if _is_one(by) else len(by))
    rng = None if random_seed is None else np.random.default_rng(random_seed)
    each = {number: GroupDraws(draws, int(number), rng) for number in numbers}
    return [(label, each[number]) for label, number in zip(labels, numbers, strict=True)]


def by_group(
    draws: Draws, by: Any, random_seed: Seed, summary: Callable[[Draws], xr.DataArray]
) -> xr.DataArray:
    """Return each chosen group's summary along a dimension, unless `by` is a single label."""
    labels, each = zip(*chosen_groups(draws, by, random_seed), strict=True)
    if not isinstance(schema := draws.field.schema, GroupedSchema):
        return summary(draws)
    index = pd.Index(labels, tupleize_cols=False).to_numpy()
    found = xr.concat([*map(summary, each)], schema.dim).assign_coords({schema.dim: index})
    found = found.transpose("chain", "draw", schema.dim, ...)
    return found.squeeze(schema.dim) if _is_one(by) and by is not None else found


def _is_one(by: Any) -> bool:
    return not isinstance(by, list | tuple) and np.ndim(as_pandas(by)) == 0
