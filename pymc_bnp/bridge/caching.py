"""Keep compiled kernels on disk, with PyTensor's own.

numba's cache watches only a kernel's own file, so after an upgrade it would run the old code of a
helper from another. It also needs a writable folder of its own.
"""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from pytensor import config
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^ *from (pymc_bnp[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def cached_jit(**options: Any) -> Callable[[Callable], Any]:
    """Return `numba.njit(**options)`, cached under the source that the function can reach."""

    def decorate(function: Callable) -> Any:
        CACHED_SRC_FUNCTIONS[function] = source_key(function.__module__)
        return numba.njit(cache=config.numba__cache, **options)(function)

    return decorate


@cache
def source_key(module: str) -> str:
    """Hash a module, and all of ours that it imports, however indirectly."""
    digest, reached = hashlib.sha256(module.encode()), {module: None}
    for name in (pending := [module]):
        own_digest, imports = _read(name)
        digest.update(own_digest)
        pending += [one for one in imports if one not in reached]
        reached |= dict.fromkeys(imports)
    return digest.hexdigest()[:32]


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """Return a module's hash and its imports. An imported name that is no module has neither."""
    stem = _ROOT.joinpath(*module.split("."))
    files = (path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file())
    source = b"".join(path.read_bytes() for path in files)
    imports = [
        (package + name).decode()
        for package, names in _IMPORT.findall(source)
        for name in (b"", *(b"." + one for one in re.findall(rb"\b[a-z]\w*", names)))
    ]
    return hashlib.sha256(source).digest(), imports
