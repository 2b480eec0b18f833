"""Guard a compiled density against changes to its data."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.raise_op import CheckAndRaise

from pymc_bnp.bridge.caching import source_key
from pymc_bnp.bridge.graphs import current, mutable_data
from pymc_bnp.common.arrays import Tensor

_MESSAGE = (
    "pm.Data changed after this function was compiled, and pymc_bnp builds sums over the data into "
    "it. Compile it again: use pm.set_data and pm.sample, not nutpie's with_data."
)


class _Unchanged(CheckAndRaise):
    """Under numba it also prints its message, since nutpie reports only an error's code."""


@register_funcify_and_cache_key(_Unchanged)
def _link_unchanged(op: _Unchanged, node: Apply, **_: Any) -> tuple[Any, str]:
    @numba_njit
    def check(result: Any, is_same: Any) -> Any:
        if not is_same:
            print(_MESSAGE)
            raise ValueError(_MESSAGE)
        return result

    return check, "bnp_unchanged_" + source_key(__name__)


def check_complete(data: Tensor) -> None:
    """Refuse the NaN that `pm.set_data` lets through, where `pm.Data` would not."""
    if (is_missing := np.isnan(np.ma.filled(current(data) * 1.0, np.nan))).any():
        raise ValueError(
            f"{data.name!r} is missing in row {np.argwhere(np.atleast_1d(is_missing))[0, 0]}. "
            "pm.Data cannot hold missing values: drop such rows before pm.set_data."
        )


def while_unchanged(result: Tensor, sources: Iterable[Any]) -> Tensor:
    """Make `result`, which was built from the present value of `sources`, fail once they change."""
    checks = [pt.all(pt.eq(data, np.array(current(data)))) for data in mutable_data(sources)]
    return _Unchanged(ValueError, _MESSAGE)(result, pt.all(checks)) if checks else result
