"""Find the records, the fitted data and the finished draws in a tree."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations

from pymc_bnp.common.arrays import Array
from pymc_bnp.solvers.resolution import Resolution, read_labels
from pymc_bnp.storage.codec import decode

RECORD, PILOT = "_record", "_pilot"  # after a piece's name
_DATA_GROUPS, _FITTED = ("observed_data", "constant_data"), "fitted_data"


def data_of(model: Any) -> dict[str, Array]:
    """Return what the model would now leave in a tree."""
    return find_constants(model) | find_observations(model)


def constants_of(idata: xr.DataTree, model: Any = None) -> dict[str, Array]:
    """Return the data that the draws were fitted to. The model fills in any that they lack."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(f"idata must be the whole tree from pm.sample; got {type(idata).__name__}.")
    found = {} if model is None else data_of(model)
    groups = [group for group in _DATA_GROUPS if group in idata.children]
    for group in groups + [_FITTED] * _has_fitted_data(idata):
        found |= {str(name): data.to_numpy() for name, data in idata[group].data_vars.items()}
    return found


def changed_data(idata: xr.DataTree, model: Any) -> list[str]:
    """Name the model's data that are not as the draws were fitted to them."""
    fitted = constants_of(idata)
    return [
        name
        for name, value in data_of(model).items()
        if name in fitted
        and not np.array_equal(np.ravel(value), fitted[name].ravel(), equal_nan=True)
    ]


def keep_fitted_data(idata: xr.DataTree, model: Any) -> None:
    """Copy the fitted data to a group of their own, if the model's would replace them."""
    if not _has_fitted_data(idata) and changed_data(idata, model):
        groups = [idata[group].to_dataset() for group in _DATA_GROUPS if group in idata.children]
        fitted = xr.merge(groups, compat="override", combine_attrs="drop")
        idata[_FITTED] = fitted.assign_attrs(posterior_created_at=_created_at(idata))


def _has_fitted_data(idata: xr.DataTree) -> bool:
    """A copy is void once another posterior has been put in the tree."""
    is_there = _FITTED in idata.children
    return is_there and idata[_FITTED].attrs.get("posterior_created_at") == _created_at(idata)


def _created_at(idata: xr.DataTree) -> str:
    return idata["posterior"].attrs.get("created_at", "") if "posterior" in idata.children else ""


def piece_names(idata: xr.DataTree, model: Any = None) -> list[str]:
    """Return the names of the pieces whose records the tree or the model holds."""
    stored = constants_of(idata, model)
    names = [name.removesuffix(RECORD) for name in stored if name.endswith(RECORD)]
    # A user's own data may be called so too.
    return [name for name in names if stored[name + RECORD].dtype == np.int16]


def record_of(constants: Mapping[str, Array], name: str) -> Any:
    """Return the record of the piece `name`, or `None` if there is no such piece."""
    return decode(constants, name + RECORD) if name + RECORD in constants else None


def labels_in(coefficients: xr.DataArray) -> tuple[int | None, Resolution]:
    """Return the fingerprint of the record that draws were made under, and their resolution."""
    labels = [own for dim, own in coefficients.indexes.items() if str(dim).endswith("_feature")]
    return read_labels(labels[0].to_numpy()) if labels else (None, ())


def finished(samples: xr.Dataset) -> xr.DataArray:
    """Return which draws were made. After Ctrl-C, nutpie leaves the others NaN throughout."""
    draws = [dim for dim in samples.dims if dim in ("chain", "draw", "sample")]
    is_made = [
        values.isel({dim: 0 for dim in values.dims if dim not in draws}, drop=True).notnull()
        for values in samples.data_vars.values()
        if values.dtype.kind == "f" and values.size and set(draws) <= set(values.dims)
    ]
    return xr.concat(is_made, "variable").any("variable") if is_made else xr.DataArray(True)


def finished_part(samples: xr.Dataset) -> dict[str, Any]:
    """Return the selection with the most draws that were all made. It is empty if none lacks."""
    if (is_made := finished(samples)).all():
        return {}
    by_chain = is_made.transpose("chain", "draw").to_numpy()
    lengths = by_chain.cumprod(axis=1).sum(axis=1)
    if not (length := max(lengths, key=lambda one: one * (lengths >= one).sum())):
        raise ValueError("Every chain of idata is NaN: sampling was stopped early. Sample again.")
    return {"chain": np.flatnonzero(lengths >= length).tolist(), "draw": slice(0, int(length))}
