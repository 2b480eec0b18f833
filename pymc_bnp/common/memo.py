"""Keep the last results of costly functions of arrays, so that alike draws share them."""

from collections.abc import Callable
from typing import Any

import numpy as np


class Memo:
    """A key's arrays are compared by their contents, and the rest by equality. A copy is empty."""

    def __init__(self, size: int = 1) -> None:
        self.size = size
        self._entries: list[tuple[tuple, Any]] = []

    def get[T](self, key: tuple, compute: Callable[[], T]) -> T:
        """Return the result for this key, computing it unless it is among the last."""
        for known, value in self._entries:
            if len(known) == len(key) and all(map(_is_same, known, key, strict=True)):
                return value
        self._entries = self._entries[: self.size - 1]
        value = compute()
        kept = tuple(one.copy() if isinstance(one, np.ndarray) else one for one in key)
        self._entries = [(kept, value), *self._entries]
        return value

    def __reduce__(self) -> tuple:
        return Memo, (self.size,)


def _is_same(known: Any, given: Any) -> bool:
    has_array = isinstance(known, np.ndarray) or isinstance(given, np.ndarray)
    return np.array_equal(known, given) if has_array else known == given
