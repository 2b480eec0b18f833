"""Objects to and from *specs*: nested lists, scalars, arrays and dictionaries.

Every dictionary of a spec is ours, and has one of three forms. A user's labels stand only inside
the first, so they cannot be taken for our keys.

    {"mapping": {label: spec}}
    {"tag": tag, "version": number, "fields": {key: spec}}
    {"user_class": [module, name], "fields": {field: spec}}
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_bnp.common.storable import Storable
from pymc_bnp.storage.tags import BY_CLASS, BY_TAG

# Keys that say how data were found or how a basis was sized, and not what coefficients mean.
_INCIDENTAL = {
    "input": {"name", "position", "width", "role", "may_have_lost_names", "label_dtype"},
    "marginal.compressed": {"checksum", "start", "compression"},
    "marginal.selecting": {"checksum", "start", "mapping"},
    "process": {"active_dims", "timed", "places"},
    "record": {"fingerprint", "inputs", "inputs_are_encoded", "sigma", "means", "sigmas"},
    "solver.basis": {"sites"},
    "solver.vecchia.neighbors": {"damps_paths"},
}
# Keys whose numbers may be far from zero, so that a small relative change matters.
_LOCATIONS = {"low", "high", "mean", "sites", "anchors", "edges", "levels", "labels"}


class UnknownTypeError(ValueError):
    """The draws are whole, but hold a type that this process does not have."""


def to_spec(value: Any) -> Any:
    """Describe a value in terms that do not depend on the names in the code."""
    if isinstance(value, list | tuple):
        return [to_spec(one) for one in value]
    if isinstance(value, dict):
        return {"mapping": {str(label): to_spec(one) for label, one in value.items()}}
    if saved := BY_CLASS.get(type(value)):
        fields = {key: to_spec(getattr(value, name)) for key, name in saved.fields.items()}
        return {"tag": saved.tag, "version": saved.version, "fields": fields}
    if (path := (type(value).__module__, type(value).__qualname__)) in Storable.user_classes:
        fields = {name: to_spec(getattr(value, name)) for name in value.field_names()}
        return {"user_class": list(path), "fields": fields}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biuf":
        return to_spec(value.tolist())
    if value is None or isinstance(value, bool | int | float | str | np.ndarray):
        return value
    raise TypeError(f"{value!r} cannot be saved with the draws.")


def from_spec(spec: Any) -> Any:
    """Invert `to_spec`. It imports nothing, and runs no constructor."""
    if isinstance(spec, list):
        return [from_spec(one) for one in spec]
    if not isinstance(spec, dict):
        return spec
    if "mapping" in spec:
        return {label: from_spec(one) for label, one in spec["mapping"].items()}
    fields = {key: from_spec(one) for key, one in spec["fields"].items()}
    if "user_class" in spec:
        module, name = spec["user_class"]
        return _user_class(module, name, set(fields)).restore(fields)
    saved = BY_TAG.get(spec["tag"])
    if saved is None or spec["version"] > saved.version:
        raise UnknownTypeError(
            f"These draws hold version {spec['version']} of {spec['tag']!r}, which is newer than "
            "this pymc_bnp. Upgrade pymc_bnp."
        )
    fields = saved.added | fields
    return saved.cls.restore({name: fields[key] for key, name in saved.fields.items()})


def _user_class(module: str | None, name: str, fields: set[str]) -> type[Storable]:
    """Find it by its name and fields. It may have moved from a notebook to a module."""
    alike = {
        own_module: cls
        for (own_module, qualified), cls in Storable.user_classes.items()
        if name in (qualified, cls.__name__) and set(cls.field_names()) == fields
    }
    if module not in alike and len(alike) != 1:
        raise UnknownTypeError(
            f"These draws hold your own class {name}, with the fields {sorted(fields)}, and "
            f"{len(alike)} such classes are defined. Define or import it, once, before using them."
        )
    return alike.get(str(module)) or alike.popitem()[1]


def fingerprint(record: Storable) -> int:
    """Return nine digits that two records share if their coefficients mean the same function.

    Numbers are rounded, since another machine may differ in their last digits.
    """
    digest = hashlib.sha256()
    for part in _essence(to_spec(record), bits=20):
        digest.update(part)
    return int(digest.hexdigest(), 16) % 10**9


def _essence(spec: Any, bits: int) -> Iterator[bytes]:
    if isinstance(spec, dict):
        tag = spec.get("tag", "")
        yield (tag or spec.get("user_class", [""])[-1].rpartition(".")[-1]).encode()
        skipped = _INCIDENTAL.get(tag) or _INCIDENTAL.get(tag.partition(".")[0], set())
        parts = sorted(spec["fields"].items()) if "fields" in spec else spec["mapping"].items()
        for key, part in parts:
            if key not in skipped:
                yield key.encode()
                yield from _essence(part, 42 if key in _LOCATIONS else 20)
    elif isinstance(spec, list):
        for part in spec:
            yield from _essence(part, bits)
    elif spec is None or isinstance(spec, str):
        yield repr(spec).encode()
    else:
        fractions, exponents = np.frexp(np.asarray(spec, dtype=float))
        yield (np.ldexp(np.round(fractions * 2.0**bits), exponents - bits) + 0.0).tobytes()
