"""Orthonormal wavelets on the unit interval, wrapped round at its ends."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pywt

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.storable import Storable

CELLS = 2048
NAMES = [name for name in pywt.wavelist(kind="discrete") if pywt.Wavelet(name).orthogonal]


@dataclass(frozen=True)
class Wavelets(Storable):
    """The first functions of the discrete transform, coarse to fine, each constant on a cell."""

    name: str
    size: int

    bandlimit = np.inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", min(self.size, CELLS))

    @property
    def frequency(self) -> Array:
        """The wavelets of a level share its number of half waves."""
        return np.pi * np.r_[0, 2 ** np.floor(np.log2(np.arange(1, self.size)))]

    def __call__(self, t: Array, derivative: int = 0) -> Array:
        if derivative:
            raise ValueError("derivative= is not defined on a wavelet basis. Use basis='cosine'.")
        return _table(self.name)[: self.size, (t * CELLS).astype(int).clip(0, CELLS - 1)]


@lru_cache(maxsize=2)
def _table(name: str) -> Array:
    levels = np.split(np.eye(CELLS), 2 ** np.arange(int(np.log2(CELLS))), axis=1)
    table = np.sqrt(CELLS) * pywt.waverec(levels, name, mode="periodization")
    table[0] = 1.0  # which the tabulated filters miss by rounding
    return table
