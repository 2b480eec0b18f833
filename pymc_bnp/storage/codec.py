"""Records to and from the numeric variables that `constant_data` can hold."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_bnp.common.arrays import Array
from pymc_bnp.storage import format_1
from pymc_bnp.storage.specs import UnknownTypeError, from_spec, to_spec

FORMAT = 2
_POOLS = {"_floats": "<f8", "_integers": "<i8"}  # by the suffix of their variable
_ROW = 64


def _pool_of(dtype: Any) -> str:
    return "_floats" if np.dtype(dtype).kind == "f" else "_integers"


def _in_rows(pool: Array) -> Array:
    """ArviZ gives each axis an index, which for a vector would take as much room as its data."""
    return np.pad(pool, (0, -len(pool) % _ROW)).reshape(-1, _ROW)


def encode(value: Any, name: str) -> dict[str, Array]:
    """Return the variables that hold a value.

    `name` has the format's number and then compressed JSON, a byte to an entry. The value's arrays
    lie end to end in `{name}_floats` and `{name}_integers`.
    """
    pools: dict[str, list[Array]] = {}

    def refer_to(array: Array) -> dict[str, Any]:
        pool = pools.setdefault(suffix := _pool_of(array.dtype), [])
        start = sum(map(len, pool))
        pool.append(array.astype(_POOLS[suffix]).ravel())
        checksum = zlib.crc32(pool[-1])
        return {"array": [array.dtype.name, array.shape, start, checksum]}

    header = zlib.compress(json.dumps(to_spec(value), default=refer_to).encode())
    joined = {name + suffix: np.concatenate(arrays) for suffix, arrays in pools.items()}
    filled = {key: _in_rows(pool) for key, pool in joined.items() if len(pool)}
    return {name: np.array([FORMAT, *header], dtype=np.int16)} | filled


def decode(variables: Mapping[str, Array], name: str) -> Any:
    """Invert `encode`, as any release wrote it."""
    header = variables[name]
    if header.ndim == 1 and len(header) and header[0] > FORMAT:
        raise ValueError(
            f"These draws are in format {header[0]}, and this pymc_bnp reads up to format "
            f"{FORMAT}. Upgrade pymc_bnp."
        )
    try:
        parsed = json.loads(zlib.decompress(header[1:].astype(np.uint8).tobytes()))
        readers = {1: format_1.migrate, 2: lambda spec: _with_arrays(spec, variables, name)}
        return from_spec(readers[int(header[0])](parsed))
    except UnknownTypeError:
        raise
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{name!r} in constant_data is damaged, so these draws cannot be read. It and the "
            f"variables {name}_* must stay exactly as pm.sample returned them."
        ) from error


def _with_arrays(spec: Any, variables: Mapping[str, Array], name: str) -> Any:
    if isinstance(spec, list):
        return [_with_arrays(one, variables, name) for one in spec]
    if not isinstance(spec, dict):
        return spec
    if "array" not in spec:
        key = "mapping" if "mapping" in spec else "fields"
        return spec | {key: {k: _with_arrays(v, variables, name) for k, v in spec[key].items()}}
    dtype, shape, start, checksum = spec["array"]
    pool = variables.get(name + _pool_of(dtype), np.zeros(0)).ravel()
    stored = np.ascontiguousarray(
        pool[start : start + int(np.prod(shape))], _POOLS[_pool_of(dtype)]
    )
    if zlib.crc32(stored) != checksum:
        raise ValueError("An array does not match its checksum.")
    return stored.astype(dtype).reshape(shape)
