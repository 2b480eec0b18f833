"""Frozen dataclasses to and from the JSON that travels with the draws."""

import dataclasses
import json
import zlib
from typing import Any, ClassVar

import numpy as np

from pymc_bnp.backend.arrays import Array

FORMAT = 1


class Storable:
    """A frozen dataclass that saved draws can hold. Its name and fields are part of the format."""

    _classes: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        Storable._classes[cls.__name__] = cls

    def evolve(self, **changes: Any) -> Any:
        """Copy with some fields changed, without the checks that a user's arguments get."""
        return _restore(type(self), _fields(self) | changes)


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _restore(cls: type, fields: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    instance.__dict__.update(fields)
    return instance


def _to_json(value: Any) -> Any:
    if isinstance(value, Storable):
        return {"class": type(value).__name__, "fields": _fields(value)}
    if isinstance(value, np.ndarray):
        return {"class": "array", "dtype": value.dtype.name, "values": value.tolist()}
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{value!r} cannot be saved with the draws.")


def _from_json(entry: dict[str, Any]) -> Any:
    if "class" not in entry:
        return entry
    if entry["class"] == "array":
        return np.array(entry["values"], dtype=entry["dtype"])
    return _restore(Storable._classes[entry["class"]], entry["fields"])


def encode(value: Any) -> Array:
    """Return the format version, then compressed JSON, as integers that `pm.Data` can hold."""
    packed = zlib.compress(json.dumps(value, default=_to_json).encode())
    return np.array([FORMAT, *packed], dtype=np.int16)


def decode(stored: Array) -> Any:
    """Invert `encode`."""
    if stored[0] > FORMAT:
        raise ValueError(
            f"These draws are in format {stored[0]}, and this pymc_bnp reads up to format "
            f"{FORMAT}. Upgrade pymc_bnp."
        )
    text = zlib.decompress(np.asarray(stored[1:], dtype=np.uint8).tobytes())
    return json.loads(text, object_hook=_from_json)
