"""What a process may offer beyond its kernel: a class for each set of methods that go together.

`process.require(HasBasis)` gives the methods of one that must have them. The functions here answer
for any process.
"""

from pymc_bnp.processes.protocols.basis import (
    Factorised,
    HasBasis,
    covers,
    has_lean_basis,
    is_finite,
    is_series,
)
from pymc_bnp.processes.protocols.precision import HasSparseRoots, SparseRoot
from pymc_bnp.processes.protocols.radial import HasRadialForm, radial_form
from pymc_bnp.processes.protocols.sizing import HasSizing, is_sized_by_response
from pymc_bnp.processes.protocols.spectrum import HasSpectrum
from pymc_bnp.processes.protocols.state_space import HasStateSpace, state_block

__all__ = [
    "Factorised",
    "HasBasis",
    "HasRadialForm",
    "HasSizing",
    "HasSparseRoots",
    "HasSpectrum",
    "HasStateSpace",
    "SparseRoot",
    "covers",
    "has_lean_basis",
    "is_finite",
    "is_series",
    "is_sized_by_response",
    "radial_form",
    "state_block",
]
